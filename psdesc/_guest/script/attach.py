"""The `attach` prefix: the host judges a role's job before it starts, and each load before it happens."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from psdesc._guest.checkpoints import CheckpointCall, Step, watch
from psdesc._guest.live import FleetJob, GeneratorError, Replacement, current_job, fleet_runtime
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
    def judged(owner: Any, *given: Any, **named: Any) -> Any:
        job = current_job()
        if job and not job.started:
            _judge(job)
            if owner is fleet_runtime():
                hooks = watch(owner, functools.partial(_tell_host, os.getpid()))
                if start.__name__ == "_init_server":  # this call is under way, and passes no new hook
                    hooks.before_init_server(*given, **named)
        return start(owner, *given, **named)

    return judged


def _judge(job: FleetJob) -> None:
    try:
        verdict = ask(snapshot=job.snapshot(**settings().needs or {}), is_supervised=_has_host)
        if verdict["replacement"]:
            job.install(Replacement(*verdict["replacement"]))
    except GeneratorError as error:
        verdict = ask(snapshot=job.snapshot(tables=False, trainers=False), refusal=str(error))
    if verdict["exit_code"]:
        sys.exit(verdict["exit_code"])


def _tell_host(started_by: int, step: Step, call: CheckpointCall) -> None:
    try:
        verdict = ask(step=step, call=call, started_by=started_by, is_supervised=_has_host)
    except (OSError, SystemExit):  # a job outlives its psdesc
        if step != "before_save":
            what = "checked" if step == "before_load" else "recorded"
            sys.stderr.write(f"warning: psdesc cannot be reached, so this `{call.name}` was not {what}.\n")
        return
    if verdict["exit_code"]:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(verdict["exit_code"])  # no `except` or `finally` of the script's may go on to save


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """The host's lock on the run's folder. It shows that the host lives, and keeps systemd's cleaner off."""
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # then `_has_host` cannot lock it either
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _has_host() -> bool:
    import fcntl

    descriptor = os.open(settings().folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return True
    finally:
        os.close(descriptor)
    return False
