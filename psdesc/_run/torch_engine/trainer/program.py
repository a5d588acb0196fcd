"""One program, ready to be trained: its network, its trainer and this trainer's batches."""

import math
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from psdesc._core.arguments import DEFAULT_STEPS
from psdesc._core.catalog.ops import DATA_NORM_SUFFIXES
from psdesc._core.catalog.tables import DOUBLE_DENSE_TABLE, TRAINER_SIDE_MODES
from psdesc._core.catalog.workers import TAG_VARIABLE
from psdesc._core.errors import CannotRunError, cannot_run
from psdesc._core.findings import Finding, Location
from psdesc._job.trainer import Trainer
from psdesc._model.rules import DATA_LINE
from psdesc._processes.reporter import RoleError
from psdesc._run.data.batches import Batch, Samples, batch_size
from psdesc._run.data.synthetic import synthetic_data
from psdesc._run.job import SmokeJob
from psdesc._run.length import SHORT_STEPS, long_run_batches
from psdesc._run.networks import build_network
from psdesc._run.networks.compiler import OpFailedError
from psdesc._run.networks.network import Feed
from psdesc._run.networks.ops.tables import RowRequest
from psdesc._run.torch_engine.links import Link
from psdesc._run.torch_engine.tables.base import require_known_fields
from psdesc._run.torch_engine.trainer.bundles import bundles_of, is_trained
from psdesc._run.torch_engine.trainer.gradient_ops import GradientOps
from psdesc._run.torch_engine.trainer.id_index import IdIndexes

_BATCHES, _MOST_BATCHES = 10, 20
"""A trainer goes round so many, by default and for given steps."""


class PreparedProgram:
    def __init__(self, job: SmokeJob, index: int, link: Link, device: torch.device) -> None:
        self.program = program = job.model.programs[index]
        self.trainer = trainer = _runnable_trainer(job, index)
        counts = [name for use in trainer.sparse.values() for name in (use.show, use.click) if name]
        watch = {*counts, TAG_VARIABLE} if trainer.tags else set(counts)
        self.bundles = bundles_of(job, trainer.sparse)
        self.bundle_of = {name: first for first, bundle in self.bundles.items() for name in bundle}
        self.network = build_network(
            program, self.bundle_of, skip_ops=list(trainer.block.message.skip_ops), watch=watch
        )
        self.indexes = IdIndexes(trainer.sparse)
        self.batch_size = batch_size(program, job.batch_size)
        self.trained = [name for name in program.trained if name not in trainer.sparse]
        """The dense variables that get a gradient."""
        self.trained_tables = [name for name in trainer.sparse if is_trained(program, name)]
        self._data, self._link, self._device = job.data[index], link, device
        self._few_until = SHORT_STEPS if job.steps else DEFAULT_STEPS
        """A healthy loss falls soon on a few batches. A longer run goes on with others, as a launch does."""
        self._made: list[Mapping[str, Feed]] = []
        self.batches = [self._nth(n) for n in range(min(job.steps, _MOST_BATCHES) if job.steps else _BATCHES)]
        """Those that a short run goes round. The loss is compared on them."""

    @property
    def is_straight(self) -> bool:
        """Whether every batch, on every trainer, pulls and pushes the same tables in the same order."""
        return self.program.module is None and len(self.program.blocks) == 1

    def _nth(self, index: int) -> Mapping[str, Feed]:
        while len(self._made) <= index:
            number = len(self._made) * self._link.trainers + self._link.rank
            self._made.append(self.network.feeds(self._data.batch(self.batch_size, number), self._device))
        return self._made[index]

    def batch(self, step: int) -> Mapping[str, Feed]:
        few = len(self.batches)
        count = few if step < self._few_until else max(few, long_run_batches(self.batch_size))
        return self._nth(step % count)

    def _zero_rows(self, requests: Sequence[RowRequest]) -> list[Tensor]:
        widths = (self.program.variables[each.lookups[0].table].shape[-1] for each in requests)
        return [
            torch.zeros(len(x.ids), n, device=x.ids.device) for x, n in zip(requests, widths, strict=True)
        ]

    @torch.no_grad()
    def guess_loss(self, values: Mapping[str, Tensor]) -> float:
        """See `LossHistory.guess`. What is no weight comes from `values`."""
        variables, zeroed = self.program.variables, dict(values)
        for name in values.keys() & variables.keys():
            if variables[name].is_parameter and not name.endswith(DATA_NORM_SUFFIXES):
                zeroed[name] = torch.zeros_like(values[name])
        try:
            losses = [self.network.losses(x, zeroed, self._zero_rows, measuring=True) for x in self.batches]
        except (OpFailedError, CannotRunError):  # an op that takes no zeros, such as a matrix's inverse
            return math.nan
        return float(torch.stack([loss for each in losses for loss in each]).cpu().double().sum()) / len(
            losses
        )

    def faulty_line(self, values: Mapping[str, Tensor], seed: int) -> Finding | None:
        """After an op has failed: the line of the user's data that is to blame, if other samples run."""
        data, size = self._data, self.batch_size

        def failure(batch: Batch) -> Finding | None:
            try:
                self.network.losses(
                    self.network.feeds(batch, self._device), {**values}, self._zero_rows, measuring=True
                )
            except OpFailedError as error:
                return error.findings[0]
            return None

        if not isinstance(data, Samples):
            return None
        numbers = (n * self._link.trainers + self._link.rank for n in range(len(self._made)))
        lines = next((each for n in numbers if failure(data.batch_of(each := data.lines(size, n)))), [])
        alone = {line: failure(data.batch_of([line] * size)) for line in lines}
        if not lines or (all(alone.values()) and failure(synthetic_data(self.program, seed).batch(size, 0))):
            return None
        line = next((line for line in lines if alone[line]), lines[0])
        cause = alone[line] or failure(data.batch_of(lines))
        assert cause
        what = "this line" if alone[line] else f"the {size} lines from here on as one batch"
        op_at = f" It is in {cause.file}, line {cause.line}." if cause.line else ""
        message = f"The program cannot take {what}. {cause.message}{op_at}"
        return DATA_LINE.finding(
            message, data.places[line], fix="Mend the reader, or the model at that operator."
        )

    def variable(self, name: str, feeds: Mapping[str, Feed]) -> Tensor:
        """A feed, or a watched variable of the last forward pass."""
        return (feeds[name].values if name in feeds else self.network.watched[name]).detach()


