"""Findings about running a program."""

from psdesc._base.findings import Rule

NEEDED_OP_SKIPPED = Rule(
    "smoke-needed-op-skipped",
    "error",
    "`skip_ops` removes an operator that the loss needs.",
    "A worker skips every operator whose type contains an entry of `skip_ops`. The next operator then reads "
    "a tensor that was never written, and the trainer aborts.",
)
