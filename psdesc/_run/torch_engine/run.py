"""The host's side of the torch engine, and the configs that it hands to the roles. It imports no torch."""

import contextlib
import importlib.util
import io
import math
import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from sys import executable
from typing import Any, NamedTuple

from google.protobuf.message import Message

from psdesc._core.arguments import OnProgress
from psdesc._core.errors import cannot_run
from psdesc._core.extras import install_command
from psdesc._core.findings import Report
from psdesc._core.limits import MIB
from psdesc._core.schema.messages import message_class
from psdesc._job.descriptors.document import Document
from psdesc._processes.cluster import ClusterRun, Launcher, python_command
from psdesc._processes.reporter import is_waiting
from psdesc._processes.rules import CRASH, HANG
from psdesc._processes.supervisor import ClusterError, scratch_folder
from psdesc._run.job import SmokeJob
from psdesc._run.observations import Observations

DEVICE_FILE = "device"
"""The roles name their device here, for a verdict that they do not live to give."""


class TorchrunProcess(NamedTuple):
    """This process, among those that `torchrun` started."""

    rank: int
    local_rank: int
    processes: int
    run: int
    """Counts the runs of one command."""

    def speaks_for(self, report: Report) -> bool:
        """Each machine's first process gives the verdict. torchrun would kill it if another failed first."""
        return not self.local_rank or any(finding.rule in (CRASH.id, HANG.id) for finding in report.findings)


class ClusterConfig(NamedTuple):
    servers: int
    trainers: int
    """Processes, both."""
    device: str
    timeout_s: float
    torchrun: TorchrunProcess | None = None
    task: str = "smoke"
    """Or the name of one of doctor's checks."""

    @property
    def roles(self) -> list[str]:
        """By rank."""
        return [f"trainer {i}" for i in range(self.trainers)] + [f"server {i}" for i in range(self.servers)]


class ServerConfig(NamedTuple):
    """All that a server is told."""

    document: Document
    servers: int
    file_rank: int
    seed: int
    gpubox: bool


def _revive(name: str, data: bytes) -> Message:
    _, schema, message = name.split(".", 2)
    revived: Message = message_class(schema, message)()
    revived.MergeFromString(data)
    return revived


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """Message classes are built at run time, so pickle cannot find them by name."""
        if isinstance(obj, Message) and obj.DESCRIPTOR.full_name.startswith("psdesc."):
            return _revive, (obj.DESCRIPTOR.full_name, obj.SerializePartialToString())
        return NotImplemented


def _write_config(folder: Path, name: str, config: object) -> None:
    """Only this user can write to the `folder`, so the roles can trust a pickle."""
    pickled = io.BytesIO()
    pickle.dump(sys.path, pickled)
    _Pickler(pickled, pickle.HIGHEST_PROTOCOL).dump(config)
    (folder / f"{name}.config").write_bytes(pickled.getbuffer())


def read_config(folder: Path, name: str) -> Any:
    with (folder / f"{name}.config").open("rb") as file:
        # A torch program's classes may come from anywhere on the host's path.
        sys.path += [entry for entry in pickle.load(file) if entry not in sys.path]
        return pickle.load(file)


_ENVIRONMENT = {
    # glibc would hand every large tensor back to the system, and fault it in again in the next step.
    "MALLOC_MMAP_THRESHOLD_": str(32 * MIB),
    "MALLOC_TRIM_THRESHOLD_": str(512 * MIB),
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # or what it has freed after a load would be of no use to torch
    "OMP_WAIT_POLICY": "PASSIVE",  # a spinning thread takes its core from another role
    "OPENBLAS_NUM_THREADS": "1",  # numpy, if torch finds it, would start threads before the fork
}
_launchers: ContextVar[list[Launcher] | None] = ContextVar("launchers", default=None)
_torchrun: ContextVar[TorchrunProcess | None] = ContextVar("torchrun", default=None)


