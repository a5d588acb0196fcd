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
      table_accessor_save_param:
        num: 1
        param:
        - 2
        - 1
