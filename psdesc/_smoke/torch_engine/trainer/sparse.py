"""A trainer's side of the sparse tables: the rows that a batch pulls, and the records that it pushes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from psdesc._catalog.accessors import COUNTER_COLUMNS
from psdesc._job.sparse import SparseUse
from psdesc._processes.reporter import RoleError
from psdesc._program.model import Lookup
from psdesc._smoke.networks.network import Feed
from psdesc._smoke.networks.ops.tables import padding_id
from psdesc._smoke.observations import Part
from psdesc._smoke.torch_engine.client import Client, Pending, SparseRows, merge_records
from psdesc._smoke.torch_engine.tables.base import table_error
from psdesc._smoke.torch_engine.tables.rows import RowStore
from psdesc._smoke.torch_engine.trainer.optimizers import STATES, TrainerOptimizer
from psdesc._smoke.torch_engine.trainer.program import PreparedProgram

Later = Callable[[], Tensor]
"""Gives the rows once the client has flushed."""


class Rows:
    """The servers hold the rows and update them. Keys and rows are on the CPU here."""

    def __init__(self, client: Client, name: str, width: int, use: SparseUse) -> None:
        self.client, self.name, self.width = client, name, width
        self.table = client.table(use.table_id)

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
        slot, counts, gradient = records.tensor_split([1, 1 + COUNTER_COLUMNS], dim=1)
        sent = torch.cat([slot] * use.sends_slot + [counts] * use.sends_counts + [gradient], dim=1)
        table = self.table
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
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:
        """After the servers have loaded a checkpoint."""


_ACCESSOR_FIX = "Use `CtrCommonAccessor` if the program has a `cvm` operator, and `SparseAccessor` if not."
_SEEN, _AHEAD, _MOMENTS = 0, 1, 2
"""A geo row as the servers last showed it, what this trainer is ahead of that, and its optimizer's state."""


