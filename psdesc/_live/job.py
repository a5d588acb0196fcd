"""The job of this process's fleet. Paddle is reached through `sys.modules`, and never imported."""

import abc
import contextlib
import copy
import io
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

from google.protobuf import text_format

from psdesc._base.arguments import Cluster
from psdesc._base.errors import InputError, cannot_run
from psdesc._catalog.optimizers import FIRST_STEP_ONLY, NEEDS_CODE, SCHEDULERS
from psdesc._catalog.tables import Dialect, Mode
from psdesc._descriptors.descriptors import Descriptors, for_rank
from psdesc._descriptors.document import Document
from psdesc._descriptors.reader import bundle, parse_document
from psdesc._descriptors.secrets import REDACTED
from psdesc._live.rules import PADDLE_REFUSES
from psdesc._live.trainer_hook import override_trainer_desc, patch_between, trainer_desc_of
from psdesc._program.live import fleet_programs, fleet_runtime, rewritten
from psdesc._program.model import Model
from psdesc._program.reader import read_model
from psdesc._schema.messages import Target
from psdesc._schema.printer import to_text
from psdesc._strategy.live import settings_of


class LiveJob(abc.ABC):
    """This process's view of a job, between `minimize` and the start of its role."""

    dialect: ClassVar[Dialect]
    mode: Mode
    cluster: Cluster
    rank: int
    started: bool
    """Whether this role has handed its descriptor to the native side."""
    password: str
    """Of the file system."""
    trainer_programs: list[Any]
    """What this role would give to `train_from_dataset`, in order; empty where it has no TrainerDesc."""

    @abc.abstractmethod
    def model(self) -> Model: ...

    @abc.abstractmethod
    def settings(self) -> dict[str, Any]:
        """The script's strategy, as a strategy file would hold it."""

    @abc.abstractmethod
    def _table_texts(self) -> dict[str, str]:
        """The `PSParameter`s that Paddle would hand over, by their standard file names."""

    @abc.abstractmethod
    def _install_tables(self, descriptors: Descriptors) -> None: ...

    @property
    def target(self) -> Target:
        return "3.3" if sys.modules["paddle"].__version__.startswith("3.") else "2.6"

    def descriptors(self, threads: int) -> Descriptors:
        """What Paddle would run, as rank 0 has it, so that every role is judged alike."""
        with _asking_paddle():
            texts = self._table_texts()
        return self._for_rank_0(texts | self._trainer_texts(threads))

    def with_own_trainers(self, as_written: Descriptors, usual: Descriptors, threads: int) -> Descriptors:
        """Scripts set options on the program that no strategy shows, so only the difference is taken over."""
        own = self._for_rank_0(self._trainer_texts(threads)).trainer_descs
        for document, before, after in zip(own, usual.trainer_descs, as_written.trainer_descs, strict=False):
            patch_between(before.message, after.message).apply(document.message)
        return replace(as_written, trainer_descs=own)

    def _for_rank_0(self, texts: dict[str, str]) -> Descriptors:
        documents = [parse_document(text.encode(), name) for name, text in texts.items()]
        return for_rank(self.on_cluster(bundle(documents)), 0, written_for=self.rank)

    def _trainer_texts(self, threads: int) -> dict[str, str]:
        texts = {}
        with _asking_paddle():
            for index, program in enumerate(self.trainer_programs):
                stem = f"trainer.{index}" if len(self.trainer_programs) > 1 else "trainer"
                options = self._trainer_options(program, index)
                texts[f"{stem}.prototxt"] = str(trainer_desc_of(program, options, threads, str(index)))
        return texts

    def _trainer_options(self, program: Any, index: int) -> dict[str, Any]:
        options = dict(program._fleet_opt or {})
        # `init_worker` is about to add these, in Paddle 2.6 to the first program only.
        if self.mode == "gpubox" and (index == 0 or self.target == "3.3"):
            options |= {"use_ps_gpu": True, "worker_places": []}
        # Which devices a machine has is no part of the job.
        return options | {"worker_places": [0]} if "worker_places" in options else options

    def on_cluster(self, descriptors: Descriptors) -> Descriptors:
        return descriptors.on_cluster(
            self.cluster.servers, self.cluster.trainers, self.cluster.heter_trainers
        )

    def install(self, descriptors: Descriptors) -> None:
        """Make Paddle run `descriptors`, which may be any rank's."""
        own = for_rank(self.on_cluster(descriptors), self.rank)
        self._install_tables(own)
        with _asking_paddle():
            for program, document in zip(self.trainer_programs, own.trainer_descs, strict=False):
                override_trainer_desc(program, to_text(document.message, target=self.target))

    def _text(self, document: Document) -> str:
        """A baseline holds no password, so the script's takes its place."""
        message = copy.deepcopy(document.message)
        if message.fs_client_param.passwd == REDACTED:
            message.fs_client_param.passwd = self.password
        return to_text(message, target=self.target)


@contextlib.contextmanager
def _asking_paddle() -> Iterator[None]:
    """Paddle's generators print and warn at every step, and will again when the role starts."""
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".")
        message = f"Paddle cannot build its descriptors: {type(error).__name__}: {cause}."
        raise InputError(PADDLE_REFUSES.finding(message, fix="See the exception's cause.")) from error


