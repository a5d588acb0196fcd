runner:
  sync_mode: async
  thread_num: 2
  fs_client:
    uri: hdfs://fs.example:9000
    user: null
hyper_parameters:
  optimizer:
    class: Adam
    learning_rate: 0.01
