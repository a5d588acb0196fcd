"""One program's tables and a trainer's copies of them, watched before, during and after training."""

from __future__ import annotations

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import paddle

from psdesc._core.catalog.ops import SEND, gradient_name
from psdesc._guest.fleet_job import TableLayout
from psdesc._guest.movement import DenseWatch, RowWatch
from psdesc._guest.plan import LOCK_STEPS, ClusterPlan, TablePlan
from psdesc._guest.tables import (
    DenseTableClient,
    SparseTableClient,
    load_tensor,
    new_tensor,
    run_op,
    set_values,
    values_of,
)
from psdesc._guest.training import Evaluation, Evaluator, Training
from psdesc._processes.reporter import RoleError

if TYPE_CHECKING:
    from psdesc._guest.tables import Array

    Clock = Callable[[], float]


_WATCHED_ROWS = 4096
_SPARE_FLOATS = 16
_GEO_SILENT = "no change of the trainer's own copy reaches the servers"
_GEO_WITHOUT_ROWS = "geo exchanges begin with the first rows of a sparse table, and the program has none"


class Observer:
    def __init__(
        self,
        plan: ClusterPlan,
        training: Training,
        evaluator: Evaluator,
        layout: TableLayout,
        client: Any,
        clock: Clock,
    ) -> None:
        self._plan, self._training, self._evaluator = plan, training, evaluator
        self._geo, self._clock = bool(plan.geo_step), clock
        self._dense = []
        for table_id, shapes in layout.dense.items():
            table = DenseTableClient(client, table_id, sum(map(math.prod, shapes.values())))
            statistics = all(name in training.plan.statistics for name in shapes)
            self._dense.append(DenseWatch(table, shapes, self._table_plan(table_id), statistics))
        self._sparse: dict[int, SparseTableClient] = {}
        for table_id, (name, shape) in layout.sparse.items():
            if self._geo and name not in plan.remote_sparse:
                evaluator.share(name)
            else:
                self._sparse[table_id] = SparseTableClient(client, table_id, shape[-1])
                self._check_width(table_id, name, shape[-1])

        first = self._evaluate_all()
        self._losses, self._start = [_mean_loss(first)], self._dense_weights()
        self._table_ids = {name: table_id for table_id, (name, _) in layout.sparse.items()}
        self._reached_rows = self._reaches_rows(first)
        self._rows: list[RowWatch] = []
        self._geo_rows: dict[int, GeoTableClient] = {}
        for table_id, (name, shape) in layout.sparse.items():
            ids = np.unique(np.concatenate([each.sparse[name][0] for each in first]))
            ids = ids[:: len(ids) // _WATCHED_ROWS + 1]
            if not len(ids):
                continue
            local = table_id not in self._sparse
            if local:
                readable = self._table_plan(table_id).geo_shape == shape
                self._geo_rows[table_id] = GeoTableClient(
                    client, training.scope, name, table_id, ids, readable=readable
                )
            self._rows.append(RowWatch(name, table_id, ids, self._weights(table_id, ids), geo=local))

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
        if table_id in self._geo_rows:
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
        steps = range(min(LOCK_STEPS, len(self._training.batches)))
        return [self._evaluator.evaluate(step)._replace(dense={}) for step in steps]

    def before_step(self, step: int) -> float:
        """Notes what this step has to move, and returns its loss."""
        weights = self._refresh()
        evaluation = self._evaluator.evaluate(step)
        resting = self._training.plan.at_rate_zero
        for watch in self._dense:
            watch.expect({name: g for name, g in evaluation.dense.items() if name not in resting}, weights)
        for rows in (rows for rows in self._rows if rows.name not in resting):
            ids, gradients = evaluation.sparse[rows.name]
            counters = self._training.plan.pushed_counters.get(rows.table_id, 0)
            rows.expect(ids, gradients[:, counters:], self._weights(rows.table_id, rows.ids))
        return evaluation.loss

    def measure(self) -> float:
        """Notes the loss after a pass."""
        self._losses.append(_mean_loss(self._evaluate_all()))
        return self._losses[-1]

    def history(self) -> dict[str, Any]:
        """The fields of `LossHistory`, with the arguments of `weight_change` in its place."""
        moved, start = (self._dense_weights() - self._start).astype("float64"), self._start.astype("float64")
        return {
            "losses": self._losses,
            "guess": self._evaluator.guess_loss(LOCK_STEPS),
            "weight_change": (float(moved @ moved), float(start @ start), len(start)),
            "dead": self._reached_rows and not self._reaches_rows(self._evaluate_all()),
        }

    def _reaches_rows(self, evaluations: list[Evaluation]) -> bool:
        counters = self._training.plan.pushed_counters
        return any(
            gradients[:, counters.get(self._table_ids[name], 0) :].any()
            for evaluation in evaluations
            for name, (_, gradients) in evaluation.sparse.items()
        )

    def _dense_weights(self) -> Array:
        weights = (x for name, x in self._refresh().items() if name not in self._training.plan.statistics)
        return np.concatenate([np.empty(0, "float32"), *(x.ravel() for x in weights)])

    def copies(self, rank: int) -> list[dict[str, Any]]:
        if self._geo:
            return geo_copies(
                self._training,
                rank,
                self._plan.trainers,
                self._dense,
                [*self._geo_rows.values()],
                self._clock,
            )
        return async_copies(self._training, rank, self._dense, self._clock) if self._dense else []

    def trained(self) -> tuple[list[dict[str, Any]], list[str]]:
        """The movements, and the variables that are not finite. Geo sends in the background."""
        deadline = self._clock() + (PATIENCE_S if self._geo_rows else 0)
        while True:
            movements, not_finite = self._trained_by_now()
            if self._clock() >= deadline or not any(entry["still"] for entry in movements):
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
        """What `roles.reload` expects to find."""
        arrays = {f"dense-{watch.table.id}": watch.table.read() for watch in self._dense}
        for rows in self._rows:
            arrays[f"ids-{rows.table_id}"] = rows.ids
            arrays[f"rows-{rows.table_id}"] = self._sparse[rows.table_id].read(rows.ids)
        return arrays

    def probe(self) -> list[dict[str, Any]]:
        """Geo tables only add what they are sent, so they have no rule to probe."""
        movements = [entry for watch in self._dense if not self._geo for entry in watch.probe()]
        for rows in (rows for rows in self._rows if rows.table_id in self._sparse):
            table, plan = self._sparse[rows.table_id], self._plan.tables[rows.table_id]
            movements += rows.probe(table, plan, self._training.plan.popularity)
        return movements


def _mean_loss(evaluations: list[Evaluation]) -> float:
    return sum(each.loss for each in evaluations) / len(evaluations)


PATIENCE_S = 5.0
_LONGEST_WAIT_S, _MOST_STEPS = 5.0, 10_000
"""A TrainerDesc that pulls more rarely than this counts as not following."""
_GEO_TOLERANCE = 1e-3
_GEO_EXCHANGE_S = 0.06


def compare(
    label: str, table_id: int | None, got: Array, wanted: Array, **tolerance: float
) -> dict[str, Any]:
    close = np.isclose(got, wanted, **{"rtol": 0, "atol": 0, **tolerance}, equal_nan=True)
    return {"label": label, "table_id": table_id, "values": close.size, "different": int((~close).sum())}


def _wait_until_equal(
    look: Callable[[], list[dict[str, Any]]], clock: Clock, deadline: float
) -> list[dict[str, Any]]:
    while True:
        found = look()
        if clock() > deadline or not any(entry["different"] for entry in found):
            return found
        time.sleep(0.01)


def _dense_copies(
    training: Training, rank: int, served: dict[DenseWatch, Array], **tolerance: float
) -> list[dict[str, Any]]:
    """With several losses, Paddle puts a variable into several tables; following one of them is enough."""
    found: dict[str, list[dict[str, Any]]] = {}
    for watch, vector in served.items():
        for name, wanted in watch.variables(vector).items():
            own = values_of(training.scope, name)
            entry = compare(f"`{name}` on trainer {rank}", watch.table.id, own, wanted, **tolerance)
            found.setdefault(name, []).append(entry)
    return [min(entries, key=lambda entry: entry["different"]) for entries in found.values()]


def async_copies(
    training: Training, rank: int, watches: list[DenseWatch], clock: Clock
) -> list[dict[str, Any]]:
    """Every pass begins with a pull, which says nothing of the pulls that must follow.

    So this is a pass that pushes nothing. Its first step spoils the trainer's copies, and each thread's last
    step waits for Paddle to bring them back.
    """
    served = {watch: watch.table.read() for watch in watches}
    desc = type(training.desc)()
    desc.CopyFrom(training.desc)
    for field in ("check_nan_var_names", "dump_fields_path", "fetch_config", "copy_table_config"):
        desc.ClearField(field)
    steps = min(max(1, desc.pull_dense_param.threshold), _MOST_STEPS) + 1
    patience = PATIENCE_S + min(max(0, desc.pull_dense_param.sleep_time_ms) / 1000, _LONGEST_WAIT_S)
    lock, deadline = threading.Lock(), []
    taken: Counter[int] = Counter()

    def look() -> list[dict[str, Any]]:
        return _dense_copies(training, rank, served)

    def step(_: object) -> None:
        with lock:
            if not taken:
                for name in (name for watch in watches for name in watch.shapes):
                    set_values(training.scope, name, -1 - 2 * np.abs(values_of(training.scope, name)))
                deadline.append(clock() + patience)
            taken[threading.get_ident()] += 1
        if taken[threading.get_ident()] % steps == 0:
            _wait_until_equal(look, clock, deadline[0])

    program = training.main.clone()
    block = program.global_block()
    for index in reversed(range(len(block.ops))):
        block._remove_op(index, sync=False)
    with paddle.static.program_guard(program):
        paddle.static.py_func(step, block.var(training.plan.slots[0]), None)
    program._fleet_opt = training.main._fleet_opt
    training.train_from_dataset(program, training.idle_dataset(steps), desc)
    return look()


class GeoTableClient:
    """A geo table: the trainer holds all of it, and exchanges the rows that it touches."""

    def __init__(
        self, client: Any, scope: Any, name: str, table_id: int, ids: Array, *, readable: bool
    ) -> None:
        self._client, self._scope, self._readable = client, scope, readable
        self.name, self.table_id, self.ids = name, table_id, ids

    def local(self) -> Array:
        return np.asarray(self._scope.find_var(self.name).get_tensor())[self.ids]

    def served(self) -> Array:
        """Only a download routes ids as geo does, and it needs the right shape in the descriptor."""
        if not self._readable:
            return self.local()
        self._client.recv_and_save_model(self.table_id, "geo")
        (file,) = Path("geo").iterdir()
        tensor = new_tensor()
        load_tensor(tensor, str(file))
        file.unlink()
        return np.array(tensor)[self.ids]

    def touch(self) -> None:
        scope, gradient = paddle.static.Scope(), gradient_name(self.name)
        scope.var(gradient).get_selected_rows().set_rows(self.ids.tolist())
        run_op(
            scope,
            SEND,
            {"X": gradient},
            ("Out", []),
            send_varnames=[gradient],
            is_sparse=1,
            table_id=self.table_id,
        )


def geo_copies(
    training: Training,
    rank: int,
    trainers: int,
    dense: list[DenseWatch],
    tables: list[GeoTableClient],
    clock: Clock,
) -> list[dict[str, Any]]:
    """An exchange sends 1/`trainers` of a row's change, and the rest waits until the row is touched again."""
    touches = 1 if trainers == 1 else math.ceil(math.log(_GEO_TOLERANCE) / math.log(1 - 1 / trainers))
    tolerance = {"rtol": _GEO_TOLERANCE, "atol": _GEO_TOLERANCE}

    def look() -> list[dict[str, Any]]:
        for _ in range(touches):
            for table in tables:
                table.touch()
            time.sleep(_GEO_EXCHANGE_S)
        return _dense_copies(training, rank, {watch: watch.table.read() for watch in dense}, **tolerance) + [
            compare(f"`{t.name}` on trainer {rank}", t.table_id, t.local(), t.served(), **tolerance)
            for t in tables
        ]

    look()
    return _wait_until_equal(look, clock, clock() + PATIENCE_S)
