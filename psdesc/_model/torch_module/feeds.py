"""A module's example inputs, and the feeds that they stand for, as Paddle would declare them."""

import copy
import dataclasses
import inspect
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from psdesc._model.graph import Variable
from psdesc._model.torch_module.tracer import Step, Value

Path = tuple[str | int, ...]


def map_leaves(value: Any, function: Callable[[Path, Any], Any], kind: type = Tensor, path: Path = ()) -> Any:
    """A copy of nested containers, with each item of type `kind` replaced."""

    def inner(key: str | int, item: Any) -> Any:
        return map_leaves(item, function, kind, (*path, key))

    if isinstance(value, kind):
        return function(path, value)
    if isinstance(value, Mapping):
        mapping = copy.copy(value) if isinstance(value, MutableMapping) else {}
        mapping.update({key: inner(str(key), item) for key, item in value.items()})
        return mapping
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(inner, value._fields, value))
    if type(value) in (tuple, list):
        return type(value)(inner(index, item) for index, item in enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for name in (member.name for member in dataclasses.fields(value)):
            object.__setattr__(record, name, inner(name, getattr(value, name)))
        return record
    return value


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def as_call(module: nn.Module, inputs: object) -> Call:
    """A tuple holds the arguments. A dict holds keyword arguments, unless `forward` takes it whole."""
    if isinstance(inputs, Mapping) and _fits(module, inputs):
        return Call((), dict(inputs))
    if isinstance(inputs, tuple | list) and (type(inputs) is tuple or not _fits(module, {}, inputs)):
        return Call(tuple(inputs), {})
    return Call((inputs,), {})


def _fits(module: nn.Module, kwargs: Mapping[Any, Any], *args: object) -> bool:
    try:
        inspect.signature(module.forward).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return True


def input_names(module: nn.Module, paths: Sequence[Path], slots: Collection[Path]) -> list[str]:
    """For the paths of a `Call`'s tensors: the innermost key or argument name, then any list positions.

    Where those clash, the whole path is spelt out, unless just one of them is in `slots`.
    """
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "input")

    def spelt_out(path: Path) -> Path:
        _, first, *inner = path
        if isinstance(first, str):
            return (first, *inner)
        return (named[first], *inner) if first < len(named) else (rest, first - len(named), *inner)

    def joined(path: Path) -> str:
        return "_".join(map(str, path))

    full = [spelt_out(path) for path in paths]
    short = [joined(path[max(i for i, key in enumerate(path) if isinstance(key, str)) :]) for path in full]
    everyone = Counter(short)
    of_slots = Counter(name for name, path in zip(short, paths, strict=True) if path in slots)
    return [
        name if (of_slots if path in slots else everyone)[name] == 1 else joined(whole)
        for name, path, whole in zip(short, paths, full, strict=True)
    ]


_FEW = 32
Bounds = Literal["starts", "starts and end", "lengths"]
BOUNDS: dict[Bounds, Callable[[Tensor], Tensor]] = {
    "starts": lambda lengths: lengths.cumsum(0) - lengths,
    "starts and end": lambda lengths: functional.pad(lengths.cumsum(0), (1, 0)),
    "lengths": lambda lengths: lengths,
}
"""The ways in which an input may tell where bags begin, from the length of each bag."""


@dataclass(frozen=True)
class Argument:
    """How one input tensor is made from feeds."""

    feeds: tuple[str, ...]
    """Side by side. With `bounds`, the ragged feed that each row describes."""
    shape: tuple[int, ...]
    dtype: torch.dtype
    bounds: Bounds | None = None
    examples: tuple[float, ...] = ()
    """The example's distinct values, if there are few. They are known to be valid."""

    def tensor(self, feeds: Mapping[str, tuple[Tensor, Tensor | None]]) -> Tensor:
        parts = [feeds[name] for name in self.feeds]
        if self.bounds:
            whole = torch.stack([BOUNDS[self.bounds](lengths) for _, lengths in parts if lengths is not None])
        else:
            # A copy even of one part, since the module may write into its input.
            whole = torch.cat([values for values, _ in parts], -1)
        return whole.reshape(self.shape).to(self.dtype)


class _Columns(NamedTuple):
    start: int
    stop: int


@dataclass
class ModuleFeeds:
    variables: list[Variable] = field(default_factory=list)
    arguments: list[Argument] = field(default_factory=list)
    """One per input."""
    names: dict[Value, str] = field(default_factory=dict)
    """The inputs, and the columns of them, that are feeds."""
    sharing: dict[Value, list[list[str]]] = field(default_factory=dict)
    """For an input that bounds bags: the feeds that each of its rows bounds."""
    batch: int = 0