class OnePsJob(LiveJob):
    dialect = "one_ps"

    def __init__(self, runtime: Any) -> None:
        self._runtime, self._pairs = runtime, fleet_programs(runtime)
        self._strategy = runtime.context["user_defined_strategy"]
        roles, heter = runtime.role_maker, runtime.is_heter_ps_mode
        self.cluster = Cluster(
            servers=len(runtime.endpoints),
            trainers=roles._worker_num(),
            heter_trainers=len(roles._get_heter_worker_endpoints()) if heter else 0,
        )
        self.rank = runtime.role_id
        self.started = runtime._server is not None or runtime._send_ctx is not None
        self.password = self._strategy.fs_client_param.passwd
        self.mode = settings_of(self._strategy)["runner"]["sync_mode"]
        if self.mode in ("async", "heter"):
            self.mode = "heter" if heter else "async"
        # A heter trainer runs a pipeline over sections of the program, which no file describes.
        trains = roles._is_worker() and not heter
        self.trainer_programs = [rewritten(main) for main, _ in self._pairs] if trains else []

    def model(self) -> Model:
        return read_model(self._pairs)

    def settings(self) -> dict[str, Any]:
        settings = settings_of(self._strategy)
        settings["runner"]["sync_mode"] = self.mode
        # The TrainerDesc is taken from the program here, whatever classes the strategy names.
        settings.findings = ()
        # The ops show only a scheduler's first rate, and not that there is one.
        scheduler = getattr(self._pairs[0][0], "lr_scheduler", None)
        known = (*SCHEDULERS, *FIRST_STEP_ONLY, *NEEDS_CODE)
        if scheduler is not None:
            name = next(
                (kind.__name__ for kind in type(scheduler).__mro__ if kind.__name__ in known), NEEDS_CODE[0]
            )
            settings["hyper_parameters"]["optimizer"] = {"lr_scheduler": {"class": name}}
        return settings

    def _table_texts(self) -> dict[str, str]:
        builder, texts = self._runtime.ps_desc_builder, {}
        untouched = builder.ps_desc
        try:
            # Each call adds its tables to the builder's one message.
            for role in ("server", "worker"):
                builder.ps_desc = type(untouched)()
                texts[f"{role}.prototxt"] = getattr(builder, f"build_{role}_desc")()
        finally:
            builder.ps_desc = untouched
        return texts

    def _install_tables(self, descriptors: Descriptors) -> None:
        assert descriptors.server and descriptors.worker
        builder = self._runtime.ps_desc_builder
        server, worker = self._text(descriptors.server), self._text(descriptors.worker)
        builder.build_server_desc, builder.build_worker_desc = (lambda: server), (lambda: worker)
        # Paddle's own methods note these on the way: for loading by name, and for geo's barrier.
        tables = descriptors.server_tables
        builder.sparse_table_maps = {
            table.name: table.id for table in tables if table.kind in ("sparse", "geo")
        }
        builder.barrier_table_id = next(
            (t.id for t in tables if t.kind == "barrier"), len(builder.tables) - 1
        )


PSLIB_MODULE = "paddle.incubate.distributed.fleet.parameter_server.pslib"


class PslibJob(LiveJob):
    dialect = "pslib"

    def __init__(self, fleet: Any) -> None:
        self._fleet, self._desc = fleet, fleet._opt_info["fleet_desc"]
        self.mode = "async"
        self.cluster = Cluster(servers=max(1, fleet.server_num()), trainers=fleet.worker_num())
        self.rank = fleet._opt_info["mpi_rank"]
        self.started = hasattr(fleet, "_dist_desc_str")
        self.password = self._desc.fs_client_param.passwd
        self.trainer_programs = list({id(program): program for program in fleet._main_programs}.values())

    def model(self) -> Model:
        return read_model(self.trainer_programs)

    def settings(self) -> dict[str, Any]:
        return {"runner": {"dialect": "pslib"}, "pslib": self._fleet._optimizer._strategy}

    def _table_texts(self) -> dict[str, str]:
        return {"fleet.prototxt": text_format.MessageToString(self._desc)}

    def _install_tables(self, descriptors: Descriptors) -> None:
        assert descriptors.fleet
        # The fleet and every program's `_fleet_opt` hold this one message.
        self._desc.CopyFrom(text_format.Parse(self._text(descriptors.fleet), type(self._desc)()))


def current_job() -> LiveJob:
    """Raises `CannotRunError` unless this process is between `minimize` and the start of its role."""
    pslib = getattr(sys.modules.get(PSLIB_MODULE), "fleet", None)
    job: LiveJob
    if runtime := fleet_runtime():
        job = OnePsJob(runtime)
    elif pslib is not None and pslib._opt_info:
        job = PslibJob(pslib)
    else:
        raise cannot_run(
            "There is no parameter-server job in this process.",
            fix="Call `attach` after `fleet.distributed_optimizer(optimizer, strategy).minimize(loss)`, with "
            "`strategy.a_sync` set, in a process that has a role.",
        )
    if job.started:
        raise cannot_run(
            "This role has already started on Paddle's descriptors.",
            fix="Call `attach` before `fleet.init_server()` and `fleet.init_worker()`.",
        )
    return job
