"""What an engine needs of a program: its feeds on a device, its start values, and a loss to differentiate."""

import zlib
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from psdesc._core.catalog.ops import LOOKUPS
from psdesc._core.errors import InputError
from psdesc._model.graph import Op, Variable, needed_for
from psdesc._model.model import Program
from psdesc._run.data.batches import Batch, feed_shape, row_width
from psdesc._run.networks.ops.tables import RowRequest
from psdesc._run.networks.start_values import initial_rows
from psdesc._run.rules import NEEDED_OP_SKIPPED


class Feed(NamedTuple):
    """One feed on the device, in the shape that the program declares."""

    values: Tensor
    lengths: Tensor | None
    """For a ragged feed, the rows of each sample."""


FetchRows = Callable[[Sequence[RowRequest]], Sequence[Tensor]]
"""For each request, its rows: [len(ids), width of the tables].

A network asks for as many lookups at once as it can. It zeroes the rows of `padding_idx` itself.
"""


class SeededFeeds(dict[str, Feed]):
    seed = 0
    """For dropout. It depends on the batch alone, so a resumed run draws what the unbroken one drew."""


def _to_feeds(variables: Sequence[Variable], batch: Batch, device: torch.device) -> SeededFeeds:
    """All integers travel to the device as one tensor, and all floats as another."""
    integers: list[Any] = []
    floats: list[Any] = []
    integer_counts, float_counts = [], []
    for var in variables:
        values, lengths = batch[var.name]
        if "float" in var.dtype:
            floats += values
            float_counts.append(len(values))
        else:
            integers += values
            integer_counts.append(len(values))
        if var.lod_level:
            width = row_width(var)
            integers += lengths if width == 1 else [length // width for length in lengths]
            integer_counts.append(len(lengths))
    packed_integers, packed_floats = array("q", integers), array("f", floats)
    integer_parts = iter(_split(packed_integers, torch.int64, integer_counts, device))
    float_parts = iter(_split(packed_floats, torch.float32, float_counts, device))

    feeds = SeededFeeds()
    feeds.seed = zlib.crc32(packed_floats, zlib.crc32(packed_integers))
    for var in variables:
        flat = next(float_parts if "float" in var.dtype else integer_parts)
        if var.dtype not in ("float32", "int64"):
            flat = flat.to(getattr(torch, var.dtype))
        feeds[var.name] = Feed(
            flat.view(feed_shape(var, batch[var.name])), next(integer_parts) if var.lod_level else None
        )
    return feeds


def _split(
    packed: "array[Any]", dtype: torch.dtype, counts: list[int], device: torch.device
) -> Sequence[Tensor]:
    whole = torch.frombuffer(packed, dtype=dtype) if packed else torch.empty(0, dtype=dtype)
    return whole.to(device).split_with_sizes(counts)


class TorchNetwork(ABC):
    """One program, runnable in torch. The engine holds all state."""

    def __init__(
        self,
        program: Program,
        served: Mapping[str, str],
        skip_ops: Sequence[str],
        watch: Collection[str],
        training: bool,
    ) -> None:
        self.watched: dict[str, Tensor] = {}
        self._program = program
        self._served = served
        self._training = training
        self._watch = [name for name in watch if name in program.variables and name not in served]
        self._needed = needed_for(program.blocks, [*program.losses, *self._watch])
        self._fed = program.fed_variables
        self.state = [
            var
            for name, var in program.variables.items()
            if name in self._needed.names and var.persistable and not var.is_feed and name not in served
        ]
        """The persistable variables that the losses read, but the served tables."""
        self._without_gradient = self._apply_skip_ops(skip_ops)

    def _apply_skip_ops(self, skip_ops: Sequence[str]) -> set[Op]:
        """The ops whose backward op is skipped. A worker looks at the outermost block only."""
        without_gradient = set()
        for op in self._program.forward_ops if skip_ops else ():
            if op not in self._needed.ops or (op.type in LOOKUPS and op.input("W") in self._served):
                continue
            for entry in skip_ops:
                if entry in op.type:
                    table = f" of `{op.input('W')}`" if op.type in LOOKUPS else ""
                    message = (
                        f"The `skip_ops` entry `{entry}` matches the `{op.type}` operator{table}, whose "
                        "output the loss needs. Paddle's trainer would abort on a tensor that nothing wrote."
                    )
                    fix = (
                        "Make the embedding a sparse table, or keep the entry out of `skip_ops`."
                        if table
                        else "Remove the entry: it matches any operator whose type contains it."
                    )
                    raise InputError(NEEDED_OP_SKIPPED.finding(message, self._program.source(op), fix=fix))
                if entry in f"{op.type}_grad":
                    without_gradient.add(op)
        return without_gradient

    def initial_rows(self, table: str, ids: Tensor, seed: int) -> Tensor:
        """Start values of a served table that trainers hold (geo). A row depends on its id and the seed."""
        return initial_rows(self._program, table, ids, seed)

    def feeds(self, batch: Batch, to: torch.device) -> dict[str, Feed]:
        return _to_feeds([var for var in self._fed if var.name in batch], batch, to)

    @abstractmethod
    def initial_values(self, seed: int, without: Collection[str] = ()) -> dict[str, Tensor]:
        """Every persistable variable that the loss reads, but the served tables and `without`, on the CPU."""

    @abstractmethod
    def losses(
        self,
        feeds: Mapping[str, Feed],
        values: dict[str, Tensor],
        fetch_rows: FetchRows,
        *,
        measuring: bool = False,
    ) -> list[Tensor]:
        """One scalar per loss of the program.

        Their backward pass gives Paddle's gradients, including those that are no derivative: show and click
        from `cvm`, batch statistics from `data_norm`. Unless `measuring`, running statistics in `values`
        are updated.
        """


def device_of(feeds: Mapping[str, Feed], values: Mapping[str, Tensor]) -> torch.device:
    for feed in feeds.values():
        return feed.values.device
    return next((value.device for value in values.values()), torch.device("cpu"))


def moved(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """In one copy, however many they are. They have one type, and lie on one device."""
    if not tensors or tensors[0].device == device:
        return list(tensors)
    flat = torch.cat([each.reshape(-1) for each in tensors]).to(device)
    parts = flat.split([each.numel() for each in tensors])
    return [part.view(each.shape) for part, each in zip(parts, tensors, strict=True)]
