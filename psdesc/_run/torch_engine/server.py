"""A server process: the tables of some servers, built from the server's descriptor and nothing else."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from psdesc._core.catalog.tables import BRPC_SERVICE, LOCAL_SERVICE, PSLIB_SERVICE, TABLE_CLASSES
from psdesc._core.errors import cannot_run
from psdesc._core.wording import suggest
from psdesc._job.descriptors.document import Document
from psdesc._job.descriptors.tables import SERVICE, Table, tables_of
from psdesc._processes.reporter import EndlessWaitError, RoleError
from psdesc._run.torch_engine.tables.base import (
    Extra,
    Saved,
    ServerRanks,
    ServerTable,
    build_accessor,
    kind_of,
    require_known_fields,
    table_error,
)
from psdesc._run.torch_engine.tables.dense import DenseTable
from psdesc._run.torch_engine.tables.sparse import GeoTable, SparseTable

Request = Sequence[Any]
"""An operation, a table's id (None for the server itself), and the arguments."""

_WRITES = {"push_sparse": "sparse", "set_dense": "dense", "push_dense": "dense", "add_rows": "geo"}
_READS = {
    "pull_sparse": "sparse",
    "pull_start": "sparse",
    "pull_dense": "dense",
    "read_rows": "geo",
    "gather_rows": "geo",
}
"""Each with the kind of table that it needs."""
_KINDS: dict[str, type[ServerTable]] = {
    "sparse": SparseTable,
    "dense": DenseTable,
    "geo": GeoTable,
    "barrier": ServerTable,
    "graph": ServerTable,
}


def require_service(document: Document, fields: Sequence[str], *, gpubox: bool) -> None:
    """The classes of `service_param` must be the ones that this kind of job talks through."""
    if not document.message.HasField("server_param"):
        fix = "Clients, too, read their tables and service from `server_param`."
        raise RoleError("its descriptor has no `server_param`", document.locate("server_param"), fix=fix)
    needed = PSLIB_SERVICE if document.role == "fleet" else LOCAL_SERVICE if gpubox else BRPC_SERVICE
    service = document.root.child(SERVICE)
    if document.role != "fleet" and not document.root.child(SERVICE.rpartition(".")[0]).has("service_param"):
        raise RoleError("its descriptor has no `service_param`", service.at())
    for field in fields:
        name, wanted = getattr(service.message, field), getattr(needed, field)
        if wanted and name != wanted:
            cause = f"`{field}` is `{name}`, which cannot serve this job"
            raise RoleError(cause, service.at(field), fix=f"Use `{wanted}`.")


class Server:
    def __init__(self, document: Document, place: ServerRanks) -> None:
        require_known_fields(document)
        require_service(document, ("server_class", "service_class"), gpubox=place.gpubox)
        self.document, self.place = document, place
        self.running = True
        self._described = {table.id: table for table in tables_of(document)}
        """Of two tables with one id, the later one stays."""
        self.tables = {table.id: self._build(table) for table in tables_of(document)}

    def restart(self, bundles: Sequence[list[int]]) -> None:
        """Forget everything. From now on, the first table of each bundle holds the rows of all."""
        others = {table_id for bundle in bundles for table_id in bundle[1:]}
        self.tables = {i: self._build(table) for i, table in self._described.items() if i not in others}
        for bundle in bundles:
            if bundle[0] in self.tables:
                self.tables[bundle[0]].ids = bundle

    def mark(self) -> None:
        for table in self.tables.values():
            if isinstance(table, SparseTable):
                table.mark()

    def stop(self) -> None:
        self.running = False

    def _build(self, table: Table) -> ServerTable:
        if (kind := kind_of(table)) is None:
            known = [name for name, entry in TABLE_CLASSES.items() if entry.dialect == table.dialect]
            cause = f"{table.label} has the class `{table.table_class}`, which is not registered"
            raise table_error(table, cause, "table_class", fix=suggest(table.table_class, known))
        built = _KINDS[kind](table, self.place)
        build_accessor(table)
        return built

    def serve_round(self, by_trainer: Sequence[Sequence[Request]]) -> list[list[Any]]:
        """Every trainer's writes, one after another; then the barrier; then every read.

        The fixed order makes a run depend on its seed alone, and not on the machine's load.
        """
        arrivals: Counter[int] = Counter()
        for requests in by_trainer:
            for operation, table_id, *arguments in requests:
                if operation == "barrier":
                    arrivals[table_id] += arguments[0]
                elif operation in _WRITES:
                    getattr(self._table(table_id, _WRITES[operation]), operation)(*arguments)
        for table_id, count in arrivals.items():
            self._release(self._table(table_id, "barrier").table, count)
        return [[self._answer(*request) for request in requests] for requests in by_trainer]

    def _answer(self, operation: str, table_id: int, *arguments: Any) -> Any:
        if operation in _READS:
            return getattr(self._table(table_id, _READS[operation]), operation)(*arguments)
        if operation in ("restart", "mark", "stop", "save", "load", "restore"):
            return getattr(self, operation)(*arguments)
        return None

    def _table(self, table_id: int, kind: str) -> ServerTable:
        found = self.tables.get(table_id)
        if found is None:
            at = self.document.locate(SERVICE.rpartition(".")[0])
            cause = f"a trainer asked for the {kind} table {table_id}, and no table has that id"
            raise RoleError(cause, at, table=str(table_id), fix="Give both files the same tables.")
        table = found.table
        if table.kind == "graph":
            raise cannot_run("Graph tables cannot be smoke-trained.", table.node.at("table_class"))
        if kind_of(table) != kind:
            cause = f"a trainer uses {table.label} as a {kind} table, but it is a `{table.table_class}`"
            if (table.kind, kind) == ("geo", "sparse"):
                cause += ", which would add the gradients to the weights"
            raise table_error(table, cause, "table_class")
        return found

    def _release(self, barrier: Table, arrived: int) -> None:
        expected = barrier.node.message.common.trainer_num
        if expected < 0 or (expected and arrived % expected):
            raise EndlessWaitError(
                f"{barrier.label} waits for {expected} trainers, and the job has {arrived}",
                barrier.node.at("common.trainer_num"),
                table=barrier.key,
                fix=f"Set it to {arrived}.",
            )
        for table in self.tables.values():
            if isinstance(table, DenseTable):
                table.pour()

    def save(self, settle: bool) -> list[tuple[int, Saved, list[tuple[int, Extra]]]]:
        found = ((table_id, *table.save(settle=settle)) for table_id, table in self.tables.items())
        return [(table_id, saved, list(extras.items())) for table_id, saved, extras in found]

    def load(self, table_id: int, saved: Saved) -> None:
        self.tables[table_id].load(saved)

    def restore(self, extras: Sequence[tuple[int, list[Extra]]]) -> None:
        by_id = dict(extras)
        for table in self.tables.values():
            table.restore(by_id)
