"""One smoke run as every engine is given it, and its bounds, so that a wrong number takes no memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from psdesc._core.arguments import DEFAULT_BATCH_SIZE, DEFAULT_STEPS, DEFAULT_TIMEOUT_S, Cluster
from psdesc._core.errors import cannot_run
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.job import Job
from psdesc._model.graph import Variable
from psdesc._model.model import Model, Program
from psdesc._run.data.batches import Data

DEFAULT_PROCESSES = 2
"""Of each role. A larger job has several servers or trainers to a process."""
_ASSUMED_GEO_STEP = 4


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SmokeJob(Job):
    """A job, with the data and the options of one smoke run."""

    model: Model
    data: tuple[Data, ...]
    """One per program."""
    cluster: Cluster
    """The job's own shape, whatever the number of processes."""
    device: str = "auto"
    seed: int = 0
    steps: int | None = None
    """None leaves it to the engine."""
    batch_size: int = DEFAULT_BATCH_SIZE
    timeout_s: float = DEFAULT_TIMEOUT_S
    save: Path | None = None
    """An empty folder for the final checkpoint; the caller moves it into place."""
    load: Path | None = None
    paddle_python: str | None = None
    allow_open_ports: bool = False
    start_values: Mapping[str, list[float]] = field(default_factory=dict)
    """Flat values that replace the seeded ones, for comparing engines."""
    stand_in: bool = False
    """Whether `model` was shaped from the descriptors."""

    @property
    def lock_step(self) -> bool:
        """Whether every step ends with a flush: so few of them would merge into one update or two."""
        return self.steps is not None and self.steps < DEFAULT_STEPS

    @property
    def geo_step(self) -> int:
        """The batches between two exchanges; 0 in any other mode."""
        manifest = self.descriptors.manifest
        return ((manifest and manifest.geo_step) or _ASSUMED_GEO_STEP) if self.mode == "geo" else 0

    @property
    def processes(self) -> tuple[int, int]:
        """Server and trainer processes on one machine."""
        return min(self.cluster.servers, DEFAULT_PROCESSES), min(self.cluster.trainers, DEFAULT_PROCESSES)


def cluster_of(descriptors: Descriptors) -> Cluster:
    """The job's shape; where neither the user nor the files tell the number of servers, the default."""
    cluster = descriptors.cluster
    shown = descriptors.dialect == "one_ps" and any(table.kind == "dense" for table in descriptors.tables)
    if descriptors.servers or shown:
        return cluster
    return Cluster(
        servers=DEFAULT_PROCESSES, trainers=cluster.trainers, heter_trainers=cluster.heter_trainers
    )


STEPS = 1_000_000
BATCH_SIZE = 100_000
SERVER_FLOATS = 2**30
"""Of all dense tables together, optimizer state included: 4 GiB."""
ROW_FLOATS = 2**16
SHARDS = 2**21
"""Of all sparse tables together. A checkpoint has a file for each."""
LOADED_ROWS, LOADED_FLOATS = 2**20, 40_000_000
"""Of all sparse tables together. `--load` samples a checkpoint that has more."""
_MOST_VECTORS = 4


def check_memory(descriptors: Descriptors) -> None:
    for tables in (descriptors.server_tables, descriptors.client_tables):
        floats = shards = 0
        for table in tables:
            dims = table.node.message.common.dims if table.dialect == "one_ps" else ()
            if table.kind == "dense":
                floats += max(_MOST_VECTORS * table.fea_dim, sum(dims))
            elif table.kind == "sparse":
                shards += table.shard_num
            width = max([table.embedx_dim, *dims[:1]]) if table.kind == "geo" else table.embedx_dim
            largest = "accessor.fea_dim" if table.fea_dim >= max(dims, default=0) else "common.dims[0]"
            for count, limit, what, path in (
                (floats, SERVER_FLOATS, "floats in dense tables", largest),
                (shards, SHARDS, "shards", "shard_num"),
                (width if table.kind != "dense" else 0, ROW_FLOATS, "floats in a row", "accessor.embedx_dim"),
            ):
                if count > limit:
                    message = (
                        f"With {table.label} there are {count:,} {what}; a smoke run's limit is {limit:,}."
                    )
                    raise cannot_run(
                        message, table.node.at(path), fix="Check this number with `psdesc validate`."
                    )


DENSE_VALUES_LIMIT = 2**28
"""Every trainer holds these, with their gradients, and the servers hold their optimizer state."""


def check_size(program: Program, variables: Sequence[Variable]) -> None:
    if (total := sum(var.size for var in variables)) > DENSE_VALUES_LIMIT:
        largest = max(variables, key=lambda var: var.size)
        raise cannot_run(
            f"Each trainer would hold {total:,} dense values, more than a smoke run's limit of "
            f"{DENSE_VALUES_LIMIT:,}. The largest is `{largest.name}`, of shape {list(largest.shape)}.",
            program.source(largest.name),
            fix="If it is an embedding, make it a sparse table, which takes memory only for the ids seen.",
        )
