runner:
  dialect: pslib
  device_worker: DownpourSGDOPT
  thread_num: 4
pslib:
  use_cvm: false
  loss_names: [mean_0.tmp_0]  # this worker runs only the ops that lead to these
  dense_table:
    dense_learning_rate: 0.001
