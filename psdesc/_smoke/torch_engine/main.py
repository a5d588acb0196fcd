"""The launcher's entry, and the life of each role that it forks."""

import os
import socket
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from psdesc._base.errors import cannot_run
from psdesc._processes.launcher import serve
from psdesc._processes.reporter import Reporter
from psdesc._smoke.networks import op_network  # noqa: F401 (imported once, before the roles are forked)
from psdesc._smoke.torch_engine.collectives import CHECKS
from psdesc._smoke.torch_engine.devices import choose_device, describe, occupy
from psdesc._smoke.torch_engine.links import ClusterLink, LocalLink
from psdesc._smoke.torch_engine.orders import DEVICE_FILE, ClusterOrder, ServerOrder, read_order
from psdesc._smoke.torch_engine.server import Server
from psdesc._smoke.torch_engine.tables.base import Placement, ranks_of
from psdesc._smoke.torch_engine.tables.rows import CPU
from psdesc._smoke.torch_engine.trainer.trial import Trial

_SLACK_S = 60
"""The supervisor's deadline comes first, since it knows whom to blame."""


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # decaying moments end up there, where arithmetic is slow
    serve(_play)


def _play(reporter: Reporter) -> object:
    order: ClusterOrder = read_order(reporter.folder, "cluster")
    rank = order.roles.index(reporter.role)
    device = choose_device(order.device, order.seat.local_rank if order.seat else rank)
    noted = reporter.folder / f"{DEVICE_FILE}.{rank}"
    noted.write_text(describe(device) if rank < order.trainers else device.type)
    noted.replace(reporter.folder / DEVICE_FILE)
    if rank < order.trainers:
        link = _join(order, rank, reporter, occupy(device))
        reporter.phase("starting its client")
        result = _train(order, link, device, reporter)
    else:
        reporter.phase("building its tables")
        server = _server(read_order(reporter.folder, "server"), rank - order.trainers, order.servers, device)
        link = _join(order, rank, reporter, None)
        link.serve(server)
        result = None
    return link.share_result(result)


def _train(order: ClusterOrder, link: ClusterLink, device: torch.device, reporter: Reporter) -> object:
    if order.task in CHECKS:
        return CHECKS[order.task](link, device, reporter)

    def alone() -> LocalLink:
        return LocalLink(_server(read_order(reporter.folder, "server"), 0, 1, device))

    return Trial(read_order(reporter.folder, "trainer"), link, device, reporter, alone).run().to_json()


def _server(order: ServerOrder, process: int, processes: int, device: torch.device) -> Server:
    if order.gpubox:
        occupy(device)
    ranks = ranks_of(process, processes, order.servers)
    place = Placement(
        order.servers, ranks, order.file_rank, order.seed, device if order.gpubox else CPU, order.gpubox
    )
    return Server(order.document, place)


def _join(order: ClusterOrder, rank: int, reporter: Reporter, gpu: str | None) -> ClusterLink:
    reporter.phase("joining the cluster")
    if not dist.is_available() or not dist.is_gloo_available():
        raise cannot_run("This torch was built without `torch.distributed` or gloo.", fix="Install another.")
    size, timeout = len(order.roles), timedelta(seconds=min(order.timeout_s, 2**20) + _SLACK_S)
    reporter.waiting(True)
    stores: Any = dist  # its annotations do not export them
    if order.seat:
        store = stores.PrefixStore(
            f"psdesc/{order.seat.run}", next(stores.rendezvous("env://", timeout=timeout))[0]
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
        if order.seat is None and "Cannot assign" not in str(error) and "find address" not in str(error):
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        fix = "Check that the network interface is up; between machines, name it in GLOO_SOCKET_IFNAME."
        raise cannot_run(f"The processes cannot connect to each other: {cause}.", fix=fix) from None
    return ClusterLink(order.servers, order.trainers, reporter, gpu)
