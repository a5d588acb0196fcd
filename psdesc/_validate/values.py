"""The ranges in which the numbers of update rules work, sparse and dense alike."""

import math
from typing import NamedTuple

from psdesc._base.findings import Rule, Severity
from psdesc._validate import rules


class Complaint(NamedTuple):
    rule: Rule
    outcome: str
    fix: str
    severity: Severity = "error"


class RateLimits(NamedTuple):
    usual: float
    unusual_above: float
    ruinous_from: float


# Adam moves every weight by about its rate, whatever the gradient, so it bears less than the others.
# Sparse rows bear more, since their bounds hold them.
DENSE_ADAM = RateLimits(0.001, 0.1, 1)
DENSE_SGD = RateLimits(0.01, 0.5, 2)
SPARSE_ADAM = RateLimits(0.001, 0.5, 20)
SPARSE_OTHER = RateLimits(0.05, 1, 20)
_NEGLIGIBLE_RATE = 1e-8
"""Such a step is lost when it is added to a float32 weight of ordinary size."""


def judge_rate(rate: float, limits: RateLimits) -> Complaint | None:
    severity: Severity = "error"
    if not math.isfinite(rate):
        outcome = "The weights become NaN"
    elif rate < 0:
        outcome = "The weights move uphill"
    elif rate <= _NEGLIGIBLE_RATE:
        outcome = "The weights never move, although the loss may fall"
    elif rate >= limits.ruinous_from:
        outcome = "Every step overshoots, and the model does not learn"
    elif rate > limits.unusual_above:
        outcome, severity = "Steps of that size are likely to overshoot", "warning"
    else:
        return None
    rule = rules.LEARNING_RATE_HIGH if limits.unusual_above < rate < math.inf else rules.LEARNING_RATE
    return Complaint(rule, outcome, f"Use a small positive rate, such as {limits.usual:g}.", severity)


def judge_decay(value: float, usual: float, *, may_be_one: bool = False) -> Complaint | None:
    if 0 <= value < 1 or (may_be_one and value == 1):
        return None
    outcome = (
        "No gradient enters the average, so the weights never move"
        if value == 1
        else ("The running average grows or flips its sign at every step")
    )
    fix = f"Use a value from 0 to {'' if may_be_one else 'below '}1, such as {usual:g}."
    return Complaint(rules.OPTIMIZER_VALUE, outcome, fix)


def judge_epsilon(value: float, *, zero_tolerated: bool) -> Complaint | None:
    fix = "Use a tiny positive value, such as 1e-8."
    if value == 0:
        return Complaint(
            rules.OPTIMIZER_VALUE, "A gradient of zero then gives NaN", fix, rules.warning_if(zero_tolerated)
        )
    if not value > 0:
        return Complaint(rules.OPTIMIZER_VALUE, "The step's divisor can be zero or negative", fix)
    if value > 1:
        severity = rules.warning_if(value < 1000)
        return Complaint(
            rules.OPTIMIZER_VALUE, "It swamps the divisor, and the steps all but vanish", fix, severity
        )
    return None
