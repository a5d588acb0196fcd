runner:
  sync_mode: gpubox
  thread_num: 2
hyper_parameters:
  optimizer:
    class: Momentum
    learning_rate: 0.01
