"""The training loop's state and its one step."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from psdesc._catalog.tables import TRAINER_SIDE_MODES
from psdesc._catalog.workers import TAG_VARIABLE
from psdesc._descriptors.tables import Table
from psdesc._job.trainer import ASSUMED_OPTIMIZER
from psdesc._smoke.job import SmokeJob
from psdesc._smoke.network import Feed
from psdesc._smoke.torch_engine.client import Client
from psdesc._smoke.torch_engine.trainer.course import Course
from psdesc._smoke.torch_engine.trainer.dense import Dense, GeoDense, Gradients, ReplicatedDense, SyncDense
from psdesc._smoke.torch_engine.trainer.lookups import Lookups
from psdesc._smoke.torch_engine.trainer.optimizers import check_known
from psdesc._smoke.torch_engine.trainer.sparse import GeoRows, Rows

Records = Mapping[str, tuple[Tensor, Tensor]]
"""By sparse parameter, distinct keys and their records: see `Rows.push`."""


def start_values(job: SmokeJob, courses: Sequence[Course]) -> dict[str, Tensor]:
    values: dict[str, Tensor] = {}
    for course in courses:
        values = course.network.initial_values(job.seed) | values
    variables = {name: var for course in courses for name, var in course.program.variables.items()}
    for trainer in (course.trainer for course in courses):
        for use in (*trainer.dense, *trainer.pushes, *trainer.first_pulls):
            # A table may hold variables that no loss reads.
            values |= {name: torch.zeros(variables[name].shape) for name in use.names if name not in values}
    for name, flat in job.start_values.items():
        values[name] = torch.tensor(flat, dtype=values[name].dtype).view(values[name].shape)
    return values


class Worker:
    """A trainer from its start on, with servers that start afresh too."""

    def __init__(
        self,
        job: SmokeJob,
        client: Client,
        courses: Sequence[Course],
        start: Mapping[str, Tensor],
        device: torch.device,
    ) -> None:
        self.client, self.courses = client, courses
        self.values = {name: value.to(device, copy=True) for name, value in start.items()}
        self.with_gradient: set[tuple[str, str]] = set()
        """The parameters, each with a `Part`, whose gradient has been other than zero in this pass."""
        self._job, self._optimizer = job, job.optimizer or ASSUMED_OPTIMIZER
        self.dense = self._dense()
        self.tables: dict[str, Rows] = {}
        for course in courses:
            self.tables |= {n: self._rows(course, n) for n in course.trainer.sparse if n not in self.tables}
        client.tell_servers("restart")
        self.dense.start()

    def _dense(self) -> Dense:
        mode, trainers = self._job.descriptors.mode, [course.trainer for course in self.courses]
        if mode in TRAINER_SIDE_MODES:
            check_known(self._optimizer)
            kind = GeoDense if mode == "geo" else ReplicatedDense
            return kind(self.client, self.values, trainers, self._optimizer)
        return (SyncDense if mode == "sync" else Dense)(self.client, self.values, trainers)

    def _rows(self, course: Course, name: str) -> Rows:
        use, width = course.trainer.sparse[name], course.program.variables[name].shape[-1]
        if not use.local:
            return Rows(self.client, name, width, use)
        initial = partial(course.network.initial_rows, name, seed=self._job.seed)
        return GeoRows(self.client, name, width, use, self._optimizer, initial)

    def server_table(self, table_id: int) -> Table | None:
        """For judging the run only: training knows nothing of the server's descriptor."""
        return next((table for table in self._job.descriptors.server_tables if table.id == table_id), None)

    def begin_pass(self, course: Course) -> None:
        self.with_gradient.clear()
        for name, value in self.values.items():
            value.requires_grad_(name in course.trained and value.is_floating_point())
        self.client.tell_servers("mark")
        for table in self.tables.values():
            table.begin_pass()
        self.dense.begin_pass(course.trainer)

    def step(self, course: Course, feeds: Mapping[str, Feed]) -> Tensor:
        """Train on one batch. Returns its loss before the update."""
        lookups = Lookups(course, self.tables, feeds)
        loss = torch.stack(course.network.losses(feeds, self.values, lookups.fetch_rows)).sum()
        weights = {name: value for name, value in self.values.items() if value.requires_grad}
        leaves = [*weights.values(), *lookups.leaves]
        found = torch.autograd.grad(loss, leaves, allow_unused=True) if loss.requires_grad else ()
        by_leaf = dict(zip(map(id, leaves), found, strict=False))
        gradients = {name: g for name, value in weights.items() if (g := by_leaf.get(id(value))) is not None}
        records = {
            name: merged for name in course.trainer.sparse if (merged := lookups.records(name, by_leaf))
        }
        self._note_gradients(course, gradients, records)
        tag = int(course.variable(TAG_VARIABLE, feeds).flatten()[0]) if course.trainer.tags else None
        self.apply(course, gradients, records, tag)
        return loss.detach()

    def _note_gradients(self, course: Course, gradients: Gradients, records: Records) -> None:
        parts = {(name, "dense"): gradient for name, gradient in gradients.items()}
        for name, (_, pushed) in records.items():
            table = self.tables[name]
            columns = table.parts(course.trainer.sparse[name])
            parts |= {(name, part): pushed[:, -table.width :][:, where] for part, where in columns.items()}
        self.with_gradient |= {key for key in parts.keys() - self.with_gradient if parts[key].any()}

    def apply(self, course: Course, gradients: Gradients, records: Records, tag: int | None = None) -> None:
        """What a step does with its gradients. All trainers do it together."""
        for name, use in course.trainer.sparse.items():
            if name in records and not use.withheld:
                self.tables[name].push(use, *records[name])
            self.tables[name].request_changes()
        self.dense.update(course.trainer, gradients, course.batch_size, tag)
        for name in course.trainer.sparse:
            self.tables[name].take_changes()

    @torch.no_grad()
    def evaluate(
        self, course: Course, start: Mapping[str, Tensor] | None = None
    ) -> tuple[float, dict[str, Tensor]]:
        """The mean loss on this trainer's batches, and the keys that they look up in each table.

        With `start`, those dense values replace today's, and rows have the weights that the pass began with.
        Counters and statistics stay today's: that they grow is no learning.
        """
        values, losses = {**self.values, **(start or {})}, []
        keys = {name: [torch.empty(0, dtype=torch.int64)] for name in course.trainer.sparse}
        for feeds in course.batches:
            lookups = Lookups(course, self.tables, feeds, start=start is not None)
            losses += course.network.losses(feeds, values, lookups.fetch_rows, training=False)
            for name, requests in lookups.fetched.items():
                keys[name] += [fetched.keys for fetched in requests]
        mean = float(torch.stack(losses).cpu().double().sum()) / len(course.batches)
        return mean, {name: torch.cat(parts).unique() for name, parts in keys.items()}

    def state(self) -> dict[str, Any]:
        """What a checkpoint of the servers omits."""
        return {
            "dense": self.dense.state(),
            "rows": {name: rows.state() for name, rows in self.tables.items()},
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take over what the servers hold, and `state`."""
        self.dense.restore(state.get("dense", {}))
        for name, rows in self.tables.items():
            rows.restore(state.get("rows", {}).get(name, {}))
