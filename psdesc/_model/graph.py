"""Variables and operators, in Paddle's vocabulary whatever the source, and what a result depends on."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from psdesc._core.catalog.differentiation import has_gradient, passes_gradient, takes_gradient
from psdesc._core.catalog.ops import FORWARD, LOSS


class Variable(NamedTuple):
    name: str
    shape: tuple[int, ...] = ()
    """-1 stands for a size that is known only at run time."""
    dtype: str = "float32"
    """A numpy name; empty for what is no tensor."""
    lod_level: int = 0
    persistable: bool = False
    is_parameter: bool = False
    stop_gradient: bool = False
    is_feed: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False, slots=True)
class Op:
    """One operation."""

    type: str
    inputs: Mapping[str, tuple[str, ...]]
    outputs: Mapping[str, tuple[str, ...]]
    attrs: Mapping[str, Any]
    """Plain Python values. A block is its index, a variable its name."""

    def input(self, slot: str) -> str | None:
        return next(iter(self.inputs.get(slot, ())), None)

    def output(self, slot: str) -> str | None:
        return next(iter(self.outputs.get(slot, ())), None)

    @property
    def input_names(self) -> Iterator[str]:
        return (name for names in self.inputs.values() for name in names)

    @property
    def output_names(self) -> Iterator[str]:
        return (name for names in self.outputs.values() for name in names)

    @property
    def role(self) -> int:
        role = self.attrs.get("op_role")
        return role if isinstance(role, int) else FORWARD

    @property
    def is_forward(self) -> bool:
        return self.role in (FORWARD, LOSS)


class ProgramBlock(NamedTuple):
    variables: Mapping[str, Variable]
    ops: Sequence[Op]
    parent: int = -1


AUTOGRAD = "torch.autograd"
"""Ends a PyTorch model's program: it links a loss to all that gets a gradient from it."""
BAG_BOUNDS = "torch.bag_bounds"
"""A PyTorch model's offsets input, made from the lengths of the ragged feeds that share it."""
_ATTRIBUTES_THAT_NAME_VARIABLES = ("axis", "axes", "dim", "dropout_prob", "max", "min", "shape", "value")


def attribute_variables(op: Op, attribute: str) -> list[str]:
    """The variables that stand in for a numeric attribute, which Paddle allows since 2.4."""
    value = op.attrs.get(attribute)
    return [name for name in (value if isinstance(value, list) else [value]) if isinstance(name, str)]


def spelt_out_values(op: Op) -> list[Any]:
    """Of an `assign_value` or `set_value`, which has an attribute for each type."""
    lists = ("values", "fp32_values", "fp64_values", "int32_values", "int64_values", "bool_values")
    return next(filter(None, map(op.attrs.get, lists)), [])


def reads(op: Op) -> Iterator[str]:
    yield from op.input_names
    for attribute in _ATTRIBUTES_THAT_NAME_VARIABLES:
        yield from attribute_variables(op, attribute)


def forward_ops(blocks: Sequence[ProgramBlock], index: int = 0) -> Iterator[Op]:
    """In running order, each control-flow op before the ops of its block."""
    for op in blocks[index].ops:
        if op.is_forward and op.type not in ("feed", "fetch"):
            yield op
            if (inner := op.attrs.get("sub_block")) is not None:
                yield from forward_ops(blocks, inner)


class Needed(NamedTuple):
    ops: set[Op]
    names: set[str]
    """The results, and all that those ops read."""


def needed_for(blocks: Sequence[ProgramBlock], results: Iterable[str]) -> Needed:
    needed = Needed(set(), set(results))

    def walk(index: int) -> None:
        for op in reversed(blocks[index].ops):
            if not op.is_forward or op.type == "feed" or needed.names.isdisjoint(op.output_names):
                continue
            needed.ops.add(op)
            inner = op.attrs.get("sub_block")
            if inner is None:
                needed.names.update(reads(op))
                continue
            needed.names.update(op.inputs.get("Cond", ()), op.inputs.get("Condition", ()))
            walk(inner)
            # A loop feeds its outputs back to its inputs, so go round until nothing is new.
            count = 0
            while op.type == "while" and count != len(needed.ops):
                count = len(needed.ops)
                walk(inner)

    walk(0)
    return needed


class _Step(NamedTuple):
    """An op on the way back from the loss."""

    op: Op
    used: set[str]
    """Its outputs that later steps read, through any slot."""


class _GradientFlow(NamedTuple):
    written: set[str]
    """The variables whose gradient some gradient op writes."""
    reached: set[str]
    """Those of them that are left once the ops with nothing to read are pruned."""


def reached_by_gradient(
    blocks: Sequence[ProgramBlock], variables: Mapping[str, Variable], loss: str
) -> set[str]:
    """The variables of block 0 that `loss` gives a gradient to, itself included, from the forward ops alone.

    This follows what `append_backward` does rather than calculus, since that decides what the tables hold.
    Variables are known by name, so a gradient reaches every op that writes one, overwritten or not.
    """
    stopped = _stopped(blocks[0])
    steps = _steps_back(blocks[0], {loss}, stopped)
    for op, used in steps:
        if op.type not in ("conditional_block", "while"):
            stopped.update(set(op.output_names).difference(used, op.input_names))
    return {name for name in _flow(blocks, steps, stopped, {loss}).reached if name in variables}


def _stopped(block: ProgramBlock) -> set[str]:
    return {name for name, variable in block.variables.items() if variable.stop_gradient}


def _steps_back(block: ProgramBlock, wanted: set[str], stopped: set[str], *, passes: int = 1) -> list[_Step]:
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


def _flow(
    blocks: Sequence[ProgramBlock], steps: list[_Step], stopped: set[str], seeds: set[str]
) -> _GradientFlow:
    flow = _GradientFlow(set(), set(seeds))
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


def _receivers(blocks: Sequence[ProgramBlock], step: _Step) -> Iterator[str]:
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
