"""Findings of the generator: what Paddle refuses, and what it drops or overrides without a word."""

from psdesc._core.findings import Rule

REFUSED_OPTIMIZER = Rule(
    "optimizer-refused",
    "error",
    "Paddle cannot turn this optimizer into a server rule.",
    "Servers apply the updates, and Paddle translates only SGD and Adam for them. In geo mode trainers apply "
    "them, and others will do. For AdaGrad on a sparse table, name the rule in `table_parameters`.",
)
REFUSED_DIMS = Rule(
    "dims-refused",
    "error",
    "The dimensions in the strategy do not fit the table's width.",
    "Paddle's generator raises. Leave `fea_dim` and `embedx_dim` out and they are derived from the width.",
)
REFUSED_MODEL = Rule(
    "model-refused",
    "error",
    "Paddle's generator raises on this model in this mode.",
    "The ids of a served table must have rank 2; gpubox slots must be fed directly and be named by number; "
    "a rule that takes its range from the initializer needs a plain one.",
)
GENERATOR_CRASH = Rule(
    "generator-crash",
    "error",
    "Paddle crashes by accident while it prepares this job.",
    "The input is reasonable and `--force` writes sensible descriptors, but a training script stops in "
    "`minimize` with an unrelated exception.",
)
REFUSED_FLEET_FILE = Rule(
    "fleet-file-refused",
    "error",
    "`fleet_desc_file` contradicts the program.",
    "It must have one `trainer_param`, or one per program; a table id must be of the same kind in both; and "
    "the slots and variables that it lists must cover the program's.",
)
OPTIMIZER_DISAGREES = Rule(
    "optimizer-disagrees",
    "warning",
    "The program's optimizer ops and the strategy say different things.",
    "Paddle reads the ops, so they win. Change the script and save the program again, or give a "
    "forward-only program so that the strategy decides.",
)
OPTIMIZER_ASSUMED = Rule(
    "optimizer-assumed",
    "warning",
    "Neither the strategy nor the program names the optimizer.",
    "Some models choose it in their own code. psdesc assumes Adam; if the code builds another, Paddle's "
    "descriptors differ from these. Name the class, or give the program as it is after `minimize`.",
)
SCHEDULER_FROZEN = Rule(
    "scheduler-frozen",
    "warning",
    "The job keeps a scheduler's first learning rate for ever.",
    "A descriptor holds one constant, and in geo trainers only `Executor.run` follows a scheduler. A "
    "schedule that warms up from 0 therefore stops all learning, which makes this an error.",
)
RULE_REPLACED = Rule(
    "rule-replaced",
    "warning",
    "A sparse table gets Adam although something else was asked for.",
    "Without a `name`, Paddle writes `SparseAdamSGDRule`, whatever the optimizer is and whichever block has "
    "values. Name the rule, or use `--as-written`.",
)
BETAS_LOST = Rule(
    "betas-lost",
    "warning",
    "Adam's betas or epsilon do not reach the rule that the servers run.",
    "Paddle resets values that are written on a sparse rule, and loses the optimizer's in gpubox and "
    "federated jobs. Dense `adam` has them built in, and `adam_d2sum` has decay rates of its own. "
    "`--as-written` keeps them in every case but dense `adam`.",
)
SEED_AS_RATE = Rule(
    "seed-as-rate",
    "error",
    "With `local_sparse`, a served table takes its initializer's seed as its learning rate.",
    "The seed is usually 0, so the table never learns. Write `learning_rate` in both of its rules, or use "
    "`--as-written`.",
)
SPARSE_LISTS = Rule(
    "sparse-lists",
    "error",
    "Under these `local_sparse` and `remote_sparse` lists the job crashes, or a part of it never learns.",
    "Either give neither, or use geo mode and put each sparse table into exactly one, with at least one in "
    "`local_sparse`. Trainers lose the optimizer ops of the tables in `remote_sparse`, and all of them if "
    "that is empty. With `remote_sparse`, fleet also cannot handle a regularizer or a parameter's own rate.",
)
PARAMETER_OPTION_LOST = Rule(
    "parameter-option-lost",
    "warning",
    "An option in the model's source reaches no server.",
    "Per-parameter learning rates and regularizers are optimizer ops, which Paddle removes from trainers. "
    "`table_class` on `sparse_embedding` is never read. The `ShowClickEntry` of the last lookup counts for "
    "all tables.",
)
INITIALIZER_LOST = Rule(
    "initializer-lost",
    "warning",
    "Servers do not start a table the way its initializer says.",
    "Sparse rows start uniform within `initial_range`, so pretrained vectors never arrive. Write them into a "
    "checkpoint with `psdesc migrate --vectors TABLE=FILE`, and load that. Dense tables and geo tables start "
    "from what trainer 0 uploads.",
)
EMBEDDING_IS_DENSE = Rule(
    "embedding-is-dense",
    "warning",
    "An embedding that is marked distributed ends up in a dense table.",
    "Every trainer then holds and exchanges all of its rows. Outside geo mode, one-PS trainers do not even "
    "start, which makes this an error. `paddle.static.nn.sparse_embedding` makes a sparse table in both "
    "dialects.",
)
SECTION_DROPPED = Rule(
    "table-section-dropped",
    "warning",
    "A table's section of the strategy has no effect.",
    "Its name is not that of a sparse table, or has a dot in it, or the table is a geo table, or "
    "`fleet_desc_file` already has it. The table runs on other values than the ones written.",
)
KEY_DROPPED = Rule(
    "key-dropped",
    "warning",
    "A valid key has no effect here, or Paddle writes another value.",
    "The message says what Paddle does instead. Where the servers could do as asked, "
    "`--as-written` writes it.",
)
TEXT_AS_LIST = Rule(
    "text-as-list",
    "warning",
    "One name is given where Paddle wants a list.",
    "Paddle loops over the text, so `label` becomes five one-letter names. Write `[label]`.",
)
MODE_CHANGED = Rule(
    "mode-changed",
    "warning",
    "The job runs in another mode than the strategy names.",
    "`geo_step: 0` gives async, and so does `heter` without heter trainers. Heter trainers make any job a "
    "heter job.",
)
RULE_UNFILLED = Rule(
    "rule-unfilled",
    "warning",
    "Paddle writes no values for this update rule.",
    "The rule runs on the schema's defaults, not on the optimizer's values, and without bounds nothing clips "
    "the weights.",
)
WIDTH_UNCHECKED = Rule(
    "width-unchecked",
    "warning",
    "PSLib's generator does not derive this table's `embedx_dim` from its width.",
    "It writes 8 where `use_cvm` is left out or the accessor is `DownpourCtrDoubleAccessor`, and takes no "
    "notice of `no_cvm`. It is an error where the result does not fit, and a note where it fits by chance.",
)
SLOT_NEVER_PUSHED = Rule(
    "slot-never-pushed",
    "error",
    "A PSLib slot that only a later loss reads is never trained.",
    "Paddle collects slot gradients after a program's first loss. Add the losses up into one, or give each "
    "its own program.",
)
RANK_PAST_SERVERS = Rule(
    "rank-past-servers",
    "note",
    "This rank has no server, so its dense `dims` are 0.",
    "Paddle computes a worker's `dims` as if it were the server of the same rank. Clients do not read them.",
)
