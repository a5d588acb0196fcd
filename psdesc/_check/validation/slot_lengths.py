"""Ragged slots that the model never pools, so that each sample must have the same number of values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from psdesc._core.catalog.ops import CVM, LOOKUPS
from psdesc._core.findings import Finding, Location
from psdesc._core.wording import counted
from psdesc._model.graph import Op
from psdesc._model.model import Model, Program
from psdesc._model.rules import DATA_LINE

_ROW_BY_ROW = {
    *LOOKUPS, "cast", "scale", "clip", "log", "exp", "abs", "square", "relu", "leaky_relu", "prelu",
    "gelu", "sigmoid", "tanh", "softmax", "dropout", "batch_norm", "layer_norm", "data_norm", "sum",
    "log_loss", "bce_loss", "huber_loss", "cross_entropy", "cross_entropy2", "softmax_with_cross_entropy",
    "sigmoid_cross_entropy_with_logits",
}  # fmt: skip
"""Their inputs, weights aside, and their outputs all have the same number of rows."""
_PRODUCTS = ("mul", "matmul", "matmul_v2")
_RESHAPES = ("reshape", "reshape2", "squeeze2", "unsqueeze2", "flatten_contiguous_range")

_Rows = dict[str | None, Fraction]
"""A tensor's rows for each value of a ragged slot and, under None, for each sample."""


class _Length(NamedTuple):
    values: Fraction
    op: Op
    """The first that pairs the slot's rows with those of the samples."""


def wrong_lengths(
    model: Model, columns: Mapping[str, Sequence[Sequence[float]]], places: Sequence[Location]
) -> Iterator[Finding]:
    """For each such slot, the first line that has another number of values."""
    lengths = {slot: length for program in model.programs for slot, length in _lengths(program).items()}
    for slot in (slot for slot in columns if slot in lengths):
        wanted, op = lengths[slot]
        lines = zip(places, map(len, columns[slot]), strict=True)
        if wrong := next(((at, count) for at, count in lines if count != wanted), None):
            message = (
                f"Slot `{slot}` has {counted(wrong[1], 'value')} here, but the model does not pool it, and "
                f"so needs {wanted} for each sample. `{op.type}` gets inputs with different numbers of rows, "
                "and the trainer aborts."
            )
            fix = f"Pool the slot's rows with `sequence_pool`, or have the reader always write {wanted}."
            yield DATA_LINE.finding(message, wrong[0]._replace(field=slot), fix=fix)


def _lengths(program: Program) -> dict[str, _Length]:
    """Only ops that are known to keep rows apart are followed, so each length that is found is certain."""
    rows: dict[str, _Rows] = {
        var.name: {var.name if var.lod_level else None: Fraction(1)}
        for var in program.feeds
        if var.shape[:1] == (-1,) and (not var.lod_level or var.shape == (-1, 1))
    }
    lengths: dict[str, _Length] = {}
    # The ops of a PyTorch model are only an outline.
    for op in () if program.module else program.forward_ops:
        own = _rows_after(op, program, rows)
        if None in own:
            for slot, share in own.items():
                if slot is not None:
                    lengths.setdefault(slot, _Length(own[None] / share, op))
            own = {None: own[None]}
        for name in op.output_names:
            rows[name] = own if _width(program, name) else {}
    return lengths


def _rows_after(op: Op, program: Program, rows: dict[str, _Rows]) -> _Rows:
    """Empty where it is not known."""
    first = op.input("X") or ""
    if op.type == "sequence_pool":
        return {None: Fraction(1)} if rows.get(first) else {}
    if op.type in _RESHAPES:
        before, after = _width(program, first), _width(program, op.output("Out") or "")
        known = rows.get(first, {}) if before and after else {}
        return {source: share * before / after for source, share in known.items()}
    if op.type in _PRODUCTS:
        weight = program.variables.get(op.input("Y") or "")
        transposed = op.attrs.get("trans_x") or op.attrs.get("transpose_X")
        return rows.get(first, {}) if weight and weight.persistable and not transposed else {}
    inputs = [name for name in op.input_names if rows.get(name)]
    ranks = {len(program.variables[name].shape) for name in inputs}
    if op.type in ("concat", "stack"):
        keeps_rows = op.attrs.get("axis", 0) > 0 or (op.attrs.get("axis") == -1 and 1 not in ranks)
    elif op.type.startswith("elementwise_"):
        result = program.variables.get(op.output("Out") or "")
        keeps_rows = result is not None and ranks == {len(result.shape)}
    elif op.type == CVM:
        # Its counts are a sample's, however many rows that has.
        return rows.get(first, {})
    else:
        keeps_rows = op.type in _ROW_BY_ROW
    return {source: share for name in inputs for source, share in rows[name].items()} if keeps_rows else {}


def _width(program: Program, name: str) -> int:
    """The values in a row of a tensor whose first axis, and no other, is open. Otherwise 0."""
    var = program.variables.get(name)
    return math.prod(var.shape[1:]) if var and var.shape[:1] == (-1,) and -1 not in var.shape[1:] else 0
