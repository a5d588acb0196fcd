"""Batches as plain lists: their shapes and sizes, and those of the user's own MultiSlot text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Protocol

from psdesc._check.validation.data import SAMPLED_LINES
from psdesc._core.catalog.ops import CVM, FUSED_CVM
from psdesc._core.errors import InputError, cannot_run
from psdesc._core.findings import Finding, Location
from psdesc._model.data_files import DataText
from psdesc._model.graph import AUTOGRAD, BAG_BOUNDS, Op, Variable, forward_ops, needed_for
from psdesc._model.model import Model, Program
from psdesc._model.multislot import Sample, read_samples
from psdesc._model.reader import ordered_slots
from psdesc._model.rules import DATA_LINE


class FeedValues(NamedTuple):
    """One feed over a batch, as MultiSlot text holds it. Plain lists, since one engine has no torch."""

    values: list[int] | list[float]
    lengths: list[int]
    """How many of the values belong to each sample."""


Batch = Mapping[str, FeedValues]


class Data(Protocol):
    def batch(self, size: int, index: int) -> Batch:
        """The same samples for the same arguments, in any process."""


def row_width(var: Variable) -> int:
    return max(1, abs(math.prod(var.shape[1:])))


def feed_shape(var: Variable, given: FeedValues) -> list[int]:
    """Sizes that the program leaves open, other than the batch's, are taken to be equal."""
    count, inner = len(given.values), var.shape[1:]
    if not var.shape:
        shape = []
    elif -1 not in inner:
        shape = [count // row_width(var), *inner]
    else:
        samples = len(given.lengths)
        side = round((count / max(1, samples * row_width(var))) ** (1 / inner.count(-1)))
        shape = [samples, *(side if size < 0 else size for size in inner)]
    if math.prod(shape) != count:
        raise cannot_run(
            f"The feed `{var.name}` has the shape {list(var.shape)}, which {count} values for "
            f"{len(given.lengths)} samples do not fill."
        )
    return shape


_RESHAPES = ("reshape", "reshape2")
_ONE_ROW_PER_SEQUENCE = ("sequence_pool", "sequence_pad", "sequence_concat", FUSED_CVM)
_READ_ONLY_THE_SHAPE = ("shape", "size", "fill_constant_batch_size_like", AUTOGRAD)
_ROWS_COME_FROM = {CVM: "X", "sequence_expand": "Y", "sequence_expand_as": "Y"}


def batch_size(program: Program, wanted: int) -> int:
    """`wanted`, unless the program is written for one batch size."""
    return _declared_batch_size(program) or _reshaped_batch_size(program) or wanted


def takes_one_batch_size(program: Program) -> bool:
    return (_declared_batch_size(program) or 1) > 1 or refuses_a_short_batch(program)


def refuses_a_short_batch(program: Program) -> bool:
    """A size in the feeds' shapes is not enough for that, since a dataset overrides it."""
    reshaped = _reshaped_batch_size(program) or 1
    return reshaped > 1 or any(_joins_fixed_rows_to_samples(op, program) for op in program.forward_ops)


def _declared_batch_size(program: Program) -> int | None:
    leading = [var.shape[0] for var in program.fed_variables if var.shape and not var.lod_level]
    if leading and min(leading) > 0 and not any(var.lod_level for var in program.feeds):
        return max(leading, key=leading.count)
    return None


def _reshaped_batch_size(program: Program) -> int | None:
    for op in program.forward_ops:
        source = program.variables.get(op.input("X") or "") if op.type in _RESHAPES else None
        shape = op.attrs.get("shape") if source else None
        if not source or source.shape[:1] != (-1,) or -1 in source.shape[1:] or source.lod_level:
            continue
        if shape and isinstance(shape[0], int) and shape[0] > 1 and not op.inputs.get("ShapeTensor"):
            return int(shape[0] if min(shape) < 1 else max(1, math.prod(shape) // row_width(source)))
    return None


def _joins_fixed_rows_to_samples(op: Op, program: Program) -> bool:
    """That does not tell the batch size: a sample may have several rows."""
    if not op.type.startswith("elementwise_"):
        return False
    operands = (program.variables.get(op.input(slot) or "") for slot in ("X", "Y"))
    shapes = sorted(var.shape for var in operands if var and len(var.shape) > 1 and not var.lod_level)
    return len(shapes) == 2 and len(shapes[0]) == len(shapes[1]) and shapes[0][0] == -1 and shapes[1][0] > 1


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


_FINDINGS = 10


def needed_feeds(program: Program) -> list[Variable]:
    needed = needed_for(program.blocks, program.losses).names
    return [var for var in program.fed_variables if var.name in needed]


def slots_of(model: Model, program: Program) -> list[Variable]:
    """In the data's order. Raises `CannotRunError` unless they hold all that `program` needs."""
    slots = ordered_slots(model, "`--data`")
    if missing := [var.name for var in needed_feeds(program) if var.name not in slots]:
        raise cannot_run(
            f"The loss needs the feed `{missing[0]}`, which is not among the slots.",
            Location(program.file),
            fix="List every feed with `--slots` (in a job, `slots`), in the data's order.",
        )
    # Several programs read the same lines, each its own slots.
    declared = {var.name: var for each in (*model.programs, program) for var in each.feeds}
    return [declared[name] for name in slots]


def file_data(data: DataText, model: Model, program: Program) -> Data:
    """Batches follow the file's order, and start again at its end. Raises `InputError` for a bad line."""
    variables = slots_of(model, program)
    slots = [var.name for var in variables]
    samples: list[Sample] = []
    findings: list[Finding] = [*data.misnamed[:1]]
    for item in read_samples(data, variables):
        if not isinstance(item, Finding):
            samples.append(item)
        elif len(findings) < _FINDINGS:
            findings.append(item)
    if findings:
        raise InputError(*findings)
    own = {var.name: var for var in program.feeds}
    columns = {name: [sample.values[i] for sample in samples] for i, name in enumerate(slots) if name in own}
    padded = [name for name in columns if not own[name].lod_level and -1 in own[name].shape[1:]]
    for name in padded:
        _check_lengths(own[name], samples, columns[name])
    return Samples(columns, [sample.at for sample in samples], padded)


def _check_lengths(var: Variable, samples: Sequence[Sample], column: Sequence[Sequence[float]]) -> None:
    for sample, values in zip(samples, column, strict=True):
        if len(values) % row_width(var):
            message = (
                f"The count of slot `{var.name}` is {len(values)}, but its shape {list(var.shape)} takes a "
                f"multiple of {row_width(var)}."
            )
            at = sample.at._replace(field=var.name)
            raise InputError(DATA_LINE.finding(message, at, fix="Check the order of the slots."))


@dataclass
class Samples:
    """The lines of the user's data."""

    columns: dict[str, list[Any]]
    places: list[Location]
    padded: list[str]
    """The feeds that leave a length open. Zeros fill them up to the batch's longest, as a reader would."""

    def fills_whole_batches(self, size: int) -> bool:
        """Data that goes on beyond what was read is not taken to."""
        return len(self.places) < SAMPLED_LINES and not len(self.places) % size

    def lines(self, size: int, index: int) -> list[int]:
        return [line % len(self.places) for line in range(index * size, (index + 1) * size)]

    def batch(self, size: int, index: int) -> Batch:
        return self.batch_of(self.lines(size, index))

    def batch_of(self, lines: Sequence[int]) -> Batch:
        picked = {name: [column[line] for line in lines] for name, column in self.columns.items()}
        for name in self.padded:
            longest = max(map(len, picked[name]))
            picked[name] = [[*values, *[0] * (longest - len(values))] for values in picked[name]]
        return {
            name: FeedValues(list(chain.from_iterable(samples)), list(map(len, samples)))
            for name, samples in picked.items()
        }