def _runnable_trainer(job: SmokeJob, index: int) -> Trainer:
    """Raises `RoleError` where Paddle's trainer would not get through its first batch."""
    trainer, documents, fleet = job.trainer_of(index), job.descriptors.trainer_descs, job.descriptors.fleet
    if trainer is None:
        cause = f"there are {len(documents)} TrainerDesc(s), and none for program {index}"
        raise RoleError(cause, Location(documents[-1].file), fix=f"Add trainer.{index}.prototxt.")
    if trainer.document:
        require_known_fields(trainer.document)
    elif fleet and index >= len(fleet.message.trainer_param):
        message = f"There is neither a TrainerDesc nor a `trainer_param` for program {index}."
        raise cannot_run(message, Location(fleet.file), fix="Put trainer.prototxt beside it.")
    for misfit in trainer.misfits:
        # This engine stands in for the builds that those modes need.
        if misfit.kind != "accelerator class" or job.mode not in ("gpubox", "heter"):
            table = None if misfit.table_id is None else str(misfit.table_id)
            raise RoleError(misfit.cause, misfit.at, table=table, fix=misfit.fix)
    return trainer


def assumptions(trainer: Trainer) -> Iterator[str]:
    """Sentences on what this engine does not run as written."""
    job, desc = trainer.job, trainer.desc
    if job.descriptors.cluster.heter_trainers and not job.pslib:
        yield "The heter stages ran on their devices inside the trainers' processes."
    if job.pslib and desc.copy_table_config.need_copy:
        yield "`copy_table_config` was not carried out."
    if job.pslib and desc.adjust_ins_weight_config.need_adjust:
        yield "`adjust_ins_weight_config` was not carried out: the samples kept their weights."
    if trainer.program and (
        op := GradientOps(trainer.program, optimizes=job.mode in TRAINER_SIDE_MODES).unknown
    ):
        yield f"The optimizer's `{op}` operator cannot run here, so no gradient was clipped or decayed."
    for table in job.tables:
        if table.table_class == DOUBLE_DENSE_TABLE:
            yield f"The `{DOUBLE_DENSE_TABLE}` with id {table.id} ran in float32."
    if trainer.first_pulls and trainer.reports_pushes and desc.pull_dense_param.device_num < desc.thread_num:
        yield (
            f"Only `device_num` {desc.pull_dense_param.device_num} of the {desc.thread_num} threads were "
            "taken to run. More would write past the counters of the thread that pulls dense tables."
        )
    for name in (name for name, use in trainer.sparse.items() if use.raw_counters):
        yield (
            f"The rows of `{name}` start with show and click, and no `cvm` operator reads them, so they were "
            "taken as zeros. On a real cluster they grow without bound."
        )


def start_values(job: SmokeJob, programs: Sequence[PreparedProgram]) -> dict[str, Tensor]:
    values: dict[str, Tensor] = {}
    for prepared in programs:
        values = prepared.network.initial_values(job.seed) | values
    variables = {name: var for prepared in programs for name, var in prepared.program.variables.items()}
    for trainer in (prepared.trainer for prepared in programs):
        for use in (*trainer.dense, *trainer.pushes, *trainer.first_pulls):
            # A table may hold variables that no loss reads.
            values |= {name: torch.zeros(variables[name].shape) for name in use.names if name not in values}
    for name, flat in job.start_values.items():
        values[name] = torch.tensor(flat, dtype=values[name].dtype).view(values[name].shape)
    return values
