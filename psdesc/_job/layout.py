"""Which table of a job holds which parameter. The trainers are worked out from this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import PurePath
from typing import Any

from psdesc._core.catalog.optimizers import Optimizer
from psdesc._core.catalog.tables import Mode, TableKind
from psdesc._core.findings import Location
from psdesc._core.schema.messages import Target
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.document import Document
from psdesc._job.descriptors.manifest import MANIFEST_FILE
from psdesc._job.descriptors.tables import SERVER_TABLES, Family, Table, tables_of
from psdesc._job.tables import JobTable, TableIdentity, match
from psdesc._model.model import Model, Program
from psdesc._model.tables import TableGroup, one_ps_tables, pslib_tables


@dataclass(frozen=True, eq=False, repr=False)
class JobLayout:
    """A job's mode and tables, worked out on first use. Without a `model`, from the descriptors alone."""

    descriptors: Descriptors
    model: Model | None = None
    stated_target: Target | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Another process works the rest out again."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def pslib(self) -> bool:
        return self.descriptors.dialect == "pslib"

    @property
    def mode(self) -> Mode:
        return "async" if self.pslib else self.descriptors.mode

    @property
    def target(self) -> Target | None:
        """The release that the job is for, if the user or the manifest says."""
        return self.stated_target or (self.descriptors.manifest and self.descriptors.manifest.target)

    def manifest_at(self, key: str) -> Location:
        """The place of a dotted key of the manifest. Without one, the first descriptor."""
        file, manifest = self.descriptors.documents[0].file, self.descriptors.manifest
        if manifest is None:
            return Location(file)
        line = manifest.line_of(key) if manifest.text else None
        return Location(str(PurePath(file).with_name(MANIFEST_FILE)), line, key)

    @property
    def programs(self) -> tuple[Program, ...]:
        return self.model.programs if self.model else ()

    @cached_property
    def rank(self) -> int | None:
        """The rank that the server descriptor was written for, if a file says."""
        if self.descriptors.manifest:
            return self.descriptors.rank
        first = next((document.message for document in self.descriptors.trainer_descs), None)
        return first.mpi_rank if first and 0 <= first.mpi_rank < first.mpi_size else None

    @property
    def optimizer(self) -> Optimizer | None:
        """What trainers apply themselves in geo and gpubox modes, if the inputs say."""
        manifest = self.descriptors.manifest
        return (self.programs[0].optimizer if self.model else None) or (manifest and manifest.optimizer)

    @cached_property
    def groups(self) -> list[TableGroup]:
        """The program's tables. Raises `InputError` for a program that Paddle cannot lay out."""
        if not self.model:
            return []
        if not self.pslib:
            return one_ps_tables(self.model, self.mode, self.descriptors.cluster.heter_trainers)
        layouts = pslib_tables(self.model)
        return [*(g for each in layouts for g in each.sparse), *(g for each in layouts for g in each.dense)]

    @property
    def barrier_id(self) -> int:
        return len(self.groups)

    @cached_property
    def program_tables(self) -> list[TableIdentity]:
        """The tables that the program asks for, each once."""
        wanted = {g.id: TableIdentity.of(g) for g in self.groups if g.parameters or self.pslib}
        barrier = [TableIdentity(self.barrier_id, "barrier")] if self.model and not self.pslib else []
        return [*wanted.values(), *barrier]

    @cached_property
    def members(self) -> dict[tuple[Family | None, int], tuple[str, ...]]:
        """By family and table id: the slots that use the table, or the variables that it holds."""
        members: dict[tuple[Family | None, int], tuple[str, ...]] = {}
        for family, table_id, names in _member_lists(self.descriptors):
            if names:
                members.setdefault((family, table_id), tuple(names))
        return members

    def tables_in(self, document: Document, path: str = SERVER_TABLES) -> list[JobTable]:
        """Not yet matched with the program's: see `sides`."""
        names = dict(enumerate(self.descriptors.manifest.table_names if self.descriptors.manifest else ()))

        def name_of(table: Table) -> str | None:
            return (
                names.get(table.id) if table.dialect == "pslib" and table.family == "sparse" else table.name
            )

        return [
            JobTable(table, name_of(table) or None, self.members.get((table.family, table.id), ()))
            for table in tables_of(document, path)
        ]

    @cached_property
    def sides(self) -> dict[Document, list[JobTable]]:
        """The tables of each file that has any: the servers' first, and then the clients'."""
        files = self.descriptors
        sides = {
            document: tables
            for document in filter(None, (files.server, files.worker, files.fleet))
            if (tables := [table for table in self.tables_in(document) if table.node.message.ByteSize()])
        }
        fullest = max(sides.values(), key=lambda tables: len({table.id for table in tables}), default=[])
        for tables in sides.values():
            if self.pslib:
                # Here the TrainerDesc names the ids, and no op does.
                matches = list(
                    map({entry.id: entry for entry in self.program_tables}.get, (t.id for t in tables))
                )
            else:
                matches = match(
                    tables, self.program_tables if self.model else [table.identity for table in fullest]
                )
            for table, entry in zip(tables, matches, strict=True):
                table.in_program, table.meant_id = entry if self.model else None, (entry or table).id
        return sides

    @property
    def tables(self) -> list[JobTable]:
        """The servers' or, with a worker file alone, what it says that they are."""
        return next(iter(self.sides.values()), [])

    @property
    def client_tables(self) -> list[JobTable]:
        return next(reversed(self.sides.values()), [])

    @cached_property
    def by_id(self) -> dict[int, JobTable]:
        """By the id that each should have, so that a wrong id is one mistake."""
        return {table.meant_id: table for side in reversed(self.sides.values()) for table in reversed(side)}

    def served_ids(self, family: Family) -> set[int] | None:
        """None where nothing says. A one-PS table that the servers lack counts: that is another mistake."""
        if self.model and not self.pslib:
            return {group.id for group in self.groups if (group.kind == "sparse") == (family == "sparse")}
        return {i for i, table in self.by_id.items() if table.family == family} if self.tables else None

    def meant_kind(self, table: JobTable) -> TableKind:
        """What the table has to be in this job, whatever its class says."""
        family = table.in_program.family if table.in_program and not self.pslib else table.family
        if family != "sparse" or self.mode != "geo":
            return family or "graph"
        served = table.accessor and table.node.message.common.name == "sum" and self._may_have_local_sparse
        return "sparse" if served and table.kind != "geo" else "geo"

    @cached_property
    def _may_have_local_sparse(self) -> bool:
        """With it, a geo job has served tables beside its geo tables."""
        return bool(self.descriptors.manifest) or any(table.kind == "geo" for table in self.tables)


def _member_lists(descriptors: Descriptors) -> Iterator[tuple[Family, int, Sequence[str]]]:
    for desc in (document.message for document in descriptors.trainer_descs):
        for dense in (*desc.pull_dense_param.dense_table, *desc.downpour_param.dense_table):
            yield "dense", dense.table_id, dense.dense_value_name
        for sparse in desc.downpour_param.sparse_table:
            yield "sparse", sparse.table_id, sparse.sparse_key_name
    for program in descriptors.fleet.message.trainer_param if descriptors.fleet else ():
        yield from (("dense", dense.table_id, dense.dense_variable_name) for dense in program.dense_table)
        yield from (("sparse", sparse.table_id, sparse.slot_key) for sparse in program.sparse_table)
