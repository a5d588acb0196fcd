"""A trainer's state: one training step on it, and saving and loading it with the servers' tables."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from psdesc._base.errors import cannot_run, reporting_paths
from psdesc._catalog.accessors import COUNTER_COLUMNS
from psdesc._catalog.optimizers import Optimizer
from psdesc._catalog.staleness import geo_delay
from psdesc._catalog.tables import TRAINER_SIDE_MODES
from psdesc._catalog.workers import TAG_VARIABLE
from psdesc._checkpoint.folder import parts_in, read_side_file, table_folders, write_side_file
from psdesc._descriptors.tables import Table
from psdesc._job.trainer import ASSUMED_OPTIMIZER
from psdesc._smoke.job import SmokeJob
from psdesc._smoke.networks.network import Feed
from psdesc._smoke.torch_engine import wire
from psdesc._smoke.torch_engine.client import Client
from psdesc._smoke.torch_engine.queues import UpdateQueue
from psdesc._smoke.torch_engine.tables.base import Extra, Files
from psdesc._smoke.torch_engine.trainer.dense import Dense, GeoDense, Gradients, ReplicatedDense, SyncDense
from psdesc._smoke.torch_engine.trainer.gradient_ops import GradientOps
from psdesc._smoke.torch_engine.trainer.optimizers import TrainerOptimizer, check_known
from psdesc._smoke.torch_engine.trainer.program import PreparedProgram
from psdesc._smoke.torch_engine.trainer.sparse import GeoRows, Lookups, Rows

Records = Mapping[str, tuple[Tensor, Tensor]]
"""By sparse parameter, distinct keys and their records: see `Rows.push`."""


class Update(NamedTuple):
    """What one batch asks for."""

    gradients: Gradients
    records: Records
    tag: int | None = None
    """The batch's `cond_tag`."""


