"""Hooks on fleet's loads and saves, for `attach` as a call and as a prefix. None runs for a batch.

The host imports this too, so Paddle is reached only once the hooks are in place.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from psdesc._core.catalog.paths import PATCH_MODE, REMOTE_PREFIXES
from psdesc._guest.live import fleet_programs, rewritten
from psdesc._guest.script.journal import here

Step = Literal["before_load", "before_save", "after_save"]


class TrainingPass(NamedTuple):
    """What shows of a program only once it trains."""

    program: int
    trainer_desc: str
    data_feed: str
    prefixes: list[str]


class CheckpointCall(NamedTuple):
    """A load or a save. It can travel as JSON."""

    name: str
    """Of fleet's function."""
    path: str
    mode: int = 0
    tables: list[int | str] | None = None
    """By id or by name, if the script picks some."""
    at: tuple[str, int | None] | None = None
    """The script's line."""
    cwd: str = ""
    servers: list[str] | None = None
    """The endpoints of the processes that read or write the tables. None if this one does."""
    environment: dict[str, str] | None = None
    """For the Hadoop client."""
    passes: Sequence[TrainingPass] = ()
    """The first of each program."""


Listener = Callable[[Step, CheckpointCall], None]


def watch(runtime: Any, listener: Listener) -> CheckpointHooks:
    """Tells `listener` of each load and save, in place of any earlier one. It refuses a load by raising."""
    if not hasattr(runtime, "_psdesc_hooks"):
        runtime._psdesc_hooks = CheckpointHooks(runtime)
    hooks: CheckpointHooks = runtime._psdesc_hooks
    hooks.listener = listener
    return hooks


def _around(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *given, **named: hook(original, *given, **named)))


def _persistables(executor: Any, dirname: Any, main_program: Any = None, mode: Any = 0) -> tuple[Any, ...]:
    return "save_persistables", dirname, mode


def _inference(executor: Any, dirname: Any, *rest: Any) -> tuple[Any, ...]:
    """Fleet gives all arguments by position, and the mode last."""
    return "save_inference_model", dirname, rest[-1]


def _one_table(table_id: Any, path: Any, mode: Any) -> tuple[Any, ...]:
    return "save_one_table", path, mode, [table_id]


_SAVES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "_save_persistables": _persistables,
    "_save_inference_model": _inference,
    "_save_one_table": _one_table,
}
"""The runtime's methods that write tables, each with what reads its arguments."""


