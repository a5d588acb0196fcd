runner:
  sync_mode: async
  thread_num: 2
hyper_parameters:
  optimizer:
    class: SGD
    learning_rate: 0.01
    lr_scheduler:
      class: PiecewiseDecay
      boundaries:
      - 0
      - 10
      values:
      - 0.3
      - 0.2
      - 0.1
