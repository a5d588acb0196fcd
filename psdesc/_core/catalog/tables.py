"""The classes of tables and services that Paddle registers, and which server holds what."""

from typing import Literal, NamedTuple

Dialect = Literal["one_ps", "pslib"]
Mode = Literal["sync", "async", "geo", "gpubox", "heter"]
TableKind = Literal["sparse", "geo", "dense", "barrier", "graph"]


TRAINER_SIDE_MODES = ("geo", "gpubox")
"""In these, trainers run the optimizer themselves."""


class TableClass(NamedTuple):
    dialect: Dialect
    kind: TableKind
    on_disk: bool = False
    """Rows spill to SSD."""


TABLE_CLASSES = {
    "MemorySparseTable": TableClass("one_ps", "sparse"),
    "SSDSparseTable": TableClass("one_ps", "sparse", on_disk=True),
    "MemorySparseGeoTable": TableClass("one_ps", "geo"),
    "MemoryDenseTable": TableClass("one_ps", "dense"),
    "BarrierTable": TableClass("one_ps", "barrier"),
    "GraphTable": TableClass("one_ps", "graph"),
    "DownpourSparseTable": TableClass("pslib", "sparse"),
    "DownpourSparseSSDTable": TableClass("pslib", "sparse", on_disk=True),
    "DownpourDenseTable": TableClass("pslib", "dense"),
}

DOUBLE_DENSE_TABLE, DOUBLE_DENSE_ACCESSOR = "DownpourDenseDoubleTable", "DownpourDenseValueDoubleAccessor"
DOUBLE_SUMMARY = "summarydouble"
"""Deployed PSLib jobs keep `data_norm`'s sums under these three names. No public source describes them."""
DENSE_TABLE_NAME, BARRIER_TABLE_NAME = "MergedDense", "barrier_table"
"""The `table_name` of every one-PS dense table, and of the barrier."""
TABLE_TYPES: dict[TableKind, str] = {
    "sparse": "PS_SPARSE_TABLE",
    "geo": "PS_SPARSE_TABLE",
    "dense": "PS_DENSE_TABLE",
    "barrier": "PS_OTHER_TABLE",
    "graph": "PS_SPARSE_TABLE",
}
"""The `type` that goes with each kind."""


def default_table_class(dialect: Dialect, kind: TableKind) -> str:
    return next(name for name, entry in TABLE_CLASSES.items() if entry == TableClass(dialect, kind))


class Service(NamedTuple):
    """Classes that work together, by their fields in `service_param`."""

    server_class: str
    client_class: str
    service_class: str | None


BRPC_SERVICE = Service("BrpcPsServer", "BrpcPsClient", "BrpcPsService")
LOCAL_SERVICE = Service("PsLocalServer", "PsLocalClient", None)
"""gpubox: the tables live in the trainer's process."""
GRAPH_SERVICE = Service("GraphBrpcServer", "GraphBrpcClient", "GraphBrpcService")
PSLIB_SERVICE = Service("DownpourBrpcPsServer", "DownpourBrpcPsClient", "DownpourPsService")
SERVICES: dict[Dialect, tuple[Service, ...]] = {
    "one_ps": (BRPC_SERVICE, LOCAL_SERVICE, GRAPH_SERVICE),
    "pslib": (PSLIB_SERVICE,),
}
COORDINATOR_CLIENT = "CoordinatorClient"


MESSAGE_VALUES = 2**24
"""A server's dense slice travels in one message, and so many floats fill the 64 MiB that brpc takes."""


def dense_block(values: int, servers: int) -> int:
    """The length of a full slice of a dense table."""
    return values // servers + 1


def dense_slice(values: int, servers: int, rank: int) -> range:
    """The positions that server `rank` holds; empty for a server past the end."""
    block = dense_block(values, servers)
    return range(min(values, block * rank), min(values, block * (rank + 1)))


def shards_per_server(shard_num: int, servers: int) -> int:
    """A sparse key lies in shard `key % shard_num`, and that on server `shard // shards_per_server`."""
    return -(-shard_num // servers)


def sparse_shards(shard_num: int, servers: int, rank: int) -> range:
    each = shards_per_server(shard_num, servers)
    return range(min(shard_num, each * rank), min(shard_num, each * (rank + 1)))


def is_dense_slice(length: int | None, values: int, servers: int, rank: int | None = None) -> bool:
    """Whether server `rank`, or else any, holds `length` values. Slices are full, then short, then empty."""
    ranks = (
        (0, min(values // dense_block(values, servers), servers - 1), servers - 1)
        if rank is None
        else (rank,)
    )
    return any(length == len(dense_slice(values, servers, each)) for each in ranks)
