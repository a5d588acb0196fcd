"""The descriptors of one job, and what they say about its cluster, its mode and their rank."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from psdesc._core.arguments import Cluster
from psdesc._core.catalog.tables import LOCAL_SERVICE, Dialect, Mode, dense_block, dense_slice
from psdesc._core.catalog.workers import HOGWILD, MULTI_TRAINER
from psdesc._core.limits import CLUSTER_ROLES
from psdesc._core.schema.messages import Message
from psdesc._job.descriptors.document import Document
from psdesc._job.descriptors.manifest import Manifest
from psdesc._job.descriptors.tables import SERVER_TABLES, SERVICE, WORKER_TABLES, Table, tables_of
from psdesc._model.stored import StoredModel


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Descriptors:
    """Any of the files may be absent."""

    worker: Document | None = None
    server: Document | None = None
    fleet: Document | None = None
    trainer_descs: tuple[Document, ...] = ()
    """One per program, in order."""
    manifest: Manifest | None = None
    stored_model: StoredModel | None = None
    servers: int | None = None
    """As the user or the manifest states it; `cluster` also infers."""
    trainers: int | None = None
    heter_trainers: int | None = None

    def on_cluster(
        self, servers: int | None, trainers: int | None, heter_trainers: int | None
    ) -> "Descriptors":
        """The same files, with the counts that are not None stated."""
        counts = {"servers": servers, "trainers": trainers, "heter_trainers": heter_trainers}
        given = {role: count for role, count in counts.items() if count is not None}
        Cluster(**given)
        return replace(self, **given)  # type: ignore[arg-type]

    @property
    def documents(self) -> list[Document]:
        return [doc for doc in (self.server, self.worker, self.fleet, *self.trainer_descs) if doc]

    @property
    def dialect(self) -> Dialect:
        if self.worker or self.server:
            return "one_ps"
        embeds_fleet = any(doc.message.fleet_desc for doc in self.trainer_descs)
        return "pslib" if self.fleet or embeds_fleet else "one_ps"

    @cached_property
    def rank(self) -> int:
        """The rank that the files were written for; without a manifest, what they bear out."""
        if self.manifest:
            return self.manifest.rank
        return self._mpi_rank if self._holds_slices_of(self._mpi_rank, self.cluster.servers) else 0

    @property
    def _mpi_rank(self) -> int:
        return int(max(self.trainer_descs[0].message.mpi_rank, 0)) if self.trainer_descs else 0

    def _holds_slices_of(self, rank: int, servers: int) -> bool:
        dense = (table for table in self.tables if table.kind == "dense" and table.dialect == "one_ps")
        return all(
            len(dense_slice(t.fea_dim, servers, rank)) in t.node.message.common.dims[:1] for t in dense
        )

    @cached_property
    def server_tables(self) -> list[Table]:
        """The tables that servers build."""
        document = self.server or self.fleet
        return tables_of(document) if document else []

    @cached_property
    def client_tables(self) -> list[Table]:
        """The tables that clients believe in."""
        return tables_of(self.worker) if self.worker else self.server_tables if self.fleet else []

    @property
    def tables(self) -> list[Table]:
        return self.server_tables or self.client_tables

    @cached_property
    def mode(self) -> Mode:
        """The manifest's, or else what the files look like."""
        if self.manifest:
            return self.manifest.mode
        if self.dialect == "pslib":
            return "async"
        trainer = self.trainer_descs[0].message if self.trainer_descs else None
        heter = self.cluster.heter_trainers
        return likely_mode(self.tables, self.server or self.worker, trainer, heter_trainers=heter)

    @cached_property
    def cluster(self) -> Cluster:
        """The stated counts, and for the others the smallest that fit the files."""

        def plausible(count: int, least: int) -> int:
            return max(least, min(count, CLUSTER_ROLES))

        trainers = self.trainers or plausible(self._inferred_trainers(), 1)
        heter = self.heter_trainers
        if heter is None:
            bare = self.trainer_descs and not self.trainer_descs[0].message.HasField("mpi_size")
            barriers = [
                table.node.message.common.trainer_num for table in self.tables if table.kind == "barrier"
            ]
            heter = plausible(barriers[0] - trainers, 0) if bare and barriers else 0
        servers = self.servers or plausible(self._inferred_servers(), 1)
        return Cluster(servers=servers, trainers=trainers, heter_trainers=heter)

    def _inferred_trainers(self) -> int:
        votes = Counter(doc.message.mpi_size for doc in self.trainer_descs if doc.message.mpi_size > 0)
        if self.dialect == "one_ps":
            votes.update(t.node.message.common.trainer_num for t in self.tables if t.kind != "barrier")
        return int(votes.most_common(1)[0][0]) if votes else 1

    def _inferred_servers(self) -> int:
        dense = [table for table in self.tables if table.kind == "dense" and table.dialect == "one_ps"]
        # The last server's slice is shorter than the others.
        if dense and self._mpi_rank and self._holds_slices_of(self._mpi_rank, self._mpi_rank + 1):
            return self._mpi_rank + 1
        for table in sorted(dense, key=lambda table: -table.fea_dim):
            dims = table.node.message.common.dims
            if dims and 0 < dims[0] < table.fea_dim:
                servers = table.fea_dim // dims[0] + 1
                if dense_block(table.fea_dim, servers) == dims[0]:
                    return int(servers)
        return 1


