"""The fleet job of this process as plain data, and putting other descriptors in place of Paddle's.

Paddle is reached through `sys.modules` and never imported, so the host can import this too.
"""

from __future__ import annotations

import base64
import contextlib
import copy
import functools
import io
import sys
import warnings
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

PSLIB_MODULE = "paddle.incubate.distributed.fleet.parameter_server.pslib"
_SET_FOR_EACH_RUN = ("thread_num", "debug", "fetch_config", "thread_barrier")
"""Fields of a TrainerDesc that the dataset and the arguments of `train_from_dataset` set."""
_SET_BY_FLEET = ("fleet_desc", "use_ps_gpu", "worker_places")
"""From the fleet descriptor in force, and from this machine's devices."""


class Snapshot(NamedTuple):
    """What `minimize` left behind. It can travel as JSON."""

    pslib: bool
    version: str
    servers: int
    trainers: int
    heter_trainers: int
    rank: int
    password: str
    """Of the file system."""
    strategy: dict[str, Any]
    """See `plain_strategy`. In PSLib, the script's own dict."""
    scheduler: list[str]
    """The class of the learning rate's scheduler, and its bases."""
    programs: list[list[str]]
    """Each main program and, if it is known, its startup program, in base 64."""
    texts: dict[str, str]
    """Descriptors that Paddle would hand over, by their standard file names."""


class Replacement(NamedTuple):
    """Descriptors to run in place of Paddle's."""

    texts: dict[str, str]
    """The `PSParameter`s, by role."""
    trainer_texts: list[str]
    sparse_ids: dict[str, int]
    barrier_id: int | None


class GeneratorError(Exception):
    """Paddle's own generator raised the exception that caused this."""


def fleet_runtime() -> Any:
    """What `minimize` left behind in a one-PS job, or None."""
    fleet = getattr(sys.modules.get("paddle.distributed.fleet"), "fleet", None)
    runtime = getattr(fleet, "_runtime_handle", None)
    return runtime if hasattr(runtime, "ps_desc_builder") else None


def fleet_programs(runtime: Any) -> list[tuple[Any, Any]]:
    """Each main program with its startup program, as they were before fleet rewrote them for this role."""
    pairs = zip(runtime.context["origin_main_programs"], runtime.context["origin_startup_programs"])
    return list({id(main): (main, startup) for main, startup in pairs}.values())


def rewritten(main: Any) -> Any:
    """The copy of `main` that this role runs. Fleet hangs it on the first block of the original."""
    return main.global_block().program


def serialized(program: Any) -> bytes:
    """A parameter that was frozen after it was made is frozen only in Python."""
    desc = program.desc
    if frozen := [p.name for p in program.all_parameters() if not p.trainable and not p.stop_gradient]:
        desc = type(desc)(desc)
        for name in frozen:
            desc.block(0).find_var(name.encode()).set_stop_gradient(True)
    return bytes(desc.serialize_to_string())


def default_startup_of(main: Any) -> Any:
    """The default startup program if it starts all parameters of `main`, or else None."""
    startup = sys.modules["paddle"].static.default_startup_program()
    if not hasattr(startup, "desc"):
        return None
    block = startup.global_block()
    written = {name for op in block.ops for name in op.output_arg_names}
    fits = all(p.name in written and block.var(p.name).shape == p.shape for p in main.all_parameters())
    return startup if fits else None


def plain_strategy(strategy: Any) -> dict[str, Any]:
    """What a `DistributedStrategy` says about a parameter-server job."""
    trainer = strategy.trainer_desc_configs
    return {
        "a_sync": strategy.a_sync,
        "a_sync_configs": dict(strategy.a_sync_configs),
        "adam_d2sum": strategy.adam_d2sum,
        "trainer": {key: x if isinstance(x, str) else list(x) for key, x in trainer.items()},
        "fs_client": _written(strategy.fs_client_param),
        "tables": [_written(table) for table in strategy.sparse_table_configs],
    }


def _written(message: Any) -> dict[str, Any]:
    """The fields that are set."""
    section: dict[str, Any] = {}
    for field, content in message.ListFields():
        several = hasattr(content, "extend")
        if field.message_type:
            section[field.name] = _columns(content) if several else _written(content)
        elif field.enum_type:
            section[field.name] = field.enum_type.values_by_number[content].name
        else:
            section[field.name] = list(content) if several else content
    return section


def _columns(entries: Any) -> dict[str, Any]:
    """A strategy file gives repeated blocks as a count and one list for each field."""
    names = dict.fromkeys(field.name for entry in entries for field, _ in entry.ListFields())
    return {"num": len(entries), **{name: [getattr(entry, name) for entry in entries] for name in names}}


