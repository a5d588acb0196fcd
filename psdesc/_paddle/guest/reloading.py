"""A client of fresh servers: load the saved checkpoint, and compare what they then return."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle

from psdesc._paddle.guest.copies import compare
from psdesc._paddle.guest.fleet_job import server_hosts
from psdesc._paddle.guest.meeting import Meeting
from psdesc._paddle.guest.plan import JOINING, OWN_CHECKPOINT, SNAPSHOT, Plan
from psdesc._paddle.guest.tables import DenseTable, SparseTable
from psdesc._processes.reporter import Reporter

_PRECISION = {"rtol": 1e-5, "atol": 1e-6}
"""The files keep 6 significant digits, and those of a `summary` table 6 decimals."""


def reload(plan: Plan, rank: int, reporter: Reporter) -> list[dict[str, Any]]:
    meeting = Meeting(plan, reporter)
    reporter.phase("waiting for the restarted servers")
    meeting.servers()
    reporter.phase(JOINING)
    client = paddle.framework.core.DistFleetWrapper()
    client.init_worker(plan.worker_text, server_hosts(plan), rank)
    reporter.phase("loading the checkpoint that it saved")
    if rank == 0:
        client.load_model(f"../{OWN_CHECKPOINT}", 0)
    meeting.trainers()
    saved, comparisons = np.load(reporter.folder / SNAPSHOT), []
    for name, wanted in saved.items():
        kind, table_id = name.split("-")[0], int(name.split("-")[1])
        if kind == "dense":
            got = DenseTable(client, table_id, len(wanted)).read()
        elif kind == "rows":
            got = SparseTable(client, table_id, wanted.shape[1]).read(saved[f"ids-{table_id}"])
        else:
            continue
        comparisons.append(
            compare(f"table {table_id} on trainer {rank}", table_id, got, wanted, **_PRECISION)
        )
    return comparisons
