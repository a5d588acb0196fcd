"""The engine's two collectives, each run alone on known values, for `doctor`."""

from collections.abc import Callable

import torch

from psdesc._base.arguments import Cluster
from psdesc._processes.reporter import Reporter, RoleError
from psdesc._smoke.torch_engine.client import Client
from psdesc._smoke.torch_engine.devices import describe
from psdesc._smoke.torch_engine.links import ClusterLink
from psdesc._smoke.torch_engine.orders import ServerOrder, read_order

_ROWS, _GATHERS, _SIDE = 3, 2, 32


def gather(link: ClusterLink, device: torch.device, reporter: Reporter) -> dict[str, str]:
    """Every trainer adds to some rows; the fan-in barrier makes each gather see what all of them added."""
    reporter.phase("gathering sparse rows")
    order: ServerOrder = read_order(reporter.folder, "server")
    client = Client(order.document, Cluster(servers=link.servers, trainers=link.trainers), link)
    table = client.table(0)
    height, width = table.fea_dim, table.embedx_dim
    ids = torch.linspace(0, height - 1, _ROWS).long()
    rows = torch.arange(_ROWS * width, dtype=torch.float32).view(_ROWS, width)
    for turn in range(1, _GATHERS + 1):
        client.add_rows(table.id, ids, torch.zeros_like(rows), (rows * (link.rank + 1)).to(device))
        found = client.gather_rows(table.id).get()
        expected, order_of_ids = rows * turn * sum(range(link.trainers + 1)), found.ids.argsort()
        if found.height != height or not found.ids[order_of_ids].equal(ids):
            raise RoleError(f"gather {turn} gave the rows {found.ids.tolist()} of {found.height}")
        if not found.values[order_of_ids].equal(expected):
            raise RoleError(f"gather {turn} gave other values than the trainers had sent")
    client.tell_servers("stop")
    detail = f"{_ROWS} x {width} values of height {height} from {link.servers} servers, {_GATHERS} times"
    return {"device": describe(device), "detail": detail}


def all_reduce(link: ClusterLink, device: torch.device, reporter: Reporter) -> dict[str, str]:
    reporter.phase("summing across ranks")
    tensors = [
        torch.randn(_SIDE, _SIDE, generator=torch.Generator().manual_seed(r)) for r in range(link.trainers)
    ]
    total = link.all_reduce(tensors[link.rank].to(device))
    if total.device != device or not total.cpu().allclose(torch.stack(tensors).sum(0), atol=1e-5):
        raise RoleError("the all-reduce differs from the plain sum")
    detail = f"{_SIDE} x {_SIDE} values on {link.trainers} ranks equal the plain sum, over {link.backend}"
    return {"device": describe(device), "detail": detail}


CHECKS: dict[str, Callable[[ClusterLink, torch.device, Reporter], dict[str, str]]] = {
    "gather": gather,
    "all-reduce": all_reduce,
}
