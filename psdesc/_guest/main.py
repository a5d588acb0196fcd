"""Isolate, import Paddle once, and play whatever role is asked for."""

from __future__ import annotations

import functools
import os
import traceback
from pathlib import Path
from typing import Any, NoReturn

from psdesc._guest.errors import summary
from psdesc._guest.plan import EXPORT, SURVEY, read_input
from psdesc._processes.events import role_file
from psdesc._processes.reporter import Reporter, RoleError, play


def main(network: str, *alone: str) -> NoReturn:
    """`network` is `private`, `open` (private where the system allows it) or `shared`.

    With a folder and a role in `alone`, this process plays that role. Without, it forks those of each run.
    """
    survey: dict[str, Any] = {}
    if network != "shared":
        from psdesc._guest.isolation import isolate

        survey["exposed"] = isolate()
    if network != "private" or not survey["exposed"]:
        survey.update(_import_paddle())
    if not alone:
        from psdesc._processes.launcher import serve

        serve(functools.partial(_play, survey))
    play(functools.partial(_play, survey), Reporter(alone[1], Path(alone[0])))
    # A thread that the user's code started must not hold up the exit.
    os._exit(0)


def _import_paddle() -> dict[str, Any]:
    try:
        import paddle
        import paddle.distributed.fleet

        paddle.enable_static()
        core = paddle.framework.core
    except Exception as error:
        return {"import_error": summary(error)}
    return {
        "version": paddle.__version__,
        "has_servers": hasattr(core, "DistFleetWrapper"),
        "operators": core.get_all_op_names(),
    }


def _play(survey: dict[str, Any], reporter: Reporter) -> object:
    if reporter.role == SURVEY or "import_error" in survey:
        return survey
    plan = read_input(reporter.folder)
    if reporter.role == EXPORT:
        from psdesc._guest.export import export

        return export(plan, reporter)
    from psdesc._guest import roles

    # Paddle leaves logs and databases in the working folder.
    home = role_file(reporter.folder, reporter.role, "home")
    home.mkdir()
    os.chdir(home)
    kind, rank = reporter.role.split()
    run = roles.serve if kind == "server" else roles.reload if plan.reloading else roles.train
    try:
        return run(plan, int(rank), reporter)
    except RoleError:
        raise
    except Exception as error:
        traceback.print_exc()
        raise RoleError(summary(error)) from None
