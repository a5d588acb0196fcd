runner:
  sync_mode: async
  thread_num: 2
hyper_parameters:
  optimizer:
    class: SGD
    learning_rate: 0.01
    lr_scheduler:
      class: NoamDecay
      d_model: 16
      warmup_steps: 10
      last_epoch: 3
