"""The descriptors of one job, together."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from psdesc._base.arguments import Cluster
from psdesc._base.limits import CLUSTER_ROLES
from psdesc._catalog.tables import Dialect, Mode, dense_block, dense_slice
from psdesc._descriptors.document import Document
from psdesc._descriptors.manifest import Manifest
from psdesc._descriptors.mode import likely_mode
from psdesc._descriptors.tables import Table, tables_of


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Descriptors:
    """Any of the files may be absent."""

    worker: Document | None = None
    server: Document | None = None
    fleet: Document | None = None
    trainer_descs: tuple[Document, ...] = ()
    """One per program, in order."""
    manifest: Manifest | None = None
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
