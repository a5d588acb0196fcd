"""A batch of plain lists, to tensors on a device."""

import zlib
from array import array
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from psdesc._program.graph import Variable
from psdesc._smoke.network import Batch, Feed
from psdesc._smoke.variables import feed_shape, row_width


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
            width = row_width(var)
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
            flat.view(feed_shape(var, batch[var.name])), next(integer_parts) if var.lod_level else None
        )
    return feeds


def _split(
    packed: "array[Any]", dtype: torch.dtype, counts: list[int], device: torch.device
) -> Sequence[Tensor]:
    whole = torch.frombuffer(packed, dtype=dtype) if packed else torch.empty(0, dtype=dtype)
    return whole.to(device).split_with_sizes(counts)
