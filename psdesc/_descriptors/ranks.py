"""One member's descriptors from another's. They differ in the dense `dims` and the rank fields alone."""

import copy
from dataclasses import replace

from psdesc._catalog.tables import dense_slice
from psdesc._descriptors.document import Document
from psdesc._descriptors.job import Descriptors
from psdesc._descriptors.tables import SERVER_TABLES, WORKER_TABLES, tables_of


def for_rank(descriptors: Descriptors, rank: int, *, written_for: int | None = None) -> Descriptors:
    """A value that was wrong for the old rank is left as it is, so that a mistake stays one."""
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
