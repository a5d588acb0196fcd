"""Findings about a job's tables, its TrainerDesc and its data."""

from psdesc._core.findings import Rule, Severity


def warning_if(tolerated: object) -> Severity:
    """The severity of a mistake that Paddle gets away with in some cases."""
    return "warning" if tolerated else "error"


UNKNOWN_FIELD = Rule(
    "unknown-field",
    "error",
    "A descriptor has a field that Paddle's schema lacks.",
    "Paddle logs the name, goes on with the part of the file that it had read, and crashes on what is "
    "missing. In a binary file an unknown field is skipped, which makes this a warning.",
)
MISSING_FIELD = Rule(
    "missing-field",
    "error",
    "A descriptor lacks a field or a block that Paddle needs.",
    "Paddle asks whether some fields are written at all, so the schema's default does not stand in for "
    "them. Clients take their tables from `server_param` of the worker file.",
)
OTHER_RELEASE = Rule(
    "other-release-field",
    "error",
    "A field is spelt as only another release of Paddle parses it.",
    "Paddle 3 adds `use_gpu_graph` and corrects `table_denpendency_map`. Where no manifest names the "
    "release, this is a warning.",
)
OLDER_RELEASE = Rule(
    "older-release",
    "error",
    "A descriptor was written by an early Paddle 2 release.",
    "Those had other table classes, and kept a sparse table's rule in `common`. Renaming the classes is not "
    "enough.",
)
TARGET_RELEASE = Rule(
    "target-release",
    "note",
    "The CPU wheel of the target release has no parameter server.",
    "Paddle 3.0.0 is the last whose CPU wheel trains, and only with `FLAGS_enable_pir_api=0`. For a later "
    "release psdesc writes what its source would, and no run confirms the verdict.",
)
RELEASE_UNFIT = Rule(
    "release-unfit",
    "error",
    "The target release cannot run this model, although Paddle 2.6 can.",
    "Paddle 3 lacks most sequence ops and several losses, and from 3.1 on `data_norm`. On 3.0.0, a job with "
    "several programs, or an async one with several losses, crashes. For target 3.3, and for PSLib, this is "
    "a warning: those need a build of your own.",
)
UNKNOWN_CLASS = Rule(
    "unknown-class",
    "error",
    "Paddle registers no class or update rule of this name.",
    "Names are case-sensitive, and each dialect has its own. Paddle logs the name and crashes as it starts. "
    "Clients build every table's accessor and sparse rules too.",
)
TABLE_KIND = Rule(
    "table-kind",
    "error",
    "A table's class, type and accessor do not belong together.",
    "The class decides what servers store, the accessor how wide a row is, and `type` which push queue a "
    "client opens. Paddle does not compare them, and crashes at the start or at the first push.",
)
TABLE_ID = Rule(
    "table-id",
    "error",
    "A table has another id than the one that trainers ask for.",
    "Paddle numbers the tables from the program (sparse, then dense, then the barrier) and writes the "
    "numbers into its ops. Names play no part. Of two tables with one id, only one is built.",
)
TABLE_MISSING = Rule(
    "table-missing",
    "error",
    "A table that the job uses is not in a descriptor.",
    "A client that lacks it crashes. When a server lacks it, trainers sleep for 300 s after each failed "
    "pull and never exit. An async job runs without its barrier table, so that is a warning.",
)
TABLE_UNUSED = Rule(
    "table-unused",
    "warning",
    "Servers build a table that the program does not use.",
    "It does no harm to training, but it often means that the files belong to another model.",
)
COPIES_DIFFER = Rule(
    "copies-differ",
    "error",
    "Two copies of a table disagree.",
    "Clients work from `server_param` of the worker file, and servers from their own. Where the two size "
    "rows or route keys differently, the job hangs, crashes or trains on garbage. A difference in a copy "
    "that nothing reads, such as `worker_param`, is a warning.",
)
UNREAD_VALUE = Rule(
    "unread-value",
    "warning",
    "A value is wrong or out of place, in a field that training does not read.",
    "The job trains, but not as the file suggests. This is often half of an edit: a rule's name changed "
    "without its block, or `fea_dim` changed without `embedx_dim`.",
)
ROW_WIDTH = Rule(
    "row-width",
    "error",
    "A sparse table's rows are not as wide as the embedding.",
    "A pulled row has `embedx_dim` + 1 floats under SparseAccessor, and `embedx_dim` + 3 under the accessors "
    "with show and click. Paddle copies it unchecked: a short row leaves columns uninitialised, and a long "
    "one overwrites its neighbour. The loss may still fall.",
)
CVM_LAYOUT = Rule(
    "cvm-layout",
    "error",
    "The program and the accessor disagree on whether a row starts with show and click.",
    "A `cvm` op reads the first two columns as counters, and one such op makes Paddle push the first two "
    "gradient columns of every table as counters. Without one, the counters of a Ctr accessor reach the "
    "network as features, and the gradients land two columns off.",
)
ACCESSOR_UNFIT = Rule(
    "accessor-unfit",
    "error",
    "The accessor cannot work with this update rule, or in this mode.",
    "CtrDoubleAccessor keeps one float of state for each part of a row, and a rule that needs more writes "
    "over the weights. CtrDymfAccessor never trains embedx outside gpubox, and does not save all the state "
    "of some rules.",
)
SHARD_COUNT = Rule(
    "shard-count",
    "error",
    "A sparse table's `shard_num` does not suit the cluster.",
    "A key lies in shard `key % shard_num`, so 0 crashes at the first pull. Each server takes "
    "ceil(`shard_num` / servers) shards; servers that get none stay idle, which is a warning.",
)
EMBEDX_THRESHOLD = Rule(
    "embedx-threshold",
    "error",
    "Rows hardly ever reach the score at which embedx is created.",
    "Until `nonclk_coeff` * (show - click) + `click_coeff` * click reaches `embedx_threshold`, all but one "
    "weight of a row read as zero. The loss still falls. Needing 1,000 clicks, or 1,000 shows where the job "
    "pushes no clicks, is an error.",
)
LEARNING_RATE = Rule(
    "learning-rate",
    "error",
    "A learning rate is zero, negative or not a number.",
    "At 0 that part of the model is frozen while the rest lowers the loss, and below 0 it moves uphill. A "
    "one-PS dense table's rate is the initializer of its `LearningRate` param.",
)
LEARNING_RATE_HIGH = Rule(
    "learning-rate-high",
    "error",
    "A learning rate is far above the usual.",
    "It is an error from 1 for dense Adam, from 2 for dense SGD and from 20 for sparse rules, and a warning "
    "somewhat below. The limit depends on the model: ignore the rule where a smoke run shows that it learns.",
)
OPTIMIZER_VALUE = Rule(
    "optimizer-value",
    "error",
    "A value of an update rule is outside the range in which its formula works.",
    "Decay rates lie from 0 to below 1, `initial_g2sum` above 0, and sums of squares at or above 0. Outside "
    "that, steps become zero or NaN, and Paddle says nothing.",
)
WEIGHT_BOUNDS = Rule(
    "weight-bounds",
    "error",
    "`weight_bounds` is not a lower and an upper bound with room around zero.",
    "Every update ends by clipping to the bounds. Paddle aborts on a single value, and pins the weights if "
    "the bounds are reversed or equal. With no bounds nothing is clipped.",
)
DENSE_SIZE = Rule(
    "dense-size",
    "error",
    "A dense table's size is not that of its parameters, or of its server's slice.",
    "`fea_dim` counts all values, and `embedx_dim` is 1. With b = `fea_dim` // servers + 1, rank r holds "
    "min(b, `fea_dim` - b * r) of them, which is the dim of `Param` and of each moment. Paddle aborts on "
    "some mistakes, and on others loses the tail of the vector.",
)
DENSE_TOO_LARGE = Rule(
    "dense-too-large",
    "error",
    "A server's slice of a dense table does not fit into one message.",
    "brpc takes at most 64 MiB, or 16.7 million values. An async trainer aborts in `init_worker`; a geo "
    "trainer only logs the failure, and goes on alone. The usual cause is an embedding that is not sparse. "
    "Ignore the rule if you raise brpc's `max_body_size`.",
)
DENSE_PARAMS = Rule(
    "dense-params",
    "error",
    "`params`, `dims` and `initializers` do not give a dense rule what it needs.",
    "The three lists pair up by position, and the rule looks its params up by name. Paddle checks none of "
    "that, and crashes at the start or at the first push.",
)
MODE_MISMATCH = Rule(
    "mode-mismatch",
    "error",
    "A table or a service is set up for another mode than the job's.",
    "Geo trainers push differences of weights, which servers add; all others push gradients, which servers "
    "subtract. A dense table with `sync: true` applies nothing until a barrier releases it. Without a "
    "manifest, the mode is the one that most fields agree on.",
)
TRAINER_COUNT = Rule(
    "trainer-count",
    "error",
    "`trainer_num` is not the number of trainers.",
    "In geo and sync jobs a barrier that expects too many never releases, and a geo table that expects too "
    "few aborts its server. Elsewhere, and where the number of trainers is only inferred, it is a warning.",
)
SYNC_MODE = Rule(
    "sync-mode",
    "error",
    "Sync mode crashes on Paddle's CPU wheel.",
    "Paddle 2.6.2 and 3.0.0 for CPU segfault in `send_barrier`, also on their own descriptors. Use async or "
    "geo. If your own build trains sync jobs, ignore this rule: the torch engine then trains them too. With "
    "heter trainers the crash is only inferred, which makes this a warning.",
)
GEO_SCOPES = Rule(
    "geo-scopes",
    "error",
    "A geo job has several programs.",
    "`init_worker` takes a scope for each, and geo trainers exchange only what lies in the global one. Such "
    "a job trains only if its script runs every program there. A rehearsal shows that, and records it in "
    "its `--out` folder.",
)
MODEL_UNFIT = Rule(
    "model-unfit",
    "error",
    "Paddle generates descriptors for this model, and then cannot train it in this mode.",
    "No descriptor can mend it. A geo table cannot be a `sparse_embedding`; "
    "geo trainers exchange nothing without a sparse table, and raise on one under AdamW, Adamax or Adadelta; "
    "several losses of one program corrupt a geo trainer's dense weights; an op that reads a served table as "
    "a whole, as a tied output layer does, finds no rows; nothing "
    "initialises an `is_distributed` embedding that is in a dense table; and `fused_seqpool_cvm` needs "
    "a GPU.",
)
OPTIMIZER_UNFIT = Rule(
    "optimizer-unfit",
    "error",
    "Gradient clipping or AMP crashes in the program that fleet makes of this one.",
    "Fleet pushes a served table's gradient slot by slot and never builds the whole, yet keeps the ops that "
    "clip it. Geo trainers find gradients by name, and `ClipGradByValue` and `ClipGradByNorm` rename them. "
    "`paddle.static.amp.decorate` needs ops that fleet removes, and cannot take a sparse gradient. Only a "
    "program that was saved after `minimize` shows any of this.",
)
GEO_UNSAVED = Rule(
    "geo-unsaved",
    "warning",
    "Geo tables are left out of checkpoints.",
    "Paddle writes nothing for a geo table and ignores it on load. Save the embedding from a trainer, which "
    "holds all of it, and restore it in trainer 0.",
)
STORAGE_SETTING = Rule(
    "storage-setting",
    "warning",
    "A setting for saving or shrinking a table is out of range.",
    "Training does not read it, so the damage shows only at the first save or `shrink`. A "
    "`shard_merge_rate` above 1 with `enable_revert` aborts the server as it starts, which is an error.",
)
SLOT_WIDTH = Rule(
    "slot-width",
    "error",
    "A slot has `lod_level=1` and a fixed width above 1.",
    "A dataset feeds such a slot as one column of all the batch's values, whatever width was declared, so "
    "later ops get other shapes than the program shows. A reshape right after the lookup hides that.",
)
SLOT_UNFIT = Rule(
    "slot-unfit",
    "error",
    "An async job has a feed that no dataset can fill.",
    "Datasets read only int64 and float32, and only the first axis of a slot without `lod_level` may be -1. "
    "Async trainers need a dataset: under `Executor.run` they never pull the dense weights.",
)
DATA_FEED = Rule(
    "data-feed",
    "error",
    "A DataFeedDesc has a value that Paddle's datasets refuse, or does not fit the program's feeds.",
    "Slots are matched with variables by name, and hold `uint64` for int64 or `float` for float32.",
)
DATA_ID_RANGE = Rule(
    "data-id-range",
    "error",
    "An id in the data is past the last row of its embedding.",
    "Served tables take any 64-bit id. Geo tables and ordinary embeddings are arrays in the trainer, and "
    "the lookup raises.",
)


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
