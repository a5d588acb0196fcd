"""`--load` and `--save`: between a checkpoint's files and its tensors, on the first trainer."""

import contextlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import torch
from torch import Tensor

from psdesc._checkpoint.folder import parts_in, read_side_file, table_folder, table_folders, write_side_file
from psdesc._checkpoint.layout import row_widths
from psdesc._checkpoint.parts import (
    Row,
    part_lines,
    part_name,
    read_dense,
    read_sparse,
    write_dense,
    write_sparse,
)
from psdesc._core.catalog.tables import sparse_shards
from psdesc._core.errors import InputError, cannot_run, reporting_paths
from psdesc._job.descriptors.tables import Table
from psdesc._processes.reporter import RoleError
from psdesc._run.job import LOADED_FLOATS, LOADED_ROWS, SmokeJob
from psdesc._run.networks.start_values import signed
from psdesc._run.torch_engine import wire
from psdesc._run.torch_engine.keys import ID, by_table
from psdesc._run.torch_engine.tables.base import Saved, kind_of, table_error
from psdesc._run.torch_engine.trainer.checkpoint import Checkpoint

_FLOATS_AT_ONCE = 2**19
Line = TypeVar("Line")


def _lines(read: Callable[[BinaryIO, str], Iterator[Line | None]], part: Path) -> Iterator[Line]:
    """`read` is the reader of a dense or of a sparse part."""
    with reporting_paths(), part.open("rb") as stream:
        try:
            for number, line in enumerate(read(stream, _name(part)), 1):
                if line is None:
                    raise RoleError(f"line {number} of {_name(part)} holds something other than numbers")
                yield line
        except InputError:
            raise RoleError(f"{_name(part)} is damaged or cut short") from None


def _name(part: Path) -> str:
    return f"{part.parent.name}/{part.name}"


