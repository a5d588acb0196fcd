"""Findings about MultiSlot text."""

from psdesc._base.findings import Rule

DATA_LINE = Rule(
    "data-line",
    "error",
    "A line of MultiSlot text does not fit the program's slots.",
    "Each line holds, for each slot in order, a count of at least 1 and then that many values. Paddle's "
    "reader has no other separator, so after one wrong count or one fraction in an id slot it fills the "
    "later slots from the wrong columns, or aborts. Pad an empty slot with `1 0`. psdesc reads the file as "
    "it is and never runs `pipe_command`: give it that command's output.",
)
