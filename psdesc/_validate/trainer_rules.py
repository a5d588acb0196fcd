"""Findings about a TrainerDesc."""

from psdesc._base.findings import Rule

WORKER_UNFIT = Rule(
    "worker-unfit",
    "error",
    "The trainer class or the device worker cannot run this job.",
    "Async jobs take DistMultiTrainer with a Downpour worker, which refresh the dense weights. Geo, sync "
    "and gpubox jobs take MultiTrainer with HogwildWorker. Other pairs crash, train on stale weights or, "
    "as DownpourWorkerOpt without `loss_names`, run no ops.",
)
THREAD_COUNT = Rule(
    "thread-count",
    "error",
    "`thread_num` or `pull_dense_param.device_num` is not the number of threads.",
    "Dense weights are refreshed once each of `device_num` threads has finished a batch, so a count that "
    "is too high means never. Paddle divides an InMemoryDataset by `thread_num`.",
)
TABLE_NOT_EXCHANGED = Rule(
    "table-not-exchanged",
    "error",
    "Trainers do not pull or do not push a table that the program trains.",
    "A table needs its entry in the TrainerDesc, and its id in both lists of the first `program_config`. "
    "Otherwise its weights stay as they started, or the trainer's copy goes stale while the loss falls.",
)
TABLE_REFERENCE = Rule(
    "table-reference",
    "error",
    "A TrainerDesc names a table that the servers do not have.",
    "Paddle looks the id up unchecked, and crashes at the first pull or push.",
)
DENSE_VARIABLES = Rule(
    "dense-variables",
    "error",
    "A dense table's variables or gradients are not the program's, in the table's order.",
    "A dense table is one flat vector that is cut up by position. An unknown name crashes the trainer; a "
    "wrong order scrambles the weights without a word.",
)
SLOT_VARIABLES = Rule(
    "slot-variables",
    "error",
    "A Downpour worker's slots, outputs, gradients or label are not the program's.",
    "The three lists of a sparse table pair up by position. The label must be an int64 variable unless "
    "`no_cvm` is on, and with `dump_slot` each slot's name must be a number.",
)
OP_SKIPPED = Rule(
    "op-skipped",
    "error",
    "`skip_ops` matches an op that training needs, or misses one that must not run.",
    "Entries match by substring, against the program as Paddle rewrote it: `push_sparse` matches "
    "`distributed_push_sparse`, and `lookup_table` matches `lookup_table_v2`. Skipping a push or `send` "
    "freezes that half of the model without a word.",
)
INFERENCE_ONLY = Rule(
    "inference-only",
    "error",
    "The TrainerDesc is one for inference, and trains nothing.",
    "`infer_from_dataset` turns every push off. Ignore this rule in a job that only infers.",
)
UNKNOWN_VARIABLE = Rule(
    "unknown-variable",
    "warning",
    "A variable to dump, fetch, check or count is not in the program.",
    "Paddle passes over it, so the dump or the check is silently incomplete. It aborts on an unknown "
    "variable in `copy_table_config`, which is an error.",
)
TRAINER_SETTING = Rule(
    "trainer-setting",
    "error",
    "A period, a count or a list of the TrainerDesc has a value that Paddle cannot use.",
    "Paddle divides by periods and indexes paired lists unchecked. A setting that merely has no effect is "
    "a warning.",
)
