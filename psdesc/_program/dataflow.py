"""What operators read and write, and which of them a result depends on."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from psdesc._program.graph import Block, Op, Variable
from psdesc._program.model import Program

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


def fed_variables(program: Program) -> list[Variable]:
    """The feeds, with those that old programs leave unmarked: tensors that are read and never written."""
    ops = list(forward_ops(program.blocks))
    unwritten = {name for op in ops for name in op.input_names}.difference(*(op.output_names for op in ops))
    return [
        var
        for var in program.blocks[0].variables.values()
        if var.is_feed or (var.name in unwritten and var.shape and var.dtype and not var.persistable)
    ]
