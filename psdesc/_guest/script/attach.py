"""The `attach` prefix: before a role starts, the host judges its job and may hand back other descriptors."""

from __future__ import annotations

import functools
import sys
from typing import Any

from psdesc._guest.live import GeneratorError, Replacement, current_job
from psdesc._guest.script.journal import ask, settings


def install(module: Any) -> None:
    """Right after `module` is imported: Paddle, or its PSLib fleet."""
    if hasattr(module, "PSLib"):
        owner, methods = module.PSLib, ("init_server", "init_worker")
    else:
        owner = sys.modules["paddle.distributed.ps.the_one_ps"].TheOnePSRuntime
        methods = ("_init_server", "_init_worker")
    for name in methods:
        setattr(owner, name, _judged_first(getattr(owner, name)))


def _judged_first(start: Any) -> Any:
    @functools.wraps(start)
    def judged(*given: Any, **named: Any) -> Any:
        job = current_job()
        if job and not job.started:
            try:
                verdict = ask(snapshot=job.snapshot(**settings().needs or {}))
                if verdict["replacement"]:
                    job.install(Replacement(*verdict["replacement"]))
            except GeneratorError as error:
                verdict = ask(snapshot=job.snapshot(tables=False, trainers=False), refusal=str(error))
            if verdict["exit_code"]:
                sys.exit(verdict["exit_code"])
        return start(*given, **named)

    return judged
