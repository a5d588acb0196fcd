runner:
  sync_mode: async
  thread_num: 2
hyper_parameters:
  optimizer:
    class: Adam
    learning_rate: 0.01
table_parameters:
  emb:
    shard_num: 0
    table_class: ''
    sparse_table_cache_file_num: 0
    accessor:
      accessor_class: ''
      embedx_threshold: 0
      embed_sgd_param:
        name: ''
        adam:
          learning_rate: 0.0
          initial_range: 0.0
      ctr_accessor_param:
        click_coeff: 0
        nonclk_coeff: 0
