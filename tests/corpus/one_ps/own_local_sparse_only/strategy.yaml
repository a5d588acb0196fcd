runner:
  sync_mode: geo
  thread_num: 2
  geo_step: 10
  local_sparse:
  - words
hyper_parameters:
  optimizer:
    class: Adam
    learning_rate: 0.01