_PREFERRED_FIRST: tuple[Mode, ...] = ("async", "geo", "sync", "gpubox")

_Clue = tuple[Mode, bool]
"""A mode, and whether a field has the value that only this mode writes."""


def likely_mode(
    tables: Sequence[Table], document: Document | None, trainer: Message | None, *, heter_trainers: int
) -> Mode:
    """The mode that one-PS files were written for. `document` is the file that holds `tables`.

    Many fields depend on the mode, so each casts a vote. One edited field is then outvoted, and is reported
    as the odd one out instead of all the others.
    """
    clues = [*_table_clues(tables), *_service_clues(document), *_trainer_clues(trainer)]
    lead: Counter[Mode] = Counter()
    for mode, shown in clues:
        lead[mode] += 1 if shown else -1
    mode = max(_PREFERRED_FIRST, key=lambda mode: lead[mode])
    # The files of a heter job have no mark of their own.
    return "heter" if heter_trainers and (mode == "async" or lead[mode] <= 0) else mode


def _table_clues(tables: Sequence[Table]) -> Iterator[_Clue]:
    for table in tables:
        common = table.node.message.common
        yield from _twice(("sync", common.sync))
        if table.kind != "barrier":
            yield from _twice(("geo", common.name == "sum"))
        if table.kind in ("sparse", "geo"):
            yield "geo", table.kind == "geo"
            yield "gpubox", "G2Sum" in common.params
        elif table.kind == "dense":
            yield "gpubox", False


def _twice(clue: _Clue) -> list[_Clue]:
    return [clue, clue]


def _service_clues(document: Document | None) -> Iterator[_Clue]:
    if document:
        service = document.root.child(SERVICE).message
        yield "gpubox", service.server_class == LOCAL_SERVICE.server_class
        yield "gpubox", service.client_class == LOCAL_SERVICE.client_class


def _trainer_clues(trainer: Message | None) -> Iterator[_Clue]:
    if trainer is not None:
        yield "async", trainer.class_name != MULTI_TRAINER.name
        yield "async", trainer.device_worker_name != HOGWILD.name
        yield "async", trainer.HasField("pull_dense_param") or bool(trainer.downpour_param.program_config)
        yield "gpubox", trainer.use_ps_gpu


def for_rank(descriptors: Descriptors, rank: int, *, written_for: int | None = None) -> Descriptors:
    """Ranks differ in the dense `dims` and the rank fields. A value that was wrong stays wrong."""
    old = descriptors.rank if written_for is None else written_for
    if old == rank:
        return descriptors
    servers = descriptors.cluster.servers

    def moved(document: Document) -> Document:
        document = replace(document, message=copy.deepcopy(document.message))
        if document.role == "trainer":
            if document.message.HasField("mpi_rank") and document.message.mpi_rank == old:
                document.message.mpi_rank = rank
            return document
        for table in (*tables_of(document, SERVER_TABLES), *tables_of(document, WORKER_TABLES)):
            if table.kind == "dense" and (kind := table.dense_rule.kind):
                before, after = (len(dense_slice(table.fea_dim, servers, each)) for each in (old, rank))
                common = table.node.message.common
                for index, (name, dim) in enumerate(zip(common.params, list(common.dims), strict=False)):
                    if name in kind.vectors and dim == before:
                        common.dims[index] = after
        return document

    return replace(
        descriptors,
        server=descriptors.server and moved(descriptors.server),
        worker=descriptors.worker and moved(descriptors.worker),
        trainer_descs=tuple(map(moved, descriptors.trainer_descs)),
        manifest=descriptors.manifest and descriptors.manifest._replace(rank=rank),
    )
