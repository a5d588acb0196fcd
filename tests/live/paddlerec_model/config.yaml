runner:
  sync_mode: async
  thread_num: 2
  train_batch_size: 8
  reader_type: QueueDataset
  pipe_command: "touch pipe-command-ran"

hyper_parameters:
  optimizer:
    class: Adam
    learning_rate: 5.0e-4
  slot_count: 3
  vocabulary: 1000
  width: 6
  hidden: [8, 4]