@contextlib.contextmanager
def _asking_paddle() -> Iterator[None]:
    """Paddle's generators print and warn at every step, and will again when the role starts."""
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Exception as error:
        raise GeneratorError(f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}") from error


def trainer_file(index: int, programs: int) -> str:
    return f"trainer.{index}.prototxt" if programs > 1 else "trainer.prototxt"


class FleetJob:
    """A job between `minimize` and the start of its role."""

    started: bool
    """Whether this role has handed its descriptor to the native side."""
    pairs: list[tuple[Any, Any]]
    trainer_programs: list[Any]
    """What this role would give to `train_from_dataset`, in order; empty where it has no TrainerDesc."""

    def snapshot(self, *, tables: bool, trainers: bool) -> Snapshot:
        """With the descriptors of the `tables` and of the `trainers`, if asked. Raises `GeneratorError`."""
        texts = {**(self.table_texts() if tables else {}), **(self.trainer_texts() if trainers else {})}
        scheduler = getattr(self.pairs[0][0], "lr_scheduler", None)
        return Snapshot(
            version=sys.modules["paddle"].__version__,
            scheduler=[] if scheduler is None else [kind.__name__ for kind in type(scheduler).__mro__],
            programs=[
                [base64.b64encode(serialized(each)).decode() for each in pair if each is not None]
                for pair in self.pairs
            ],
            texts=texts,
            **self._facts(),
        )

    def trainer_texts(self) -> dict[str, str]:
        texts, count = {}, len(self.trainer_programs)
        with _asking_paddle():
            for index, program in enumerate(self.trainer_programs):
                options = self._trainer_options(program, index)
                if "worker_places" in options:  # which devices a machine has is no part of the job
                    options["worker_places"] = [0]
                texts[trainer_file(index, count)] = str(_trainer_desc_of(program, options, str(index)))
        return texts

    def install(self, replacement: Replacement) -> None:
        self._install_tables(replacement)
        with _asking_paddle():
            for program, text in zip(self.trainer_programs, replacement.trainer_texts):
                _override_trainer_desc(program, text)

    def _trainer_options(self, program: Any, index: int) -> dict[str, Any]:
        return dict(program._fleet_opt or {})

    def table_texts(self) -> dict[str, str]:
        raise NotImplementedError

    def _facts(self) -> dict[str, Any]:
        raise NotImplementedError

    def _install_tables(self, replacement: Replacement) -> None:
        raise NotImplementedError


class OnePsJob(FleetJob):
    def __init__(self, runtime: Any) -> None:
        self._runtime, self.pairs = runtime, fleet_programs(runtime)
        self.started = runtime._server is not None or runtime._send_ctx is not None
        # A heter trainer runs a pipeline over sections of the program, which no file describes.
        trains = runtime.role_maker._is_worker() and not runtime.is_heter_ps_mode
        self.trainer_programs = [rewritten(main) for main, _ in self.pairs] if trains else []

    def _facts(self) -> dict[str, Any]:
        runtime = self._runtime
        roles, strategy = runtime.role_maker, runtime.context["user_defined_strategy"]
        return {
            "pslib": False,
            "servers": len(runtime.endpoints),
            "trainers": roles._worker_num(),
            "heter_trainers": len(roles._get_heter_worker_endpoints()) if runtime.is_heter_ps_mode else 0,
            "rank": runtime.role_id,
            "password": strategy.fs_client_param.passwd,
            "strategy": plain_strategy(strategy),
        }

    def _trainer_options(self, program: Any, index: int) -> dict[str, Any]:
        options = super()._trainer_options(program, index)
        # `init_worker` is about to add these, in Paddle 2.6 to the first program only.
        if self._runtime.context["use_ps_gpu"] and (not index or sys.modules["paddle"].__version__ >= "3"):
            options.update(use_ps_gpu=True, worker_places=[])
        return options

    def table_texts(self) -> dict[str, str]:
        builder, texts = self._runtime.ps_desc_builder, {}
        untouched = builder.ps_desc
        try:
            # Each call adds its tables to the builder's one message.
            for role in ("server", "worker"):
                builder.ps_desc = type(untouched)()
                with _asking_paddle():
                    texts[f"{role}.prototxt"] = getattr(builder, f"build_{role}_desc")()
        finally:
            builder.ps_desc = untouched
        return texts

    def _install_tables(self, replacement: Replacement) -> None:
        builder = self._runtime.ps_desc_builder
        builder.build_server_desc = lambda: replacement.texts["server"]
        builder.build_worker_desc = lambda: replacement.texts["worker"]
        # Paddle's own methods note these on the way: for loading by name, and for geo's barrier.
        builder.sparse_table_maps = replacement.sparse_ids
        barrier = replacement.barrier_id
        builder.barrier_table_id = len(builder.tables) - 1 if barrier is None else barrier


