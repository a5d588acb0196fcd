"""Everything that a trainer does in a smoke run, in order. All trainers go through it together."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from random import Random

import torch
from torch import Tensor

from psdesc._core.catalog.ops import DATA_NORM_SUFFIXES
from psdesc._core.catalog.optimizers import OPTIMIZER_CLASSES, Optimizer
from psdesc._core.errors import InputError
from psdesc._model.graph import forward_ops
from psdesc._processes.reporter import Reporter
from psdesc._run.job import SmokeJob
from psdesc._run.learning import LossHistory, is_decided, learning_fault, weight_change
from psdesc._run.length import SHORT_STEPS, pass_ends
from psdesc._run.networks.compiler import OpFailedError
from psdesc._run.networks.node import CPU
from psdesc._run.observations import Comparison, Observations
from psdesc._run.torch_engine.client import Client
from psdesc._run.torch_engine.devices import describe, use_threads
from psdesc._run.torch_engine.links import Link
from psdesc._run.torch_engine.trainer import movements
from psdesc._run.torch_engine.trainer.checkpoint import NO_CHECKPOINT, load_checkpoint, save_checkpoint
from psdesc._run.torch_engine.trainer.checkpoint_files import CheckpointFiles, write_checkpoint
from psdesc._run.torch_engine.trainer.program import PreparedProgram, assumptions, start_values
from psdesc._run.torch_engine.trainer.worker import Worker

Parameters = dict[str, tuple[int | None, Tensor]]
"""By label, the table's id and the values, on the CPU."""

_ONE_PROCESS_STEPS = 2000
"""A longer run is not made a second time for comparison."""
_SAVE_STEPS, _STEPS_AFTER_SAVE = (2, 5), 3
_RELATIVE, _ABSOLUTE = 1e-5, 1e-6
"""The files keep 6 significant digits, or 6 decimals."""
_CHECKPOINT_VALUES = 10_000_000
"""The checks hold several copies of a checkpoint."""
_PROGRESS_REPORTS = 50


def _is_broken(seen: Observations) -> bool:
    return any(entry.still or entry.uphill for entry in seen.movements)


def _differ(comparisons: Sequence[Comparison]) -> bool:
    return any(entry.different for entry in comparisons)


def _weight_change(start: Mapping[str, Tensor], now: Mapping[str, Tensor]) -> float:
    moved = sum(float((now[name].detach() - value).double().square().sum()) for name, value in start.items())
    size = sum(float(value.double().square().sum()) for value in start.values())
    return weight_change(moved, size, sum(value.numel() for value in start.values()))


def _has_rows(parts: set[tuple[str, str]]) -> bool:
    return any(part != "dense" for _, part in parts)


def _labelled(prepared: PreparedProgram, rows: Mapping[str, Tensor]) -> Parameters:
    return {f"`{name}`": (prepared.trainer.sparse[name].table_id, own) for name, own in rows.items()}


def _own_optimizer(job: SmokeJob) -> Optimizer | None:
    """A forward program does not show it, but one-PS copies its kind and rate to the dense tables."""
    rules = [table.dense_rule for table in job.tables if table.kind == "dense" and not job.pslib]
    copied = (
        Optimizer("sgd" if rule.name == "sgd" else "adam", rule.scalars["LearningRate"])
        for rule in rules
        if "LearningRate" in rule.scalars
    )
    optimizer = job.optimizer or next(copied, None)
    return optimizer if optimizer and optimizer.kind in map(str.lower, OPTIMIZER_CLASSES) else None


