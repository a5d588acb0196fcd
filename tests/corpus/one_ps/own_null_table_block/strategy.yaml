runner:
  sync_mode: async
  thread_num: 2
hyper_parameters:
  optimizer:
    class: Adam
    learning_rate: 0.01
table_parameters:
  emb:
    shard_num: 5
    accessor: null