class PslibJob(FleetJob):
    def __init__(self, fleet: Any) -> None:
        self._fleet, self._desc = fleet, fleet._opt_info["fleet_desc"]
        self.started = hasattr(fleet, "_dist_desc_str")
        self.trainer_programs = list({id(program): program for program in fleet._main_programs}.values())
        self.pairs = [(main, default_startup_of(main)) for main in self.trainer_programs]

    def _facts(self) -> dict[str, Any]:
        return {
            "pslib": True,
            "servers": max(1, self._fleet.server_num()),
            "trainers": self._fleet.worker_num(),
            "heter_trainers": 0,
            "rank": self._fleet._opt_info["mpi_rank"],
            "password": self._desc.fs_client_param.passwd,
            "strategy": self._fleet._optimizer._strategy,
        }

    def table_texts(self) -> dict[str, str]:
        return {"fleet.prototxt": _text_format().MessageToString(self._desc)}

    def _install_tables(self, replacement: Replacement) -> None:
        # The fleet and every program's `_fleet_opt` hold this one message.
        self._desc.CopyFrom(_text_format().Parse(replacement.texts["fleet"], type(self._desc)()))


def current_job() -> FleetJob | None:
    if runtime := fleet_runtime():
        return OnePsJob(runtime)
    pslib = getattr(sys.modules.get(PSLIB_MODULE), "fleet", None)
    return PslibJob(pslib) if pslib is not None and pslib._opt_info else None


# The TrainerDesc, which Paddle builds anew in each `train_from_dataset`.


class Patch(NamedTuple):
    names: list[str]
    """The top-level fields that differ."""
    values: Any

    def apply(self, message: Any) -> None:
        for name in self.names:
            message.ClearField(name)
        message.MergeFrom(self.values)


def patch_between(before: Any, after: Any, *, without: Container[str] = ()) -> Patch:
    patch = Patch([], copy.deepcopy(after))
    old, new = ({field.name: content for field, content in each.ListFields()} for each in (before, after))
    for name in after.DESCRIPTOR.fields_by_name:
        if name in without or old.get(name) == new.get(name):
            patch.values.ClearField(name)
        else:
            patch.names.append(name)
    return patch


def fit_trainer_desc(desc: Any, threads: int, program_id: str) -> None:
    desc.thread_num = threads
    if desc.pull_dense_param.HasField("device_num"):
        desc.pull_dense_param.device_num = threads
    for config in desc.downpour_param.program_config:
        config.program_id = program_id


def _text_format() -> Any:
    """Paddle has imported it. An earlier import would fix protobuf's implementation before Paddle does."""
    from google.protobuf import text_format

    return text_format


def _factory() -> Any:
    return sys.modules["paddle.base.trainer_factory"].TrainerFactory


def _trainer_desc_of(program: Any, options: Any, program_id: str) -> Any:
    """Paddle's own message, as its executor builds it for one thread and no fetch list."""
    trainer = _factory()()._create_trainer(options)
    trainer._set_thread_barrier(program._is_distributed)
    trainer._set_program(program)
    trainer._set_thread(1)
    trainer._set_debug(False)
    trainer._set_fetch_var_and_info([], [], 100)
    trainer._set_infer(False)
    trainer._gen_trainer_desc()
    fit_trainer_desc(trainer.proto_desc, 1, program_id)
    return trainer.proto_desc


def _override_trainer_desc(program: Any, text: str) -> None:
    """Only fields that differ now are overridden, so a dump path that the script sets later still counts.

    Other programs, and inference, which must not push, keep Paddle's descriptor.
    """
    paddles = _trainer_desc_of(program, program._fleet_opt, str(id(program)))
    wanted = _text_format().Parse(text, type(paddles)())
    fit_trainer_desc(wanted, 1, str(id(program)))
    patch = patch_between(paddles, wanted, without=_SET_FOR_EACH_RUN + _SET_BY_FLEET)
    if not patch.names:
        return
    create = _factory()._create_trainer

    @functools.wraps(create)
    def create_trainer(*arguments: Any, **keywords: Any) -> Any:
        trainer = create(*arguments, **keywords)
        generate = trainer._gen_trainer_desc

        def generate_and_patch() -> None:
            generate()
            if trainer._program is program and not trainer._infer:
                patch.apply(trainer.proto_desc)
                fit_trainer_desc(trainer.proto_desc, trainer.proto_desc.thread_num, str(id(program)))

        trainer._gen_trainer_desc = generate_and_patch
        return trainer

    _factory()._create_trainer = create_trainer
