"""Which variables a loss gives a gradient to, from the forward ops alone.

This follows what `append_backward` does rather than calculus, since that decides what the tables hold.
Variables are known by name, so a gradient reaches every op that writes one, overwritten or not.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from psdesc._catalog.differentiation import has_gradient, passes_gradient, takes_gradient
from psdesc._program.graph import Block, Op, Variable


class _Step(NamedTuple):
    """An op on the way back from the loss."""

    op: Op
    used: set[str]
    """Its outputs that later steps read, through any slot."""


class _Flow(NamedTuple):
    written: set[str]
    """The variables whose gradient some gradient op writes."""
    reached: set[str]
    """Those of them that are left once the ops with nothing to read are pruned."""


def reached_by_gradient(blocks: Sequence[Block], variables: Mapping[str, Variable], loss: str) -> set[str]:
    """Of the variables of block 0, the loss included."""
    stopped = _stopped(blocks[0])
    steps = _steps_back(blocks[0], {loss}, stopped)
    for op, used in steps:
        if op.type not in ("conditional_block", "while"):
            stopped.update(set(op.output_names).difference(used, op.input_names))
    return {name for name in _flow(blocks, steps, stopped, {loss}).reached if name in variables}


def _stopped(block: Block) -> set[str]:
    return {name for name, variable in block.variables.items() if variable.stop_gradient}


def _steps_back(block: Block, wanted: set[str], stopped: set[str], *, passes: int = 1) -> list[_Step]:
    """The differentiable ops that `wanted` depends on, last first."""
    ops = [op for op in reversed(block.ops) if op.is_forward and _is_differentiable(op)]
    steps: dict[Op, _Step] = {}
    for op in ops * passes:
        if op not in steps and (used := wanted.intersection(op.output_names)):
            steps[op] = _Step(op, used)
            wanted.update(name for name in op.input_names if name not in stopped)
    return [steps[op] for op in ops if op in steps]


def _is_differentiable(op: Op) -> bool:
    if op.type == "py_func":
        return bool(op.attrs.get("backward_callable_id", -1) != -1)
    return has_gradient(op.type)


def _flow(blocks: Sequence[Block], steps: list[_Step], stopped: set[str], seeds: set[str]) -> _Flow:
    flow = _Flow(set(), set(seeds))
    offered: set[str] = set()
    for step in steps:
        op = step.op
        outputs = [n for slot, names in op.outputs.items() if takes_gradient(op.type, slot) for n in names]
        # Paddle drops an op if it knows all these gradients to be absent. If only some are, it fills in
        # zeros, which then flow on like any gradient.
        absent = [name in stopped or (name in offered and name not in flow.written) for name in outputs]
        inputs = [name for name in _receivers(blocks, step) if name not in stopped]
        offered.update(inputs)
        if not all(absent):
            flow.written.update(inputs)
            if any(absent) or not flow.reached.isdisjoint(outputs):
                flow.reached.update(inputs)
    return flow


def _receivers(blocks: Sequence[Block], step: _Step) -> Iterator[str]:
    """A branch gives a gradient to all that it reads, used or not; a loop only where its body does."""
    op = step.op
    names = (name for slot, names in op.inputs.items() if passes_gradient(op.type, slot) for name in names)
    if op.type != "while" or (inner := op.attrs.get("sub_block")) is None:
        return names
    body, wanted = blocks[inner], set(step.used)
    for writer in body.ops:
        if not step.used.isdisjoint(writer.output_names):
            wanted.update(writer.input_names)
    # Paddle goes round a loop exactly twice, so a longer chain of carried values is cut off.
    steps = _steps_back(body, wanted, set(), passes=2)
    written = _flow(blocks, steps, _stopped(body), set()).written
    return (name for name in names if name in written)