class TrainingRun:
    def __init__(
        self, job: SmokeJob, link: Link, device: torch.device, reporter: Reporter, alone: Callable[[], Link]
    ) -> None:
        """`alone` starts a cluster inside this process."""
        self.job, self.device, self.reporter, self._alone = job, device, reporter, alone
        self.client = self._connect(link)
        reporter.phase("preparing the program")
        self.programs = [PreparedProgram(job, i, link, device) for i in range(len(job.model.programs))]
        self.start = start_values(job, self.programs)
        self._products = job.batch_size * sum(value.numel() for value in self.start.values())
        use_threads(self._products, link.trainers)
        self.ids: list[dict[str, Tensor]] = []
        """For each program, what the trainers look up in each table."""
        self.seen = Observations(
            device=describe(device),
            processes=(link.servers, link.trainers),
            losses=[],
            histories=[],
            assumptions=[text for prepared in self.programs for text in assumptions(prepared.trainer)],
        )
        self._examples, self._seconds = 0, 0.0

    def _connect(self, link: Link) -> Client:
        descriptors = self.job.descriptors
        document = descriptors.worker or descriptors.fleet
        assert document
        return Client(document, self.job.cluster, link, gpubox=descriptors.mode == "gpubox")

    def _worker(self, client: Client | None = None) -> Worker:
        return Worker(self.job, client or self.client, self.programs, self.start, self.device)

    def run(self) -> Observations:
        """The first trainer's result stands for all."""
        job, seen, first = self.job, self.seen, self.client.link.rank == 0
        for prepared in self.programs:
            self.reporter.phase("starting the tables")
            start = movements.probe_start(prepared, self.start)
            worker = Worker(job, self.client, self.programs, start, self.device)
            self.reporter.phase("pushing a known gradient")
            seen.movements += movements.probe(worker, prepared)
        worker = self._worker()
        if job.load:
            self.reporter.phase("loading the checkpoint")
            files = CheckpointFiles(job, job.load, worker.bundled) if first else None
            load_checkpoint(worker, files.checkpoint() if files else NO_CHECKPOINT)
            seen.assumptions += [files.sampling] if files and files.sampling else []
        for prepared in self.programs:
            try:
                self._train(worker, prepared)
            except OpFailedError:
                if finding := prepared.faulty_line(worker.values, job.seed):
                    raise InputError(finding) from None
                raise
        seen.examples_per_s = self._examples / self._seconds
        seen.used_nccl = self.client.link.used_nccl
        seen.used_tables = sorted(
            {use.table_id for prepared in self.programs for use in prepared.trainer.sparse.values()}
            | {use.table_id for use in worker.dense.uses if use.table_id is not None}
        )
        if job.save:
            self.reporter.phase("saving the checkpoint")
            checkpoint = save_checkpoint(worker)
            if first:
                write_checkpoint(job, checkpoint, worker.bundled, job.save)
        if reason := self.client.all_gather(self._why_no_checkpoints())[0]:
            seen.skipped |= {"save-load": reason, "resume": reason}
        else:
            seen.loaded, seen.resumed = self._save_and_load(), self._check_resume()
        if first and self._is_worth_comparing():
            seen.loss_in_one_process = self._loss_in_one_process()
        self.client.tell_servers("stop")
        return seen

    def _why_no_checkpoints(self) -> str | None:
        if self.seen.not_finite or _is_broken(self.seen):
            return "training is broken"
        if sum(value.numel() for value in self.start.values()) > _CHECKPOINT_VALUES:
            return f"the model has more than {_CHECKPOINT_VALUES:,} dense values"
        return None

    def _train(self, worker: Worker, prepared: PreparedProgram) -> None:
        seen, uses = self.seen, prepared.trainer.dense
        worker.begin_pass(prepared)
        dense_before = worker.dense.held(uses)
        start = {name: value.detach().clone() for name, value in worker.values.items()}
        ids = self._train_until_decided(worker, prepared, start)
        self.ids.append(ids)
        dense_after, rows = worker.dense.held(uses), worker.read_rows(prepared, ids, "held")
        stuck, unreached = movements.in_training(worker, prepared, dense_before, dense_after, ids)
        wrong = {entry.table_id for entry in seen.movements if entry.still or entry.uphill}
        seen.movements += [entry for entry in stuck if entry.table_id not in wrong]
        seen.untrained += [entry for entry in unreached if entry.table_id not in wrong]
        held: Parameters = {}
        copies: Parameters = {}
        for use, values in zip(uses, dense_after, strict=True):
            sizes = worker.dense.sizes(use)
            for target, flat in ((held, values), (copies, worker.dense.copy(use).cpu())):
                parts = zip(use.names, flat.split(sizes), strict=True)
                target.update({f"`{name}`": (use.table_id, part) for name, part in parts})
        held |= _labelled(prepared, rows)
        copies |= _labelled(prepared, worker.read_rows(prepared, ids, "copy"))
        seen.not_finite += [label for label, (_, values) in held.items() if not values.isfinite().all()]
        seen.copies = (seen.copies or []) + self._compare(copies, held, exact=not worker.dense.drifts)
        seen.frozen = (seen.frozen or []) + self._frozen(worker, prepared, start, ids)

    def _train_until_decided(
        self, worker: Worker, prepared: PreparedProgram, start: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Notes the losses, and returns the ids that the measured batches look up in each table."""
        weights = {n: start[n] for n in prepared.trained if n in start and not n.endswith(DATA_NORM_SUFFIXES)}
        done, guess, measured = 0, prepared.guess_loss(start), []
        earlier: set[tuple[str, str]] = set()
        for end in pass_ends(self.job):
            earlier, worker.with_gradient = earlier | worker.with_gradient, set()
            losses, done = self._take_steps(worker, prepared, range(done, end)), end
            self.reporter.phase("measuring")
            worker.dense.end_pass(prepared.trainer)
            (before, _), (after, ids) = worker.evaluate(prepared, weights), worker.evaluate(prepared)
            figures = [before, after, guess, _weight_change(weights, worker.values), *losses]
            dead = _has_rows(earlier) and not _has_rows(worker.with_gradient)
            all_figures, all_dead, all_ids = zip(*self.client.all_gather([figures, dead, ids]), strict=True)
            before, after, mean_guess, change, *curve = (
                sum(x) / len(x) for x in zip(*all_figures, strict=True)
            )
            self.seen.losses += curve
            measured.append(after)
            history = LossHistory(
                losses=[before, *measured],
                steps=done,
                guess=mean_guess,
                weight_change=change,
                dead=all(all_dead),
                loaded=self.job.load is not None,
            )
            if is_decided(history):
                break
        worker.with_gradient |= earlier
        self.seen.histories.append(history)
        return {name: torch.cat([each[name] for each in all_ids]).unique() for name in ids}

    def _take_steps(self, worker: Worker, prepared: PreparedProgram, steps: range) -> list[float]:
        self.reporter.phase("training")
        self.client.flush()
        losses, began, timed = [], time.perf_counter(), len(steps)
        with worker.as_late_as_paddle(prepared):
            for step in steps:
                losses.append(worker.step(prepared, prepared.batch(step)))
                self._report(step, steps.stop)
                if step == 0 and timed > 1:  # it has loaded the kernels, which takes a GPU seconds
                    losses[0].item()
                    began, timed = time.perf_counter(), timed - 1
        curve: list[float] = torch.stack(losses).cpu().tolist()
        self._seconds += time.perf_counter() - began
        self._examples += timed * prepared.batch_size * self.client.link.trainers
        return curve

    def _report(self, step: int, steps: int) -> None:
        if self.client.link.rank == 0 and step % -(-steps // _PROGRESS_REPORTS) == 0:
            self.reporter.progress(step + 1, steps)

    def _is_worth_comparing(self) -> bool:
        """A second long run doubles the time, and mainly explains a failure."""
        long = not self.job.steps and any(history.steps > SHORT_STEPS for history in self.seen.histories)
        failed = self.seen.not_finite or any(map(learning_fault, self.seen.histories))
        return not _is_broken(self.seen) and (bool(failed) or not long)

    def _loss_in_one_process(self) -> float | None:
        """After as many steps on this trainer's batches, with the program's optimizer and initializers."""
        job, optimizer = self.job, _own_optimizer(self.job)
        taken = [history.steps for history in self.seen.histories]
        if optimizer is None or job.load or job.stand_in or max(taken) > _ONE_PROCESS_STEPS:
            return None
        self.reporter.phase("training in one process, to compare")
        use_threads(self._products, 1)  # the other trainers have ended
        client = self._connect(self._alone())
        worker, loss = Worker(job, client, self.programs, self.start, self.device, alone_with=optimizer), 0.0
        for prepared, steps in zip(self.programs, taken, strict=True):
            worker.begin_pass(prepared)
            for step in range(steps):
                worker.step(prepared, prepared.batch(step))
                self._report(step, steps)
            loss += worker.evaluate(prepared)[0]
        return loss

    def _frozen(
        self,
        worker: Worker,
        prepared: PreparedProgram,
        start: Mapping[str, Tensor],
        ids: Mapping[str, Tensor],
    ) -> list[Comparison]:
        program = prepared.program
        running = {name for op in forward_ops(program.blocks) for name in op.output_names}
        before: Parameters = {}
        after: Parameters = {}
        for name, var in program.variables.items():
            if var.is_parameter and name in start and name not in running and name not in prepared.trained:
                before[f"`{name}`"] = (None, start[name].cpu())
                after[f"`{name}`"] = (None, worker.values[name].detach().cpu())
        trained = set(prepared.trained_tables)
        ids = {name: own for name, own in ids.items() if name not in trained}
        before |= _labelled(prepared, worker.read_rows(prepared, ids, "start"))
        after |= _labelled(prepared, worker.read_rows(prepared, ids))
        return self._compare(after, before, exact=True)

    def _compare(self, found: Parameters, expected: Parameters, *, exact: bool = False) -> list[Comparison]:
        """Those of all trainers."""
        relative, absolute = (0.0, 0.0) if exact else (_RELATIVE, _ABSOLUTE)
        own = [
            Comparison(
                label=f"{label} on trainer {self.client.link.rank}",
                table_id=table_id,
                values=values.numel(),
                different=int((~values.isclose(expected[label][1], relative, absolute)).sum()),
            )
            for label, (table_id, values) in found.items()
        ]
        gathered = self.client.all_gather([asdict(entry) for entry in own])
        return [Comparison(**entry) for entries in gathered for entry in entries]

    def _parameters(self, worker: Worker) -> Parameters:
        """As the trainer would use them in its next step."""
        tables = {name: use.table_id for use in worker.dense.uses for name in use.names}
        found: Parameters = {
            f"`{name}`": (tables.get(name), value.detach().to("cpu", torch.float32, copy=True))
            for name, value in worker.values.items()
        }
        for prepared, ids in zip(worker.programs, self.ids, strict=True):
            found |= _labelled(prepared, worker.read_rows(prepared, ids))
        return found

    def _run_steps(self, worker: Worker, steps: range) -> None:
        for prepared in worker.programs:
            worker.begin_pass(prepared)
            for step in steps:
                worker.step(prepared, prepared.batch(step))

    def _save_and_load(self) -> list[Comparison]:
        self.reporter.phase("checking a save and a load")
        self.reporter.progress(0, 2)
        checkpoint, saved = NO_CHECKPOINT, None
        if self.client.link.rank == 0:
            single = self._worker(self._connect(self._alone()))
            self._run_steps(single, range(_STEPS_AFTER_SAVE))
            single.restore(single.state())
            checkpoint, saved = save_checkpoint(single), self._parameters(single)
        worker = self._worker()
        load_checkpoint(worker, checkpoint)
        return self._compare(self._parameters(worker), self.client.all_gather(saved)[0])

    def _check_resume(self) -> list[Comparison] | None:
        """A difference is a fault only in a run that repeats its own results."""
        self.reporter.phase("checking a resumed run")
        self.reporter.progress(1, 2)
        start: Callable[[], Worker] = self._worker
        comparisons, unbroken = self._resume(start)
        on_gpu = any(self.client.all_gather(self.device != CPU))
        if _differ(comparisons) and on_gpu:
            on_cpu = [PreparedProgram(self.job, i, self.client.link, CPU) for i in range(len(self.programs))]
            start = partial(Worker, self.job, self.client, on_cpu, self.start, CPU)
            comparisons, unbroken = self._resume(start)
            self.seen.assumptions.append(
                "`resume` was checked on the CPU, since two runs differed on the GPU. Some of its kernels "
                "do not repeat their results."
            )
        if _differ(comparisons) and _differ(self._compare(self._resume(start)[1], unbroken)):
            self.seen.skipped["resume"] = (
                "two unbroken runs differ too, as when a model draws its own numbers"
            )
            return None
        return comparisons

    def _resume(self, start: Callable[[], Worker]) -> tuple[list[Comparison], Parameters]:
        """A resumed run against an unbroken one, and the end of that.

        Both go on from the files' numbers: Adam would blow their rounding up to a whole step.
        """
        stop = Random(self.job.seed).randint(*_SAVE_STEPS)
        rest = range(stop, stop + _STEPS_AFTER_SAVE)
        unbroken = start()
        self._run_steps(unbroken, range(stop))
        checkpoint = save_checkpoint(unbroken, settle=True)
        self._run_steps(unbroken, rest)
        expected = self._parameters(unbroken)
        resumed = start()
        load_checkpoint(resumed, checkpoint)
        self._run_steps(resumed, rest)
        return self._compare(self._parameters(resumed), expected), expected