class GeoRows(Rows):
    """The trainer holds every row that it has met, and runs the optimizer on them."""

    def __init__(
        self,
        client: Client,
        name: str,
        width: int,
        use: SparseUse,
        optimizer: TrainerOptimizer,
        initial_rows: Callable[[Tensor], Tensor],
    ) -> None:
        super().__init__(client, name, width, use)
        self._optimizer, self._initial_rows = optimizer, initial_rows
        self._store = RowStore((_MOMENTS + STATES) * width)
        self._marked = RowStore(width)
        self._updates = 0
        self._touched: list[Tensor] = []
        self._changes: Pending[SparseRows] | None = None

    def parts(self, use: SparseUse) -> dict[Part, slice]:
        return {"rows": slice(self.width)}

    def _slots(self, keys: Tensor) -> Tensor:
        def new_rows(absent: Tensor) -> Tensor:
            rows = self._initial_rows(keys[absent]).float()
            return torch.nn.functional.pad(rows, (0, self._store.rows.shape[1] - self.width))

        return self._store.find_or_add(keys, new_rows)

    def _read(self, slots: Tensor) -> Tensor:
        """[layer, key, column]"""
        return self._store.rows[slots].view(len(slots), _MOMENTS + STATES, self.width).transpose(0, 1)

    def weights(self, keys: Tensor) -> Tensor:
        return self._read(self._slots(keys))[:_MOMENTS].sum(0)

    def fetch(self, use: SparseUse, keys: Tensor, *, start: bool = False) -> Later:
        rows = self.weights(keys)
        if start:
            marked = self._marked.find(keys)[:, None] > 0
            rows = torch.where(marked, self._marked.read(keys), self._initial_rows(keys))
        return lambda: rows

    def held(self, use: SparseUse, keys: Tensor) -> Later:
        pending = self.client.read_rows(use.table_id, keys, self._initial_rows(keys).float())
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
        weights = layers[:_MOMENTS].sum(0)
        self._updates += 1
        self._optimizer.descend(self.name, self._updates, weights, layers[_MOMENTS:], gradient)
        layers[_AHEAD] = weights - layers[_SEEN]
        self._store.rows[slots] = layers.transpose(0, 1).flatten(1)
        self._touched.append(keys)

    def begin_pass(self) -> None:
        self._marked.write(self._store.keys, self.weights(self._store.keys))

    def request_changes(self) -> None:
        """After sending this trainer's share of those of the rows that it has touched."""
        if self._touched:
            keys, self._touched = torch.cat(self._touched).unique(), []
            slots = self._slots(keys)
            seen, ahead, *_ = self._read(slots)
            self.client.add_rows(self.table.id, keys, seen, ahead * self.client.share)
            self._store.rows[slots, self.width : _MOMENTS * self.width] *= 1 - self.client.share
        self._changes = self.client.gather_rows(self.table.id)

    def take_changes(self) -> None:
        assert self._changes
        changed = self._changes.get()
        slots = self._slots(changed.ids)
        if len(slots):
            self._store.rows[slots, : self.width] = changed.values

    def state(self) -> dict[str, Any]:
        return {
            "keys": self._store.keys,
            "rows": self._store.rows[self._store.slots],
            "updates": self._updates,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        if state and state["rows"].shape[1] == self._store.rows.shape[1]:
            # Weights must come from the servers' checkpoint.
            slots = self._slots(state["keys"])
            self._store.rows[slots, self.width :] = state["rows"][:, self.width :]
            self._updates = state["updates"]
        self.request_changes()
        self.take_changes()


class Fetched(NamedTuple):
    """One request for the rows of one table."""

    lookups: list[Lookup]
    keys: Tensor
    """Distinct."""
    positions: Sequence[Tensor]
    """For each lookup, where each of its ids lies in `keys`."""
    rows: list[Tensor]
    """For each lookup, a leaf of the graph."""


class Lookups:
    def __init__(
        self,
        prepared: PreparedProgram,
        tables: Mapping[str, Rows],
        feeds: Mapping[str, Feed],
        *,
        start: bool = False,
    ) -> None:
        """With `start`, the rows have the weights that the pass began with."""
        self._prepared, self._tables, self._feeds, self._start = prepared, tables, feeds, start
        self.fetched: dict[str, list[Fetched]] = {}

    def fetch_rows(self, requests: Sequence[tuple[Lookup, Tensor]]) -> list[Tensor]:
        by_table: dict[str, list[int]] = {}
        for index, (lookup, _) in enumerate(requests):
            by_table.setdefault(lookup.table, []).append(index)
        asked = []
        for name, indexes in by_table.items():
            keys, positions = torch.cat([requests[i][1] for i in indexes]).cpu().unique(return_inverse=True)
            later = self._tables[name].fetch(self._prepared.trainer.sparse[name], keys, start=self._start)
            asked.append((name, indexes, keys, positions, later))
        if remote := [self._tables[name] for name in by_table if not isinstance(self._tables[name], GeoRows)]:
            remote[0].client.flush(alone=True)
        results: dict[int, Tensor] = {}
        for name, indexes, keys, positions, later in asked:
            rows, device = later(), requests[indexes[0]][1].device
            if self._prepared.trainer.sparse[name].skips_id_zero:
                rows = rows.masked_fill((keys == 0)[:, None], 0)
            counts = [len(requests[i][1]) for i in indexes]
            parts = rows.to(device).index_select(0, positions.to(device)).split(counts)
            leaves = [part.detach().requires_grad_(torch.is_grad_enabled()) for part in parts]
            results.update(zip(indexes, leaves, strict=True))
            lookups = [requests[i][0] for i in indexes]
            self.fetched.setdefault(name, []).append(Fetched(lookups, keys, positions.split(counts), leaves))
        return [results[index] for index in range(len(requests))]

    @property
    def leaves(self) -> list[Tensor]:
        return [rows for requests in self.fetched.values() for fetched in requests for rows in fetched.rows]

    def records(self, name: str, gradients: Mapping[int, Tensor | None]) -> tuple[Tensor, Tensor] | None:
        """The distinct keys to push, and their summed records. `gradients` are by the `id` of each leaf."""
        use = self._prepared.trainer.sparse[name]
        merged = [
            part for fetched in self.fetched.get(name, ()) if (part := self._merged(use, fetched, gradients))
        ]
        if not merged:
            return None
        keys, records = merge_records(*merged) if len(merged) > 1 else merged[0]
        if use.scaled and not isinstance(self._tables[name], GeoRows):
            records[:, 1 + COUNTER_COLUMNS :] *= self._prepared.batch_size
        return keys, records

    def _merged(
        self, use: SparseUse, fetched: Fetched, gradients: Mapping[int, Tensor | None]
    ) -> tuple[Tensor, Tensor] | None:
        pushed = [
            (lookup, positions, gradient)
            for lookup, positions, rows in zip(fetched.lookups, fetched.positions, fetched.rows, strict=True)
            if lookup.output in use.pushed_slots and (gradient := gradients.get(id(rows))) is not None
        ]
        if not pushed:
            return None
        keys, positions = fetched.keys, torch.cat([positions for _, positions, _ in pushed])
        gradient = torch.cat([gradient for _, _, gradient in pushed]).float().cpu()
        if use.counts_by_gradient:
            counts = gradient[:, :COUNTER_COLUMNS]
        else:
            counts = self._counts(use, [(lookup, len(at)) for lookup, at, _ in pushed])
        each = torch.cat([counts, gradient[:, use.counters :]], dim=1)
        total = each.new_zeros(len(keys), each.shape[1]).index_add_(0, positions, each)
        slots = torch.full([len(keys)], torch.nan)
        for lookup, at, _ in pushed:
            padding = 0 if use.skips_id_zero else padding_id(lookup.op)
            slots.index_fill_(
                0, at if padding is None else at[keys[at] != padding], use.pushed_slots[lookup.output]
            )
        met = (~slots.isnan()).nonzero().flatten()
        return keys[met], torch.cat([slots[:, None], total], dim=1).index_select(0, met)

    def _counts(self, use: SparseUse, lookups: list[tuple[Lookup, int]]) -> Tensor:
        """Show and click for each id of each lookup: those of its sample."""
        unlabelled = torch.tensor([[1.0, 0.0]])
        if not use.show and not use.click:
            return unlabelled.expand(sum(count for _, count in lookups), -1)
        size = self._prepared.batch_size
        samples = unlabelled.repeat(size, 1)
        for column, name in enumerate((use.show, use.click)):
            if name and len(values := self._prepared.variable(name, self._feeds).flatten()) == size:
                samples[:, column] = values.cpu()
        parts = []
        for lookup, count in lookups:
            feed = self._feeds.get(lookup.ids)
            if feed and feed.lengths is not None and count:
                repeats = feed.lengths.cpu() * (count // len(feed.values))
                parts.append(samples.repeat_interleave(repeats, dim=0, output_size=count))
            else:
                even = count % size == 0
                parts.append(
                    samples.repeat_interleave(count // size, 0) if even else unlabelled.expand(count, -1)
                )
        return torch.cat(parts)
