"""Fresh servers, and a client that loads a rehearsal's save into them, in the script's interpreter."""

from __future__ import annotations

import json
import os
import time
from typing import Any, NoReturn

import numpy as np
import paddle

from psdesc._guest.isolation import listening_ports
from psdesc._guest.plan import SNAPSHOT
from psdesc._guest.tables import DenseTableClient, SparseTableClient
from psdesc._processes.launcher import serve
from psdesc._processes.reporter import Reporter, RoleError

_LOOPBACK = "127.0.0.1"
_POLL_S = 0.01


def main() -> NoReturn:
    paddle.enable_static()
    serve(_play)


def _play(reporter: Reporter) -> None:
    os.chdir(reporter.folder)
    plan = json.loads((reporter.folder / "plan.json").read_text())
    core, ports = paddle.framework.core, plan["ports"]
    hosts = [core.PSHost(_LOOPBACK, port, rank).serialize_to_string() for rank, port in enumerate(ports)]
    kind, rank = reporter.role.split()
    wrapper = core.DistFleetWrapper()
    if kind == "server":
        wrapper.init_server(plan["servers"][int(rank)], hosts, int(rank), 1, [])
        reporter.phase("loading it")
        wrapper.run_server(_LOOPBACK, ports[int(rank)])
        raise RoleError(f"it could not listen on port {ports[int(rank)]}")
    reporter.waiting(True)
    while not listening_ports().issuperset(ports):
        time.sleep(_POLL_S)
    reporter.phase("loading it")
    wrapper.init_worker(plan["worker"], hosts, 0)
    np.savez("reloaded.npz", **_reloaded(wrapper, plan))


def _reloaded(client: Any, plan: dict[str, Any]) -> dict[str, Any]:
    """Under the names of the snapshot."""
    held, found = np.load(SNAPSHOT), {}
    for table_id in plan["tables"]:
        client.load_one_table(table_id, plan["name"], 0)
        dense, rows = f"dense-{table_id}", f"rows-{table_id}"
        if dense in held:
            found[dense] = DenseTableClient(client, table_id, len(held[dense])).read()
        elif rows in held:
            found[rows] = SparseTableClient(client, table_id, held[rows].shape[1]).read(
                held[f"ids-{table_id}"]
            )
    return found
