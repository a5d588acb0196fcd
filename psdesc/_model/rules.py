"""Findings about a program, a PyTorch model and MultiSlot text."""

from psdesc._core.findings import Rule

PROGRAM_ASSUMPTION = Rule(
    "program-assumption",
    "note",
    "The program does not record something, so psdesc assumed it.",
    "Initializers live in the startup program, and Paddle 1.8 does not mark parameters. Give a folder with "
    "`main.pb` and `startup.pb`, saved after `minimize`, and nothing needs assuming.",
)
OPTIMIZER_UNSEEN = Rule(
    "optimizer-unseen",
    "note",
    "The program is from before `minimize`, so the script's optimizer was not judged.",
    "A forward program records nothing of the optimizer, and psdesc takes a plain one from the strategy. The "
    "real `minimize` can still raise, as it does on a regularizer for a `sparse_embedding`, or add ops that "
    "fleet cannot run, as AMP does.",
)
MODEL_NOT_BUILT = Rule(
    "model-not-built",
    "error",
    "The code of a PaddleRec model raised an exception while it built the network.",
    "psdesc calls `StaticModel(config)`, `create_feeds()`, `net(feeds)` and `create_optimizer(strategy)`, "
    "as PaddleRec's trainers do, so they would stop at the same line. A key that the config lacks reads "
    "as None.",
)
SLOTS_NOT_SAVED = Rule(
    "slots-not-saved",
    "note",
    "A program was exported without the order of its feeds.",
    "A `ProgramDesc` does not keep that order, and the one in which the feeds were declared need not be the "
    "data's. Only `--data` and the DataFeedDesc need it; give `slots` to the export, or `--slots` later.",
)


DATA_LINE = Rule(
    "data-line",
    "error",
    "A line of MultiSlot text does not fit the program's slots.",
    "Each line holds, for each slot in order, a count of at least 1 and then that many values. Paddle's "
    "reader has no other separator, so after one wrong count or one fraction in an id slot it fills the "
    "later slots from the wrong columns, or aborts. Pad an empty slot with `1 0`. psdesc reads the file as "
    "it is, unless `--reader` or `--run-reader` asks for the `pipe_command`.",
)


MULTI_TASK_REFUSED = Rule(
    "multi-task-refused",
    "error",
    "PSLib's generator cannot split this model's dense parameters by branch.",
    "A program with a `cond`, `case` or `switch_case` is taken as multi-task: each branch gets a dense table "
    "of its own, under the constant that its condition compares with. One branch may do without a constant. "
    "Paddle stops with a KeyError or a ValueError on anything else.",
)


MODEL_ERROR = Rule(
    "torch-model-error",
    "error",
    "A PyTorch model raises an exception, or is not of the form that psdesc reads.",
    "`build()` returns a module and a tuple of example inputs, and the module returns the loss. psdesc runs "
    "the module once on those inputs, in training mode.",
)
OPTION_LOST = Rule(
    "torch-option-lost",
    "warning",
    "An option of a sparse embedding has no counterpart on the servers.",
    "Servers own a sparse table's rows and apply the plain gradient, so `max_norm` and `scale_grad_by_freq` "
    "do nothing. A rule's `weight_bounds` clips each value.",
)
PARAMETER_UNUSED = Rule(
    "torch-parameter-unused",
    "note",
    "A trainable parameter gets no gradient from the loss, so no table holds it.",
    "psdesc sees the path that the example inputs take. If other inputs would use the parameter, give an "
    "example that does. If it is meant to stay as it is, freeze it with `requires_grad_(False)`.",
)
FEED_RENAMED = Rule(
    "torch-feed-renamed",
    "note",
    "A PyTorch model's input has another name in the descriptors.",
    "PSLib and gpubox read a slot's name as its number, and PSLib reads the label from `click`, as int64. An "
    "argument cannot be named by a number, so slots are numbered from 1, in the order of the inputs.",
)
READER_FAILS = Rule(
    "reader-fails",
    "error",
    "The dataset's `pipe_command` ends with an error.",
    "Paddle only logs that, and trains on whatever lines came before, which may be none.",
)
NO_JOB = Rule(
    "no-job",
    "error",
    "No parameter-server job is made.",
    "The loss must be minimized by the optimizer that `fleet.distributed_optimizer(optimizer, strategy)` "
    "returns, with `strategy.a_sync` set. Otherwise `init_server` and `init_worker` have nothing to start.",
)
PROGRAM_STALE = Rule(
    "program-stale",
    "error",
    "A saved program is older than the sources that made it.",
    "The launch builds the model anew, so psdesc would judge another model than the one that runs. Export it "
    "again. Comments, blank lines and keys that the model does not read do not count.",
)
