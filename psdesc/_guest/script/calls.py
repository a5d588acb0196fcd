"""Noting what a script asks of Paddle. Descriptors and paths are taken where Python hands them over."""

from __future__ import annotations

import atexit
import contextlib
import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import paddle
from paddle.base.proto.trainer_desc_pb2 import TrainerDesc

from psdesc._core.catalog.ops import SEND, SERVED_PULL, SERVED_PUSH
from psdesc._guest import live
from psdesc._guest.script import datasets, loops, role, saves, servers
from psdesc._guest.script.inference import InferenceWatch
from psdesc._guest.script.journal import ask, here, record, settings
from psdesc._guest.script.learning import PassWatch, dense_names, local_values, movement
from psdesc._guest.script.remote import HADOOP_HOME, local_path
from psdesc._guest.script.startup import record_error
from psdesc._processes.events import role_file

_RUNTIME_CALLS = {
    "_init_server": "init_server",
    "_run_server": "run_server",
    "_init_worker": "init_worker",
    "_stop_worker": "stop_worker",
    "_save_persistables": "save_persistables",
    "_save_inference_model": "save_inference_model",
    "_save_dense_params": "save_dense_params",
    "_save_one_table": "save_one_table",
    "_save_cache_model": "save_cache_model",
    "_load_persistables": "load_model",
    "_load_inference_model": "load_inference_model",
    "_load_one_table": "load_one_table",
    "_save_cache_table": "save_cache_table",
    "_shrink": "shrink",
}
"""The methods of the one-PS runtime, each with the call of `fleet` that leads there."""
_LOADS = ("load_model", "load_inference_model", "load_one_table")
_TABLE_CALLS = {
    "save_all_model": ("save", "path", "mode"),
    "save_one_model": ("save", "table", "path", "mode"),
    "save_cache": ("cache", "table", "path", "mode"),
    "cache_shuffle": ("cache", "table", "path", "mode", "threshold"),
    "load_model": ("load", "path", "mode"),
    "load_one_table": ("load", "table", "path", "mode"),
    "load_sparse": ("load", "path", "mode", "table"),
}
"""The native methods that take a checkpoint's path: what each does, and its arguments."""


