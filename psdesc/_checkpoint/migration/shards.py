"""The tasks that write a sparse table. Each can run anywhere, and again.

Where the shards stay, a task turns old parts into new ones. Otherwise `Scatter` packs the rows of each new
shard on their own, into one spill file, and `Gather` strings those pieces together without unpacking them.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from isal import isal_zlib

from psdesc._checkpoint.blocks import (
    Block,
    PartReader,
    Texts,
    bytes_of,
    damaged,
    gzipped,
    offsets_of,
    to_arrow,
)
from psdesc._checkpoint.migration.rows import Conversion
from psdesc._checkpoint.saved import Shard, misnamed, not_finite
from psdesc._checkpoint.storage import StoredPath
from psdesc._checkpoint.vectors import Vectors, read_vectors
from psdesc._checkpoint.workers import cores
from psdesc._core.findings import Finding
from psdesc._core.limits import MIB

_PIECE_BYTES = MIB // 16
_HELD_BYTES, _LEAST_HELD_BYTES = 32 * MIB, 2 * MIB
"""Text is held back until a shard's piece is worth packing: so much by all cores, and so much by each."""
_PIECE = np.dtype([(name, "<i8") for name in ("shard", "start", "size", "rows", "checksum")])
_OFFSET = np.dtype("<i8")
SHARDS_PER_GATHER = 16


@dataclass
class Receipt:
    """What a task has done."""

    rows_in: int = 0
    rows_out: int = 0
    findings: list[Finding] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    """Of its `outputs`."""


def _checked(
    shard: Shard, conversion: Conversion, receipt: Receipt, reader: PartReader | None = None
) -> Iterator[Block]:
    reader, finite = reader or PartReader(shard.entry.path), True
    for block in reader:
        conversion.old.check(block)
        shard.check(block)
        # gzip has a checksum, so there it is enough that the text looks like numbers.
        if not reader.is_packed or block.has_other_characters():
            rows = block.not_finite()
            if rows.size and finite:
                receipt.findings.append(not_finite(block, rows[0]))
                finite = False
        receipt.rows_in += len(block)
        yield block
    if reader.misnamed:
        receipt.findings.append(misnamed(shard.entry.path, packed=reader.is_packed))


def write_part(file: StoredPath, scratch: StoredPath, texts: Iterable[object]) -> None:
    pack = gzipped if file.name.endswith(".gz") else memoryview
    with file.writing(scratch) as stream:
        stream.write(pack(b""))
        for text in texts:
            stream.write(pack(text))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Convert:
    shards: Sequence[Shard]
    conversion: Conversion
    outputs: Sequence[StoredPath]

    def __call__(self, scratch: StoredPath) -> Receipt:
        receipt = Receipt()
        for shard, output in zip(self.shards, self.outputs, strict=True):
            if not (self.conversion.changes_nothing and self._copied(shard, output, scratch, receipt)):
                write_part(output, scratch, self._texts(shard, receipt))
        return receipt

    def _copied(self, shard: Shard, output: StoredPath, scratch: StoredPath, receipt: Receipt) -> bool:
        """A part that is just as Paddle writes it need not be packed again."""
        source, checked = shard.entry.path, Receipt()
        if not shard.entry.size or source.name.endswith(".gz") != output.name.endswith(".gz"):
            return False
        reader = PartReader(source)
        for _ in _checked(shard, self.conversion, checked, reader):
            pass
        if reader.is_untidy or reader.misnamed:
            return False
        with output.writing(scratch) as target:
            for data in source.chunks():
                target.write(data)
        receipt.rows_in += checked.rows_in
        receipt.rows_out += checked.rows_in
        receipt.findings += checked.findings
        return True

    def _texts(self, shard: Shard, receipt: Receipt) -> Iterator[object]:
        for block in _checked(shard, self.conversion, receipt):
            lines = self.conversion(block)
            receipt.rows_out += len(lines)
            yield bytes_of(lines)