class Worker:
    """A trainer from its start on, with servers that start afresh too."""

    def __init__(
        self,
        job: SmokeJob,
        client: Client,
        programs: Sequence[PreparedProgram],
        start: Mapping[str, Tensor],
        device: torch.device,
        *,
        alone_with: Optimizer | None = None,
    ) -> None:
        """`alone_with` an optimizer, it holds and updates every parameter itself, as without fleet."""
        self.client, self.programs = client, programs
        self.values = {name: value.to(device, copy=True) for name, value in start.items()}
        self.with_gradient: set[tuple[str, str]] = set()
        """The parameters, each with a `Part`, whose gradient has been other than zero in this pass."""
        self._job, self._alone = job, alone_with is not None
        self._optimizes = self._alone or job.descriptors.mode in TRAINER_SIDE_MODES
        attrs = {name: dict(op.attrs) for each in programs for name, op in each.program.optimizer_ops.items()}
        self._optimizer = TrainerOptimizer(alone_with or job.optimizer or ASSUMED_OPTIMIZER, attrs)
        self._gradient_ops = {each: GradientOps(each.program, optimizes=self._optimizes) for each in programs}
        self._schedule = {n: x for ops in self._gradient_ops.values() for n, x in ops.start.items()}
        self._late: UpdateQueue[Update] | None = None
        self._unexchanged, self._exchange_period = 0, 1
        self.dense = self._dense()
        self.tables: dict[str, Rows] = {}
        for prepared in programs:
            self.tables |= {
                n: self._rows(prepared, n) for n in prepared.trainer.sparse if n not in self.tables
            }
        client.tell_servers("restart")
        self.dense.start()

    def _dense(self) -> Dense:
        mode, trainers = self._job.descriptors.mode, [prepared.trainer for prepared in self.programs]
        if self._optimizes:
            check_known(self._optimizer.optimizer)
            kind = GeoDense if mode == "geo" and not self._alone else ReplicatedDense
            return kind(self.client, self.values, trainers, self._optimizer)
        return (SyncDense if mode == "sync" else Dense)(self.client, self.values, trainers)

    def _rows(self, prepared: PreparedProgram, name: str) -> Rows:
        use, width = prepared.trainer.sparse[name], prepared.program.variables[name].shape[-1]
        if not use.local and not self._alone:
            return Rows(self.client, name, width, use)

        def initial_rows(keys: Tensor) -> Tensor:
            rows = prepared.network.initial_rows(name, keys, self._job.seed)
            return rows if use.local else rows.index_fill(1, torch.arange(use.counters), 0)

        return GeoRows(self.client, name, width, use, self._optimizer, initial_rows)

    def server_table(self, table_id: int) -> Table | None:
        """For judging the run only: training knows nothing of the server's descriptor."""
        return next((table for table in self._job.descriptors.server_tables if table.id == table_id), None)

    def begin_pass(self, prepared: PreparedProgram) -> None:
        self.with_gradient.clear()
        for name, value in self.values.items():
            value.requires_grad_(name in prepared.trained and value.is_floating_point())
        self.client.tell_servers("mark")
        for table in self.tables.values():
            table.begin_pass()
        self.dense.begin_pass(prepared.trainer)

    def step(self, prepared: PreparedProgram, feeds: Mapping[str, Feed]) -> Tensor:
        """Train on one batch. Returns its loss before the update."""
        lookups = Lookups(prepared, self.tables, feeds)
        loss = torch.stack(prepared.network.losses(feeds, self.values, lookups.fetch_rows)).sum()
        weights = {name: value for name, value in self.values.items() if value.requires_grad}
        leaves = [*weights.values(), *lookups.leaves]
        found = torch.autograd.grad(loss, leaves, allow_unused=True) if loss.requires_grad else ()
        by_leaf = dict(zip(map(id, leaves), found, strict=False))
        gradients = {name: g for name, value in weights.items() if (g := by_leaf.get(id(value))) is not None}
        records = {
            name: merged for name in prepared.trainer.sparse if (merged := lookups.records(name, by_leaf))
        }
        self._note_gradients(prepared, gradients, records)
        tag = int(prepared.variable(TAG_VARIABLE, feeds).flatten()[0]) if prepared.trainer.tags else None
        update = self._after_gradient_ops(prepared, Update(gradients, records, tag))
        if self._late:
            self._late.put(update)
        else:
            self.apply(prepared, update)
        return loss.detach()

    @contextlib.contextmanager
    def as_late_as_paddle(self, prepared: PreparedProgram) -> Iterator[None]:
        """The steps inside are one `train_from_dataset`, which ends with a flush.

        Only one-PS async and geo were measured. In any other job, each step ends with one.
        """
        job, threads = self._job, max(1, prepared.trainer.desc.thread_num)
        if job.mode in ("async", "geo") and not (job.pslib or job.lock_step or self._alone):
            self.client.delay_pushes(threads)
            if job.mode == "geo":
                self._late = UpdateQueue(geo_delay(threads), partial(self.apply, prepared))
                self._exchange_period = job.geo_step
        yield
        if self._late:
            self._late.drain()
        self._late, self._exchange_period = None, 1
        self.client.drain()
        if self._unexchanged:
            self._exchange(prepared)
        self.client.flush()

    def _after_gradient_ops(self, prepared: PreparedProgram, update: Update) -> Update:
        """A served table's gradient is pushed before any of these ops has run."""
        ops, first = self._gradient_ops[prepared], 1 + COUNTER_COLUMNS
        if ops.idle:
            return update
        gradients, weights = dict(update.gradients), dict(self.values)
        for name, (keys, records) in update.records.items():
            table, gradients[name] = self.tables[name], records[:, first:]
            held = table.weights(keys) if isinstance(table, GeoRows) else torch.zeros_like(records)
            weights[name] = held[:, held.shape[1] - gradients[name].shape[1] :]
        gradients, self._optimizer.rates = ops.run(gradients, weights, self._schedule)
        for name, (_, records) in update.records.items():
            if isinstance(self.tables[name], GeoRows):
                records[:, first:] = gradients[name]
        return update._replace(gradients={name: gradients[name] for name in update.gradients})

    def _note_gradients(self, prepared: PreparedProgram, gradients: Gradients, records: Records) -> None:
        parts = {(name, "dense"): gradient for name, gradient in gradients.items()}
        for name, (_, pushed) in records.items():
            table = self.tables[name]
            columns = table.parts(prepared.trainer.sparse[name])
            parts |= {(name, part): pushed[:, -table.width :][:, where] for part, where in columns.items()}
        self.with_gradient |= {key for key in parts.keys() - self.with_gradient if parts[key].any()}

    def apply(self, prepared: PreparedProgram, update: Update) -> None:
        """What a step does with its gradients. All trainers do it together."""
        for name, use in prepared.trainer.sparse.items():
            if name in update.records and not use.withheld:
                self.tables[name].push(use, *update.records[name])
        self.dense.update(prepared.trainer, update.gradients, prepared.batch_size, update.tag)
        self._unexchanged += self._job.mode == "geo" and not self._alone
        if self._unexchanged >= self._exchange_period:
            self._exchange(prepared)

    def _exchange(self, prepared: PreparedProgram) -> None:
        self._unexchanged = 0
        for name in prepared.trainer.sparse:
            self.tables[name].request_changes()
        self.dense.exchange(prepared.trainer)
        for name in prepared.trainer.sparse:
            self.tables[name].take_changes()

    @torch.no_grad()
    def evaluate(
        self, prepared: PreparedProgram, start: Mapping[str, Tensor] | None = None
    ) -> tuple[float, dict[str, Tensor]]:
        """The mean loss on this trainer's batches, and the keys that they look up in each table.

        With `start`, those dense values replace today's, and rows have the weights that the pass began with.
        Counters and statistics stay today's: that they grow is no learning.
        """
        values, losses = {**self.values, **(start or {})}, []
        keys = {name: [torch.empty(0, dtype=torch.int64)] for name in prepared.trainer.sparse}
        for feeds in prepared.batches:
            lookups = Lookups(prepared, self.tables, feeds, start=start is not None)
            losses += prepared.network.losses(feeds, values, lookups.fetch_rows, training=False)
            for name, requests in lookups.fetched.items():
                keys[name] += [fetched.keys for fetched in requests]
        mean = float(torch.stack(losses).cpu().double().sum()) / len(prepared.batches)
        return mean, {name: torch.cat(parts).unique() for name, parts in keys.items()}

    def state(self) -> dict[str, Any]:
        """What a checkpoint of the servers omits."""
        return {
            "schedule": dict(self._schedule),
            "dense": self.dense.state(),
            "rows": {name: rows.state() for name, rows in self.tables.items()},
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take over what the servers hold, and `state`."""
        self._schedule |= {n: x for n, x in state.get("schedule", {}).items() if n in self._schedule}
        self.dense.restore(state.get("dense", {}))
        for name, rows in self.tables.items():
            rows.restore(state.get("rows", {}).get(name, {}))


class Checkpoint(NamedTuple):
    """Paddle's files, and the state that they omit."""

    folders: dict[str, Files]
    extras: dict[str, list[Extra]]
    """By folder, from each server process."""
    trainers: list[dict[str, Any]]


NO_CHECKPOINT = Checkpoint({}, {}, [])
"""What the trainers other than the first have."""


def save_checkpoint(worker: Worker, *, settle: bool = False) -> Checkpoint:
    """All trainers call this, and the first gets the checkpoint.

    With `settle`, the run goes on from the rounded numbers that the files hold.
    """
    checkpoint = Checkpoint({}, {}, worker.client.all_gather(worker.state()))
    for tables in worker.client.tell_servers("save", settle):
        for folder, (files, extra) in tables.items():
            if files:
                checkpoint.folders.setdefault(folder, {}).update(files)
            if extra:
                checkpoint.extras.setdefault(folder, []).append(extra)
    if settle:
        worker.restore(worker.state())
    return checkpoint


def load_checkpoint(worker: Worker, checkpoint: Checkpoint) -> None:
    """All trainers call this; only the first one's `checkpoint` counts."""
    client = worker.client
    client.tell_servers("load", checkpoint.folders, checkpoint.extras)
    states = client.all_gather([] if client.link.rank else checkpoint.trainers)[0]
    worker.restore(states[client.link.rank % len(states)] if states else {})


def write_checkpoint(checkpoint: Checkpoint, target: Path) -> None:
    try:
        for folder, files in checkpoint.folders.items():
            (target / folder).mkdir()
            for name, data in files.items():
                (target / folder / name).write_bytes(data)
        write_side_file(
            target, bytes(wire.encode({"tables": checkpoint.extras, "trainers": checkpoint.trainers}))
        )
    except OSError as error:
        raise cannot_run(f"Cannot save the checkpoint: {error.strerror}.") from None


def read_checkpoint(source: Path) -> Checkpoint:
    with reporting_paths():
        folders = {
            f.name: {part.name: part.read_bytes() for part in parts_in(f)} for f in table_folders(source)
        }
    if (side_file := read_side_file(source)) is None:
        return Checkpoint(folders, {}, [])
    state = wire.decode(bytearray(side_file))
    return Checkpoint(folders, state["tables"], state["trainers"])
