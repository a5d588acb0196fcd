"""Writing the checkpoint that a plan describes."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from psdesc._checkpoint.blocks import Texts, bytes_of
from psdesc._checkpoint.folder import INFERENCE_FOLDER, INFERENCE_PROGRAM, table_folder
from psdesc._checkpoint.migration import rows
from psdesc._checkpoint.migration.matching.moves import Placement
from psdesc._checkpoint.migration.output import Output, ShardTask
from psdesc._checkpoint.migration.parameters import JobParameters
from psdesc._checkpoint.migration.plan import Move, is_unmoved
from psdesc._checkpoint.migration.shards import (
    SHARDS_PER_GATHER,
    Convert,
    Gather,
    Receipt,
    Scatter,
)
from psdesc._checkpoint.migration.weights import WEIGHTS, Weights, dense_part, floats
from psdesc._checkpoint.parts import part_name
from psdesc._checkpoint.reader import Shard
from psdesc._checkpoint.rules import CHECKPOINT_UNCHECKED
from psdesc._checkpoint.save_kinds import SaveKind
from psdesc._checkpoint.saved import SavedCheckpoint, tensor_file
from psdesc._checkpoint.storage import StoredPath
from psdesc._checkpoint.vectors import Vectors, read_vectors, vector_files
from psdesc._checkpoint.workers import Workers, in_tasks
from psdesc._checkpoint.writer import write_part
from psdesc._core import __version__
from psdesc._core.catalog.tables import shards_per_server
from psdesc._core.errors import cannot_run
from psdesc._core.findings import Finding
from psdesc._job.tables import JobTable


@dataclass
class _SparseMove:
    move: Move
    table: JobTable
    source: list[Shard] | StoredPath | Vectors | None = None
    conversion: rows.Conversion | None = None
    receipts: list[Receipt] = field(default_factory=list)


class Migration:
    """Reads all but the rows of sparse tables at once, so that a dry run finds what is wrong with that."""

    def __init__(
        self,
        plan: Placement,
        new: JobParameters,
        saved: SavedCheckpoint | None,
        *,
        by_name: bool,
        kind: SaveKind,
    ) -> None:
        self._plan, self._new, self._saved, self._by_name = plan, new, saved, by_name
        self._kind = kind
        # With dense tables beside them, `load_model` would take a base or a delta for a checkpoint.
        for_serving = kind in ("base", "delta") and by_name and bool(saved and saved.is_inference_model)
        self._dense = [] if for_serving else [table for table in new.tables if table.kind == "dense"]
        self._servers = new.job.descriptors.cluster.servers
        self._weights = Weights(saved)
        moves = plan.moves.values()
        self._sparse = [
            self._sparse_table(m, m.new.table) for m in moves if m.new.table and m.new.kind == "sparse"
        ]
        self._whole = {
            move.new.name: self._weights.columns(move) for move in moves if self._is_written_whole(move)
        }

    def _is_written_whole(self, move: Move) -> bool:
        new, network = move.new, self._new.network
        if new.kind == "dense" or not self._by_name or not network:
            return new.kind == "dense"
        if new.kind == "sparse":
            # Paddle also saves an `Embedding(sparse=True)` by name, for serving.
            return not any(op.attrs.get("is_distributed") for op in network.embeddings.get(new.name, ()))
        return bool(move.vectors) or move.old is None or self._weights.holds(move.old)

    def _sparse_table(self, move: Move, table: JobTable) -> _SparseMove:
        old = move.old
        if move.vectors:
            next(read_vectors(move.vectors, move.new.width), None)
            return _SparseMove(move, table, move.vectors, rows.from_vectors(move.new.width, table))
        if old is None or self._saved is None:
            return _SparseMove(move, table)
        if old.table and old.kind == "sparse":
            shards = self._saved.shards(old.table.id, old.table)
            conversion = rows.between(old.table, table)
            return _SparseMove(move, table, shards, replace(conversion, noise=move.noise))
        conversion = rows.from_vectors(old.width, table)
        source = next(self._weights.old_vectors(old))
        return _SparseMove(move, table, source, replace(conversion, noise=move.noise))

    def fingerprint(self, job: Mapping[str, str]) -> str:
        """Of all that decides what is written. `job` goes into the record."""
        files = self._saved.files_seen if self._saved else []
        files += [f for move in self._plan.moves.values() if move.vectors for f in vector_files(move.vectors)]
        facts: list[object] = [
            __version__,
            self._servers,
            self._by_name,
            self._kind,
            sorted(job.items()),
            [(f.path.path, f.size, f.version) for f in files],
        ]
        facts += [table.content for table in self._new.tables]
        facts += [
            (s.move.old and s.move.old.name, s.move.vectors and s.move.vectors.path) for s in self._sparse
        ]
        digest = hashlib.blake2b(
            repr([*facts, [s.conversion for s in self._sparse]]).encode(), digest_size=12
        )
        for name, columns in self._whole.items():
            digest.update(repr(name).encode())
            digest.update(bytes_of(columns[WEIGHTS]).data if columns else b"")
        return digest.hexdigest()

    def write(self, output: Output, workers: Workers) -> tuple[dict[str, Any], list[Finding]]:
        """The rows that went in and came out of each sparse table, and what was odd about them."""
        for table in (*(sparse.table for sparse in self._sparse), *self._dense):
            (output.staged / table_folder(table.id)).make_folder()
        tasks = [(sparse, task) for sparse in self._sparse for task in self._tasks(sparse, output)]
        for phase, gathering in (("converting rows", False), ("writing shards", True)):
            due = [
                (n, sparse, task)
                for n, (sparse, task) in enumerate(tasks)
                if isinstance(task, Gather) == gathering
            ]
            receipts = workers.run(phase, [output.resumable(str(number), task) for number, _, task in due])
            for (_, sparse, task), receipt in zip(due, receipts, strict=True):
                sparse.receipts.append(receipt)
                if not isinstance(task, Scatter):
                    for written in zip(task.outputs, receipt.sizes, receipt.checksums, strict=True):
                        output.wrote(*written)
        for table in self._dense:
            self._write_dense(table, output)
        if self._by_name:
            self._write_by_name(output)
        findings = [
            finding for sparse in self._sparse for each in sparse.receipts for finding in each.findings
        ]
        for sparse in self._sparse:
            if isinstance(sparse.source, list) and not _counted(sparse)["in"]:
                at = sparse.move.old.at if sparse.move.old else sparse.move.new.at
                findings.append(
                    CHECKPOINT_UNCHECKED.finding(
                        f"The checkpoint holds no row at all for `{sparse.move.new.name}`.", at
                    )
                )
        return {sparse.move.new.name: _counted(sparse) for sparse in self._sparse}, findings

    def _tasks(self, sparse: _SparseMove, output: Output) -> Iterator[ShardTask]:
        table, source, conversion = sparse.table, sparse.source, sparse.conversion
        each = shards_per_server(table.shard_num, self._servers)
        # Paddle packs only saves of every row, which is the one sign of a save's kind.
        packed = table.node.message.compress_in_save and self._kind == "checkpoint"
        folder = output.staged / table_folder(table.id)
        parts = [folder / part_name(shard // each, shard, gzipped=packed) for shard in range(table.shard_num)]
        spills: list[tuple[StoredPath, StoredPath]] = []
        if conversion and isinstance(source, list) and len(source) == table.shard_num:
            yield from (
                Convert(group, conversion, [parts[s.number] for s in group]) for group in in_tasks(source)
            )
            return
        if conversion and source is not None:
            scratch = output.spill_folder(sum(map(_stored_bytes, self._sparse)))
            for index, group in enumerate(in_tasks(source) if isinstance(source, list) else [source]):
                stem = f"{table.id}-{index}"
                spills.append((scratch / f"{stem}.rows", scratch / f"{stem}.pieces"))
                yield Scatter(group, conversion, table.shard_num, packed, spills[-1])
        step = max(1, min(SHARDS_PER_GATHER, table.shard_num // SHARDS_PER_GATHER))
        for first in range(0, table.shard_num, step):
            yield Gather(spills, first, parts[first : first + step])

    def _write_dense(self, table: JobTable, output: Output) -> None:
        """With no values to write, its parts are empty: Paddle then keeps what trainer 0 starts with."""
        names = [name for name, move in self._plan.moves.items() if move.new.table is table]
        parameters: list[dict[str, Texts]] = [self._whole[name] for name in names if self._whole[name]]
        for rank in range(self._servers):
            name = part_name(rank, gzipped=table.node.message.compress_in_save)
            file = output.staged / table_folder(table.id) / name
            stream = write_part(file, dense_part(table, parameters, self._servers, rank))
            output.wrote(file, stream.size, stream.checksum)

    def _write_by_name(self, output: Output) -> None:
        folder, moves = output.staged / INFERENCE_FOLDER, self._plan.moves
        folder.make_folder()
        old_files = self._saved.named_files if self._saved else {}
        copies: dict[str, str] = {}
        if self._new.network:
            for name, columns in self._whole.items():
                if "/" in name or name in ("..", INFERENCE_PROGRAM):
                    raise cannot_run(f"`{name}` cannot be the name of a file.", moves[name].new.at)
                values = floats(columns[WEIGHTS]).reshape(moves[name].new.shape)
                output.write(folder / name, tensor_file(values))
        else:
            for name, move in moves.items():
                if move.old and is_unmoved(move) and move.old.table:
                    copies |= (
                        {n: n for n in move.old.table.members}
                        if move.new.kind == "dense"
                        else {name: move.old.name}
                    )
        if self.keeps_the_program:
            copies |= {name: name for name in old_files if name not in self._whole}
        for name, old_name in copies.items():
            if old_name in old_files:
                output.write(folder / name, old_files[old_name].path.read_bytes())

    @property
    def keeps_the_program(self) -> bool:
        """Whether the program that was saved for serving still fits the files."""
        moves = self._plan.moves
        unmoved = all(move.old and move.old.name == name and is_unmoved(move) for name, move in moves.items())
        saved = bool(self._saved and INFERENCE_PROGRAM in self._saved.named_files)
        return saved and unmoved and not self._plan.lost and (self._plan.proven or not self._new.network)


def _stored_bytes(sparse: _SparseMove) -> int:
    if isinstance(sparse.source, list):
        return sum(shard.entry.size for shard in sparse.source)
    if isinstance(sparse.source, StoredPath):
        return sum(file.size for file in vector_files(sparse.source))
    return sparse.source.values.nbytes if sparse.source else 0


def _counted(sparse: _SparseMove) -> dict[str, int]:
    rows_in, rows_out = np.sum([(each.rows_in, each.rows_out) for each in sparse.receipts], axis=0).tolist()
    if rows_in != rows_out:
        message = f"{rows_in:,} rows of `{sparse.move.new.name}` were read, and {rows_out:,} written."
        raise cannot_run(message, fix="Remove the hidden work folder beside the output, and run it again.")
    return {"in": rows_in, "out": rows_out}
