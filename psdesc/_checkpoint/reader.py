"""The one reader of a checkpoint's parts: a stream of checked blocks of lines.

Damage that leaves the values in doubt raises `InputError`. The rest is added to the caller's findings.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from psdesc._checkpoint import damage
from psdesc._checkpoint.blocks import BLOCK_BYTES, Block, Counts
from psdesc._checkpoint.parts import GZIP_SUFFIX
from psdesc._checkpoint.row_format import RowFormat
from psdesc._checkpoint.rules import CHECKPOINT_SAMPLED
from psdesc._checkpoint.storage import Entry
from psdesc._core.files import GZIP_START
from psdesc._core.findings import Finding
from psdesc._core.limits import MIB

SAMPLED_PARTS = 32
_FIRST_BYTES = MIB // 8
_LINE_BYTES = MIB
_GZIP = 16 + 15
"""As `wbits`: gzip's framing, and any window."""
_LAYOUT_ROWS = 250
"""So many of each part show whether the table has the layout that it is read with."""
_COMPARED_KEYS = 2**22
"""Of one part. They are held, to find a key that is there twice."""


class PartReader:
    """The blocks of one part, packed or not whatever its name.

    With `most_bytes`, only so much of the stored file is read. With `skim`, packed text that looks like
    numbers is not parsed, since gzip's checksum vouches for it. `on_bytes` gets the file as it is stored.
    With `finite_words`, NaN counts only in so many words of each line.
    """

    def __init__(
        self,
        part: Entry,
        findings: list[Finding],
        *,
        most_bytes: int | None = None,
        finite_words: int | None = None,
        skim: bool = False,
        on_bytes: Callable[[bytes], object] | None = None,
    ) -> None:
        self.file, self.findings, self._size = part.path, findings, part.size
        self._skim, self._on_bytes, self._finite_words = skim, on_bytes, finite_words
        self._most_bytes = most_bytes if most_bytes is not None and most_bytes < part.size else None
        self._is_packed = False
        self.is_tidy = True
        """Once it is read: it is just as Paddle would have written it."""

    @property
    def is_whole(self) -> bool:
        return self._most_bytes is None

    def __iter__(self) -> Iterator[Block]:
        finite = True
        for block in self._without_blank_lines():
            if not (self._skim and self._is_packed) or block.has_other_characters():
                rows = block.not_finite(self._finite_words)
                if finite and rows.size:
                    finite = False
                    message = "This line holds NaN or infinity."
                    self.findings.append(damage.NOT_FINITE.finding(message, block.at(rows[0])))
            yield block

    def _without_blank_lines(self) -> Iterator[Block]:
        """Those at the end of the file do no harm."""
        expected: int | None = 1
        for block in self._blocks():
            self.is_tidy &= not block.was_tidied
            if not len(block):
                continue
            if expected is not None:
                gaps = np.flatnonzero(block.line_numbers != expected + np.arange(len(block)))
                if gaps.size:
                    at = self.file.at(expected + int(gaps[0]))
                    self.findings.append(damage.BLANK_LINE.finding("This line is blank.", at))
                expected = None if gaps.size else expected + len(block)
            yield block

    def _blocks(self) -> Iterator[Block]:
        line, rest = 1, b""
        try:
            for chunk in self._text():
                text = rest + chunk
                end = text.rfind(b"\n") + 1
                rest = text[end:]
                if end:
                    block = Block(memoryview(text)[:end], self.file, line)
                    line += block.lines_read
                    yield block
                if len(rest) > _LINE_BYTES:
                    message = f"This line is longer than {_LINE_BYTES // MIB} MiB."
                    raise damage.NOT_NUMBERS.error(message, self.file.at(line))
        except isal_zlib.error:  # type: ignore[misc]
            message = "The gzip data is damaged, at this line or soon after."
            raise damage.CORRUPT.error(message, self.file.at(line)) from None
        except EOFError:
            message = "The file is cut short: its gzip data ends at this line."
            raise damage.CUT_SHORT.error(message, self.file.at(line)) from None
        if rest and self.is_whole:
            raise damage.CUT_SHORT.error("The file is cut short: this line has no end.", self.file.at(line))
        if not self.is_whole and not self._is_packed and self.file.is_local:
            (last,) = self.file.ranges([(self._size - 1, 1)])
            if last != b"\n":
                raise damage.CUT_SHORT.error(
                    "The file is cut short: its last line has no end.", self.file.at()
                )

    def _stored(self) -> Iterator[bytes]:
        for index, data in enumerate(self.file.chunks(BLOCK_BYTES // 2, self._most_bytes)):
            if not index:
                self._is_packed = data.startswith(GZIP_START)
                if self._is_packed != self.file.name.endswith(GZIP_SUFFIX):
                    self.is_tidy = False
                    message = f"This part is {'gzip' if self._is_packed else 'plain text'}, against its name."
                    self.findings.append(damage.MISNAMED.finding(message, self.file.at()))
            if self._on_bytes:
                self._on_bytes(data)
            yield data

    def _text(self) -> Iterator[bytes]:
        """Raises `EOFError` if gzip data ends early. Python's own zlib crashes beside Paddle 2.6."""
        member = None
        for data in self._stored():
            if not self._is_packed:
                yield data
                continue
            pieces: list[bytes] = []
            size = 0
            while data:
                member = member or isal_zlib.decompressobj(_GZIP)
                pieces.append(member.decompress(data, 2 * BLOCK_BYTES))
                size += len(pieces[-1])
                data, member = (member.unused_data, None) if member.eof else (member.unconsumed_tail, member)
                if size >= BLOCK_BYTES:
                    yield b"".join(pieces)
                    pieces, size = [], 0
            yield b"".join(pieces)
        if member and self.is_whole:
            yield member.flush()
            if not member.eof:
                raise EOFError


class Shard(NamedTuple):
    """The part with the keys that leave `number` when divided by `of`. It can be read on any machine."""

    entry: Entry
    number: int
    of: int
    form: RowFormat | None = None
    """None without descriptors, and then any line of numbers is a row."""

    def blocks(self, findings: list[Finding], *, most_bytes: int | None = None) -> Iterator[Block]:
        words = self.form.trained_words if self.form else None
        return self.checked(PartReader(self.entry, findings, most_bytes=most_bytes, finite_words=words))

    def checked(self, reader: PartReader) -> Iterator[Block]:
        """The blocks of `reader`, which reads this shard's part."""
        keys: list[NDArray[np.uint64]] = []
        lines: list[Counts | range] = []
        rows = 0
        for block in reader:
            self._check_keys(block)
            if self.form:
                self.form.check(block)
            if self.form and not rows and (misfit := self.form.misfit(block.head(_LAYOUT_ROWS))):
                row, why = misfit
                message = f"This row is as wide as {self.form.label} expects, but of another layout: {why}."
                raise damage.OTHER_LAYOUT.error(message, block.at(row))
            if rows < _COMPARED_KEYS:
                keys.append(block.keys.copy())
                first = block.line_number(0)
                lines.append(block.line_numbers if block.was_tidied else range(first, first + len(block)))
            rows += len(block)
            yield block
        if keys:
            reader.findings += self._repeated(keys, lines, rows)

    def _check_keys(self, block: Block) -> None:
        strangers = np.flatnonzero(block.keys % np.uint64(self.of) != self.number)
        if strangers.size:
            key = int(block.keys[strangers[0]])
            message = (
                f"The key {key} belongs to shard {key % self.of} of {self.of}, not to shard {self.number}."
            )
            raise damage.WRONG_SHARD.error(message, block.at(strangers[0]))

    def _repeated(
        self, keys: list[NDArray[np.uint64]], lines: list[Counts | range], rows: int
    ) -> Iterator[Finding]:
        ordered = np.concatenate(keys)
        ordered.sort()
        if (again := ordered[1:][ordered[1:] == ordered[:-1]]).size:
            places = [
                int(own[row])
                for k, own in zip(keys, lines, strict=True)
                for row in np.flatnonzero(k == again[0])
            ]
            message = (
                f"The key {again[0]} of line {places[0]:,} is here again. Of this part's rows, "
                f"{again.size:,} repeat a key."
            )
            yield damage.KEY_TWICE.finding(message, self.entry.path.at(places[1]))
        elif len(ordered) < rows:
            message = f"Only the first {_COMPARED_KEYS:,} rows of each part were searched for repeated keys."
            yield CHECKPOINT_SAMPLED.finding(message)


def first_rows(shards: Sequence[Shard]) -> Iterator[tuple[Shard, Block]]:
    """A few of each sampled part, whatever their keys and widths."""
    for shard in spread_over(shards):
        if block := next(iter(PartReader(shard.entry, [], most_bytes=_FIRST_BYTES)), None):
            yield shard, block.head(_LAYOUT_ROWS)


def spread_over(shards: Sequence[Shard]) -> list[Shard]:
    """A sample: the largest of each stretch of the table, so that they hold rows of several servers."""
    step = -(-len(shards) // SAMPLED_PARTS)
    stretches = (shards[start : start + step] for start in range(0, len(shards), step))
    return [max(stretch, key=lambda shard: shard.entry.size) for stretch in stretches]
