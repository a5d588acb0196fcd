"""What reading a whole checkpoint can find."""

from psdesc._core.findings import Rule

CHECKPOINT_DAMAGED = Rule(
    "checkpoint-damaged",
    "error",
    "A file of a checkpoint is cut short or corrupt, or does not fit the job that is said to have saved it.",
    "Paddle checks almost nothing as it loads, so such a file gives wrong weights without a word. Copy it "
    "again, or use an earlier checkpoint.",
)
CHECKPOINT_NOT_FINITE = Rule(
    "checkpoint-not-finite",
    "warning",
    "A checkpoint holds NaN or infinity.",
    "Each sample that reads such a value gets a loss that is not finite, and spreads it to the dense "
    "weights. Use an earlier checkpoint.",
)
CHECKPOINT_STRAY = Rule(
    "checkpoint-stray",
    "warning",
    "psdesc read a table that Paddle would not load as it lies.",
    "Paddle counts every file in a table's folder as a part, and unpacks a part by its suffix, whatever it "
    "holds. What `migrate` writes has neither fault.",
)
