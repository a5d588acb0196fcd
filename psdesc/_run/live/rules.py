"""Findings about a live job."""

from psdesc._core.findings import Rule

OTHER_JOB = Rule(
    "other-job",
    "error",
    "The descriptors given to `attach` were written for another kind of job.",
    "By then fleet has rewritten the program for its own dialect and mode, and no descriptor changes that. "
    "Generate them with the strategy that the script uses.",
)
PADDLE_REFUSES = Rule(
    "paddle-refuses",
    "error",
    "Paddle's own generator raised an exception on this live job.",
    "`init_server`, `init_worker` or `train_from_dataset` would stop with the same exception.",
)
