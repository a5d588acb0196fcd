runner:
  sync_mode: async
  thread_num: 2
hyper_parameters:
  optimizer:
    class: SGD
    learning_rate: 0.01
    lr_scheduler:
      class: CosineAnnealingDecay
      T_max: 10
      eta_min: 0.001
      last_epoch: 2
