"""MultiSlot text: on each line, for each slot in order, a count and then that many values."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from psdesc._core.errors import cannot_run
from psdesc._core.findings import Finding, Location
from psdesc._core.wording import counted
from psdesc._model.data_files import DataText
from psdesc._model.graph import Variable
from psdesc._model.rules import DATA_LINE

SLOT_TYPES = {"int64": "uint64", "float32": "float"}
"""The feeds that a dataset can fill, each with its `type` in a DataFeedDesc."""
_WORD = re.compile(r"\S+", re.ASCII)
_INTEGER = re.compile(r"[-+]?[0-9]{1,20}")
_REAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_FLOAT32_MAX = 3.4028235e38


class Sample(NamedTuple):
    at: Location
    values: list[list[int] | list[float]]
    """One list per slot. An id of 2**63 or more is negative, as in the int64 tensor that Paddle fills."""


class _Misfit(Exception):
    def __init__(self, message: str, slot: Variable | None = None, fix: str | None = None) -> None:
        self.message, self.field, self.fix = message, slot.name if slot else None, fix


def read_samples(data: DataText, slots: Sequence[Variable]) -> Iterator[Sample | Finding]:
    """A finding in place of each line that does not fit `slots`."""
    for slot in slots:
        if slot.dtype not in SLOT_TYPES:
            message = (
                f"The feed `{slot.name}` is {slot.dtype}; Paddle's datasets read only int64 and float32."
            )
            raise cannot_run(message, Location(data.name), fix="Declare it as one of those, and cast it.")
    for at, line in data.lines:
        try:
            yield Sample(at, _read_line(line, slots, data.prefixes))
        except _Misfit as misfit:
            yield DATA_LINE.finding(misfit.message, at._replace(field=misfit.field), fix=misfit.fix)


def _read_line(line: str, slots: Sequence[Variable], prefixes: int) -> list[list[int] | list[float]]:
    if line.startswith("\ufeff"):
        raise _Misfit("The line starts with a byte-order mark, which Paddle reads as a count of 0.")
    words, position = line.split() if line.isascii() else _WORD.findall(line.rstrip()), 2 * prefixes
    if not line.isascii() and (space := re.search(r"\s", "".join(words[position:]))):
        name = unicodedata.name(space[0], "control character").lower()
        raise _Misfit(f"The line has a stray {name}, on which Paddle aborts.", fix="Use plain spaces.")
    if not words:
        raise _Misfit("The line is blank, which Paddle reads as a count of 0 and aborts on.")
    if words[:position:2] != ["1"] * prefixes:
        raise _Misfit(
            "With `parse_ins_id`, and then `parse_content`, a line must start with `1 TEXT` for each.",
            fix="Have the reader write them, or turn the setting off.",
        )
    values: list[list[int] | list[float]] = []
    for index, slot in enumerate(slots):
        where = f"slot `{slot.name}` ({index + 1} of {len(slots)})"
        if position >= len(words):
            fix = (
                f"The line has {counted(index, 'slot')}, and the feeds {len(slots)}. Declare only the feeds "
                "that the reader prints, or have it pad each empty slot with `1 0`."
            )
            raise _Misfit(f"The line ends before {where}.", slot, fix)
        count = _read_count(words[position], slot, where)
        given = words[position + 1 : position + 1 + count]
        if len(given) < count:
            raise _Misfit(f"The count of {where} is {count}, but the line has only {len(given)} more.", slot)
        if slot.dtype == "int64":
            values.append([_read_id(word, slot, where) for word in given])
        else:
            values.append([_read_real(word, slot, where) for word in given])
        position += 1 + count
    if position < len(words):
        message = f"The line goes on for {len(words) - position} more after the last of {len(slots)} slots."
        raise _Misfit(message, fix="List every slot of the data, in its order.")
    return values


def _read_count(word: str, slot: Variable, where: str) -> int:
    if not _INTEGER.fullmatch(word) or int(word) < 0:
        raw = "This looks like raw data: give its `--reader`, or that output." if ":" in word else None
        raise _Misfit(f"The count of {where} must be a whole number, not `{word[:40]}`.", slot, raw)
    count = int(word)
    if not count:
        raise _Misfit(f"The count of {where} is 0, on which Paddle aborts.", slot, "Pad it with `1 0`.")
    shape = slot.shape[1:]
    if not slot.lod_level and -1 not in shape and count != math.prod(shape):
        raise _Misfit(
            f"The count of {where} is {count}, but its shape {list(slot.shape)} takes {math.prod(shape)}.",
            slot,
            "Check the order of the slots. A slot whose length varies needs `lod_level=1`.",
        )
    return count


def _read_id(word: str, slot: Variable, where: str) -> int:
    if not _INTEGER.fullmatch(word) or not -(2**63) <= int(word) < 2**64:
        message = f"The values of {where} are 64-bit whole numbers, and `{word[:40]}` is not one."
        raise _Misfit(message, slot, _fix_for_id(word))
    return (int(word) + 2**63) % 2**64 - 2**63


def _fix_for_id(word: str) -> str:
    if not _REAL.fullmatch(word) or _INTEGER.fullmatch(word):
        return "Check the order of the slots."
    if float(word).is_integer() and abs(float(word)) < 2**53:
        return f"Write `{int(float(word))}`, as a whole number, or declare the slot as float32."
    return "Check the order of the slots. If it is right, declare this slot as float32."


def _read_real(word: str, slot: Variable, where: str) -> float:
    if not _REAL.fullmatch(word) or abs(float(word)) > _FLOAT32_MAX:
        raise _Misfit(
            f"The values of {where} are finite float32 numbers, and `{word[:40]}` is not one.", slot
        )
    return float(word)
