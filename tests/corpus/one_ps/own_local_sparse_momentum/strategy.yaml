runner:
  sync_mode: geo
  thread_num: 2
  geo_step: 10
  local_sparse:
  - embedding_0.w_0
  remote_sparse:
  - embedding_1.w_0
hyper_parameters:
  optimizer:
    class: Momentum
    learning_rate: 0.01
