"""A trainer's side of a bundle of sparse tables: rows that servers hold, or in geo mode its own."""

from collections.abc import Callable, Hashable, Mapping
from itertools import compress
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from psdesc._core.catalog.accessors import COUNTER_COLUMNS
from psdesc._job.sparse import SparseUse
from psdesc._processes.reporter import RoleError
from psdesc._run.observations import Part
from psdesc._run.torch_engine.client import Client, Pending, SparseRows
from psdesc._run.torch_engine.keys import ID, by_table, distinct, keys_of
from psdesc._run.torch_engine.tables.base import table_error
from psdesc._run.torch_engine.tables.rows import RowStore
from psdesc._run.torch_engine.trainer.bundles import Bundle
from psdesc._run.torch_engine.trainer.id_index import IdIndex
from psdesc._run.torch_engine.trainer.optimizers import STATES, TrainerOptimizer

Later = Callable[[], Tensor]
"""Gives the rows once the client has flushed."""


class Rows:
    """The servers hold the rows and update them. Keys and rows are on the CPU here."""

    def __init__(self, client: Client, bundle: Bundle, width: int) -> None:
        self.client, self.bundle, self.name, self.width = client, bundle, next(iter(bundle)), width
        self.table = client.table(bundle[self.name])

    def parts(self, use: SparseUse) -> dict[Part, slice]:
        """The columns of the program's row that are weights."""
        accessor = self.table.accessor
        if not accessor or not accessor.has_embed_w:
            return {"rows": slice(use.counters, self.width)}
        embed = accessor.counters - use.dropped
        parts: dict[Part, slice] = {"embed": slice(embed, embed + 1), "embedx": slice(embed + 1, self.width)}
        return {part: columns for part, columns in parts.items() if columns.start < columns.stop}

    def fetch(self, use: SparseUse, keys: Tensor, *, start: bool = False) -> Later:
        """The rows as the program gets them; with `start`, with the weights that the pass began with."""
        pending = self.client.pull_sparse(use.table_id, keys, start=start)
        self._check_pull(use)

        def rows() -> Tensor:
            pulled = pending.get().cpu()[:, use.dropped :]
            if use.raw_counters:
                pulled[:, : use.counters] = 0
            return pulled

        return rows

    def look_up(self, use: SparseUse, ids: IdIndex, *, start: bool) -> Later:
        """`fetch`, for the keys of a batch."""
        return self.fetch(use, ids.keys, start=start)

    def pull_ahead(self, use: SparseUse) -> None:
        """A hint, after a push that all trainers will flush together."""

    def held(self, use: SparseUse, keys: Tensor) -> Later:
        """The true rows."""
        return self.fetch(use, keys)

    def _check_pull(self, use: SparseUse) -> None:
        table = self.table
        assert table.accessor
        if (width := table.accessor.pull_width(table.embedx_dim) - use.dropped) != self.width:
            cause = (
                f"the program reads {self.width} floats a key for `{self.name}`, but "
                f"`{table.accessor_class}` with `embedx_dim` {table.embedx_dim} pulls {width} "
                f"from {table.label}"
            )
            if bool(use.counters) != bool(table.accessor.counters) and table.dialect == "one_ps":
                raise table_error(table, cause, "accessor.accessor_class", fix=_ACCESSOR_FIX)
            fix = f"Set it to {table.embedx_dim + self.width - width}, if this is the table of `{self.name}`."
            raise table_error(table, cause, "accessor.embedx_dim", fix=fix)

    def push(self, use: SparseUse, keys: Tensor, records: Tensor) -> None:
        """`records` has a row for each of the distinct keys: slot, show, click and the weights' gradients."""
        table, sent = self.table, records
        if not (use.sends_slot and use.sends_counts):
            parts = records.tensor_split([1, 1 + COUNTER_COLUMNS], dim=1)
            sent = torch.cat(list(compress(parts, (use.sends_slot, use.sends_counts, True))), dim=1)
        if table.accessor and (width := table.accessor.push_width(table.embedx_dim)) != sent.shape[1]:
            cause = (
                f"it pushes {sent.shape[1]} floats a key to {table.label}, and `{table.accessor_class}` "
                f"reads {width}, so the weights get the gradients of other columns"
            )
            if table.dialect == "one_ps":
                raise table_error(table, cause, "accessor.accessor_class", fix=_ACCESSOR_FIX)
            fix = "`dump_slot` and `no_cvm` hold for all tables: give them accessors of one layout."
            raise RoleError(cause, use.entry.at() if use.entry else None, table=table.key, fix=fix)
        self.client.push_sparse(use.table_id, keys, sent)

    def begin_pass(self) -> None:
        """The servers mark their rows themselves."""

    def request_changes(self) -> None:
        """Only geo trainers keep rows."""

    def take_changes(self) -> None:
        """After `request_changes` and a flush."""

    def state(self) -> dict[str, Any]:
        """By parameter."""
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:
        """After the servers have loaded a checkpoint."""


