runner:
  dialect: pslib
  thread_num: 2
  device_worker: DownpourSGD
pslib:
  use_cvm: false
  emb:
    sparse_learning_rate: null
