"""Running trainer 0 alone up to `minimize`, as a member of a cluster that is too large to start."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

from psdesc._guest import live
from psdesc._guest.script.journal import record, settings

_FIRST_PORT = 1024


def start() -> None:
    """Before the script's first line. The other roles have nothing to show."""
    if settings().role != "trainer 0":
        threading.Event().wait()
    servers, trainers = settings().shape
    # Nothing connects to these before `init_worker`, which is never reached.
    endpoints = [f"127.0.0.1:{_FIRST_PORT + index}" for index in range(servers + trainers)]
    os.environ.update(
        PADDLE_PSERVERS_IP_PORT_LIST=",".join(endpoints[:servers]),
        PADDLE_TRAINER_ENDPOINTS=",".join(endpoints[servers:]),
        PADDLE_TRAINERS_NUM=str(trainers),
    )


def install() -> None:
    """Right after Paddle is imported."""
    # Gloo would wait for the other trainers. Without it, a barrier returns at once.
    sys.modules["paddle.distributed.fleet.base.role_maker"].Gloo.init = lambda *_, **__: None
    builders = sys.modules["paddle.distributed.ps.utils.ps_program_builder"]
    builders.wait_server_ready = lambda *_: None  # type: ignore[attr-defined]
    fleet = sys.modules["paddle.distributed.fleet"].Fleet
    minimize = fleet.minimize

    def minimize_and_end(*given: Any, **named: Any) -> Any:
        result = minimize(*given, **named)
        if job := live.current_job():
            record("shaped", snapshot=job.snapshot(tables=True, trainers=False))
            record("exit")
            os._exit(0)
        return result

    fleet.minimize = minimize_and_end
