"""Isolate, import Paddle once, and play whatever role is asked for."""

from __future__ import annotations

import functools
import os
import re
import traceback
from typing import Any, NoReturn

from psdesc._smoke.paddle_engine.guest.isolation import isolate
from psdesc._smoke.paddle_engine.guest.plan import SURVEY, Plan
from psdesc._smoke.processes.launcher import serve
from psdesc._smoke.processes.roles import Reporter, RoleError, role_file

_OF_ANOTHER_JOB = ("PADDLE_", "GLOG_", "TRAINING_ROLE", "TEST_MODE", "FLAGS_communicator_", "FLAGS_rocksdb_")
_SETTINGS = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "CPU_NUM": "1", "CUDA_VISIBLE_DEVICES": ""}
_NATIVE_ERROR = re.compile(r"^ *(?:\(\w+\)|\w+Error:) .*", re.MULTILINE)


def main(*, allow_open_ports: bool) -> NoReturn:
    for name in [name for name in os.environ if name.startswith(_OF_ANOTHER_JOB)]:
        del os.environ[name]
    os.environ.update(_SETTINGS)
    survey: dict[str, Any] = {"exposed": isolate()}
    if allow_open_ports or not survey["exposed"]:
        survey.update(_import_paddle())
    serve(functools.partial(_play, survey))


def _import_paddle() -> dict[str, Any]:
    try:
        import paddle
        import paddle.distributed.fleet

        paddle.enable_static()
        core = paddle.framework.core
    except Exception as error:
        return {"import_error": _summary(error)}
    return {
        "version": paddle.__version__,
        "has_servers": hasattr(core, "DistFleetWrapper"),
        "operators": core.get_all_op_names(),
    }


def _play(survey: dict[str, Any], reporter: Reporter) -> object:
    if reporter.role == SURVEY:
        return survey
    from psdesc._smoke.paddle_engine.guest import reloading, server, trainer

    role_file(reporter.folder, reporter.role, "pid").write_text(str(os.getpid()))
    plan = Plan.read(reporter.folder)
    # Paddle leaves logs and databases in the working folder.
    home = role_file(reporter.folder, reporter.role, "home")
    home.mkdir()
    os.chdir(home)
    kind, rank = reporter.role.split()
    play = server.serve if kind == "server" else reloading.reload if plan.reloading else trainer.train
    try:
        return play(plan, int(rank), reporter)
    except RoleError:
        raise
    except Exception as error:
        traceback.print_exc()
        raise RoleError(_summary(error)) from None


def _summary(error: Exception) -> str:
    """An operator's error comes last: after the stack that declared it, and after a thread pool's own."""
    text = str(error).strip()
    native = _NATIVE_ERROR.findall(text)
    line = native[-1] if native else f"{type(error).__name__}: {text}".splitlines()[0]
    return re.sub(r" \(at \S+\)", "", line)[:400].strip(" .:")
