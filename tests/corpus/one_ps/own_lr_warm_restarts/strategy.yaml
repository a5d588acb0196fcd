runner:
  sync_mode: async
  thread_num: 2
hyper_parameters:
  optimizer:
    class: SGD
    learning_rate: 0.01
    lr_scheduler:
      class: CosineAnnealingWarmRestarts
      T_0: 4
      T_mult: 2
      last_epoch: 5