def find_feeds(
    inputs: Mapping[Value, str], steps: Sequence[Step], unique: Callable[[str], str]
) -> ModuleFeeds:
    """`inputs` are the example tensors with their names; `unique` makes up further names."""
    ragged, bounded = _bags(inputs, steps)
    plain = [v.tensor for v in inputs if v not in ragged and v not in bounded and v.tensor.dim()]
    sizes = Counter([*ragged.values(), *(len(tensor) for tensor in plain)])
    feeds = ModuleFeeds(batch=max(sizes, key=sizes.__getitem__, default=0))
    for value, name in inputs.items():
        tensor = value.tensor
        if value in bounded:
            kind, rows = bounded[value]
            named = tuple(inputs[rows[row][0]] for row in sorted(rows))
            feeds.arguments.append(Argument(named, (*tensor.shape[:-1], -1), _widened(tensor), kind))
            feeds.sharing[value] = [[inputs[ids] for ids in members] for members in rows.values()]
            continue
        batched = value in ragged or tensor.shape[:1] == (feeds.batch,)
        shape = (-1, *tensor.shape[1:]) if batched else tuple(tensor.shape)
        # Paddle gives a feed with one number per sample the shape [-1, 1].
        parts = {name: (-1, 1) if shape == (-1,) else shape or (1,)}
        columns = _cuts(value, steps) if batched and value not in ragged else {}
        if columns and (slots := _slots_within(shape[1], columns, steps)):
            spans = {span: unique(f"{name}_{span.start}") for span in slots}
            parts = {part: (-1, span.stop - span.start) for span, part in spans.items()}
            feeds.names.update({ids: spans[span] for ids, span in columns.items() if span in spans})
        else:
            feeds.names[value] = name
        dtype = "float32" if tensor.is_floating_point() else "int64"
        feeds.variables += [
            Variable(part, size, dtype, int(value in ragged), stop_gradient=True, is_feed=True)
            for part, size in parts.items()
        ]
        feeds.arguments.append(Argument(tuple(parts), shape, _widened(tensor), examples=_few_values(tensor)))
    return feeds


def _few_values(example: Tensor) -> tuple[float, ...]:
    distinct = example.detach().double().unique()
    return tuple(distinct.tolist()) if len(distinct) <= _FEW else ()


def _widened(example: Tensor) -> torch.dtype:
    """Servers take ids of 64 bits, and whatever takes int32 in torch takes int64."""
    return torch.int64 if example.dtype == torch.int32 else example.dtype


def _bags(
    inputs: Mapping[Value, str], steps: Sequence[Step]
) -> tuple[dict[Value, int], dict[Value, tuple[Bounds, dict[int, list[Value]]]]]:
    """The ragged inputs, with their number of bags; and the inputs that bound them, row by row."""
    ragged: dict[Value, int] = {}
    bounded: dict[Value, tuple[Bounds, dict[int, list[Value]]]] = {}
    for step in (step for step in steps if step.op == "sequence_pool"):
        (rows,), (offsets,), bags = step.inputs["X"], step.inputs["Offsets"], len(step.outputs[0].tensor)
        count = len(rows.tensor)
        members = [v for v in rows.sources() if v in inputs and v.tensor.shape[:1] == (count,)]
        lengths = functional.pad(offsets.tensor[:bags].long(), (0, 1), value=count).diff()
        for source, kind, row in _bounding(offsets, lengths, inputs):
            taken = bounded.get(source, (kind, {}))[1]
            if source in members or not members or (row in taken and source.tensor.dim() > 1):
                continue
            bounded[source] = kind, {**taken, row: list(dict.fromkeys([*taken.get(row, []), *members]))}
            ragged.update(dict.fromkeys(members, bags))
            break
    complete = {v: found for v, found in bounded.items() if len(found[1]) == math.prod(v.tensor.shape[:-1])}
    return ragged, complete


def _bounding(
    offsets: Value, lengths: Tensor, inputs: Mapping[Value, str]
) -> Iterator[tuple[Value, Bounds, int]]:
    for source in offsets.sources():
        if source in inputs and source.tensor.dim() in (1, 2) and not source.tensor.is_floating_point():
            for row, numbers in enumerate(torch.atleast_2d(source.tensor).long()):
                yield from ((source, k, row) for k, make in BOUNDS.items() if numbers.equal(make(lengths)))


def _cuts(matrix: Value, steps: Sequence[Step]) -> dict[Value, _Columns]:
    """The values such as `matrix[:, 3]` and `matrix[:, 3:5]`."""
    whole, found = matrix.tensor, {matrix: _Columns(0, 0)}
    if whole.dim() != 2 or not whole.numel():
        return {}
    cells = torch.arange(whole.numel()).view(whole.shape)
    for step in steps:
        if step.op != "assign" or step.inputs["X"][0] not in found:
            continue
        for value in step.outputs:
            part = value.tensor
            if part.numel() and part.untyped_storage() is whole.untyped_storage():
                taken = cells.as_strided(part.shape, part.stride(), part.storage_offset()).reshape(-1)
                span = _Columns(int(taken[0]), int(taken[0]) + len(taken) // len(whole))
                is_span = taken.equal(cells[:, span.start : span.stop].reshape(-1))
                found[value] = span if is_span else _Columns(0, 0)
    return {value: span for value, span in found.items() if span.stop and value.same_as is None}


def _slots_within(width: int, cuts: Mapping[Value, _Columns], steps: Sequence[Step]) -> list[_Columns]:
    """A slot is a whole feed, so a matrix whose columns are looked up apart is several feeds."""
    looked_up = [
        cuts[ids] for step in steps if step.embedding and (ids := step.inputs["Ids"][0].origin) in cuts
    ]
    edges = {edge for span in cuts.values() for edge in span}
    edges = {edge for edge in edges if not any(start < edge < stop for start, stop in looked_up)}
    edges.update(*looked_up, (0, width))
    return [_Columns(*pair) for pair in pairwise(sorted(edges))] if looked_up else []