@dataclass(frozen=True)
class Scatter:
    source: Sequence[Shard] | StoredPath | Vectors
    """Old parts, a file of vectors, or the vectors themselves."""
    conversion: Conversion
    shard_num: int
    packed: bool
    outputs: tuple[StoredPath, StoredPath]
    """The spill file, and its index: where each shard's entries start, and then an entry for each piece."""

    def __call__(self, scratch: StoredPath) -> Receipt:
        receipt = Receipt()
        pieces = [np.zeros(0, _PIECE)]
        held: list[tuple[Texts, np.ndarray]] = []
        size = 0
        enough = min(self.shard_num * _PIECE_BYTES, max(_HELD_BYTES // cores(), _LEAST_HELD_BYTES))
        with self.outputs[0].writing(scratch) as spill:
            for block in self._blocks(receipt):
                held.append((self.conversion(block), block.keys % np.uint64(self.shard_num)))
                size += len(block.data)
                if size >= enough:
                    pieces.append(self._spill(held, spill))
                    held, size = [], 0
            if held:
                pieces.append(self._spill(held, spill))
        index = np.concatenate(pieces)
        index = index[np.argsort(index["shard"], kind="stable")]
        starts = np.searchsorted(index["shard"], np.arange(self.shard_num + 1)) * _PIECE.itemsize
        starts += len(starts) * _OFFSET.itemsize
        self.outputs[1].write_bytes(starts.astype(_OFFSET).tobytes() + index.tobytes(), scratch)
        return receipt

    def _blocks(self, receipt: Receipt) -> Iterator[Block]:
        source = self.source
        if isinstance(source, StoredPath | Vectors):
            width = len(self.conversion.old.weights)
            for batch in source.in_batches() if isinstance(source, Vectors) else read_vectors(source, width):
                receipt.rows_in += len(batch.keys)
                yield Block(batch.as_text(), self.outputs[0], 1)
        else:
            for shard in source:
                yield from _checked(shard, self.conversion, receipt)

    def _spill(self, held: list[tuple[Texts, np.ndarray]], spill: BinaryIO) -> np.ndarray:
        # numpy sorts 16-bit numbers in linear time.
        shards = np.concatenate([each for _, each in held]).astype(np.min_scalar_type(self.shard_num))
        lines = held[0][0] if len(held) == 1 else pa.concat_arrays([each for each, _ in held])
        lines = lines.take(to_arrow(np.argsort(shards, kind="stable")))
        counts = np.bincount(shards)
        text, bounds = bytes_of(lines), offsets_of(lines)[np.concatenate([[0], np.cumsum(counts)])]
        pieces, packed, start = [], [], spill.tell()
        for shard in np.flatnonzero(counts).tolist():
            rows = text[bounds[shard] : bounds[shard + 1]]
            data = gzipped(rows) if self.packed else rows.tobytes()
            pieces.append((shard, start, len(data), counts[shard], isal_zlib.crc32(data)))
            packed.append(data)
            start += len(data)
        spill.write(b"".join(packed))
        return np.array(pieces, _PIECE)


@dataclass(frozen=True)
class Gather:
    spills: Sequence[tuple[StoredPath, StoredPath]]
    first_shard: int
    outputs: Sequence[StoredPath]

    def __call__(self, scratch: StoredPath) -> Receipt:
        receipt = Receipt()
        with ExitStack() as stack:
            parts = [stack.enter_context(file.writing(scratch)) for file in self.outputs]
            for file, part in zip(self.outputs, parts, strict=True):
                part.write(gzipped(b"") if file.name.endswith(".gz") else b"")
            for shard, data, rows in self._pieces():
                parts[shard - self.first_shard].write(data)
                receipt.rows_out += rows
        return receipt

    def _pieces(self) -> Iterator[tuple[int, bytes, int]]:
        for file, index in self.spills:
            with index.reading() as entries:
                entries.seek(self.first_shard * _OFFSET.itemsize)
                starts = np.frombuffer(
                    entries.read((len(self.outputs) + 1) * _OFFSET.itemsize), _OFFSET
                ).tolist()
                entries.seek(starts[0])
                pieces = np.frombuffer(entries.read(starts[-1] - starts[0]), _PIECE)
            if not pieces.size:
                continue
            with file.reading() as spill:
                for shard, start, size, rows, checksum in pieces[np.argsort(pieces["start"])].tolist():
                    spill.seek(start)
                    data = spill.read(size)
                    if isal_zlib.crc32(data) != checksum:
                        raise damaged(file, None, "This work file has changed.", "Run the command again.")
                    yield shard, data, rows
