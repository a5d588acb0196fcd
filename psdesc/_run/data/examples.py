"""Many examples as arrays, a pair for each slot, and MultiSlot text parsed into them a block at a time."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psdesc._checkpoint.blocks import Block, bytes_of
from psdesc._checkpoint.storage import StoredPath
from psdesc._core.errors import InputError
from psdesc._core.findings import Finding, Location
from psdesc._model.data_files import DataText
from psdesc._model.graph import Variable
from psdesc._model.multislot import SLOT_TYPES, read_samples

Array = NDArray[Any]
_FINDINGS = 10
_NOWHERE = StoredPath(None, "", "")


def _runs(starts: Array, lengths: Array) -> Array:
    """The indexes from each of `starts` on, one run after the other."""
    if len(lengths) and lengths.min() == lengths.max():
        return (starts[:, None] + np.arange(lengths[0])).ravel()
    runs: Array = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
    return runs


class SlotValues(NamedTuple):
    """One slot over many examples. An id of 2**63 or more is negative."""

    values: Array
    offsets: Array
    """Where each example's values start, and where the last one's end."""

    @classmethod
    def of(cls, values: Any, lengths: Any, var: Variable | None = None) -> "SlotValues":
        dtype = var and (np.float32 if "float" in var.dtype else np.int64)
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(np.asarray(values, dtype), offsets)

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def part(self, start: int, stop: int) -> "SlotValues":
        offsets = self.offsets[start : stop + 1]
        return SlotValues(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, examples: Array) -> "SlotValues":
        lengths = self.lengths[examples]
        return SlotValues.of(self.values[_runs(self.offsets[examples], lengths)], lengths)

    def resized(self, length: int) -> "SlotValues":
        """Each example is cut to `length` values, or filled up with zeros."""
        kept = np.minimum(self.lengths, length)
        values = np.zeros(len(kept) * length, self.values.dtype)
        values[_runs(np.arange(len(kept)) * length, kept)] = self.values[_runs(self.offsets[:-1], kept)]
        return SlotValues(values, np.arange(len(kept) + 1) * length)


@dataclass(frozen=True)
class Examples:
    slots: Mapping[str, SlotValues]
    numbers: Array
    """Of each example in all the data, from 0."""
    ids: Sequence[str] = ()
    """The instance ids, if the data has them."""

    def __len__(self) -> int:
        return len(self.numbers)

    def part(self, start: int, stop: int) -> "Examples":
        slots = {name: slot.part(start, stop) for name, slot in self.slots.items()}
        return Examples(slots, self.numbers[start:stop], self.ids[start:stop])

    def take(self, examples: Array) -> "Examples":
        """Without the instance ids."""
        return Examples(
            {name: slot.take(examples) for name, slot in self.slots.items()}, self.numbers[examples]
        )

    def followed_by(self, more: "Examples") -> "Examples":
        slots = {
            name: SlotValues(
                np.concatenate([own.values, more.slots[name].values]),
                np.concatenate([own.offsets[:-1], more.slots[name].offsets + own.offsets[-1]]),
            )
            for name, own in self.slots.items()
        }
        return Examples(slots, np.concatenate([self.numbers, more.numbers]), [*self.ids, *more.ids])


def parse_text(
    text: bytes, first: Location, slots: Sequence[Variable], prefixes: int
) -> dict[str, SlotValues]:
    """Of whole lines that each have their end. Raises `InputError` for a line that does not fit `slots`.

    Text as readers write it is parsed whole. `read_samples` judges any other, and words what is wrong.
    """
    with contextlib.suppress(ValueError, InputError):
        # Many readers end a line with a space, which a block would take out line by line.
        is_spaced = text.endswith(b" \n")
        return _parse_whole(text.replace(b" \n", b"\n") if is_spaced else text, slots, prefixes)
    lines = enumerate(text.decode(errors="replace").split("\n")[:-1], first.line or 1)
    placed = [(Location(first.file, number), f"{line}\n") for number, line in lines]
    items = list(read_samples(DataText(first.file or "", placed, prefixes), slots))
    if findings := [item for item in items if isinstance(item, Finding)]:
        raise InputError(*findings[:_FINDINGS])
    columns = zip(*(item.values for item in items if not isinstance(item, Finding)), strict=True)
    return {
        var.name: SlotValues.of(list(chain.from_iterable(column)), list(map(len, column)), var)
        for var, column in zip(slots, columns, strict=True)
    }


def _parse_whole(text: bytes, slots: Sequence[Variable], prefixes: int) -> dict[str, SlotValues]:
    """Raises `ValueError` or `InputError` wherever `read_samples` might think otherwise."""

    def require(condition: object) -> None:
        if not condition:
            raise ValueError

    block = Block(text, _NOWHERE, 1)
    require(len(block) == block.lines_read and all(var.dtype in SLOT_TYPES for var in slots))
    for line in text.split(b"\n")[:-1] if prefixes else ():
        require(line.split(None, 2 * prefixes)[: 2 * prefixes : 2] == [b"1"] * prefixes)
    # Arrow also reads hexadecimal numbers.
    has_x = b"x" in text or b"X" in text

    def numbers(words: Array, dtype: type) -> Array:
        require(not has_x or b"x" not in bytes_of(block.words(words)).tobytes().lower())
        return block.parsed(words, dtype).copy()

    parsed, position = {}, block.first_words + 2 * prefixes
    for var in slots:
        require((position < block.last_words).all())
        digits = block.digits(position)
        counts = (numbers(position, np.uint32) if digits is None else digits).astype(np.int64)
        require(counts.min() > 0 and (position + counts <= block.last_words).all())
        require(var.lod_level or -1 in var.shape[1:] or (counts == math.prod(var.shape[1:])).all())
        words = _runs(position + 1, counts)
        if var.dtype == "float32":
            values = numbers(words, np.float32)
            require(np.isfinite(values).all())
        else:
            try:
                values = numbers(words, np.uint64).view(np.int64)
            except InputError:
                values = numbers(words, np.int64)
        parsed[var.name] = SlotValues.of(values, counts)
        position = position + 1 + counts
    require((position == block.last_words + 1).all())
    return parsed
