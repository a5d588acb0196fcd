runner:
  sync_mode: async
  thread_num: 2
hyper_parameters:
  optimizer:
    class: SGD
    learning_rate: 0.01
    lr_scheduler:
      class: LinearWarmup
      warmup_steps: 10
      start_lr: 0.002
      end_lr: 0.01