class CachedRows(Rows):
    """The servers' rows change only by a push, so one pull of all keys met so far serves until the next.

    A trainer knows only of its own pushes. So this needs trainers that all push at the same steps.
    """

    def __init__(self, client: Client, bundle: Bundle, width: int) -> None:
        super().__init__(client, bundle, width)
        self._met = RowStore(width)
        self._slots: WeakKeyDictionary[IdIndex, Tensor] = WeakKeyDictionary()
        self._in_use = False
        self._pulled_as: Hashable = None
        """What the latest pull is good for."""
        self._arriving: Later | None = None

    def look_up(self, use: SparseUse, ids: IdIndex, *, start: bool) -> Later:
        met = self._met
        self._in_use = len(met) <= _CACHED_BATCHES * ids.keys.shape[0]
        # A pull that leaves with this trainer's push may be answered before another's has arrived.
        if self.client.has_queued_push or not self._in_use:
            return self.fetch(use, ids.keys, start=start)
        if (slots := self._slots.get(ids)) is None:
            slots = met.find_or_add(ids.keys, lambda absent: torch.zeros(len(absent), self.width))
            self._slots[ids] = slots
        self._refresh(use, start=start)

        def rows() -> Tensor:
            if self._arriving:
                met.rows.index_copy_(0, met.slots, self._arriving())
                self._arriving = None
            return met.rows.index_select(0, slots)

        return rows

    def pull_ahead(self, use: SparseUse) -> None:
        """In a round, reads follow the writes of all trainers. That spares the next step a round trip."""
        if self._in_use:
            self._refresh(use, start=False)

    def _refresh(self, use: SparseUse, *, start: bool) -> None:
        wanted = (self.client.rows_version, len(self._met), id(use), start)
        if wanted != self._pulled_as:
            self._pulled_as, self._arriving = wanted, self.fetch(use, self._met.keys, start=start)


_CACHED_BATCHES = 4
"""Once the keys met would fill more batches than this, it is cheaper to pull each batch's own."""
_ACCESSOR_FIX = "Use `CtrCommonAccessor` if the program has a `cvm` operator, and `SparseAccessor` if not."
_SEEN, _AHEAD, _MOMENTS = 0, 1, 2
"""A geo row as the servers last showed it, what this trainer is ahead of that, and its optimizer's state."""


