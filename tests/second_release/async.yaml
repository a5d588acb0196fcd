runner:
  sync_mode: async
  thread_num: 1
hyper_parameters:
  optimizer:
    class: Adam
    learning_rate: 0.01
table_parameters:
  emb_user:
    table_class: MemorySparseTable
    shard_num: 2
    accessor:
      accessor_class: SparseAccessor
      fea_dim: 10
      embedx_dim: 7
      embedx_threshold: 0
      embed_sgd_param:
        name: SparseAdaGradSGDRule
        adagrad:
          learning_rate: 0.05
          initial_g2sum: 3.0
          initial_range: 0.01
          weight_bounds:
          - -10.0
          - 10.0
      embedx_sgd_param:
        name: SparseAdaGradSGDRule
        adagrad:
          learning_rate: 0.05
          initial_g2sum: 3.0
          initial_range: 0.01
          weight_bounds:
          - -10.0
          - 10.0
  emb_item:
    table_class: MemorySparseTable
    shard_num: 2
    accessor:
      accessor_class: SparseAccessor
      fea_dim: 7
      embedx_dim: 4
      embedx_threshold: 0
      embed_sgd_param:
        name: SparseAdamSGDRule
        adam:
          learning_rate: 0.02
          initial_range: 0.01
          weight_bounds:
          - -10.0
          - 10.0
      embedx_sgd_param:
        name: SparseAdamSGDRule
        adam:
          learning_rate: 0.02
          initial_range: 0.01
          weight_bounds:
          - -10.0
          - 10.0
