runner:
  sync_mode: async
  thread_num: 2
hyper_parameters:
  optimizer:
    class: SGD
    learning_rate: 0.01
    lr_scheduler:
      class: PolynomialDecay
      decay_steps: 4
      power: 2.0
      cycle: true
      last_epoch: 5
