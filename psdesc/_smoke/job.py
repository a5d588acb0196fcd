"""One smoke run, as every engine is given it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from psdesc._base.arguments import DEFAULT_BATCH_SIZE, DEFAULT_TIMEOUT_S, Cluster
from psdesc._descriptors.descriptors import Descriptors
from psdesc._job.job import Job
from psdesc._program.model import Model
from psdesc._smoke.network import Data

DEFAULT_PROCESSES = 2
"""Of each role. A larger job has several servers or trainers to a process."""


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
