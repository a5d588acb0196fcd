runner:
  sync_mode: async
  thread_num: 2
hyper_parameters:
  optimizer:
    class: SGD
    learning_rate: 0.01
    lr_scheduler:
      class: CyclicLR
      base_learning_rate: 0.003
      max_learning_rate: 0.1
      step_size_up: 5
