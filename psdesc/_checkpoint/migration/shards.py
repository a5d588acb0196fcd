"""The tasks that write a sparse table. Each can run anywhere, and again.

Where the shards stay, a task turns old parts into new ones. Otherwise `Scatter` packs the rows of each new
shard on their own, into one spill file, and `Gather` strings those pieces together without unpacking them.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from isal import isal_zlib

from psdesc._checkpoint.arrow import pa
from psdesc._checkpoint.blocks import Block, Texts, bytes_of, offsets_of, to_arrow
from psdesc._checkpoint.migration.rows import Conversion
from psdesc._checkpoint.parts import GZIP_SUFFIX
from psdesc._checkpoint.reader import PartReader, Shard
from psdesc._checkpoint.rules import CHECKPOINT_DAMAGED
from psdesc._checkpoint.storage import StoredPath, Stream
from psdesc._checkpoint.vectors import Vectors, read_vectors
from psdesc._checkpoint.workers import cores
from psdesc._checkpoint.writer import Piece, new_part, write_part
from psdesc._core.errors import InputError
from psdesc._core.findings import Finding
from psdesc._core.limits import MIB

_PIECE_BYTES = MIB // 4
"""Each piece costs a dozen calls in Python, during which the other cores wait for the interpreter."""
_HELD_BYTES, _LEAST_HELD_BYTES = 32 * MIB, 2 * MIB
"""Text is held back until a shard's piece is worth packing: so much by all cores, and so much by each."""
_PIECE = np.dtype(
    [(name, "<i8") for name in ("shard", "start", "size", "rows", "checksum", "text_checksum", "text_bytes")]
)
_OFFSET = np.dtype("<i8")
SHARDS_PER_GATHER = 16


@dataclass
class Receipt:
    """What a task has done."""

    rows_in: int = 0
    rows_out: int = 0
    findings: list[Finding] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    """Of its `outputs`, as it wrote them."""
    checksums: list[int] = field(default_factory=list)

    def wrote(self, *streams: Stream) -> None:
        self.sizes += [stream.size for stream in streams]
        self.checksums += [stream.checksum for stream in streams]


def _counted_blocks(shard: Shard, receipt: Receipt) -> Iterator[Block]:
    for block in shard.checked(PartReader(shard.entry, receipt.findings, skim=True)):
        receipt.rows_in += len(block)
        yield block


@dataclass(frozen=True)
class Convert:
    shards: Sequence[Shard]
    conversion: Conversion
    outputs: Sequence[StoredPath]

    def __call__(self) -> Receipt:
        receipt = Receipt()
        for shard, output in zip(self.shards, self.outputs, strict=True):
            if not (self.conversion.changes_nothing and self._copied(shard, output, receipt)):
                receipt.wrote(write_part(output, self._texts(shard, receipt)))
        return receipt

    def _copied(self, shard: Shard, output: StoredPath, receipt: Receipt) -> bool:
        """A part that is just as Paddle writes it need not be packed again."""
        if shard.entry.path.name.endswith(GZIP_SUFFIX) != output.name.endswith(GZIP_SUFFIX):
            return False
        with output.writing() as copy:
            reader = PartReader(shard.entry, [], skim=True, on_bytes=copy.write)
            rows = sum(map(len, shard.checked(reader)))
        if reader.is_tidy:
            receipt.rows_in += rows
            receipt.rows_out += rows
            receipt.findings += reader.findings
            receipt.wrote(copy)
        return reader.is_tidy

    def _texts(self, shard: Shard, receipt: Receipt) -> Iterator[object]:
        for block in _counted_blocks(shard, receipt):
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

    def __call__(self) -> Receipt:
        receipt = Receipt()
        pieces = [np.zeros(0, _PIECE)]
        held: list[tuple[Texts, np.ndarray]] = []
        size = 0
        enough = min(self.shard_num * _PIECE_BYTES, max(_HELD_BYTES // cores(), _LEAST_HELD_BYTES))
        with self.outputs[0].writing() as spill:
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
        receipt.wrote(spill, self.outputs[1].write_bytes(starts.astype(_OFFSET).tobytes() + index.tobytes()))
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
                yield from _counted_blocks(shard, receipt)

    def _spill(self, held: list[tuple[Texts, np.ndarray]], spill: Stream) -> np.ndarray:
        # numpy sorts 16-bit numbers in linear time.
        shards = np.concatenate([each for _, each in held]).astype(np.min_scalar_type(self.shard_num))
        lines = held[0][0] if len(held) == 1 else pa.concat_arrays([each for each, _ in held])
        lines = lines.take(to_arrow(np.argsort(shards, kind="stable")))
        counts = np.bincount(shards)
        text, bounds = bytes_of(lines), offsets_of(lines)[np.concatenate([[0], np.cumsum(counts)])]
        entries, stored, start = [], [], spill.size
        for shard in np.flatnonzero(counts).tolist():
            data, *of_text = Piece.of(text[bounds[shard] : bounds[shard + 1]], packed=self.packed)
            entries.append((shard, start, len(data), counts[shard], isal_zlib.crc32(data), *of_text))
            stored.append(data)
            start += len(data)
        spill.write(b"".join(stored))
        return np.array(entries, _PIECE)


@dataclass(frozen=True)
class Gather:
    spills: Sequence[tuple[StoredPath, StoredPath]]
    first_shard: int
    outputs: Sequence[StoredPath]

    def __call__(self) -> Receipt:
        receipt = Receipt()
        with ExitStack() as stack:
            parts = [stack.enter_context(new_part(file)) for file in self.outputs]
            for spill, index in self.spills:
                for shard, piece, rows in _pieces(spill, self._entries(index)):
                    parts[shard - self.first_shard].add(piece)
                    receipt.rows_out += rows
        receipt.wrote(*(part.stream for part in parts))
        return receipt

    def _entries(self, index: StoredPath) -> Any:
        """Of this task's shards, in the order of the spill file."""
        size = _OFFSET.itemsize
        (offsets,) = index.ranges([(self.first_shard * size, (len(self.outputs) + 1) * size)])
        first, *_, last = np.frombuffer(offsets, _OFFSET).tolist()
        entries = np.frombuffer(
            b"".join(index.ranges([(first, last - first)] if last > first else [])), _PIECE
        )
        return entries[np.argsort(entries["start"])]


def _pieces(spill: StoredPath, entries: Any) -> Iterator[tuple[int, Piece, int]]:
    """Each with its shard and its rows. Neighbours in the file are fetched together."""
    if not entries.size:
        return
    apart = entries["start"][1:] != (entries["start"] + entries["size"])[:-1]
    runs = np.split(entries, 1 + np.flatnonzero(apart))
    wanted = [(int(run["start"][0]), int(run["size"].sum())) for run in runs]
    for run, (first, _), fetched in zip(runs, wanted, spill.ranges(wanted), strict=True):
        for shard, start, size, rows, checksum, *of_text in run.tolist():
            data = fetched[start - first : start - first + size]
            if isal_zlib.crc32(data) != checksum:
                message, fix = "This work file has changed.", "Run the command again."
                raise InputError(CHECKPOINT_DAMAGED.finding(message, spill.at(), fix=fix))
            yield shard, Piece(data, *of_text), rows
