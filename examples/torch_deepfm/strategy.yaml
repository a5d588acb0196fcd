runner:
  sync_mode: async
  thread_num: 8
hyper_parameters:
  optimizer:
    class: Adam
    learning_rate: 0.001
table_parameters:
  factors:
    accessor:
      embedx_sgd_param:
        name: SparseAdaGradSGDRule
        adagrad: {learning_rate: 0.05, initial_range: 0.01}
