"""Which values had to move and which did: in training, and on a known gradient.

The results are the fields of `observations.Movement`, and for a sparse probe the share `on_bounds`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from psdesc._guest.plan import TablePlan
from psdesc._guest.tables import DenseTableClient, SparseTableClient

if TYPE_CHECKING:
    from psdesc._guest.tables import Array

_TELLING = 0.01
"""A gradient of this share of its weight changes a float32 at any learning rate that is in use."""
_PROBE = 1000.0
_OVERWHELMING = 1e15
"""Outweighs the momentum that any batch has left, and its square is still a float32."""


def is_due(gradient: Array, weights: Array) -> Array:
    return np.asarray(np.abs(gradient) > _TELLING * np.abs(weights))


def _in_training(label: str, table_id: int, part: str, due: Array, moved: Array) -> dict[str, Any]:
    """Single values may stay, by rounding or at a bound; a whole part may not."""
    still = 0 if moved.any() else int(due.sum())
    return {"label": label, "table_id": table_id, "part": part, "values": due.size, "still": still}


def with_causes(trained: list[dict[str, Any]], probed: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A part that stayed in training, yet follows a probe, never got the trainer's gradient."""
    sound = {entry["label"] for entry in probed if not entry["still"] and not entry["uphill"]}
    cause = {"cause": "the table applies a known gradient, so the trainer's do not arrive or are too small"}
    return [{**entry, **cause} if entry["label"] in sound else entry for entry in trained] + probed


class DenseWatch:
    def __init__(
        self, table: DenseTableClient, shapes: dict[str, Any], plan: TablePlan, statistics: bool
    ) -> None:
        self.table, self.shapes, self._statistics = table, shapes, statistics
        ends = np.cumsum([int(np.prod(shape)) for shape in shapes.values()]).tolist()
        self._spans = dict(zip(shapes, map(slice, [0, *ends], ends)))
        self._block = plan.dense_block
        self._start = table.read()
        self._due = np.zeros(len(self._start), bool)

    def variables(self, vector: Array) -> dict[str, Array]:
        return {name: vector[span].reshape(self.shapes[name]) for name, span in self._spans.items()}

    def expect(self, gradients: dict[str, Array], weights: dict[str, Array]) -> None:
        for name in gradients.keys() & self._spans.keys():
            self._due[self._spans[name]] |= is_due(gradients[name], weights[name]).ravel()

    def _slices(self) -> Iterator[tuple[str, slice]]:
        for name, span in self._spans.items():
            for server in range(span.start // self._block, (span.stop - 1) // self._block + 1):
                first = server * self._block
                part = slice(max(span.start, first), min(span.stop, first + self._block))
                yield f"`{name}` on server {server}", part

    def trained(self, end: Array) -> list[dict[str, Any]]:
        moved = end != self._start
        return [
            _in_training(label, self.table.id, "dense", self._due[s], moved[s]) for label, s in self._slices()
        ]

    def probe(self) -> list[dict[str, Any]]:
        """From a value of 1, as a step that cannot change that is none. It destroys what was trained."""
        self.table.push(np.full_like(self._start, _OVERWHELMING))
        self.table.write(np.ones_like(self._start))
        before = self.table.read()
        self.table.push(np.full_like(before, _PROBE))
        change = self.table.read() - before
        # Where a server holds fewer values than it is asked for, the rest is whatever was in memory.
        still = (before != 1) | (change == 0) | ~np.isfinite(change)
        uphill = (change < 0 if self._statistics else change > 0) & ~still.any()
        return [_probed(label, self.table.id, "dense", still[s], uphill[s]) for label, s in self._slices()]


def _probed(label: str, table_id: int, part: str, still: Array, uphill: Array) -> dict[str, Any]:
    counts = {"values": still.size, "still": int(still.sum()), "uphill": int(uphill.sum())}
    return {"label": label, "table_id": table_id, "part": part, "evidence": "probe", **counts}


class RowWatch:
    """Some of the rows that the batches look up. `start` has no show and click columns."""

    def __init__(self, name: str, table_id: int, ids: Array, start: Array, *, geo: bool) -> None:
        self.name, self.table_id, self.ids = name, table_id, ids
        self._start, self._due, self._geo = start, np.zeros(start.shape, bool), geo
        self._parts = {"rows": slice(None)} if geo else {"embed": slice(1), "embedx": slice(1, None)}
        self._parts = {part: columns for part, columns in self._parts.items() if start[:, columns].size}

    def _label(self, part: str) -> str:
        return f"the {'embed_w' if part == 'embed' else part} of `{self.name}`"

    def expect(self, ids: Array, gradients: Array, weights: Array) -> None:
        places = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        watched = self.ids[places] == ids
        total = np.zeros_like(weights)
        np.add.at(total, places[watched], gradients[watched, : weights.shape[1]])
        due = is_due(total, weights)
        if not self._geo:
            # A row gets its embedx late, at random values: that is neither owed nor a movement.
            new = ~self._start[:, 1:].any(axis=1)
            self._start[new, 1:] = weights[new, 1:]
            due[~self._start[:, 1:].any(axis=1), 1:] = False
        self._due |= due

    def trained(self, end: Array) -> list[dict[str, Any]]:
        moved = (end != self._start) & self._due
        return [
            _in_training(self._label(part), self.table_id, part, self._due[:, columns], moved[:, columns])
            for part, columns in self._parts.items()
        ]

    def probe(
        self, table: SparseTableClient, plan: TablePlan, popularity: tuple[float, float]
    ) -> list[dict[str, Any]]:
        """Pairs of fresh rows on each server, pushed in opposite directions, since a bound may block one."""
        keys = np.array(plan.probe_keys, "int64")
        signs = np.resize(np.array([1, -1], "float32"), len(keys))[:, None]
        gradient = np.repeat(signs, self._start.shape[1], axis=1)
        table.push(keys, np.zeros_like(gradient), *popularity)
        before = table.read(keys)[:, plan.counters :]
        table.push(keys, gradient / len(keys), 1.0, 0.0)  # the client multiplies by the batch size
        after = table.read(keys)[:, plan.counters :]
        pairs = ((after - before) * signs).reshape(-1, 2, after.shape[1])
        still, uphill = ~(pairs < 0).any(axis=1), (pairs > 0).any(axis=1)
        return [
            {
                **_probed(self._label(part), self.table_id, part, still[:, columns], uphill[:, columns]),
                "on_bounds": float(np.isin(after[:, columns], np.array(plan.bounds[part], "float32")).mean()),
            }
            for part, columns in self._parts.items()
        ]