def _around(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """`hook` gets the original method first. A method that this release lacks is passed over."""
    if original := getattr(owner, name, None):
        setattr(
            owner, name, functools.wraps(original)(lambda *given, **named: hook(original, *given, **named))
        )


class _Script:
    def __init__(self) -> None:
        self._speaks = settings().role.endswith(" 0")
        """Whether it hands over what all roles of its kind have."""
        self._thread = threading.local()
        self._described: set[str] = set()
        self._unchecked = False
        """A checkpoint was saved or loaded, and the host has not looked at it yet."""
        self._pass: tuple[Any, bool] | None = None
        """The program of the latest pass, and whether it only infers."""
        self._watches: list[PassWatch] = []
        self._step_starts: dict[int, Any] = {}
        self._steps = 0
        self._inference = InferenceWatch()

    @contextlib.contextmanager
    def _call(self, name: str, **fields: Any) -> Iterator[None]:
        """Only the outermost call is the script's."""
        if getattr(self._thread, "in_call", False):
            yield
            return
        self._thread.in_call = True
        record("call", name=name, at=here(), **fields)
        try:
            yield
        except Exception as error:
            record_error(error, call=name)
            raise
        else:
            if self._unchecked:  # before the script goes on to move or delete it
                self._unchecked = False
                ask()
        finally:
            self._thread.in_call = False
            record("return", name=name)

    def noting(self, name: str) -> Callable[..., Any]:
        def hook(original: Any, *given: Any, **named: Any) -> Any:
            with self._call(name, **self._details(name, given, named)):
                if name == "init_worker" and settings().role.startswith("trainer"):
                    servers.wait_for(given[0].endpoints)
                if name in _LOADS:
                    self._inference.before_a_load(given[0])
                return original(*given, **named)

        return hook

    @staticmethod
    def _details(name: str, given: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        if name == "init_server":
            return {
                "path": named.get("dirname", (*given, None)[1]),
                "var_names": named.get("var_names", (*given, None, None)[2]),
            }
        if name == "init_worker":
            scopes = named.get("scopes") or (*given, None)[1] or [paddle.static.global_scope()]
            parameters = given[0].origin_main_programs[0].all_parameters()
            find = getattr(scopes[0], "find_var", bool)  # what is no scope is for Paddle to refuse
            return {
                "unstarted": not any(find(parameter.name) for parameter in parameters),
                "global_scope": all(scope is paddle.static.global_scope() for scope in scopes),
                "gloo": given[0].role_maker._gloo._is_initialized,
            }
        return {}

    def minimize(self, original: Any, *given: Any, **named: Any) -> Any:
        with self._call("minimize"):
            result = original(*given, **named)
        if runtime := live.fleet_runtime():
            snapshot = live.OnePsJob(runtime).snapshot(tables=False, trainers=False) if self._speaks else None
            record("job", snapshot=snapshot, at=here())
        return result

    def describe(self, file: str, text: str) -> None:
        if self._speaks and file not in self._described:
            self._described.add(file)
            record("descriptor", file=file, text=text)

    def describe_the_rest(self) -> None:
        """As the script ends: what it would have handed over, had it got so far."""
        runtime = live.fleet_runtime()
        if not runtime or not self._speaks or self._described - {"worker.prototxt"}:
            return
        job = live.OnePsJob(runtime)
        with contextlib.suppress(live.GeneratorError):
            for file, text in {
                **({} if self._described else job.table_texts()),
                **job.trainer_texts(),
            }.items():
                record("descriptor", file=file, text=text, unused=True)

    def handing_over(self, file: str) -> Callable[..., Any]:
        def hook(original: Any, wrapper: Any, text: str, *rest: Any) -> Any:
            self.describe(file, text)
            role_file(Path(settings().folder), settings().role, "prototxt").write_text(text)  # for a reload
            return original(wrapper, text, *rest)

        return hook

    def table_call(self, original: Any, wrapper: Any, *given: Any) -> Any:
        verb, *names = _TABLE_CALLS[original.__name__]
        arguments = dict(zip(names, given))
        shown = arguments.get("path")
        if not isinstance(shown, str):
            return original(wrapper, *given)
        arguments["path"] = local_path(shown, reading=verb == "load")
        if settings().listing_s:
            if verb != "load":  # the script may put files of its own there
                Path(arguments["path"]).mkdir(parents=True, exist_ok=True)
            return 0
        if verb != "cache" and (self._speaks or settings().role.startswith("trainer")):
            self._unchecked = True
            fields = {**arguments, "path": os.path.realpath(arguments["path"])}
            record(verb, **fields, shown=shown, cwd=str(Path.cwd()), at=here())
        return original(wrapper, *arguments.values())

    def run_from_dataset(self, original: Any, *given: Any, **named: Any) -> Any:
        arguments = inspect.signature(original).bind(*given, **named).arguments
        infer, dataset = arguments.get("is_infer", False), arguments.get("dataset", object())
        loops.count_work(loops.PASS)
        known = datasets.dataset_of(dataset.dataset) if hasattr(dataset, "dataset") else None
        fed = known.before_a_pass(in_memory="InMemory" in dataset.proto_desc.name) if known else {}
        threads = arguments.get("thread") or getattr(dataset, "thread_num", None)
        program = arguments.get("program") or paddle.static.default_main_program()
        self._pass, self._watches = (program, infer), []
        name = "infer_from_dataset" if infer else "train_from_dataset"
        with self._call(name, threads=threads):
            if known:
                record("feeding", at=here(), **fed)
            # Paddle would race with its own threads here, so the finding goes by the calls alone.
            if fed.get("memory") in ("released", "preloading"):
                return None
            if known and settings().listing_s:
                return None if fed["memory"] else dataset._prepare_to_run()
            result = original(*given, **named)
            if infer and (runtime := live.fleet_runtime()):
                self._inference.after_inference(runtime, program)
            elif known and not infer:
                seen = self._watches.pop().seen() if self._watches else {}
                record(
                    "pass",
                    at=here(),
                    output_prefix=known.output_prefix,
                    pushes=_pushes(program),
                    **fed,
                    **seen,
                )
        return result

    def init_for_dataset(
        self, original: Any, executor: Any, desc: Any, data: bytes, scope: Any, *rest: Any
    ) -> Any:
        runtime = live.fleet_runtime()
        if self._pass and not self._pass[1] and runtime and runtime._send_ctx is not None:
            program, pairs = self._pass[0], live.fleet_programs(runtime)
            index = _index_of(program, pairs)
            if index is not None:
                self.describe(live.trainer_file(index, len(pairs)), str(TrainerDesc.FromString(data)))
                if not runtime.context["use_ps_gpu"] and not runtime.is_heter_ps_mode:
                    self._watches = [PassWatch(runtime, pairs[index][0], program, scope)]
                    desc = self._watches[0].desc
        return original(executor, desc, data, scope, *rest)

    def run(self, original: Any, *given: Any, **named: Any) -> Any:
        """`Executor.run`, in which a script may train step by step."""
        if getattr(self._thread, "in_call", False):
            return original(*given, **named)
        program = named.get("program", (*given, None)[1]) or paddle.static.default_main_program()
        program, runtime = getattr(program, "_program", program), live.fleet_runtime()
        computes = named.get("feed") or named.get("fetch_list") or given[2:]
        if computes or _pushes(program):
            loops.count_work(1)
        if computes and runtime and not _pushes(program):
            result = original(*given, **named)
            self._inference.after_inference(runtime, program)
            return result
        if self._steps > loops.PASS or not runtime or not _pushes(program):
            return original(*given, **named)
        pairs, scope = live.fleet_programs(runtime), named.get("scope") or paddle.static.global_scope()
        origin = pairs[_index_of(program, pairs) or 0][0]
        names = {} if runtime._send_ctx is None else dense_names(runtime, origin)
        for table_id in names.keys() - self._step_starts.keys():
            self._step_starts[table_id] = local_values(scope, names[table_id])
        with self._call("Executor.run"):
            result = original(*given, **named)
        self._steps += 1
        moved = [movement(str(i), self._step_starts[i], local_values(scope, names[i])) for i in names]
        record("step", at=here(), movements=moved)
        return result


def _pushes(program: Any) -> bool:
    ops = program.global_block().ops if hasattr(program, "_fleet_opt") else ()
    return any(op.type in (SEND, SERVED_PUSH) for op in reversed(ops))


def _index_of(program: Any, pairs: list[tuple[Any, Any]]) -> int | None:
    """Which of the job's programs it is. With one program, a clone counts too."""
    found = (
        index for index, (main, _) in enumerate(pairs) if program is main or program is live.rewritten(main)
    )
    return next(found, 0 if len(pairs) == 1 and hasattr(program, "_fleet_opt") else None)


def _restoring(original: Any, *given: Any, **named: Any) -> Any:
    record("restore", at=here())
    return original(*given, **named)


def _note_restores() -> None:
    """The calls with which a script sets a trainer's weights itself."""
    static = paddle.static
    for owner, names in (
        (static, ("load", "load_vars", "set_program_state", "deserialize_persistables")),
        (static.io, ("load_vars",)),
        (static.Program, ("set_state_dict",)),
        (static.Variable, ("set_value",)),
        (paddle.distributed.io, ("load_persistables",)),
    ):
        for name in names:
            _around(owner, name, _restoring)


def _local_hadoop(original: Any, client: Any, *given: Any, **named: Any) -> None:
    original(client, *given, **named)
    stand_in = Path(settings().folder, HADOOP_HOME, "bin/hadoop")
    client._base_cmd = client._base_cmd.replace(client.pre_commands[0], str(stand_in), 1)


def install() -> None:
    """Right after Paddle is imported."""
    core, modules = paddle.framework.core, sys.modules
    has_servers = hasattr(core, "DistFleetWrapper") and SERVED_PULL in core.get_all_op_names()
    record(
        "paddle", version=paddle.__version__, has_servers=has_servers, has_gpu=paddle.is_compiled_with_cuda()
    )
    if not has_servers:
        return
    script = _Script()
    servers.install()
    role.install()
    _around(paddle.static, "save_inference_model", script.noting("paddle.static.save_inference_model"))
    loops.ON_LEAVING.append(datasets.finish_preloads)
    one_ps = modules["paddle.distributed.ps.the_one_ps"].TheOnePSRuntime
    for method in saves.CALLS:
        _around(one_ps, method, saves.watching)
    for method, name in _RUNTIME_CALLS.items():
        _around(one_ps, method, script.noting(name))
    for method in ("init", "barrier", "all_reduce", "all_gather"):
        gloo = modules["paddle.distributed.fleet.base.role_maker"].Gloo
        _around(gloo, method, script.noting("fleet.init" if method == "init" else method))
    _around(paddle.distributed.fleet.Fleet, "minimize", script.minimize)
    _around(paddle.optimizer.Optimizer, "minimize", script.noting("Optimizer.minimize"))
    _around(paddle.static.Executor, "_run_from_dataset", script.run_from_dataset)
    _around(paddle.static.Executor, "run", script.run)
    _around(core.Executor, "init_for_dataset", script.init_for_dataset)
    _around(core.DistFleetWrapper, "init_server", script.handing_over("server.prototxt"))
    _around(core.DistFleetWrapper, "init_worker", script.handing_over("worker.prototxt"))
    for method in _TABLE_CALLS:
        _around(core.DistFleetWrapper, method, script.table_call)
    for method, hook in datasets.HOOKS.items():
        _around(core.Dataset, method, hook)
    for method in ("load_into_memory", "wait_preload_done", "global_shuffle"):
        _around(core.Dataset, method, script.noting(method))
    _around(modules["paddle.distributed.fleet.utils.fs"].HDFSClient, "__init__", _local_hadoop)
    _note_restores()
    atexit.register(script.describe_the_rest)
