"""One program's tables, watched from a trainer before, during and after training."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from psdesc._paddle.guest.copies import PATIENCE_S, GeoRows, async_copies, geo_copies
from psdesc._paddle.guest.layout import Layout
from psdesc._paddle.guest.movement import DenseWatch, RowWatch
from psdesc._paddle.guest.plan import Plan, TablePlan
from psdesc._paddle.guest.tables import DenseTable, SparseTable, values_of
from psdesc._paddle.guest.training import Evaluation, Evaluator, Training
from psdesc._processes.reporter import RoleError

if TYPE_CHECKING:
    from psdesc._paddle.guest.tables import Array

_WATCHED_ROWS = 4096
_SPARE_FLOATS = 16
_GEO_SILENT = "no change of the trainer's own copy reaches the servers"
_GEO_WITHOUT_ROWS = "geo exchanges begin with the first rows of a sparse table, and the program has none"


class Observer:
    def __init__(
        self, plan: Plan, training: Training, evaluator: Evaluator, layout: Layout, client: Any
    ) -> None:
        self._plan, self._training, self._evaluator = plan, training, evaluator
        self._geo = bool(plan.geo_step)
        self._dense = []
        for table_id, shapes in layout.dense.items():
            table = DenseTable(client, table_id, sum(map(math.prod, shapes.values())))
            statistics = all(name in training.plan.statistics for name in shapes)
            self._dense.append(DenseWatch(table, shapes, self._table_plan(table_id), statistics))
        self._sparse: dict[int, SparseTable] = {}
        for table_id, (name, shape) in layout.sparse.items():
            if self._geo:
                evaluator.share(name)
            else:
                self._sparse[table_id] = SparseTable(client, table_id, shape[-1])
                self._check_width(table_id, name, shape[-1])

        first = self._evaluate_all()
        self.loss_before = _mean_loss(first)
        self._rows: list[RowWatch] = []
        self._geo_rows: dict[int, GeoRows] = {}
        for table_id, (name, shape) in layout.sparse.items():
            ids = np.unique(np.concatenate([each.sparse[name][0] for each in first]))
            ids = ids[:: len(ids) // _WATCHED_ROWS + 1]
            if not len(ids):
                continue
            if self._geo:
                readable = self._table_plan(table_id).geo_shape == shape
                self._geo_rows[table_id] = GeoRows(
                    client, training.scope, name, table_id, ids, readable=readable
                )
            self._rows.append(RowWatch(name, table_id, ids, self._weights(table_id, ids), geo=self._geo))

    def _table_plan(self, table_id: int) -> TablePlan:
        if table_id not in self._plan.tables:
            cause = (
                f"the program uses table {table_id}, and the worker's descriptor has no table with that id"
            )
            raise RoleError(
                cause, table=str(table_id), fix="Generate the descriptors again from this program."
            )
        return self._plan.tables[table_id]

    def _check_width(self, table_id: int, name: str, width: int) -> None:
        """Before any other pull: a wrong width corrupts memory, and what follows is a matter of luck."""
        table = self._table_plan(table_id)
        written = self._sparse[table_id].pulled_width(max(width, table.pull_width) + _SPARE_FLOATS)
        at: Any = table.width_at
        if written != width:
            effect = "rows overwrite their neighbours" if written > width else "the rest is never initialised"
            cause = f"Paddle pulls {written} floats for a row of `{name}`, which is {width} wide, so {effect}"
            fix = "Match `embedx_dim` and the accessor to the embedding's width."
            raise RoleError(cause, at, table=table.key, fix=fix)
        if table_id in self._training.plan.counter_misfits:
            cause, fix = self._training.plan.counter_misfits[table_id]
            raise RoleError(cause, at, table=table.key, fix=fix)

    def _weights(self, table_id: int, ids: Array) -> Array:
        """As the trainer would see them."""
        if self._geo:
            return self._geo_rows[table_id].local()
        return self._sparse[table_id].read(ids)[:, self._plan.tables[table_id].counters :]

    def _refresh(self) -> dict[str, Array]:
        weights: dict[str, Array] = {}
        for watch in self._dense:
            if self._geo:
                weights.update({name: values_of(self._training.scope, name) for name in watch.shapes})
            else:
                weights.update(watch.variables(watch.table.read()))
        self._evaluator.use(weights)
        return weights

    def _evaluate_all(self) -> list[Evaluation]:
        self._refresh()
        return [
            self._evaluator.evaluate(step)._replace(dense={}) for step in range(len(self._training.batches))
        ]

    def before_step(self, step: int) -> float:
        """Notes what this step has to move, and returns its loss."""
        weights = self._refresh()
        evaluation = self._evaluator.evaluate(step)
        for watch in self._dense:
            watch.expect(evaluation.dense, weights)
        for rows in self._rows:
            ids, gradients = evaluation.sparse[rows.name]
            counters = self._training.plan.pushed_counters.get(rows.table_id, 0)
            rows.expect(ids, gradients[:, counters:], self._weights(rows.table_id, rows.ids))
        return evaluation.loss

    def loss_after(self) -> float:
        return _mean_loss(self._evaluate_all())

    def copies(self, rank: int) -> list[dict[str, Any]]:
        if self._geo:
            return geo_copies(
                self._training, rank, self._plan.trainers, self._dense, [*self._geo_rows.values()]
            )
        return async_copies(self._training, rank, self._dense) if self._dense else []

    def trained(self) -> tuple[list[dict[str, Any]], list[str]]:
        """The movements, and the variables that are not finite. Geo sends in the background."""
        deadline = time.monotonic() + PATIENCE_S * bool(self._geo_rows)
        while True:
            movements, not_finite = self._trained_by_now()
            if time.monotonic() >= deadline or not any(entry["still"] for entry in movements):
                return movements, not_finite
            time.sleep(0.05)

    def _trained_by_now(self) -> tuple[list[dict[str, Any]], list[str]]:
        movements, values = [], {}
        for watch in self._dense:
            end = watch.table.read()
            movements += watch.trained(end)
            values.update(watch.variables(end))
        for rows in self._rows:
            geo = self._geo_rows.get(rows.table_id)
            values[rows.name] = geo.served() if geo else self._weights(rows.table_id, rows.ids)
            movements += rows.trained(values[rows.name])
        if self._geo:
            cause = _GEO_SILENT if self._rows else _GEO_WITHOUT_ROWS
            movements = [{**entry, "cause": cause} for entry in movements]
        return movements, [f"`{name}`" for name, value in values.items() if not np.isfinite(value).all()]

    def snapshot(self) -> dict[str, Array]:
        """What `reloading` expects to find."""
        arrays = {f"dense-{watch.table.id}": watch.table.read() for watch in self._dense}
        for rows in self._rows:
            arrays[f"ids-{rows.table_id}"] = rows.ids
            arrays[f"rows-{rows.table_id}"] = self._sparse[rows.table_id].read(rows.ids)
        return arrays

    def probe(self) -> list[dict[str, Any]]:
        """Geo servers only add what they are sent, so there is no rule to probe."""
        if self._geo:
            return []
        movements = [entry for watch in self._dense for entry in watch.probe()]
        for rows in self._rows:
            table, plan = self._sparse[rows.table_id], self._plan.tables[rows.table_id]
            movements += rows.probe(table, plan, self._training.plan.popularity)
        return movements


def _mean_loss(evaluations: list[Evaluation]) -> float:
    return sum(each.loss for each in evaluations) / len(evaluations)
