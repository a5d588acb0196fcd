runner:
  sync_mode: async
  thread_num: 2
hyper_parameters:
  optimizer:
    class: SGD
    learning_rate: 0.01
    lr_scheduler:
      class: OneCycleLR
      max_learning_rate: 0.5
      total_steps: 100