class GeoRows(Rows):
    """The trainer holds every row that it has met, and runs the optimizer on them."""

    def __init__(
        self,
        client: Client,
        bundle: Bundle,
        width: int,
        optimizer: TrainerOptimizer,
        initial_rows: Callable[[str, Tensor], Tensor],
    ) -> None:
        """`initial_rows` is given a parameter and some of its ids."""
        super().__init__(client, bundle, width)
        self._optimizer, self._rows_of_ids = optimizer, initial_rows
        self._initial = RowStore(width)
        self._store = RowStore((_MOMENTS + STATES) * width)
        self._marked = RowStore(width)
        self._updates = 0
        self._touched: list[Tensor] = []
        self._changes: Pending[SparseRows] | None = None

    def parts(self, use: SparseUse) -> dict[Part, slice]:
        return {"rows": slice(self.width)}

    def _initial_rows(self, keys: Tensor) -> Tensor:
        """They are kept, since each table has to draw its own."""

        def drawn(absent: Tensor) -> Tensor:
            rows, positions = (
                torch.zeros(len(absent), self.width),
                by_table(keys[absent], self.bundle.values()),
            )
            for name, table_id in self.bundle.items():
                if len(at := positions[table_id]):
                    rows[at] = self._rows_of_ids(name, keys[absent[at], ID]).float()
            return rows

        slots = self._initial.find_or_add(keys, drawn)
        return self._initial.rows[slots]

    def _slots(self, keys: Tensor) -> Tensor:
        def new_rows(absent: Tensor) -> Tensor:
            rows = self._initial_rows(keys[absent])
            return torch.nn.functional.pad(rows, (0, self._store.rows.shape[1] - self.width))

        return self._store.find_or_add(keys, new_rows)

    def _read(self, slots: Tensor, layers: int = _MOMENTS + STATES) -> Tensor:
        """[layer, key, column]"""
        rows = self._store.rows[:, : layers * self.width].index_select(0, slots)
        return rows.view(len(slots), layers, self.width).transpose(0, 1)

    def weights(self, keys: Tensor) -> Tensor:
        layers = self._read(self._slots(keys), _MOMENTS)
        return layers[_SEEN] + layers[_AHEAD]

    def fetch(self, use: SparseUse, keys: Tensor, *, start: bool = False) -> Later:
        rows = self.weights(keys)
        if start:
            marked = self._marked.find(keys)[:, None] > 0
            rows = torch.where(marked, self._marked.read(keys), self._initial_rows(keys))
        return lambda: rows

    def held(self, use: SparseUse, keys: Tensor) -> Later:
        pending = self.client.read_rows(use.table_id, keys, self._initial_rows(keys))
        return pending.get

    def copy(self, keys: Tensor) -> Tensor:
        """What this trainer takes the true rows to be."""
        return self._read(self._slots(keys))[_SEEN]

    def push(self, use: SparseUse, keys: Tensor, records: Tensor) -> None:
        slots, gradient = self._slots(keys), records[:, 1 + COUNTER_COLUMNS :]
        gradient = torch.nn.functional.pad(gradient, (self.width - gradient.shape[1], 0))
        if not self._optimizer.is_lazy(self.name):
            every_row = gradient.new_zeros(len(self._store) + 1, self.width).index_copy_(0, slots, gradient)
            slots, gradient = torch.arange(1, len(every_row)), every_row[1:]
        layers = self._read(slots)
        weights = layers[_SEEN] + layers[_AHEAD]
        self._updates += 1
        self._optimizer.descend(self.name, self._updates, weights, layers[_MOMENTS:], gradient)
        layers[_AHEAD] = weights - layers[_SEEN]
        self._store.rows.index_copy_(0, slots, layers.transpose(0, 1).flatten(1))
        self._touched.append(keys)

    def begin_pass(self) -> None:
        self._marked.write(self._store.keys, self.weights(self._store.keys))

    def request_changes(self) -> None:
        """After sending this trainer's share of those of the rows that it has touched."""
        if self._touched:
            keys, self._touched = distinct(*torch.cat(self._touched).T)[0], []
            slots = self._slots(keys)
            seen, ahead, *_ = self._read(slots)
            self.client.add_rows(self.table.id, keys, seen, ahead * self.client.share)
            self._store.rows[slots, self.width : _MOMENTS * self.width] *= 1 - self.client.share
        self._changes = self.client.gather_rows(self.table.id)

    def take_changes(self) -> None:
        assert self._changes
        changed = self._changes.get()
        slots = self._slots(changed.keys)
        if len(slots):
            self._store.rows[slots, : self.width] = changed.values

    def state(self) -> dict[str, Any]:
        keys, rows = self._store.keys, self._store.rows[self._store.slots]
        positions = by_table(keys, self.bundle.values())
        return {
            name: {"keys": keys[positions[i], ID], "rows": rows[positions[i]], "updates": self._updates}
            for name, i in self.bundle.items()
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        saved = {i: state[name] for name, i in self.bundle.items() if state.get(name)}
        if saved := {i: own for i, own in saved.items() if own["rows"].shape[1] == self._store.rows.shape[1]}:
            # Weights must come from the servers' checkpoint.
            slots = self._slots(keys_of({i: own["keys"] for i, own in saved.items()}))
            rows = torch.cat([own["rows"] for own in saved.values()])
            self._store.rows[slots, self.width :] = rows[:, self.width :]
            self._updates = max(own["updates"] for own in saved.values())
        self.request_changes()
        self.take_changes()
