"""`--load` and `--save`: between a checkpoint's files and its tensors, on the first trainer."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from psdesc._checkpoint.folder import read_side_file, table_folder, write_side_file
from psdesc._checkpoint.layout import row_widths
from psdesc._checkpoint.parts import part_name
from psdesc._core.catalog.accessors import ACCESSORS, CTR_ACCESSOR
from psdesc._core.catalog.tables import sparse_shards
from psdesc._core.catalog.update_rules import NUMBER_FORMAT
from psdesc._core.errors import InputError, cannot_run
from psdesc._core.findings import has_error
from psdesc._job.descriptors.tables import Table
from psdesc._run.job import LOADED_FLOATS, LOADED_ROWS, SmokeJob
from psdesc._run.torch_engine import wire
from psdesc._run.torch_engine.keys import ID, by_table
from psdesc._run.torch_engine.tables.base import Saved, kind_of
from psdesc._run.torch_engine.trainer.checkpoint import Checkpoint

# The reader brings Arrow along, which a run without `--load` and `--save` need not import.
if TYPE_CHECKING:
    from psdesc._checkpoint.blocks import Block
    from psdesc._checkpoint.reader import Shard
    from psdesc._checkpoint.storage import Entry

_FLOATS_AT_ONCE = 2**18


def _widths(table: Table) -> tuple[int, int]:
    assert table.row_layout, "a server has built this table"
    return row_widths(table.row_layout)


class CheckpointFiles:
    """Read as the servers' descriptor expects them, a piece at a time."""

    def __init__(self, job: SmokeJob, folder: Path, bundled: Sequence[list[int]]) -> None:
        from psdesc._checkpoint.saved import SavedCheckpoint
        from psdesc._checkpoint.storage import StoredPath

        self._saved = SavedCheckpoint(StoredPath.of("load", folder))
        self._tables = list(job.descriptors.server_tables)
        self._side_file = read_side_file(folder)
        self._sparse = [table for table in self._tables if kind_of(table) == "sparse"]
        self._shards = {table.id: self._shards_of(table) for table in self._sparse}
        self._first = {table_id: bundle[0] for bundle in bundled for table_id in bundle}
        self.sampling: str | None = None
        """A sentence, if only some of the rows are loaded."""
        self._most_lines: int | None = None
        # A checkpoint that is saved again must keep all its rows.
        self._room = Counter[int]() if job.save else self._plan_room()

    def _shards_of(self, table: Table) -> list["Shard"]:
        """psdesc 0.1 saved a `CtrDymfAccessor` table in the layout of `CtrCommonAccessor`."""
        from psdesc._checkpoint.reader import first_rows

        shards = self._saved.shards(table.id, table)
        form = shards[0].form
        if self._side_file and form and form.settings and form.place("mf_dim"):
            settings = form.settings._replace(accessor=ACCESSORS[CTR_ACCESSOR])
            earlier = form._replace(columns=settings.columns, settings=settings)
            widths = {width for _, block in first_rows(shards) for width in block.widths.tolist()}
            if widths <= set(earlier.words) and not widths <= set(form.words):
                return [shard._replace(form=earlier) for shard in shards]
        return shards

    def _plan_room(self) -> Counter[int]:
        """The rows of each bundle. If they are too many, every part gives its first lines only."""
        room, rows, floats = Counter[int](), 0, 0
        for table in self._sparse:
            _, width = _widths(table)
            for count in (len(block) for shard in self._shards[table.id] for block in shard.blocks([])):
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
            "part were loaded. `psdesc inspect` reads them all."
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
        for table in self._tables:
            if kind_of(table) == "dense":
                yield table.id, {part.path.name: self._matrix(part) for part in self._saved.parts(table.id)}
        if has_error(self._saved.findings):
            raise InputError(*self._saved.findings)

    def _rows(self, tables: Sequence[Table]) -> Iterator[Saved]:
        """The tables of a bundle have one layout, and small parts travel together."""
        held: list[Saved] = []
        floats = 0
        for table in tables:
            for shard in self._shards[table.id]:
                for block in self._blocks(shard):
                    held.append(_piece(table, shard, block))
                    floats += held[-1]["rows"].numel()
                    if floats >= _FLOATS_AT_ONCE:
                        yield _last_of_each_key(held)
                        held, floats = [], 0
        if held:
            yield _last_of_each_key(held)

    def _blocks(self, shard: "Shard") -> Iterator["Block"]:
        left = self._most_lines
        for block in shard.blocks(self._saved.findings):
            if left is None:
                yield block
                continue
            yield block.head(left)
            if (left := left - len(block)) <= 0:
                return

    def _matrix(self, part: "Entry") -> Tensor:
        """Of a dense part, for its server to judge. It has no columns if its lines differ in length."""
        blocks = list(self._saved.blocks(part))
        lines, widths = sum(map(len, blocks)), {width for block in blocks for width in block.widths.tolist()}
        if len(widths) != 1:
            return torch.empty(lines, 0)
        return torch.cat([torch.from_numpy(block.numbers.copy()) for block in blocks]).view(lines, -1)


