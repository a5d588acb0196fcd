"""Variables and operators, in Paddle's vocabulary whatever the source, and what a result depends on."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from psdesc._catalog.ops import FORWARD, LOSS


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


class Block(NamedTuple):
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


def forward_ops(blocks: Sequence[Block], index: int = 0) -> Iterator[Op]:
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


def needed_for(blocks: Sequence[Block], results: Iterable[str]) -> Needed:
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
