runner:
  sync_mode: async
  thread_num: 2
  dump_fields: null
  dump_fields_path: null
  fs_client:
    uri: null
    user: someone
hyper_parameters:
  optimizer:
    class: Adam
    learning_rate: 0.01
