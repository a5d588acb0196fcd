runner:
  dialect: pslib
  thread_num: 4
pslib:
  use_cvm: true
  dense_table: {dense_learning_rate: 0.01}
  emb: {sparse_shard_num: 2}
