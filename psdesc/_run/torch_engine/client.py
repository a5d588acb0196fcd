"""A trainer's client, built from the worker's descriptor and nothing else.

Calls only queue requests. They leave together, in one message a server, when an answer is first needed.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from psdesc._core.arguments import Cluster
from psdesc._core.catalog.staleness import dense_delay, sparse_delay
from psdesc._core.catalog.tables import TABLE_TYPES, TableKind, dense_block, shards_per_server
from psdesc._job.descriptors.document import Document
from psdesc._job.descriptors.tables import SERVICE, Table, tables_of
from psdesc._processes.reporter import RoleError
from psdesc._run.torch_engine.keys import distinct, id_mod
from psdesc._run.torch_engine.links import Link
from psdesc._run.torch_engine.queues import UpdateQueue
from psdesc._run.torch_engine.server import Request, require_service
from psdesc._run.torch_engine.tables.base import build_accessor, ranks_of, require_known_fields, table_error

Answer = TypeVar("Answer")


class SparseRows(NamedTuple):
    """Some rows of a tall matrix."""

    keys: Tensor
    height: int
    values: Tensor


def merge_records(parts: Sequence[tuple[Tensor, Tensor]], *, with_slot: bool = True) -> tuple[Tensor, Tensor]:
    """The distinct keys, and for each the sum of its records. A slot, in the first column, is no count."""
    if len(parts) == 1:
        return parts[0]
    keys, positions = distinct(*torch.cat([keys for keys, _ in parts]).T)
    records = torch.cat([records for _, records in parts])
    total = records.new_zeros(len(keys), records.shape[1]).index_add_(0, positions, records)
    if with_slot:
        total[positions, 0] = records[:, 0]
    return keys, total


def _share_out(parts: Sequence[Tensor], *tensors: Tensor) -> list[list[Tensor]]:
    """For each server process, its rows of the tensors."""
    return [[tensor.index_select(0, part) for tensor in tensors] for part in parts]


class Pending(Generic[Answer]):
    def __init__(self, client: "Client", combine: Callable[[list[Any]], Answer]) -> None:
        self._client, self.combine = client, combine
        self.answer: list[Answer] = []

    def get(self) -> Answer:
        if not self.answer:
            self._client.flush()
        return self.answer[0]


class Client:
    def __init__(self, document: Document, cluster: Cluster, link: Link, *, gpubox: bool = False) -> None:
        require_known_fields(document)
        require_service(document, ["client_class"], gpubox=gpubox)
        self.document, self.servers, self.link = document, cluster.servers, link
        self.tables = {table.id: table for table in tables_of(document)}
        for table in tables_of(document):
            build_accessor(table)
        self._ranks = [ranks_of(process, link.servers, self.servers) for process in range(link.servers)]
        self._queues: list[list[Request]] = [[] for _ in self._ranks]
        self.stands_for = ranks_of(link.rank, link.trainers, cluster.trainers)
        """The job's trainers that this process plays."""
        self._at_barrier = len(self.stands_for) + (0 if link.rank else cluster.heter_trainers)
        self.share = len(self.stands_for) / cluster.trainers
        self._pending: dict[int, Pending[Any]] = {}
        self._threads = 0
        self._dense_pushed = False
        self._late: dict[int, UpdateQueue[Any]] = {}
        self.rows_version = 0
        """It grows whenever sparse rows may have changed."""
        self.has_queued_push = False
        """Of sparse rows, for the next flush."""

    @property
    def delays_pushes(self) -> bool:
        return bool(self._threads)

    def delay_pushes(self, threads: int) -> None:
        """Until `drain`, pushes are merged and late, as those of a trainer with so many threads are."""
        self._threads, self._dense_pushed = threads, False

    def has_dense_news(self) -> bool:
        """Whether a pull could bring anything, since this was last asked. All trainers' queues fill alike."""
        pushed, self._dense_pushed = self._dense_pushed, False
        return pushed or not self._threads

    def drain(self) -> None:
        for queue in self._late.values():
            queue.drain()
        self._threads, self._late = 0, {}

    def flush(self, *, alone: bool = False) -> None:
        """All trainers flush together, but for reads that go `alone`."""
        queues, pending = self._queues, self._pending
        self._queues, self._pending = [[] for _ in self._ranks], {}
        self.has_queued_push = False
        replies = self.link.exchange(queues, alone=alone)
        for index, waiting in pending.items():
            waiting.answer.append(waiting.combine([reply[index] for reply in replies]))

    def all_gather(self, value: Any) -> list[Any]:
        # The servers answer another trainer's own read only once they have heard from this one.
        self.flush()
        return self.link.all_gather(value)

    def all_reduce(self, values: Tensor) -> Tensor:
        self.flush()
        return self.link.all_reduce(values)

    def _send(self, operation: str, table_id: int | None, by_server: Sequence[Sequence[object]]) -> None:
        for queue, arguments in zip(self._queues, by_server, strict=True):
            queue.append([operation, table_id, *arguments])

    def _expect(self, combine: Callable[[list[Any]], Answer]) -> Pending[Answer]:
        """The answer to the request that was queued last."""
        pending = self._pending[len(self._queues[0]) - 1] = Pending(self, combine)
        return pending

    def tell_servers(self, operation: str, *arguments: object) -> list[Any]:
        """All trainers call this. The first speaks for them, and gets each server process's answer."""
        self.rows_version += 1
        if self.link.rank:
            self.flush()
            return []
        self._send(operation, None, [arguments] * len(self._ranks))
        return self._expect(list).get()

    def table(self, table_id: int) -> Table:
        if table_id not in self.tables:
            raise RoleError(
                f"the job uses table {table_id}, and the worker's descriptor has no table with that id",
                self.document.locate(SERVICE.rpartition(".")[0]),
                table=str(table_id),
                fix="Generate the descriptors again from this program.",
            )
        return self.tables[table_id]

    def _pushable(self, table_id: int, kind: TableKind) -> Table:
        """A client makes a push queue for each table by its `type`."""
        table = self.table(table_id)
        if table.type_name != TABLE_TYPES[kind]:
            cause = f"it pushes to {table.label} as a {kind} table, but its `type` is {table.type_name}"
            raise table_error(table, cause, "type", fix=f"Set it to {TABLE_TYPES[kind]}.")
        return table

    def barrier(self, table_id: int) -> None:
        self.table(table_id)
        self._send("barrier", table_id, [[self._at_barrier]] * len(self._ranks))

    # Dense tables: every server is sent a block of the same length.

    def block(self, table: Table, size: int) -> int:
        if table.accessor:
            cause = f"{table.label} is used as a dense table, but has the accessor `{table.accessor_class}`"
            raise table_error(table, cause, "accessor.accessor_class")
        block = dense_block(table.fea_dim, self.servers)
        if size > block * self.servers:
            cause = f"the variables of {table.label} have {size} values, but its `fea_dim` is {table.fea_dim}"
            raise table_error(table, cause, "accessor.fea_dim", fix=f"Set it to {size}, and `dims` to match.")
        return block

    def _send_dense(self, operation: str, table: Table, values: Tensor) -> None:
        block, self._dense_pushed = self.block(table, len(values)), True
        padded = torch.nn.functional.pad(values, (0, block * self.servers - len(values)))
        self._send(operation, table.id, [[padded[r.start * block : r.stop * block]] for r in self._ranks])

    def set_dense(self, table_id: int, values: Tensor) -> None:
        self._send_dense("set_dense", self.table(table_id), values)

    def push_dense(self, table_id: int, gradient: Tensor, *, queued: bool = True) -> None:
        """Geo mode sends directly, past the queues."""
        table = self._pushable(table_id, "dense") if queued else self.table(table_id)
        send = partial(self._send_dense, "push_dense", table)
        if queued and self._threads:
            queue = UpdateQueue(dense_delay(self._threads), send, torch.add)
            self._late.setdefault(table_id, queue).put(gradient)
        else:
            send(gradient)

    def pull_dense(self, table_id: int, size: int) -> Pending[Tensor]:
        block = self.block(self.table(table_id), size)
        self._send("pull_dense", table_id, [[block]] * len(self._ranks))
        return self._expect(lambda blocks: torch.cat(blocks)[:size])

    # Sparse and geo tables: keys are distinct, and each goes to its server. A bundle goes by its first id.

    def _split(self, servers: Tensor) -> list[Tensor]:
        own = servers.numpy()
        return [torch.from_numpy(((own >= r.start) & (own < r.stop)).nonzero()[0]) for r in self._ranks]

    def _servers_of(self, table: Table, keys: Tensor) -> Tensor:
        if not table.shard_num:
            cause = f"{table.label} has `shard_num` 0, which keys are divided by"
            raise table_error(table, cause, "shard_num", fix="Set it to at least the number of servers.")
        return id_mod(keys, table.shard_num) // shards_per_server(table.shard_num, self.servers)

    def _rows_in_order(self, table: Table, parts: list[Tensor], width: int) -> Pending[Tensor]:
        def combine(replies: list[Tensor]) -> Tensor:
            if replies[0].shape[1] != width:
                cause = f"it expects rows of {width} floats from {table.label}, and got {replies[0].shape[1]}"
                raise table_error(table, cause, "accessor.embedx_dim", fix="Give both files the same table.")
            values = torch.cat(replies)
            return torch.empty_like(values).index_copy_(0, torch.cat(parts).to(values.device), values)

        return self._expect(combine)

    def pull_sparse(self, table_id: int, keys: Tensor, *, start: bool = False) -> Pending[Tensor]:
        """With `start`, the weights that the rows had at the last `mark`, or else were created with."""
        table = self.table(table_id)
        if table.accessor is None:
            cause = f"it pulls rows from {table.label}, whose accessor `{table.accessor_class}` has none"
            raise table_error(table, cause, "accessor.accessor_class")
        servers = self._servers_of(table, keys)
        parts = self._split(servers)
        self._send("pull_start" if start else "pull_sparse", table_id, _share_out(parts, keys, servers))
        return self._rows_in_order(table, parts, table.accessor.pull_width(table.embedx_dim))

    def push_sparse(self, table_id: int, keys: Tensor, records: Tensor) -> None:
        table = self._pushable(table_id, "sparse")
        send = partial(self._send_sparse, table)
        if self._threads:
            queue = UpdateQueue(sparse_delay(self._threads), send, operator.add)
            self._late.setdefault(table_id, queue).put([(keys, records)])
        else:
            send([(keys, records)])

    def _send_sparse(self, table: Table, pushes: Sequence[tuple[Tensor, Tensor]]) -> None:
        keys, records = merge_records(pushes, with_slot=bool(table.accessor and table.accessor.pushes_slot))
        self.rows_version += 1
        self.has_queued_push = True
        servers = self._servers_of(table, keys)
        self._send("push_sparse", table.id, _share_out(self._split(servers), keys, servers, records))

    def _check_geo_width(self, table: Table, change: Tensor) -> None:
        if table.embedx_dim != change.shape[1]:
            cause = (
                f"the rows of {table.label} have {change.shape[1]} floats, but it copies {table.embedx_dim}"
            )
            raise table_error(table, cause, "accessor.embedx_dim", fix=f"Set it to {change.shape[1]}.")

    def add_rows(self, table_id: int, keys: Tensor, start: Tensor, change: Tensor) -> None:
        self._check_geo_width(self.table(table_id), change)
        parts = self._split(id_mod(keys, self.servers))
        self._send("add_rows", table_id, [[keys[p], start[p], change[p]] for p in parts])

    def read_rows(self, table_id: int, keys: Tensor, start: Tensor) -> Pending[Tensor]:
        """A row that no trainer has changed reads as its `start`."""
        self._check_geo_width(self.table(table_id), start)
        table, parts = self.table(table_id), self._split(id_mod(keys, self.servers))
        self._send("read_rows", table_id, [[keys[p], start[p]] for p in parts])
        return self._rows_in_order(table, parts, table.embedx_dim)

    def gather_rows(self, table_id: int) -> Pending[SparseRows]:
        """From all servers, the rows of a geo table that changed since this trainer's last gather."""

        def combine(replies: list[Any]) -> SparseRows:
            keys, heights, values = zip(*replies, strict=True)
            return SparseRows(torch.cat(keys), heights[0], torch.cat(values))

        self._send("gather_rows", table_id, [[self.stands_for[-1]]] * len(self._ranks))
        return self._expect(combine)
