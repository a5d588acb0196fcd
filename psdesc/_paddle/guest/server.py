"""One of Paddle's servers, on the descriptor that it is given."""

from __future__ import annotations

from typing import Any, NoReturn

import paddle

from psdesc._paddle.guest.fleet_job import LOOPBACK, minimize, server_hosts
from psdesc._paddle.guest.plan import Plan
from psdesc._processes.reporter import Reporter, RoleError


def serve(plan: Plan, rank: int, reporter: Reporter) -> NoReturn:
    if rank == 0 and not plan.reloading:
        # A server needs nothing from it, but each server of the real job has to get through it.
        reporter.phase("running `minimize`")
        _minimize(plan)
    reporter.phase("building its tables")
    server = paddle.framework.core.DistFleetWrapper()
    server.init_server(plan.server_texts[rank], server_hosts(plan), rank, plan.trainers, [])
    reporter.phase("serving")
    server.run_server(LOOPBACK, plan.ports[rank])
    raise RoleError(f"it could not listen on port {plan.ports[rank]}")


def _minimize(plan: Plan) -> None:
    try:
        minimize(plan, "PSERVER", 0)
    except AssertionError:
        at: Any = next((each.sub_block_at for each in plan.programs if each.sub_block_at), None)
        if at is None:
            raise
        raise RoleError(
            "Paddle's servers stop with an AssertionError on any program with a sub-block",
            at,
            fix="Write the branch or loop without `cond`, `case` or `while_loop`, with `paddle.where` say.",
        ) from None
