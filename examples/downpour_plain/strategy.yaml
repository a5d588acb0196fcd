runner:
  dialect: pslib
  device_worker: DownpourSGD
  thread_num: 4
pslib:
  use_cvm: false
  dense_table:
    dense_learning_rate: 0.001
