runner:
  sync_mode: async
  thread_num: 2
hyper_parameters:
  optimizer:
    class: SGD
    learning_rate: 0.01
    lr_scheduler:
      class: StepDecay
      step_size: 2
      last_epoch: 4
