"""What both dialects' fleets have in common. Paddle is reached through `sys.modules`, never imported."""

import abc
import contextlib
import copy
import io
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

from psdesc._base.arguments import Cluster
from psdesc._base.errors import InputError
from psdesc._catalog.tables import Dialect, Mode
from psdesc._descriptors.document import Document
from psdesc._descriptors.job import Descriptors
from psdesc._descriptors.ranks import for_rank
from psdesc._descriptors.reader import bundle, parse_document
from psdesc._descriptors.secrets import REDACTED
from psdesc._live.patches import patch_between
from psdesc._live.rules import PADDLE_REFUSES
from psdesc._live.trainer_hook import override_trainer_desc, trainer_desc_of
from psdesc._program.model import Model
from psdesc._schema.messages import Target
from psdesc._schema.printer import to_text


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
