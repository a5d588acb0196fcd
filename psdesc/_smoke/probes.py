"""The known gradients that engines push: what they must agree on to give the same verdict."""

import math
from dataclasses import replace

from psdesc._descriptors.tables import Table
from psdesc._smoke.observations import Movement, Part

CLICKED, ONLY_SHOWN = (1000.0, 500.0), (5000.0, 0.0)
"""The shows and clicks of the probe's ids. An `embedx_threshold` past their score is out of reach."""
_PINNED_SHARE = 0.1
_PINNED = "they lie on `weight_bounds`, so the steps are too long or the bounds too near"


def pinning_bounds(table: Table | None, part: Part) -> set[float]:
    """A bound of 0 is left out: weights start there."""
    rule = table.rule_of(part) if table and table.sparse_rules else None
    return set(rule.values.message.weight_bounds[:2] if rule and rule.values else ()) - {0.0}


def judge_pinning(movement: Movement, on_bounds: float) -> Movement:
    """`on_bounds` of its values lie on `pinning_bounds`. Another fault of the part goes first."""
    if on_bounds <= _PINNED_SHARE * movement.values or movement.still or movement.uphill:
        return movement
    return replace(movement, still=math.ceil(on_bounds), cause=_PINNED, pinned=True)
