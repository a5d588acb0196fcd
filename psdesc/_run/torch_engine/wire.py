"""JSON with tensors and bytes in it, as one buffer. Nothing in it can run code."""

import json
import math
import struct
from typing import Any

import torch
from torch import Tensor

PREFIX = struct.Struct("<QQ")
"""The length of the whole, and of the JSON."""
_ALIGNMENT = 16
_DTYPES = {
    name: getattr(torch, name)
    for name in (
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "int8",
        "uint8",
        "int16",
        "int32",
        "int64",
        "bool",
    )
}


def _aligned(length: int) -> int:
    return -(-length // _ALIGNMENT) * _ALIGNMENT


def encode(value: object) -> bytearray:
    blobs: list[tuple[int, Tensor | bytes]] = []
    size = 0

    def place(blob: object) -> dict[str, object]:
        nonlocal size
        if not isinstance(blob, Tensor | bytes):
            raise TypeError(f"cannot send a {type(blob).__name__}")
        start = size
        blobs.append((start, blob))
        if isinstance(blob, bytes):
            size += _aligned(len(blob))
            return {"@": start, "length": len(blob)}
        size += _aligned(blob.numel() * blob.element_size())
        return {"@": start, "dtype": str(blob.dtype).removeprefix("torch."), "shape": list(blob.shape)}

    header = json.dumps(value, default=place, separators=(",", ":")).encode()
    base = _aligned(PREFIX.size + len(header))
    buffer = bytearray(base + size)
    PREFIX.pack_into(buffer, 0, len(buffer), len(header))
    buffer[PREFIX.size : PREFIX.size + len(header)] = header
    for start, blob in blobs:
        if isinstance(blob, bytes):
            buffer[base + start : base + start + len(blob)] = blob
        else:
            _view(buffer, base + start, blob.dtype, list(blob.shape)).copy_(blob.detach())
    return buffer


def decode(buffer: bytearray) -> Any:
    """The tensors share the buffer's memory."""
    _, length = PREFIX.unpack_from(buffer)
    base = _aligned(PREFIX.size + length)

    def revive(entry: dict[str, Any]) -> object:
        if "@" not in entry:
            return entry
        start = base + entry["@"]
        if "length" in entry:
            return bytes(buffer[start : start + entry["length"]])
        return _view(buffer, start, _DTYPES[entry["dtype"]], entry["shape"])

    return json.loads(buffer[PREFIX.size : PREFIX.size + length], object_hook=revive)


def _view(buffer: bytearray, start: int, dtype: torch.dtype, shape: list[int]) -> Tensor:
    count = math.prod(shape)
    if not count:
        return torch.empty(shape, dtype=dtype)
    flat = torch.frombuffer(buffer, dtype=dtype, count=count, offset=start)
    return flat if len(shape) == 1 else flat.view(shape)
