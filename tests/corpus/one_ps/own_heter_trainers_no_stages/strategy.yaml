runner:
  sync_mode: heter
  thread_num: 2
hyper_parameters:
  optimizer:
    class: Adam
    learning_rate: 0.01
