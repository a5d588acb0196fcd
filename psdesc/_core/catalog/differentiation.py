"""Which slots of an operator carry a gradient, as Paddle's gradient makers have it.

`gradient_slots.json` is recorded by `tools/record_gradients.py`. An operator that it lacks, a custom one
included, is taken as differentiable in every slot.
"""

import functools
import json
from pathlib import Path

_EVERY_SLOT: list[list[str]] = [[], []]
_CONTROL_FLOW = {
    "conditional_block": [["Cond"], ["Scope"]],
    "while": [["Condition"], ["StepScopes"]],
    "recurrent": [[], ["step_scopes"]],
    "pylayer": [[], ["Scope"]],
}


@functools.cache
def _blocked_slots() -> dict[str, list[list[str]] | None]:
    recorded: dict[str, list[list[str]] | None] = json.loads(
        Path(__file__).with_name("gradient_slots.json").read_bytes()
    )
    return recorded | _CONTROL_FLOW


def has_gradient(op_type: str) -> bool:
    return _blocked_slots().get(op_type, _EVERY_SLOT) is not None


def passes_gradient(op_type: str, input_slot: str) -> bool:
    """Whether the variables in this input receive a gradient."""
    blocked = _blocked_slots().get(op_type, _EVERY_SLOT)
    return blocked is not None and input_slot not in blocked[0]


def takes_gradient(op_type: str, output_slot: str) -> bool:
    """Whether the gradient of this output flows back. That of indices, masks and statistics does not."""
    blocked = _blocked_slots().get(op_type, _EVERY_SLOT)
    return blocked is not None and output_slot not in blocked[1]