class CheckpointHooks:
    listener: Listener

    def __init__(self, runtime: Any) -> None:
        self._runtime, self._client = runtime, runtime._worker
        self._refusal: Exception | None = None
        self._passes: dict[int, TrainingPass] = {}
        self._starting: tuple[Any, Any] | None = None
        """The program and the dataset of the pass that is under way."""
        self._unfinished: CheckpointCall | None = None
        # Loads are judged between fleet's barriers, where the other trainers have brought what they fetch.
        runtime._worker = _Client(self._client, self._before_load)
        _around(runtime, "_ps_inference_load_inference_model", self._load_inference_model)
        _around(runtime, "_init_server", self._init_server)
        for method, read in _SAVES.items():
            _around(runtime, method, functools.partial(self._save, read))
        _around(runtime, "_check_save_pre_patch_done", self._wait_for_patch)
        paddle = sys.modules["paddle"]
        _around(paddle.static.Executor, "train_from_dataset", self._train)
        _around(paddle.framework.core.Executor, "init_for_dataset", self._init_for_dataset)

    def _call(self, name: str, path: Any, mode: Any, tables: Any = None) -> CheckpointCall | None:
        """None for arguments that Paddle is about to refuse."""
        if not isinstance(path, str) or not hasattr(mode, "__index__"):
            return None
        holds_tables = name == "init_server" or self._runtime.context["use_ps_gpu"]
        return CheckpointCall(
            name,
            path,
            int(mode),
            None if tables is None else [int(t) if hasattr(t, "__index__") else str(t) for t in tables],
            here(),
            os.getcwd(),  # noqa: PTH109
            None if holds_tables else list(self._runtime.endpoints),
            dict(os.environ) if path.startswith(REMOTE_PREFIXES) or "$" in path or "~" in path else None,
            list(self._passes.values()),
        )

    def _before_load(self, *arguments: Any) -> None:
        if call := self._call(*arguments):
            try:
                self.listener("before_load", call)
            except Exception as error:
                self._refusal = error
                raise
            self._refusal = None

    def _require_model(self) -> None:
        """A script that catches a refusal may load something else, but must not go on without a model."""
        if self._refusal:
            raise self._refusal

    def _load_inference_model(self, original: Any, dirname: Any, mode: Any = 0, *rest: Any) -> Any:
        self._before_load("load_inference_model", dirname, mode)
        judging, self._runtime._worker = self._runtime._worker, self._client  # it loads table by table
        try:
            return original(dirname, mode, *rest)
        finally:
            self._runtime._worker = judging

    def before_init_server(self, dirname: Any = None, var_names: Any = None, **_: Any) -> None:
        if isinstance(dirname, (str, os.PathLike)) and dirname and (var_names is None or var_names):
            # As Paddle does, which also takes a slash from `hdfs://host`.
            self._before_load("init_server", os.path.normpath(dirname), 0, var_names)

    def _init_server(self, original: Any, *given: Any, **named: Any) -> Any:
        self.before_init_server(*given, **named)
        return original(*given, **named)

    def _save(self, read: Callable[..., tuple[Any, ...]], original: Any, *given: Any, **named: Any) -> Any:
        self._require_model()
        call = self._call(*read(*given, **named)) if self._runtime.role_maker._is_first_worker() else None
        if call:
            self.listener("before_save", call)
        result = original(*given, **named)
        if call and call.mode == PATCH_MODE:
            self._unfinished = call
        elif call:
            self.listener("after_save", call)
        return result

    def _wait_for_patch(self, original: Any) -> Any:
        result = original()
        call, self._unfinished = self._unfinished, None
        if call:
            self.listener("after_save", call)
        return result

    def _train(self, original: Any, executor: Any, *given: Any, **named: Any) -> Any:
        self._require_model()
        arguments = {**dict(zip(("program", "dataset"), given)), **named}
        program = arguments.get("program") or sys.modules["paddle"].static.default_main_program()
        self._starting = program, arguments.get("dataset")
        try:
            return original(executor, *given, **named)
        finally:
            self._starting = None

    def _init_for_dataset(self, original: Any, executor: Any, desc: Any, data: bytes, *rest: Any) -> Any:
        """Here a pass hands its TrainerDesc over."""
        if self._starting:
            with contextlib.suppress(Exception):  # a record without the slots is no reason to end a job
                self._note_pass(*self._starting, data)
        return original(executor, desc, data, *rest)

    def _note_pass(self, program: Any, dataset: Any, data: bytes) -> None:
        from paddle.base.proto.trainer_desc_pb2 import TrainerDesc

        for index, (main, _) in enumerate(fleet_programs(self._runtime)):
            if index not in self._passes and program in (main, rewritten(main)):
                prefixes = [key for key in ("parse_ins_id", "parse_content") if getattr(dataset, key, False)]
                texts = str(TrainerDesc.FromString(data)), str(dataset.proto_desc)
                self._passes[index] = TrainingPass(index, *texts, prefixes)


class _Client:
    """Stands for the native client, whose objects take no hooks."""

    def __init__(self, native: Any, before_load: Callable[..., None]) -> None:
        self._native, self._before_load = native, before_load

    def __getattr__(self, name: str) -> Any:
        return getattr(self._native, name)

    def load_model(self, path: Any, mode: Any) -> Any:
        self._before_load("load_model", path, mode)
        return self._native.load_model(path, mode)

    def load_one_table(self, table_id: Any, path: Any, mode: Any) -> Any:
        self._before_load("load_one_table", path, mode, [table_id])
        return self._native.load_one_table(table_id, path, mode)
