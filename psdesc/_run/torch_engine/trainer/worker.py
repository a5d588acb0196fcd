"""A trainer's state, and one training step on it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from psdesc._core.catalog.accessors import COUNTER_COLUMNS
from psdesc._core.catalog.optimizers import Optimizer
from psdesc._core.catalog.staleness import geo_delay
from psdesc._core.catalog.tables import TRAINER_SIDE_MODES
from psdesc._core.catalog.workers import TAG_VARIABLE
from psdesc._job.trainer_setup import ASSUMED_OPTIMIZER
from psdesc._run.job import SmokeJob
from psdesc._run.networks.network import Feed
from psdesc._run.torch_engine.client import Client
from psdesc._run.torch_engine.keys import ID, TABLE, by_table, distinct, keys_of
from psdesc._run.torch_engine.queues import UpdateQueue
from psdesc._run.torch_engine.trainer.dense import Dense, GeoDense, Gradients, ReplicatedDense, SyncDense
from psdesc._run.torch_engine.trainer.gradient_ops import GradientOps
from psdesc._run.torch_engine.trainer.lookups import Lookups
from psdesc._run.torch_engine.trainer.optimizers import TrainerOptimizer, check_known
from psdesc._run.torch_engine.trainer.program import PreparedProgram
from psdesc._run.torch_engine.trainer.sparse import CachedRows, GeoRows, Rows

Records = Mapping[str, tuple[Tensor, Tensor]]
"""By bundle, distinct keys and their records: see `Rows.push`."""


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
        """By the first parameter of each bundle."""
        for prepared in programs:
            self.tables |= {n: self._rows(prepared, n) for n in prepared.bundles if n not in self.tables}
        self.bundled = [list(rows.bundle.values()) for rows in self.tables.values() if len(rows.bundle) > 1]
        """The ids of the tables that the servers hold as one."""
        client.tell_servers("restart", self.bundled)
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
            kind = CachedRows if all(each.is_straight for each in self.programs) else Rows
            return kind(self.client, prepared.bundles[name], width)

        def initial_rows(table: str, ids: Tensor) -> Tensor:
            rows = prepared.network.initial_rows(table, ids, self._job.seed)
            return rows if use.local else rows.index_fill(1, torch.arange(use.counters), 0)

        return GeoRows(self.client, prepared.bundles[name], width, self._optimizer, initial_rows)

    def read_rows(
        self,
        prepared: PreparedProgram,
        ids: Mapping[str, Tensor],
        which: Literal["used", "start", "held", "copy"] = "used",
    ) -> dict[str, Tensor]:
        """The rows of some distinct ids of each parameter: see `fetch`, `held` and `copy` of `Rows`."""
        asked = []
        for first, bundle in prepared.bundles.items():
            if not (names := [name for name in bundle if name in ids]):
                continue
            table, use = self.tables[first], prepared.trainer.sparse[first]
            keys = keys_of({bundle[name]: ids[name] for name in names})
            if which in ("used", "start"):
                asked.append((names, table.fetch(use, keys, start=which == "start")))
            elif which == "held":
                asked.append((names, table.held(use, keys)))
            elif isinstance(table, GeoRows):
                asked.append((names, partial(table.copy, keys)))
        self.client.flush()
        found: dict[str, Tensor] = {}
        for names, later in asked:
            found.update(zip(names, later().split([len(ids[name]) for name in names]), strict=True))
        return {name: found[name] for name in ids if name in found}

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
        records = lookups.records(by_leaf)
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
                work = prepared.batch_size * sum(value.numel() for value in self.values.values())
                self._late = UpdateQueue(geo_delay(threads, work), partial(self.apply, prepared))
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
        local: list[tuple[str, Tensor, Tensor]] = []
        for bundle, (keys, records) in update.records.items():
            table = self.tables[bundle]
            held = table.weights(keys) if isinstance(table, GeoRows) else torch.zeros_like(records)
            held = held[:, held.shape[1] - records.shape[1] + first :]
            positions = by_table(keys, prepared.bundles[bundle].values())
            for name, at in zip(prepared.bundles[bundle], positions.values(), strict=True):
                gradients[name], weights[name] = records[at, first:], held[at]
                if isinstance(table, GeoRows):
                    local.append((name, records, at))
        gradients, self._optimizer.rates = ops.run(gradients, weights, self._schedule)
        for name, records, at in local:
            records[at, first:] = gradients[name]
        return update._replace(gradients={name: gradients[name] for name in update.gradients})

    def _note_gradients(self, prepared: PreparedProgram, gradients: Gradients, records: Records) -> None:
        if names := [name for name in gradients if (name, "dense") not in self.with_gradient]:
            nonzero = torch.stack([gradients[name].any() for name in names]).cpu().tolist()
            self.with_gradient.update((name, "dense") for name in compress(names, nonzero))
        for first, (keys, pushed) in records.items():
            table, bundle = self.tables[first], prepared.bundles[first]
            for part, columns in table.parts(prepared.trainer.sparse[first]).items():
                if waiting := [name for name in bundle if (name, part) not in self.with_gradient]:
                    reached = set(keys[pushed[:, -table.width :][:, columns].any(1), TABLE].tolist())
                    self.with_gradient.update((name, part) for name in waiting if bundle[name] in reached)

    def apply(self, prepared: PreparedProgram, update: Update) -> None:
        """What a step does with its gradients. All trainers do it together."""
        for name, records in update.records.items():
            if not (use := prepared.trainer.sparse[name]).withheld:
                self.tables[name].push(use, *records)
                if not self.client.delays_pushes:
                    self.tables[name].pull_ahead(use)
        self.dense.update(prepared.trainer, update.gradients, prepared.batch_size, update.tag)
        if self._job.mode == "geo" and not self._alone:
            self._unexchanged += 1
        if self._unexchanged >= self._exchange_period:
            self._exchange(prepared)

    def _exchange(self, prepared: PreparedProgram) -> None:
        self._unexchanged = 0
        for name in prepared.bundles:
            self.tables[name].request_changes()
        self.dense.exchange(prepared.trainer)
        for name in prepared.bundles:
            self.tables[name].take_changes()

    @torch.no_grad()
    def evaluate(
        self, prepared: PreparedProgram, start: Mapping[str, Tensor] | None = None
    ) -> tuple[float, dict[str, Tensor]]:
        """The mean loss on this trainer's batches, and the ids that they look up in each table.

        With `start`, those dense values replace today's, and rows have the weights that the pass began with.
        Counters and `data_norm` sums stay today's: that they grow is no learning.
        """
        values, losses = {**self.values, **(start or {})}, []
        keys = {name: [torch.empty(0, 2, dtype=torch.int64)] for name in prepared.bundles}
        for feeds in prepared.batches:
            lookups = Lookups(prepared, self.tables, feeds, start=start is not None)
            losses += prepared.network.losses(feeds, values, lookups.fetch_rows, measuring=True)
            for fetched in lookups.fetched:
                keys[fetched.bundle].append(fetched.ids.keys)
        mean = float(torch.stack(losses).cpu().double().sum()) / len(prepared.batches)
        ids: dict[str, Tensor] = {}
        for first, bundle in prepared.bundles.items():
            met, _ = distinct(*torch.cat(keys[first]).T)
            positions = by_table(met, bundle.values())
            ids |= {name: met[positions[table_id], ID] for name, table_id in bundle.items()}
        return mean, {name: ids[name] for name in prepared.trainer.sparse}

    def state(self) -> dict[str, Any]:
        """What a checkpoint of the servers omits."""
        return {
            "schedule": dict(self._schedule),
            "dense": self.dense.state(),
            "rows": {name: own for rows in self.tables.values() for name, own in rows.state().items()},
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take over what the servers hold, and `state`."""
        self._schedule |= {n: x for n, x in state.get("schedule", {}).items() if n in self._schedule}
        self.dense.restore(state.get("dense", {}))
        for rows in self.tables.values():
            rows.restore(state.get("rows", {}))
