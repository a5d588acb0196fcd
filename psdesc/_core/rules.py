"""Findings that any reader of a file can give."""

from psdesc._core.findings import Rule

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
    "A file is empty, cut short, not in UTF-8, or not of the kind that was asked for.",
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
    "psdesc reads numbers in quotes or as `5e-6`, switches as `true`, `yes` or `1`, and names in any case. "
    "What could be read in two ways, such as `0,5`, is refused.",
)
LOADER_REFUSES = Rule(
    "loader-refuses",
    "error",
    "psdesc can read this, but the launch refuses it or reads something else.",
    "PaddleRec reads a config with PyYAML, as UTF-8, and hands each value to Paddle with the type that its "
    "spelling gives. protobuf reads a descriptor as UTF-8 without a byte-order mark. Datasets unpack a file "
    "by its suffix. Ignore the rule if your launcher reads its files in another way.",
)
DUPLICATE_KEY = Rule(
    "duplicate-key",
    "error",
    "A key of a YAML file is given twice, with different content.",
    "A YAML loader keeps the last one and drops the first without a word, a whole section included.",
)
NUMBER_AS_TEXT = Rule(
    "number-as-text",
    "error",
    "A number is spelt so that PaddleRec's loader reads it as text.",
    "To PyYAML `1e-3`, and anything in quotes, is text, on which Paddle raises a TypeError. Write `0.001` or "
    "`1.0e-3`. `generate` still writes the descriptors for that number, with a warning. Some models call "
    "`float` on the optimizer's values: psdesc sees that in a PaddleRec folder, and in its export.",
)