def _piece(table: Table, shard: "Shard", block: "Block") -> Saved:
    import numpy as np

    form = shard.form
    assert form and table.row_layout
    if narrow := np.flatnonzero(~np.isin(block.widths, form.words)).tolist():
        message = f"The torch engine has no row whose `mf_dim` is below the `embedx_dim` of {table.label}."
        raise cannot_run(message, block.at(narrow[0]))
    # A column that the file lacks is read from past the end of its line, as zero.
    places = [at for c in table.row_layout if c.width for at in form.place(c.name) or [form.words[1]]]
    ids = torch.from_numpy(block.keys.astype(np.int64))
    return {
        "keys": torch.stack([ids, torch.full_like(ids, table.id)], 1),
        "shards": torch.full_like(ids, shard.number),
        "rows": torch.tensor(block.matrix(np.arange(len(block)), np.array(places))),
        "whole": torch.from_numpy(block.widths == form.words[1]),
    }


def _last_of_each_key(pieces: Sequence[Saved]) -> Saved:
    saved = {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}
    places = {(key, table_id): place for place, (key, table_id) in enumerate(saved["keys"].tolist())}
    kept = torch.tensor(list(places.values()))
    return {name: values[kept] for name, values in saved.items()}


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


def _write_part(table: Table, name: str, target: Path, lines: Iterator[list[float]]) -> None:
    from psdesc._checkpoint.storage import StoredPath
    from psdesc._checkpoint.writer import printed, write_part

    (folder := target / table_folder(table.id)).mkdir(exist_ok=True)
    rule = table.dense_rule.kind if kind_of(table) == "dense" else None
    texts = printed(lines, rule.number_format if rule else NUMBER_FORMAT, keyed=rule is None)
    write_part(StoredPath.of("save", folder / name), texts)


def _write_dense(table: Table, saved: Saved, target: Path) -> None:
    for name, matrix in saved.items():
        lines = (line for block in matrix.split(_FLOATS_AT_ONCE) for line in block.tolist())
        _write_part(table, name, target, lines)


def _write_sparse(table: Table, saved: Saved, positions: Tensor, servers: int, target: Path) -> None:
    short, _ = _widths(table)
    names = [column.name for column in table.row_layout or () for _ in range(column.width)]
    dim_at = names.index("mf_dim") if "mf_dim" in names else None
    by_shard = defaultdict(list)
    for position, shard in zip(positions.tolist(), saved["shards"][positions].tolist(), strict=True):
        by_shard[shard].append(position)

    def rows(at: list[int]) -> Iterator[list[float]]:
        columns = (saved["keys"][at, ID], saved["rows"][at], saved["whole"][at]) if at else ()
        for key, values, whole in zip(*(column.tolist() for column in columns), strict=True):
            if dim_at is not None:
                values[dim_at] = table.embedx_dim
            yield [key % 2**64, *(values if whole else values[:short])]

    for rank in range(servers):
        for shard in sparse_shards(table.shard_num, servers, rank):
            name = part_name(rank, shard, gzipped=table.node.message.compress_in_save)
            _write_part(table, name, target, rows(by_shard[shard]))
