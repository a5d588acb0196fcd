"""Findings about models that PSLib's generator cannot lay out."""

from psdesc._base.findings import Rule

MULTI_TASK_REFUSED = Rule(
    "multi-task-refused",
    "error",
    "PSLib's generator cannot split this model's dense parameters by branch.",
    "A program with a `cond`, `case` or `switch_case` is taken as multi-task: each branch gets a dense table "
    "of its own, under the constant that its condition compares with. One branch may do without a constant. "
    "Paddle stops with a KeyError or a ValueError on anything else.",
)
