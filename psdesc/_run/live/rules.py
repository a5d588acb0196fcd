"""Findings about a live job."""

from psdesc._core.findings import Rule

OTHER_JOB = Rule(
    "other-job",
    "error",
    "The descriptors given to `attach` were written for another kind of job.",
    "By then fleet has rewritten the program for its own dialect and mode, and no descriptor changes that. "
    "Generate them with the strategy that the script uses.",
)
FAILS_IN_PRODUCTION = Rule(
    "fails-in-production",
    "error",
    "The script fails when it is told the job's real numbers of servers and trainers.",
    "A job with a `command` is rehearsed on a small cluster. Then trainer 0 runs alone up to the end of "
    "`minimize` with the counts of the project file, and this time it raised.",
)
PADDLE_REFUSES = Rule(
    "paddle-refuses",
    "error",
    "Paddle's own generator raised an exception on this live job.",
    "`init_server`, `init_worker` or `train_from_dataset` would stop with the same exception.",
)