def _tensor(values: "array[Any]", dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(values, dtype=dtype) if values else torch.empty(0, dtype=dtype)


def _widths(table: Table) -> tuple[int, int]:
    assert table.row_layout, "a server has built this table"
    return row_widths(table.row_layout)


class CheckpointFiles:
    """Read as the servers' descriptor expects them, a piece at a time."""

    def __init__(self, job: SmokeJob, folder: Path, bundled: Sequence[list[int]]) -> None:
        self._folder, self._tables = folder, {table.id: table for table in job.descriptors.server_tables}
        with reporting_paths():
            found = {each.name: parts_in(each) for each in table_folders(folder)}
        self._parts = {i: found.get(table_folder(i), []) for i in self._tables}
        self._side_file = read_side_file(folder)
        self._sparse = [table for table in self._tables.values() if kind_of(table) == "sparse"]
        self._first = {table_id: bundle[0] for bundle in bundled for table_id in bundle}
        for table in self._sparse:
            self._check_count(table)
        self.sampling: str | None = None
        """A sentence, if only some of the rows are loaded."""
        self._most_lines: int | None = None
        # A checkpoint that is saved again must keep all its rows.
        self._room = Counter[int]() if job.save else self._plan_room()

    def _check_count(self, table: Table) -> None:
        if (count := len(self._parts[table.id])) != table.shard_num:
            cause = (
                f"the checkpoint has {count} files for {table.label}, of `shard_num` {table.shard_num}; "
                "Paddle only logs that, and trains on an empty table"
            )
            fix = "Keep the `shard_num` that the checkpoint was saved with."
            raise table_error(table, cause, "shard_num", fix=fix)

    def _plan_room(self) -> Counter[int]:
        """The rows of each bundle. If they are too many, every part gives its first lines only."""
        room, rows, floats = Counter[int](), 0, 0
        for table in self._sparse:
            _, width = _widths(table)
            for part in self._parts[table.id]:
                count = sum(1 for _ in islice(_lines(part_lines, part), LOADED_ROWS + 1 - rows))
                room[self._first.get(table.id, table.id)] += count
                rows, floats = rows + count, floats + count * width
                if rows > LOADED_ROWS or floats > LOADED_FLOATS:
                    return self._sample()
        return room

    def _sample(self) -> Counter[int]:
        parts = sum(table.shard_num for table in self._sparse)
        floats = sum(table.shard_num * _widths(table)[1] for table in self._sparse)
        self._most_lines = most = max(1, min(LOADED_ROWS // parts, LOADED_FLOATS // floats))
        self.sampling = (
            f"The checkpoint is too large to load whole, so it was sampled: the first {most:,} rows of each "
            "part were loaded, and the others not read. `psdesc inspect` reads them all."
        )
        room = Counter[int]()
        for table in self._sparse:
            room[self._first.get(table.id, table.id)] += table.shard_num * most
        return room

    def checkpoint(self) -> Checkpoint:
        state = wire.decode(bytearray(self._side_file)) if self._side_file else {"tables": {}, "trainers": []}
        extras = {int(folder): own for folder, own in state["tables"].items()}
        return Checkpoint(self._pieces(), extras, state["trainers"])

    def _pieces(self) -> Iterator[tuple[int, Saved]]:
        bundles = defaultdict(list)
        for table in self._sparse:
            bundles[self._first.get(table.id, table.id)].append(table)
        for first, tables in bundles.items():
            for piece in self._rows(tables):
                yield first, {**piece, "room": self._room[first]}
        for table in self._tables.values():
            if kind_of(table) == "dense":
                yield table.id, {part.name: _matrix(part) for part in self._parts[table.id]}

    def _rows(self, tables: Sequence[Table]) -> Iterator[Saved]:
        short, width = _widths(tables[0])
        padding = [0.0] * (width - short)
        lines = (
            (table, shard, part, number, row)
            for table in tables
            for shard, part in enumerate(self._parts[table.id])
            for number, row in enumerate(islice(_lines(read_sparse, part), self._most_lines), 1)
        )
        while True:
            # A later line replaces an earlier one with the same key.
            places: dict[tuple[int, int], tuple[int, int, bool]] = {}
            values = array("f")
            for table, shard, part, number, (key, row) in islice(lines, max(1, _FLOATS_AT_ONCE // width)):
                if len(row) not in (width, short or width):
                    raise _wrong_width(table, len(row), f"line {number} of {_name(part)}")
                places[signed(key), table.id] = len(values) // width, shard, len(row) == width
                values.extend(row if len(row) == width else [*row, *padding])
            if not places:
                return
            line, shards, whole = torch.tensor(list(places.values())).T
            rows = _tensor(values, torch.float32).view(-1, width)[line]
            yield {"keys": torch.tensor(list(places)), "shards": shards, "rows": rows, "whole": whole.bool()}


def _wrong_width(table: Table, width: int, where: str) -> RoleError:
    cause = (
        f"{where} has {width} columns after its key, and not the {_widths(table)[1]} of {table.label}; "
        "Paddle misreads such a line without a word"
    )
    fix = "Keep the accessor, `embedx_dim` and rules that the checkpoint was saved with."
    return table_error(table, cause, "accessor", fix=fix)


def _matrix(part: Path) -> Tensor:
    """Of a dense part. It has no columns if its lines differ in length."""
    values, widths = array("f"), Counter[int]()
    for line in _lines(read_dense, part):
        values.extend(line)
        widths[len(line)] += 1
    if len(widths) != 1:
        return torch.empty(widths.total(), 0)
    return _tensor(values, torch.float32).view(widths.total(), *widths)


def write_checkpoint(
    job: SmokeJob, checkpoint: Checkpoint, bundled: Sequence[list[int]], target: Path
) -> None:
    tables, bundles = (
        {table.id: table for table in job.descriptors.server_tables},
        {own[0]: own for own in bundled},
    )
    pieces = defaultdict(list)
    for first, saved in checkpoint.tables:
        pieces[first].append(saved)
    try:
        for first, own in pieces.items():
            if kind_of(tables[first]) == "dense":
                _write_dense(tables[first], own[0], target)
                continue
            saved = {name: torch.cat([piece[name] for piece in own]) for name in own[0]}
            for table_id, at in by_table(saved["keys"], bundles.get(first, [first])).items():
                _write_sparse(tables[table_id], saved, at, job.cluster.servers, target)
        extras = {table_folder(table_id): own for table_id, own in checkpoint.extras.items()}
        write_side_file(target, bytes(wire.encode({"tables": extras, "trainers": checkpoint.trainers})))
    except OSError as error:
        raise cannot_run(f"Cannot save the checkpoint: {error.strerror}.") from None


def _new_part(table: Table, name: str, target: Path) -> contextlib.AbstractContextManager[BinaryIO]:
    (folder := target / table_folder(table.id)).mkdir(exist_ok=True)
    return (folder / name).open("wb")


def _write_dense(table: Table, saved: Saved, target: Path) -> None:
    assert table.dense_rule.kind, "a server has saved this table"
    for name, matrix in saved.items():
        with _new_part(table, name, target) as file:
            lines = (line for block in matrix.split(_FLOATS_AT_ONCE) for line in block.tolist())
            write_dense(file, name, lines, table.dense_rule.kind.number_format)


def _write_sparse(table: Table, saved: Saved, positions: Tensor, servers: int, target: Path) -> None:
    short, _ = _widths(table)
    by_shard = defaultdict(list)
    for position, shard in zip(positions.tolist(), saved["shards"][positions].tolist(), strict=True):
        by_shard[shard].append(position)

    def rows(at: list[int]) -> Iterator[Row]:
        columns = (saved["keys"][at, ID], saved["rows"][at], saved["whole"][at]) if at else ()
        for key, values, whole in zip(*(column.tolist() for column in columns), strict=True):
            yield Row(key % 2**64, values if whole else values[:short])

    for rank in range(servers):
        for shard in sparse_shards(table.shard_num, servers, rank):
            name = part_name(rank, shard, gzipped=table.node.message.compress_in_save)
            with _new_part(table, name, target) as file:
                write_sparse(file, name, rows(by_shard[shard]))
