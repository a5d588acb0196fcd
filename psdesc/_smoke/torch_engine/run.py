"""The host's side of the torch engine. It does not import torch."""

import contextlib
import importlib.util
import os
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from sys import executable
from typing import Any

import psdesc
from psdesc._base.arguments import OnProgress
from psdesc._base.errors import cannot_run
from psdesc._base.limits import MIB
from psdesc._processes.supervisor import ClusterError, Launcher, python_command, scratch_folder
from psdesc._smoke.job import SmokeJob
from psdesc._smoke.observations import Observations
from psdesc._smoke.torch_engine.orders import DEVICE_FILE, ClusterOrder, Seat, ServerOrder, write_order

_ENVIRONMENT = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # cuBLAS is deterministic only with this
    # glibc would hand every large tensor back to the system, and fault it in again in the next step.
    "MALLOC_MMAP_THRESHOLD_": str(32 * MIB),
    "MALLOC_TRIM_THRESHOLD_": str(512 * MIB),
    "OMP_WAIT_POLICY": "PASSIVE",  # a spinning thread takes its core from another role
    "OPENBLAS_NUM_THREADS": "1",  # numpy, if torch finds it, would start threads before the fork
}
_launchers: ContextVar[list[Launcher] | None] = ContextVar("launchers", default=None)
_seat: ContextVar[Seat | None] = ContextVar("seat", default=None)


@contextlib.contextmanager
def under_torchrun(environment: Mapping[str, str]) -> Iterator[Seat | None]:
    """If torchrun started this process, the runs inside play one role each, and the other processes the rest.

    Only the command line asks: a training script under torchrun calls the library from one process.
    """
    numbers = [environment.get(name, "") for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")]
    started = "TORCHELASTIC_RUN_ID" in environment and all(number.isdecimal() for number in numbers)
    rank, local_rank, processes = map(int, numbers) if started else (0, 0, 0)
    token = _seat.set(Seat(rank, local_rank, processes, run=0) if started else None)
    try:
        yield _seat.get()
    finally:
        _seat.reset(token)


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
            raise cannot_run("The torch engine needs PyTorch.", fix="Run `pip install 'psdesc[smoke]'`.")
        command = python_command(executable, f"{__package__}.main", _import_path(torch.origin))
        launchers.append(Launcher(command, os.environ | _ENVIRONMENT))
    return launchers[-1]


def _import_path(torch_file: str) -> list[str]:
    """The host's own, so that the launcher finds the same psdesc and torch, and no file of the user's."""
    homes = (Path(file).resolve().parent.parent for file in (psdesc.__file__, torch_file))
    return [str(home) for home in homes if home.name not in ("site-packages", "dist-packages")]


def run_cluster(order: ClusterOrder, orders: Mapping[str, object], on_progress: OnProgress | None) -> Any:
    """The first trainer's result. Raises `ClusterError`, with the device if it was chosen by then."""
    roles = order.roles[order.seat.rank : order.seat.rank + 1] if order.seat else order.roles
    with one_launcher(), scratch_folder() as folder:
        launcher = start_launcher()
        try:
            for name, content in {"cluster": order, **orders}.items():
                write_order(folder, name, content)
        except OSError as error:
            raise cannot_run(f"Cannot write to the temporary folder: {error.strerror}.") from None
        try:
            return launcher.run(folder, roles, timeout_s=order.timeout_s, on_progress=on_progress)[roles[0]]
        except ClusterError as error:
            with contextlib.suppress(OSError):
                error.device = (folder / DEVICE_FILE).read_text()
            raise


def run_on_torch(job: SmokeJob, on_progress: OnProgress | None) -> Observations:
    if seat := _seat.get():
        _seat.set(seat._replace(run=seat.run + 1))
    descriptors = job.descriptors
    document = descriptors.server or descriptors.fleet
    assert document
    servers, trainers = _share_out(job, seat.processes) if seat else job.processes
    order = ClusterOrder(servers, trainers, job.device, job.timeout_s, seat)
    server = ServerOrder(
        document, job.cluster.servers, descriptors.rank, job.seed, descriptors.mode == "gpubox"
    )
    return Observations.from_json(run_cluster(order, {"server": server, "trainer": job}, on_progress))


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
