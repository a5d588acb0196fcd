hyper_parameters:
  optimizer:
    learning_rate: 0.01
table_parameters:
  emb:
    accessor:
      embedx_threshold: 0
