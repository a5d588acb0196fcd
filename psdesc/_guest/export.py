"""Building a PaddleRec model as its trainers do, and saving the programs."""

from __future__ import annotations

import faulthandler
import importlib
import inspect
import os
import sys
from pathlib import Path
from typing import Any, Tuple

import paddle
from paddle.distributed import fleet

from psdesc._guest.errors import places_of, summary
from psdesc._guest.plan import CRASH_FILE, ExportPlan
from psdesc._guest.script.journal import is_users
from psdesc._processes.reporter import Reporter

_Pair = Tuple[Any, Any]
"""A main program and its startup program."""


def export(plan: ExportPlan, reporter: Reporter) -> dict[str, Any]:
    """The slots and the losses, or the `error` of the model's code."""
    reporter.phase("running its code")
    results, folder = reporter.folder.absolute(), Path(plan.folder)
    os.chdir(folder)
    sys.path.insert(0, plan.folder)
    # The model's code finds the psdesc that is installed beside Paddle, if any.
    for name in [name for name in sys.modules if name.partition(".")[0] == "psdesc"]:
        del sys.modules[name]
    config = _Config(plan.config)
    try:
        module = importlib.import_module("static_model")
        # Only from here on: an import that crashes is the machine's fault.
        faulthandler.enable(os.open(results / CRASH_FILE, os.O_WRONLY | os.O_CREAT), all_threads=False)
        model = module.StaticModel(config)
        feeds, *_ = [model.create_feeds() for _ in range(plan.feed_calls)]
        model.net(feeds)
        _save([_default_programs()], plan.files, results)
    except BaseException as error:
        return {"error": _described(error, folder)}
    outcome: dict[str, Any] = {"slots": _names(feeds), "losses": _names(getattr(model, "_cost", None))}
    if hasattr(model, "create_optimizer"):
        code = getattr(model.create_optimizer, "__code__", None)
        outcome["optimizer_at"] = {"file": code and code.co_filename, "line": code and code.co_firstlineno}
    try:
        outcome["takes_strategy"] = _takes_strategy(model.create_optimizer)
        minimized = _create_optimizer(model, plan.config)
        outcome["distributed"] = bool(minimized)
        _save(minimized or [_default_programs()], plan.files, results)
    except BaseException as error:
        outcome["optimizer_error"] = _described(error, folder)
    files = (getattr(module, "__file__", None) or "<" for module in list(sys.modules.values()))
    return {
        **outcome,
        "attributes": {name: _names(value, texts=True) for name, value in vars(model).items()},
        "sources": sorted({file for file in files if isinstance(file, str) and is_users(file)}),
        "keys": sorted(config.read),
    }


class _Config(dict):  # type: ignore[type-arg]
    """Notes the keys that the model reads."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def get(self, key: Any, default: Any = None) -> Any:
        self.read.add(str(key))
        return super().get(key, default)

    def __getitem__(self, key: Any) -> Any:
        self.read.add(str(key))
        return super().__getitem__(key)


def _takes_strategy(method: Any) -> bool:
    try:
        inspect.signature(method).bind(None)
    except TypeError:
        return False
    return True


def _create_optimizer(model: Any, config: dict[str, Any]) -> list[_Pair]:
    """The programs whose losses `distributed_optimizer` minimized. They stay as fleet would find them."""
    minimized: dict[int, _Pair] = {}

    class DistributedOptimizer:
        """Fleet's, up to where it starts to rewrite the programs for a role."""

        def __init__(self, optimizer: Any, strategy: Any = None) -> None:
            self._optimizer = optimizer

        def __getattr__(self, name: str) -> Any:
            return getattr(self._optimizer, name)

        def minimize(
            self, loss: Any, startup_program: Any = None, parameter_list: Any = None, no_grad_set: Any = None
        ) -> Any:
            if not isinstance(loss, list):
                result = self._optimizer.minimize(loss, startup_program, parameter_list, no_grad_set)
                main, startup = loss.block.program, startup_program or _default_programs()[1]
                minimized.setdefault(id(main), (main, startup))
                return result
            if len(loss) > 1 and (not isinstance(startup_program, list) or len(startup_program) < len(loss)):
                raise ValueError("fleet needs a list with a startup program for each loss")
            for index, each in enumerate(loss):
                startup = None if startup_program is None else startup_program[index]
                self.minimize(
                    each, startup, None if parameter_list is None else parameter_list[index], no_grad_set
                )
            return None, None

    fleet.distributed_optimizer = fleet.fleet.distributed_optimizer = DistributedOptimizer
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = config.get("runner.sync_mode") != "sync"
    if config.get("runner.sync_mode") == "geo" and type(config.get("runner.geo_step")) is int:
        strategy.a_sync_configs = {"k_steps": config["runner.geo_step"]}
    model.create_optimizer(strategy)
    return list(minimized.values())


def _default_programs() -> _Pair:
    return paddle.static.default_main_program(), paddle.static.default_startup_program()


def _save(pairs: list[_Pair], names: tuple[str, str], results: Path) -> None:
    """Each pair in a folder that is named by its index."""
    for index, pair in enumerate(pairs):
        folder = results / str(index)
        folder.mkdir(exist_ok=True)
        for name, program in zip(names, pair):
            (folder / name).write_bytes(program.desc.serialize_to_string())


def _names(variables: object, *, texts: bool = False) -> list[str]:
    if isinstance(variables, (list, tuple)):
        return [name for item in variables for name in _names(item, texts=texts)]
    name = variables if texts and isinstance(variables, str) else getattr(variables, "name", None)
    return [name] if isinstance(name, str) else []


def _described(error: BaseException, folder: Path) -> dict[str, Any]:
    """The error, and the innermost line of the model's folder that led to it."""
    places = places_of(error)
    own = [place for place in places if folder in Path(place[0]).parents and "-packages" not in place[0]]
    file, line = own[0] if own else (None, None)
    return {"cause": summary(error), "is_import": isinstance(error, ImportError), "file": file, "line": line}
