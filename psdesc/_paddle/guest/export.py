"""Building a PaddleRec model as its trainers do, and saving the programs."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
from pathlib import Path
from typing import Any

import paddle

from psdesc._paddle.guest.errors import places_of, summary
from psdesc._paddle.guest.plan import ExportPlan
from psdesc._processes.reporter import Reporter


def export(plan: ExportPlan, reporter: Reporter) -> dict[str, Any]:
    """The slots and the losses, or the `error` of the model's code."""
    reporter.phase("running its code")
    results, folder = reporter.folder.absolute(), Path(plan.folder)
    os.chdir(folder)
    sys.path.insert(0, plan.folder)
    # The model's code finds the psdesc that is installed beside Paddle, if any.
    for name in [name for name in sys.modules if name.partition(".")[0] == "psdesc"]:
        del sys.modules[name]
    try:
        model = importlib.import_module("static_model").StaticModel(plan.config)
        feeds = model.create_feeds()
        model.net(feeds)
        _save(plan, results)
    except BaseException as error:
        return {"error": _described(error, folder)}
    outcome: dict[str, Any] = {"slots": _names(feeds), "losses": _names(getattr(model, "_cost", None))}
    try:
        # Without a strategy, as in PaddleRec's single-process trainer, this is a plain `minimize`.
        model.create_optimizer(*[None][: len(inspect.signature(model.create_optimizer).parameters)])
    except Exception as error:
        return {**outcome, "optimizer_error": _described(error, folder)}
    _save(plan, results)
    return outcome


def _save(plan: ExportPlan, results: Path) -> None:
    programs = paddle.static.default_main_program(), paddle.static.default_startup_program()
    for name, program in zip(plan.files, programs):
        (results / name).write_bytes(program.desc.serialize_to_string())


def _names(variables: object) -> list[str]:
    if isinstance(variables, (list, tuple)):
        return [name for item in variables for name in _names(item)]
    name = getattr(variables, "name", None)
    return [name] if isinstance(name, str) else []


def _described(error: BaseException, folder: Path) -> dict[str, Any]:
    """The error, and the innermost line of the model's folder that led to it."""
    places = places_of(error)
    own = [place for place in places if folder in Path(place[0]).parents and "-packages" not in place[0]]
    file, line = own[0] if own else (None, None)
    return {"cause": summary(error), "is_import": isinstance(error, ImportError), "file": file, "line": line}
