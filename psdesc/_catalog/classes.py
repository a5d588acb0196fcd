"""The class names that Paddle registers."""

from typing import Literal, NamedTuple

Dialect = Literal["one_ps", "pslib"]
Mode = Literal["sync", "async", "geo", "gpubox", "heter"]
TableKind = Literal["sparse", "geo", "dense", "barrier", "graph"]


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

TRAINER_CLASSES = ("MultiTrainer", "DistMultiTrainer", "HeterPipelineTrainer")
DEVICE_WORKERS = (
    "HogwildWorker",
    "DownpourLiteWorker",
    "DownpourWorker",
    "DownpourWorkerOpt",
    "HeterSectionWorker",
)
GPU_BUILD_TRAINER_CLASSES = ("PSGPUTrainer", "HeterXpuTrainer", "PipelineTrainer")
GPU_BUILD_DEVICE_WORKERS = ("PSGPUWorker", "HeterCpuWorker", "SectionWorker")
"""Paddle's source has these, but the CPU wheel does not register them."""


def is_skipped(op_type: str, skip_ops: "list[str] | tuple[str, ...]") -> bool:
    """Workers match `skip_ops` by substring."""
    return any(pattern in op_type for pattern in skip_ops)
