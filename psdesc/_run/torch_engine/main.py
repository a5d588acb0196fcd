"""The launcher's entry, and the life of each role that it forks: for a smoke run, or for `doctor`."""

import gc
import os
import socket
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from psdesc._core.arguments import Cluster
from psdesc._core.errors import cannot_run
from psdesc._core.wording import counted
from psdesc._processes.launcher import serve
from psdesc._processes.reporter import Reporter, RoleError
from psdesc._run.networks.node import CPU
from psdesc._run.torch_engine.client import Client
from psdesc._run.torch_engine.devices import Gpu, choose_device, describe, gpu_failure, occupy
from psdesc._run.torch_engine.keys import ID, keys_of
from psdesc._run.torch_engine.links import ClusterLink, LocalLink
from psdesc._run.torch_engine.run import DEVICE_FILE, ClusterConfig, ServerConfig, read_config
from psdesc._run.torch_engine.server import Server
from psdesc._run.torch_engine.tables.base import ServerRanks, ranks_of
from psdesc._run.torch_engine.trainer.training_run import TrainingRun
from psdesc._run.torch_engine.transports import Pipes, over_gloo

_ROWS, _GATHERS, _SIDE = 3, 2, 32


def _check_gather(link: ClusterLink, device: torch.device, reporter: Reporter) -> dict[str, str]:
    """Every trainer adds to some rows; the fan-in barrier makes each gather see what all of them added."""
    reporter.phase("gathering sparse rows")
    config: ServerConfig = read_config(reporter.folder, "server")
    client = Client(config.document, Cluster(servers=link.servers, trainers=link.trainers), link)
    table = client.table(0)
    height, width = table.fea_dim, table.embedx_dim
    ids = torch.linspace(0, height - 1, _ROWS).long()
    rows = torch.arange(_ROWS * width, dtype=torch.float32).view(_ROWS, width)
    for turn in range(1, _GATHERS + 1):
        client.add_rows(
            table.id, keys_of({table.id: ids}), torch.zeros_like(rows), (rows * (link.rank + 1)).to(device)
        )
        found = client.gather_rows(table.id).get()
        expected, (found_ids, order) = rows * turn * sum(range(link.trainers + 1)), found.keys[:, ID].sort()
        if found.height != height or not found_ids.equal(ids):
            raise RoleError(f"gather {turn} gave the rows {found_ids.tolist()} of {found.height}")
        if not found.values[order].equal(expected):
            raise RoleError(f"gather {turn} gave other values than the trainers had sent")
    client.tell_servers("stop")
    detail = f"{_ROWS} x {width} values of height {height} from {link.servers} servers, {_GATHERS} times"
    return {"device": describe(device), "detail": detail}


def _check_all_reduce(link: ClusterLink, device: torch.device, reporter: Reporter) -> dict[str, str]:
    reporter.phase("summing across ranks")
    tensors = [
        torch.randn(_SIDE, _SIDE, generator=torch.Generator().manual_seed(r)) for r in range(link.trainers)
    ]
    total = link.all_reduce(tensors[link.rank].to(device))
    if total.device != device or not total.cpu().allclose(torch.stack(tensors).sum(0), atol=1e-5):
        raise RoleError("the all-reduce differs from the plain sum")
    ranks = counted(link.trainers, "rank")
    detail = f"{_SIDE} x {_SIDE} values on {ranks} equal the plain sum, over {link.backend}"
    return {"device": describe(device), "detail": detail, "backend": link.backend}


_CHECKS: dict[str, Callable[[ClusterLink, torch.device, Reporter], dict[str, str]]] = {
    "gather": _check_gather,
    "all-reduce": _check_all_reduce,
    "nccl": _check_all_reduce,
}


_SLACK_S = 60
"""The supervisor's deadline comes first, since it knows whom to blame."""


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # decaying moments end up there, where arithmetic is slow
    serve(_play)


def _play(reporter: Reporter) -> object:
    try:
        return _play_role(reporter)
    except Exception as error:
        if failure := gpu_failure(error):
            raise failure from error
        raise


def _play_role(reporter: Reporter) -> object:
    config: ClusterConfig = read_config(reporter.folder, "cluster")
    rank = config.roles.index(reporter.role)
    device = choose_device(config.device, config.torchrun.local_rank if config.torchrun else rank)
    noted = reporter.folder / f"{DEVICE_FILE}.{rank}"
    noted.write_text(describe(device) if rank < config.trainers else device.type)
    noted.replace(reporter.folder / DEVICE_FILE)
    if rank < config.trainers:
        link = _join(config, rank, reporter, occupy(device))
        reporter.phase("starting its client")
        result = _train(config, link, device, reporter)
    else:
        reporter.phase("building its tables")
        server = _server(
            read_config(reporter.folder, "server"), rank - config.trainers, config.servers, device
        )
        link = _join(config, rank, reporter, None)
        link.serve(server)
        result = None
    return link.share_result(result)


def _train(config: ClusterConfig, link: ClusterLink, device: torch.device, reporter: Reporter) -> object:
    if config.task in _CHECKS:
        return _CHECKS[config.task](link, device, reporter)

    def alone() -> LocalLink:
        return LocalLink(_server(read_config(reporter.folder, "server"), 0, 1, device))

    # A large program is a million objects that stay, and each collection would visit them all.
    gc.disable()
    run = TrainingRun(read_config(reporter.folder, "trainer"), link, device, reporter, alone)
    gc.freeze()
    gc.enable()
    return run.run().to_json()


def _server(config: ServerConfig, process: int, processes: int, device: torch.device) -> Server:
    if config.gpubox:
        occupy(device)
    ranks = ranks_of(process, processes, config.servers)
    place = ServerRanks(
        config.servers, ranks, config.file_rank, config.seed, device if config.gpubox else CPU, config.gpubox
    )
    return Server(config.document, place)


def _join(config: ClusterConfig, rank: int, reporter: Reporter, gpu: Gpu | None) -> ClusterLink:
    reporter.phase("joining the cluster")
    if not dist.is_available() or not dist.is_gloo_available():
        raise cannot_run("This torch was built without `torch.distributed` or gloo.", fix="Install another.")
    size, timeout = len(config.roles), timedelta(seconds=min(config.timeout_s, 2**20) + _SLACK_S)
    reporter.waiting(True)
    stores: Any = dist  # its annotations do not export them
    if config.torchrun:
        store = stores.PrefixStore(
            f"psdesc/{config.torchrun.run}", next(stores.rendezvous("env://", timeout=timeout))[0]
        )
    else:
        # The system picks every port, on loopback, and the processes find each other through a file.
        loopback = next((name for _, name in socket.if_nameindex() if name in ("lo", "lo0")), "lo")
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = loopback
        store = stores.FileStore(str(reporter.folder / "rendezvous"), size)
        store.set_timeout(timeout)
    try:
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timeout)
    except RuntimeError as error:
        if config.torchrun is None and "Cannot assign" not in str(error) and "find address" not in str(error):
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        fix = "Check that the network interface is up; between machines, name it in GLOO_SOCKET_IFNAME."
        raise cannot_run(f"The processes cannot connect to each other: {cause}.", fix=fix) from None
    transport = over_gloo if config.torchrun else Pipes(reporter.folder, rank)
    return ClusterLink(config.servers, config.trainers, reporter, transport, gpu)
