runner:
  sync_mode: async
  thread_num: 2
hyper_parameters:
  optimizer:
    class: Adam
    learning_rate: 1
