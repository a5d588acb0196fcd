"""Findings about a strategy file as such."""

from psdesc._core.findings import Rule

UNKNOWN_KEY = Rule(
    "unknown-key",
    "warning",
    "A strategy key is misspelt, or not one that Paddle reads.",
    "Paddle drops it without a word and uses the default; only in a PSLib table section does it refuse, "
    "which makes this an error. Under `runner` and `hyper_parameters`, which other code reads too, psdesc "
    "speaks only of near misses.",
)
OTHER_DIALECT = Rule(
    "other-dialect-key",
    "warning",
    "A strategy key belongs to the other dialect.",
    "One-PS reads `table_parameters`, the optimizer and the runner's dump and file-system keys. PSLib, "
    "chosen by `runner.dialect: pslib`, reads the `pslib` section instead.",
)
MISPLACED_KEY = Rule(
    "misplaced-key",
    "error",
    "A section or a key of the strategy is at the wrong depth.",
    "It is valid YAML, but nothing reads it there, so the job runs on defaults. For a single key, which your "
    "own code may read, this is a warning.",
)