@contextlib.contextmanager
def under_torchrun() -> Iterator[TorchrunProcess | None]:
    """If torchrun started this process, it plays one role of each smoke run inside, and its peers the rest.

    Every process must then make the same calls. Yields None without torchrun, and otherwise an object whose
    `speaks_for(report)` says whether this process is the one to show a report.
    """
    numbers = [os.environ.get(name, "") for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")]
    started = "TORCHELASTIC_RUN_ID" in os.environ and all(number.isdecimal() for number in numbers)
    rank, local_rank, processes = map(int, numbers) if started else (0, 0, 0)
    token = _torchrun.set(TorchrunProcess(rank, local_rank, processes, run=0) if started else None)
    try:
        yield _torchrun.get()
    finally:
        _torchrun.reset(token)


@contextlib.contextmanager
def one_launcher() -> Iterator[None]:
    """The runs inside share one import of torch, which starts with the first of them."""
    if _launchers.get() is not None:
        yield
        return
    launchers: list[Launcher] = []
    token = _launchers.set(launchers)
    try:
        yield
    finally:
        _launchers.reset(token)
        for launcher in launchers:
            launcher.close()


def start_launcher() -> Launcher:
    """Inside `one_launcher`. Call it early: torch is imported while the caller reads its inputs."""
    launchers = _launchers.get()
    assert launchers is not None
    if not launchers or launchers[-1].closed:
        if os.name != "posix":
            raise cannot_run("Smoke runs fork their processes, which Windows cannot do.", fix="Use WSL.")
        torch = importlib.util.find_spec("torch")
        if torch is None or torch.origin is None:
            raise cannot_run("The torch engine needs PyTorch.", fix=f"Run {install_command('smoke')}.")
        command = python_command(executable, f"{__package__}.main", _import_path(torch.origin))
        launchers.append(Launcher(command, os.environ | _ENVIRONMENT))
    return launchers[-1]


def _import_path(torch_file: str) -> list[str]:
    """The host's own, so that the launcher finds the same psdesc and torch, and no file of the user's."""
    roots = (Path(__file__).resolve().parents[3], Path(torch_file).resolve().parents[1])
    return [str(root) for root in roots if root.name not in ("site-packages", "dist-packages")]


class _RunUnderTorchrun(ClusterRun):
    """One role. That it is idle proves nothing, since the peers that it waits for are out of sight."""

    stall_s = math.inf

    def is_stuck(self) -> bool:
        return super().is_stuck() and not is_waiting(self.folder, self.roles[0])


def run_cluster(config: ClusterConfig, configs: Mapping[str, object], on_progress: OnProgress | None) -> Any:
    """The first trainer's result. Raises `ClusterError`, with the device if it was chosen by then."""
    roles = config.roles[config.torchrun.rank : config.torchrun.rank + 1] if config.torchrun else config.roles
    with one_launcher(), scratch_folder() as folder:
        launcher = start_launcher()
        try:
            for name, content in {"cluster": config, **configs}.items():
                _write_config(folder, name, content)
        except OSError as error:
            raise cannot_run(f"Cannot write to the temporary folder: {error.strerror}.") from None
        kind = _RunUnderTorchrun if config.torchrun else ClusterRun
        try:
            return launcher.run(kind(folder, roles, timeout_s=config.timeout_s, on_progress=on_progress))[
                roles[0]
            ]
        except ClusterError as error:
            with contextlib.suppress(OSError):
                error.device = (folder / DEVICE_FILE).read_text()
            raise


def run_on_torch(job: SmokeJob, on_progress: OnProgress | None) -> Observations:
    if torchrun := _torchrun.get():
        _torchrun.set(torchrun._replace(run=torchrun.run + 1))
    descriptors = job.descriptors
    document = descriptors.server or descriptors.fleet
    assert document
    servers, trainers = _share_out(job, torchrun.processes) if torchrun else job.processes
    config = ClusterConfig(servers, trainers, job.device, job.timeout_s, torchrun)
    server = ServerConfig(
        document, job.cluster.servers, descriptors.rank, job.seed, descriptors.mode == "gpubox"
    )
    return Observations.from_json(run_cluster(config, {"server": server, "trainer": job}, on_progress))


def _share_out(job: SmokeJob, processes: int) -> tuple[int, int]:
    """Half of the processes to each role, as far as the job has that many."""
    cluster = job.cluster
    if not 2 <= processes <= cluster.servers + cluster.trainers:
        raise cannot_run(
            f"torchrun started {processes} process(es), and this job takes from 2 to "
            f"{cluster.servers + cluster.trainers}.",
            fix="Change `--nproc-per-node`, or `--servers` and `--trainers`.",
        )
    trainers = max(min(cluster.trainers, (processes + 1) // 2), processes - cluster.servers)
    return processes - trainers, trainers
