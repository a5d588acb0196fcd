runner:
  dialect: pslib
  thread_num: 2
  device_worker: DownpourSGD
pslib:
  use_cvm: false
  emb: null
  dense_table: null
  fs_uri: null
  dump_fields: null
  scale_datanorm: null
  no_cvm: null
