"""Whether a trainer's copies follow the servers. The results are the fields of `observations.Comparison`."""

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

from psdesc._catalog.ops import SEND, gradient_name
from psdesc._paddle.guest.movement import DenseWatch
from psdesc._paddle.guest.tables import run_op, set_values, values_of
from psdesc._paddle.guest.training import Training

if TYPE_CHECKING:
    from psdesc._paddle.guest.tables import Array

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


def _wait_until_equal(look: Callable[[], list[dict[str, Any]]], deadline: float) -> list[dict[str, Any]]:
    while True:
        found = look()
        if time.monotonic() > deadline or not any(entry["different"] for entry in found):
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


def async_copies(training: Training, rank: int, watches: list[DenseWatch]) -> list[dict[str, Any]]:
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
                deadline.append(time.monotonic() + patience)
            taken[threading.get_ident()] += 1
        if taken[threading.get_ident()] % steps == 0:
            _wait_until_equal(look, deadline[0])

    program = training.main.clone()
    block = program.global_block()
    for index in reversed(range(len(block.ops))):
        block._remove_op(index, sync=False)
    with paddle.static.program_guard(program):
        paddle.static.py_func(step, block.var(training.plan.slots[0]), None)
    program._fleet_opt = training.main._fleet_opt
    training.train_from_dataset(program, training.idle_dataset(steps), desc)
    return look()


class GeoRows:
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
        tensor = paddle.framework.core.LoDTensor()
        paddle.framework.core.load_lod_tensor(tensor, str(file))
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
    training: Training, rank: int, trainers: int, dense: list[DenseWatch], tables: list[GeoRows]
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
    return _wait_until_equal(look, time.monotonic() + PATIENCE_S)
