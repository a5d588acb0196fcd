runner:
  sync_mode: async
  thread_num: 2
hyper_parameters:
  optimizer:
    class: Adam
    learning_rate: 0.01
table_parameters:
  emb:
    accessor:
      ctr_accessor_param:
        load_filter_slots: []
        save_filter_slots:
        - 1.5
        - 7
      embed_sgd_param:
        name: SparseAdaGradSGDRule
        adagrad:
          weight_bounds: []
