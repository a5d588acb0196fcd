"""Findings about a run that did not get to its end."""

from psdesc._core.findings import Rule

CRASH = Rule(
    "smoke-crash",
    "error",
    "A process of the smoke cluster failed.",
    "The message names the first process to fail, its phase and the cause. Where Paddle would read or write "
    "past a buffer, the torch engine stops at that same step.",
)
HANG = Rule(
    "smoke-hang",
    "error",
    "The smoke cluster did not finish.",
    "A process waits for something that never comes, such as a barrier that expects more trainers than there "
    "are. A run that is still at work at its deadline is no hang: it exits 2.",
)
