"""How many rows a batch has, and how many each sample of a ragged feed may have."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from psdesc._catalog.ops import CVM
from psdesc._program.graph import AUTOGRAD, BAG_BOUNDS, Op, Variable, forward_ops
from psdesc._program.model import Program
from psdesc._smoke.variables import row_width

_RESHAPES = ("reshape", "reshape2")
_ONE_ROW_PER_SEQUENCE = ("sequence_pool", "sequence_pad", "sequence_concat")
_READ_ONLY_THE_SHAPE = ("shape", "size", "fill_constant_batch_size_like", AUTOGRAD)
_ROWS_COME_FROM = {CVM: "X", "sequence_expand": "Y", "sequence_expand_as": "Y"}


def batch_size(program: Program, wanted: int) -> int:
    """`wanted`, unless the program is written for one batch size."""
    leading = [var.shape[0] for var in program.fed_variables if var.shape and not var.lod_level]
    if leading and min(leading) > 0 and not any(var.lod_level for var in program.feeds):
        return max(leading, key=leading.count)
    for op in program.forward_ops:
        source = program.variables.get(op.input("X") or "") if op.type in _RESHAPES else None
        shape = op.attrs.get("shape") if source else None
        if not source or source.shape[:1] != (-1,) or -1 in source.shape[1:] or source.lod_level:
            continue
        if shape and isinstance(shape[0], int) and shape[0] > 1 and not op.inputs.get("ShapeTensor"):
            return int(shape[0] if min(shape) < 1 else max(1, math.prod(shape) // row_width(source)))
    return wanted


class Sequences(NamedTuple):
    group: str
    """Feeds of one group have the same lengths."""
    length: int | None
    """None where it may vary."""


def sequences_of(program: Program, feeds: Sequence[Variable]) -> dict[str, Sequences]:
    """For each ragged feed. Lengths may vary only if the rows are pooled before they meet a sample's."""
    ragged = {var.name: var.name for var in feeds if var.lod_level}
    per_sample = {var.name for var in feeds if not var.lod_level}
    leader = dict(ragged)
    fixed: dict[str, int] = {}
    pooled = set()

    def group(feed: str) -> str:
        while leader[feed] != feed:
            feed = leader[feed]
        return feed

    for op in forward_ops(program.blocks) if ragged else ():
        if op.type in _READ_ONLY_THE_SHAPE or "sub_block" in op.attrs:
            continue
        inputs = op.inputs.get(_ROWS_COME_FROM.get(op.type, "")) or list(op.input_names)
        sources = [ragged[name] for name in inputs if name in ragged]
        meets_samples = not per_sample.isdisjoint(inputs)
        if op.type == BAG_BOUNDS:
            leader.update({group(feed): group(sources[0]) for feed in sources})
            per_sample.update(op.output_names)
        elif op.type in _ONE_ROW_PER_SEQUENCE:
            pooled.update(sources)
            per_sample.update(op.output_names)
        elif (merged := _rows_merged(op, program)) > 1 or meets_samples:
            fixed.update(dict.fromkeys(sources, merged))
            if sources or meets_samples:
                per_sample.update(op.output_names)
        elif sources:
            for feed in sources[1:]:
                leader[group(feed)] = group(sources[0])
            ragged.update(dict.fromkeys(op.output_names, sources[0]))
    lengths: dict[str, int | None] = {group(feed): None for feed in pooled}
    lengths.update({group(feed): length for feed, length in fixed.items()})
    return {feed: Sequences(group(feed), lengths.get(group(feed), 1)) for feed in leader}


def _rows_merged(op: Op, program: Program) -> int:
    """How many of its input's rows a reshape puts into one."""
    if op.type not in _RESHAPES:
        return 1
    before, after = (program.variables.get(name or "") for name in (op.input("X"), op.output("Out")))
    return max(1, row_width(after) // row_width(before)) if before and after else 1
