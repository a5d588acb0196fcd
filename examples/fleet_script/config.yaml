runner:
  sync_mode: async
  train_batch_size: 16

hyper_parameters:
  optimizer: {class: Adam, learning_rate: 0.01}

table_parameters:
  embedding:
    table_class: MemorySparseTable
    shard_num: 4
    accessor:
      accessor_class: SparseAccessor
      fea_dim: 10
      embedx_dim: 7
      embedx_threshold: 0
      embed_sgd_param: {name: SparseAdaGradSGDRule, adagrad: {learning_rate: 0.1, initial_range: 0.05}}
      embedx_sgd_param: {name: SparseAdaGradSGDRule, adagrad: {learning_rate: 0.1, initial_range: 0.05}}
