"""What a checkpoint gives each variable of a job's programs, as Paddle would load it."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from psdesc._checkpoint.rules import CHECKPOINT_UNCHECKED
from psdesc._checkpoint.saved import SavedCheckpoint, require_known_format
from psdesc._core.errors import cannot_run
from psdesc._core.findings import Location
from psdesc._core.wording import listed
from psdesc._job.job import Job
from psdesc._job.tables import JobTable, TableIdentity
from psdesc._model.graph import Variable
from psdesc._model.tables import TableGroup
from psdesc._run.data.examples import Array
from psdesc._run.evaluation.rows import NamedRows


class SavedWeights:
    """Raises `CannotRunError` if a table's format is not known, or the program is another job's.

    A parameter that is both in a dense table and in a file comes from the table, unless `files_first`.
    """

    def __init__(self, job: Job, saved: SavedCheckpoint, *, files_first: bool = False) -> None:
        self.job, self.saved, self._files_first = job, saved, files_first
        for table in job.tables:
            if table.kind != "barrier":
                require_known_format(table)
        self._tables = [(group, self._table_of(group)) for group in job.groups if group.parameters]

    def _table_of(self, group: TableGroup) -> JobTable:
        table = next((each for each in self.job.tables if each.id == group.id), None)
        wanted = TableIdentity.of(group)
        if table and table.kind == "geo" and table.name == wanted.name:
            return table
        same_order = table and (group.kind == "sparse" or table.members in ((), group.names))
        if table and same_order and table.identity[:4] == wanted[:4]:
            return table
        what = f"`{group.name}`, {group.width:,} wide" if wanted.name else f"{group.size:,} dense values"
        raise cannot_run(
            f"Table {group.id} of this program holds {what}, and that of the descriptors holds others.",
            Location(self.job.programs[group.program].file),
            fix="Give the program that the descriptors were generated from.",
        )

    def require_tables(self) -> None:
        """Raises `InputError` if the files of a table are missing. No row is read."""
        for _, table in self._tables:
            if table.kind == "sparse" or (table.kind == "dense" and not self._is_saved_by_name(table)):
                self.saved.parts(table.id, table)

    def _is_saved_by_name(self, table: JobTable) -> bool:
        return self.saved.is_inference_model and table.id not in self.saved.table_ids

    @cached_property
    def sparse(self) -> dict[str, NamedRows]:
        """By parameter, the tables whose rows the servers hold."""
        return {
            group.name: NamedRows(table, self.saved.shards(table.id, table))
            for group, table in self._tables
            if table.kind == "sparse"
        }

    def is_geo(self, name: str) -> bool:
        return any(table.kind == "geo" and group.name == name for group, table in self._tables)

    def dense(self, program: int, variables: list[Variable]) -> dict[str, Array]:
        """Those of a program's `variables` that the checkpoint holds."""
        in_files = {var.name: var for var in variables if var.name in self.saved.named_files}
        values: dict[str, Array] = {}
        twice = []
        for name, own in self._in_tables(program):
            if name in values and not _agree(values[name], own):
                twice.append(name)
            values[name] = own
        for name, var in in_files.items():
            own = self.saved.tensor(name, var.shape).reshape(var.shape)
            if name in values and not _agree(values[name], own):
                twice.append(name)
            if self._files_first or name not in values:
                values[name] = own
        if twice:
            message = (
                f"The checkpoint holds {listed(dict.fromkeys(twice))} twice, with different values. Those of "
                "the last dense table were used."
            )
            self.saved.findings.append(CHECKPOINT_UNCHECKED.finding(message, self.saved.folder.at()))
        return values

    def _in_tables(self, program: int) -> Iterator[tuple[str, Array]]:
        for group, table in self._tables:
            if table.kind != "dense" or group.program != program or not self._has_values(table):
                continue
            blocks = self.saved.dense_blocks(table)
            flat = np.concatenate([b.numbers[b.first_words + names.index("Param")] for b, names in blocks])
            ends = np.cumsum([var.size for var in group.parameters])
            for var, own in zip(group.parameters, np.split(flat, ends[:-1]), strict=True):
                yield var.name, own.reshape(var.shape)

    def _has_values(self, table: JobTable) -> bool:
        """A migration leaves the parts of a table that is reset empty."""
        if self._is_saved_by_name(table):
            return False
        return any(next(self.saved.blocks(part), None) for part in self.saved.parts(table.id, table))


def _agree(one: Array, other: Array) -> bool:
    """As far as the six digits of a part show."""
    return bool(np.allclose(one, other, 1e-4, 1e-5, equal_nan=True))
