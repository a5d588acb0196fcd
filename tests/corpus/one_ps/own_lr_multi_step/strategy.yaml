runner:
  sync_mode: async
  thread_num: 2
hyper_parameters:
  optimizer:
    class: SGD
    learning_rate: 0.01
    lr_scheduler:
      class: MultiStepDecay
      milestones:
      - 0
      - 5
      gamma: 0.5
