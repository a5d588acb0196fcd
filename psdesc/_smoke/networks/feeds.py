"""A batch of plain lists, to tensors on a device."""

import math
import zlib
from array import array
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from psdesc._base.errors import cannot_run
from psdesc._program.graph import Variable
from psdesc._smoke.network import Batch, Feed, FeedValues


class Feeds(dict[str, Feed]):
    seed = 0
    """For dropout. It depends on the batch alone, so a resumed run draws what the unbroken one drew."""


def to_feeds(variables: Sequence[Variable], batch: Batch, device: torch.device) -> Feeds:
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
            width = _row_width(var)
            integers += lengths if width == 1 else [length // width for length in lengths]
            integer_counts.append(len(lengths))
    packed_integers, packed_floats = array("q", integers), array("f", floats)
    integer_parts = iter(_split(packed_integers, torch.int64, integer_counts, device))
    float_parts = iter(_split(packed_floats, torch.float32, float_counts, device))

    feeds = Feeds()
    feeds.seed = zlib.crc32(packed_floats, zlib.crc32(packed_integers))
    for var in variables:
        flat = next(float_parts if "float" in var.dtype else integer_parts)
        if var.dtype not in ("float32", "int64"):
            flat = flat.to(getattr(torch, var.dtype))
        feeds[var.name] = Feed(
            flat.view(_shape(var, batch[var.name])), next(integer_parts) if var.lod_level else None
        )
    return feeds


def _split(
    packed: "array[Any]", dtype: torch.dtype, counts: list[int], device: torch.device
) -> Sequence[Tensor]:
    whole = torch.frombuffer(packed, dtype=dtype) if packed else torch.empty(0, dtype=dtype)
    return whole.to(device).split_with_sizes(counts)


def _row_width(var: Variable) -> int:
    return max(1, abs(math.prod(var.shape[1:])))


def _shape(var: Variable, given: FeedValues) -> list[int]:
    """Sizes that the program leaves open, other than the batch's, are taken to be equal."""
    count, inner = len(given.values), var.shape[1:]
    if not var.shape:
        shape = []
    elif -1 not in inner:
        shape = [count // _row_width(var), *inner]
    else:
        samples = len(given.lengths)
        side = round((count / max(1, samples * _row_width(var))) ** (1 / inner.count(-1)))
        shape = [samples, *(side if size < 0 else size for size in inner)]
    if math.prod(shape) != count:
        raise cannot_run(
            f"The feed `{var.name}` has the shape {list(var.shape)}, which {count} values for "
            f"{len(given.lengths)} samples do not fill."
        )
    return shape
