runner:
  sync_mode: async
  thread_num: 2
  local_sparse:
  - documents
  remote_sparse:
  - words
hyper_parameters:
  optimizer:
    class: Adam
    learning_rate: 0.01
