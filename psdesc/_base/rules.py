"""Findings that any reader of a file can give."""

from psdesc._base.findings import Rule

CANNOT_RUN = Rule(
    "cannot-run",
    "error",
    "The command could not do its work.",
    "A file, engine or device is missing, or the arguments do not fit together. Nothing was judged, "
    "so the exit code is 2.",
)
UNREADABLE_FILE = Rule(
    "unreadable-file",
    "error",
    "A file is empty, cut short, or not of the kind that was asked for.",
    "The message says what the file looks like instead. For a Git LFS pointer, run `git lfs pull`.",
)
SYNTAX = Rule(
    "syntax",
    "error",
    "A file does not parse.",
    "Paddle logs the first mistake in a descriptor, goes on with the part that it had read, and then "
    "crashes on whatever is missing.",
)
OVER_LIMIT = Rule(
    "over-limit",
    "error",
    "An input is past one of psdesc's size limits.",
    "The limits lie well above real use, so the input is most likely the wrong file or has a typo.",
)
WRONG_VALUE = Rule(
    "wrong-value",
    "error",
    "A key of a YAML file is missing, or has a value that it cannot take.",
    "Numbers may be quoted or written as `5e-6`, switches as `true`, `yes` or `1`, and names in any case. "
    "What could be read in two ways, such as `0,5`, is refused.",
)
DUPLICATE_KEY = Rule(
    "duplicate-key",
    "error",
    "A key of a YAML file is given twice, with different content.",
    "A YAML loader keeps the last one and drops the first without a word, a whole section included.",
)
