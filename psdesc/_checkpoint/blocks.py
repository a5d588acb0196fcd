"""Blocks of lines, which numpy and Arrow work on whole. Numbers stay text."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psdesc._checkpoint import damage
from psdesc._checkpoint.arrow import pa, pc
from psdesc._checkpoint.storage import StoredPath
from psdesc._core.findings import Location
from psdesc._core.limits import MIB

Texts = Any
"""An Arrow array of strings."""
Counts = NDArray[Any]
BLOCK_BYTES = MIB
"""Larger blocks only cost each core more memory, and smaller ones spend their time in Python."""
_SPACE, _NEWLINE = b" \n"


def texts(data: Any, ends: Counts) -> Texts:
    """The pieces of `data` up to each of `ends`, without a copy."""
    offsets = np.empty(len(ends) + 1, np.int32)
    offsets[0], offsets[1:] = 0, ends
    return pa.Array.from_buffers(pa.binary(), len(ends), [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def to_arrow(numbers: NDArray[Any]) -> Any:
    """`pyarrow.array` would import pandas wherever that is installed."""
    data = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), numbers.size, [None, data])


def to_numpy(array: Any, dtype: type) -> NDArray[Any]:
    if not len(array):
        return np.zeros(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def offsets_of(pieces: Texts) -> Counts:
    return np.frombuffer(pieces.buffers()[1], np.int32)[pieces.offset : pieces.offset + len(pieces) + 1]


def bytes_of(pieces: Texts) -> NDArray[np.uint8]:
    offsets = offsets_of(pieces)
    return np.frombuffer(pieces.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def as_texts(numbers: NDArray[Any]) -> Texts:
    """The shortest digits that read back as the same numbers."""
    return to_arrow(numbers).cast(pa.string()).view(pa.binary())


def joined(columns: list[Texts]) -> Texts:
    """A line for each row of the columns."""
    space, newline, nothing = (texts(text, np.array([len(text)]))[0] for text in (b" ", b"\n", b""))
    return pc.binary_join_element_wise(pc.binary_join_element_wise(*columns, space), nothing, newline)


def first_unreadable(words: Texts, kind: Any) -> int:
    """The index of the first that Arrow cannot cast to `kind`. There must be one."""
    start, stop = 0, len(words)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            words[start:middle].cast(kind)
            start = middle
        except pa.ArrowInvalid:
            stop = middle
    return start


class Block:
    """Whole lines, with one space between words."""

    def __init__(self, data: bytes | memoryview, file: StoredPath, first_line: int) -> None:
        self.file, self._first_line = file, first_line
        self._kept: Counts | None = None
        separators = self._split(data)
        self.lines_read = len(self)
        plain = np.count_nonzero(separators == _SPACE) + len(self) == len(separators)
        if not plain or not self._ends[0] or np.diff(self._ends).min(initial=2) < 2:
            self._tidy(bytes(data))

    def _split(self, data: bytes | memoryview) -> NDArray[np.uint8]:
        """Returns what stands behind each word."""
        self.data = np.frombuffer(data, np.uint8)
        self._ends = np.flatnonzero(self.data <= _SPACE)
        separators = self.data.take(self._ends)
        self.last_words = np.flatnonzero(separators == _NEWLINE)
        self.widths = np.diff(self.last_words, prepend=-1)
        """The number of words in each line."""
        self.first_words = self.last_words - self.widths + 1
        return separators

    def _tidy(self, data: bytes) -> None:
        """Paddle writes no tab and no Windows line end, but it loads them. Blank lines are left out."""
        lines = [b" ".join(line.split()) for line in data.split(b"\n")[:-1]]
        for index, line in enumerate(lines):
            if line and min(line) < _SPACE:
                at = self.file.at(self._first_line + index)
                raise damage.NOT_NUMBERS.error("This line holds bytes that are no text.", at)
        self._kept = np.flatnonzero([bool(line) for line in lines])
        self._split(b"".join(line + b"\n" for line in lines if line))

    @property
    def was_tidied(self) -> bool:
        return self._kept is not None

    def __len__(self) -> int:
        return len(self.last_words)

    def line_number(self, row: int) -> int:
        return self._first_line + int(row if self._kept is None else self._kept[row])

    @property
    def line_numbers(self) -> Counts:
        return self._first_line + (np.arange(len(self)) if self._kept is None else self._kept)

    def at(self, row: int) -> Location:
        return self.file.at(self.line_number(row))

    def head(self, rows: int) -> "Block":
        """A copy of its first `rows` lines."""
        end = self._ends[self.last_words[min(rows, len(self)) - 1]] + 1
        return Block(self.data[:end].tobytes(), self.file, self.line_number(0))

    @property
    def lines(self) -> Texts:
        return texts(self.data, self._ends[self.last_words] + 1)

    def cut(self, before: list[int], more: list[bytes]) -> Texts:
        """Each line in pieces that end `before` these words, and then `more`. A line's end is a space."""
        data = np.concatenate([self.data, np.frombuffer(b"".join(more), np.uint8)])
        data[self._ends[self.last_words]] = _SPACE
        last = np.minimum(self.first_words[:, None] + np.array(before) - 1, self.last_words[:, None])
        further = len(self.data) + np.cumsum(list(map(len, more)), dtype=np.int64)
        return texts(data, np.concatenate([self._ends[last.ravel()] + 1, further]))

    def words(self, indexes: Counts) -> Texts:
        """`indexes` must rise."""
        return self._between(
            np.where(indexes, self._ends[indexes - 1] + 1, 0), self._ends[indexes]
        ).drop_null()

    def parsed(self, indexes: Counts, dtype: type) -> NDArray[Any]:
        """The words at `indexes`, which must rise, as numbers."""
        starts = np.where(indexes, self._ends[indexes - 1] + 1, 0)
        return self._parsed(starts, self._ends[indexes], dtype, "a number")

    def digits(self, indexes: Counts) -> Counts | None:
        """The words at `indexes` as numbers, if each is one digit. That is far quicker than `parsed`."""
        ends = self._ends.take(indexes)
        digits = self.data.take(ends - 1) - ord("0")
        # Before the first word stands the block's last line end.
        is_alone = self.data.take(ends - 2) <= _SPACE
        return digits if (is_alone & (digits <= 9)).all() else None

    def _between(self, starts: Counts, ends: Counts) -> Texts:
        """Without a copy. Every other piece is what lies between two of them, and is marked as missing."""
        offsets = np.empty(2 * len(ends) + 1, np.int32)
        offsets[:-1:2], offsets[1::2], offsets[-1] = starts, ends, len(self.data)
        buffers = (np.full(len(ends) // 4 + 1, 0b01010101, np.uint8), offsets, self.data)
        return pa.Array.from_buffers(pa.binary(), 2 * len(ends), list(map(pa.py_buffer, buffers)))

    @cached_property
    def keys(self) -> NDArray[np.uint64]:
        starts = np.concatenate([[0], self._ends[self.last_words[:-1]] + 1])
        return self._parsed(starts, self._ends[self.first_words], np.uint64, "a key")

    @cached_property
    def numbers(self) -> NDArray[np.float32]:
        """Every word, keys included."""
        return self._parsed(np.concatenate([[0], self._ends[:-1] + 1]), self._ends, np.float32, "a number")

    def _parsed(self, starts: Counts, ends: Counts, dtype: type, what: str) -> NDArray[Any]:
        words, kind = self._between(starts, ends), pa.from_numpy_dtype(dtype)
        try:
            return to_numpy(words.cast(kind), dtype)[::2]
        except pa.ArrowInvalid:
            start = first_unreadable(words, kind)
        word = words[start].as_py()[:40].decode(errors="replace")
        row = np.searchsorted(self._ends[self.last_words], ends[start // 2])
        raise damage.NOT_NUMBERS.error(f"`{word}` is not {what}.", self.at(int(row)))

    def matrix(self, rows: Counts, columns: Counts) -> NDArray[np.float32]:
        """The numbers at `columns` of the lines `rows`. A line that is too short gives zeros."""
        widths = self.widths[rows]
        if len(rows) == len(self) > 0 and widths.min() == widths.max() > columns.max(initial=0):
            return self.numbers.reshape(len(self), -1)[:, columns]
        values = self.numbers.take(self.first_words[rows, None] + columns, mode="clip")
        return np.where(columns < widths[:, None], values, np.float32(0))

    def not_finite(self, words: int | None = None) -> Counts:
        """The lines that hold NaN or infinity, among their first `words` if that is given."""
        found = np.flatnonzero(~np.isfinite(self.numbers))
        rows = np.searchsorted(self.last_words, found)
        if words is not None:
            rows = rows[found - self.first_words[rows] < words]
        return np.unique(rows)

    def has_other_characters(self) -> bool:
        """Than finite numbers have. It takes a small part of the time of reading them."""
        mask = np.empty(len(self.data), bool)

        def count(comparison: np.ufunc, character: str) -> int:
            return int(np.count_nonzero(comparison(self.data, ord(character), out=mask)))

        # From `-` to `9` there are only the digits, `.` and `/`.
        below, above = count(np.less, "-") - len(self._ends), count(np.greater, "9")
        return bool(
            count(np.equal, "/") or (below and below != count(np.equal, "+")) or above != count(np.equal, "e")
        )
