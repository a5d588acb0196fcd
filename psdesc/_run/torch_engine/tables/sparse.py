"""Tables of rows: a sparse one applies update rules to gradients, and a geo one only adds differences."""

from collections.abc import Mapping
from itertools import accumulate

import torch
from torch import Tensor

from psdesc._checkpoint.layout import row_widths
from psdesc._core.catalog.accessors import COUNTER_COLUMNS
from psdesc._core.catalog.tables import shards_per_server
from psdesc._job.descriptors.tables import Table
from psdesc._run.networks.start_values import keyed_uniform
from psdesc._run.torch_engine.keys import ID, by_table, hashes, id_mod, keys_of
from psdesc._run.torch_engine.tables.base import (
    Extra,
    Saved,
    ServerRanks,
    ServerTable,
    at_file_precision,
    build_accessor,
)
from psdesc._run.torch_engine.tables.rows import RowRule, RowStore

_HAS_EMBEDX, _SERVER = -2, -1
"""Two columns of our own follow Paddle's. A row holds its embedx from the start, hidden until it is due."""


class SparseTable(ServerTable):
    """A first push creates a row, with its statistics and optimizer state."""

    def __init__(self, table: Table, place: ServerRanks) -> None:
        super().__init__(table, place)
        rules, layout = build_accessor(table), table.row_layout
        if table.accessor is None or layout is None:
            cause = f"{table.label} is sparse, but its accessor `{table.accessor_class}` has no rows"
            raise self.error(cause, "accessor.accessor_class")
        self.accessor = table.accessor
        self.rules = {"embed": rules[0], "embedx": rules[-1]}
        if not self.accessor.has_embed_w:
            del self.rules["embed"]
        ends = list(accumulate(column.width for column in layout))
        self.columns = {c.name: slice(end - c.width, end) for c, end in zip(layout, ends, strict=True)}
        self.embedx_from, self.width = row_widths(layout)
        self.store = RowStore(self.width + 2, place.device)
        self.mark()
        self.statistics = table.statistics.message
        self.threshold = table.accessor_node.message.embedx_threshold
        self.divides_by_show = self.accessor.has_embed_w and (
            not self.accessor.counters or getattr(self.statistics, "show_scale", True)
        )
        self.creates_embedx = place.gpubox or not self.accessor.gpu_only

    def pull_sparse(self, keys: Tensor, servers: Tensor) -> Tensor:
        """An unknown key reads as zeros, and so does a missing embedx."""
        self._local_shards(keys, servers)
        return self._select(self._read(keys, servers))

    def mark(self) -> None:
        self.marked = RowStore(self.width + 2, self.place.device)
        """Each row that was pushed to since, as it was before."""

    def pull_start(self, keys: Tensor, servers: Tensor) -> Tensor:
        """The rows with today's counters, and the weights that they had at `mark` or were created with."""
        rows = self._read(keys, servers)
        start = torch.where(self.marked.find(keys).to(rows.device)[:, None] > 0, self.marked.read(keys), rows)
        for part in self.rules:
            rows[:, self.columns[f"{part}_w"]] = start[:, self.columns[f"{part}_w"]]
        return self._select(rows)

    def push_sparse(self, keys: Tensor, servers: Tensor, records: Tensor) -> None:
        """One update for each of the distinct `keys`."""
        dim, width = self.table.embedx_dim, self.accessor.push_width(self.table.embedx_dim)
        if records.shape[1] != width:
            cause = f"{self.table.label} reads {width} floats a key, and was pushed {records.shape[1]}"
            raise self.error(cause, "accessor.embedx_dim", fix="Give both files the same accessor.")
        self._local_shards(keys, servers)
        slots = self.store.find_or_add(keys, lambda absent: self._new_rows(keys[absent], servers[absent]))
        rows, records = self.store.rows.index_select(0, slots), records.to(self.place.device)
        self.marked.find_or_add(keys, lambda absent: rows[absent])
        show = None
        if self.accessor.has_embed_w:
            show = self._count(rows, records)
            self._update("embed", rows, records[:, width - dim - 1 : width - dim], show)
        if dim:
            updated = rows.clone()
            self._update("embedx", updated, records[:, width - dim :], show)
            rows = torch.where(rows[:, _HAS_EMBEDX, None] > 0, updated, rows)
        if self.creates_embedx:
            rows[:, _HAS_EMBEDX] = (rows[:, _HAS_EMBEDX] > 0) | self._is_due(rows)
        self.store.rows.index_copy_(0, slots, rows)

    def _count(self, rows: Tensor, records: Tensor) -> Tensor | None:
        first = int(self.accessor.pushes_slot)
        show, click = records[:, first : first + COUNTER_COLUMNS].split(1, dim=1)
        if self.accessor.pushes_slot:
            rows[:, self.columns["slot"]] = records[:, :1]
        rows[:, self.columns["show"]].add_(show)
        rows[:, self.columns["click"]].add_(click)
        rows[:, self.columns["delta_score"]].add_(self._score(show, click))
        rows[:, self.columns["unseen_days"]].zero_()
        return show if self.divides_by_show else None

    def _score(self, show: Tensor, click: Tensor) -> Tensor:
        score: Tensor = (show - click) * self.statistics.nonclk_coeff + click * self.statistics.click_coeff
        return score

    def _is_due(self, rows: Tensor) -> Tensor:
        if not self.accessor.has_embed_w:
            return torch.ones(len(rows), dtype=torch.bool, device=rows.device)
        score = self._score(rows[:, self.columns["show"].start], rows[:, self.columns["click"].start])
        return score.ge(self.threshold)

    def _update(self, part: str, rows: Tensor, gradient: Tensor, show: Tensor | None) -> None:
        rule, state = self.rules[part], {}
        for name, width in rule.kind.state(gradient.shape[1]):
            where = self.columns.get(f"{part}_{name}")
            if where is None or where.stop - where.start != width:
                raise self._no_room(rule)
            state[name] = rows[:, where]
        rule.update(rows[:, self.columns[f"{part}_w"]], state, gradient, show)

    def _no_room(self, rule: RowRule) -> Exception:
        cause = (
            f"`{self.table.accessor_class}` keeps one state float a part, so `{rule.source.name}` of "
            f"{self.table.label} writes its state over the weights"
        )
        error = self.error(cause, fix="Use `CtrCommonAccessor`, or an AdaGrad or naive rule.")
        error.at = rule.source.node.at("name")
        return error

    def _new_rows(self, keys: Tensor, servers: Tensor) -> Tensor:
        rows = torch.zeros(len(keys), self.width + 2)
        uniform = keyed_uniform(hashes(keys), 1 + self.table.embedx_dim, self.place.seed * 65537)
        for part, rule in self.rules.items():
            if part == "embedx":
                rows[:, self.columns["embedx_w"]] = rule.start_weights(uniform[:, 1:])
            elif not getattr(self.statistics, "zero_init", True):
                rows[:, self.columns["embed_w"]] = rule.start_weights(uniform[:, :1])
            for name in rule.kind.shared_state:
                if f"{part}_{name}" in self.columns:
                    rows[:, self.columns[f"{part}_{name}"]] = rule.start_state(name)
        rows[:, _HAS_EMBEDX] = not self.accessor.has_embed_w
        rows[:, _SERVER] = servers
        return rows

    def _read(self, keys: Tensor, servers: Tensor) -> Tensor:
        """A row is found only on the server that holds it, though that may share this process."""
        rows = self.store.read(keys)
        if len(self.place.ranks) == 1:
            return rows
        return torch.where((rows[:, _SERVER] == servers.to(rows.device))[:, None], rows, 0.0)

    def _select(self, rows: Tensor) -> Tensor:
        names = ["show", "click"][: self.accessor.counters]
        if self.accessor.has_embed_w:
            names.append("embed_w")
        embedx = torch.where(rows[:, _HAS_EMBEDX, None] > 0, rows[:, self.columns["embedx_w"]], 0.0)
        return torch.cat([*(rows[:, self.columns[name]] for name in names), embedx], dim=1)

    def _local_shards(self, keys: Tensor, servers: Tensor) -> Tensor:
        """A server trusts the client's choice, and only folds the key into its own shards."""
        count, label = self.table.shard_num, self.table.label
        if not count:
            raise self.error(f"{label} has `shard_num` 0, which it divides by", "shard_num")
        each = shards_per_server(count, self.place.servers)
        local = id_mod(keys, count).numpy() % each
        if (servers.numpy() * each + local >= count).any():
            cause = f"it was sent a key of {label} for a shard that it does not have, of {count} in all"
            raise self.error(cause, "shard_num", fix="Give both files the same `shard_num`.")
        return torch.from_numpy(local)

    def save(self, *, settle: bool) -> tuple[Saved, dict[int, Extra]]:
        """The `keys`, `shards` and `rows`, and which of them are `whole`: the others lack their embedx."""
        keys, rows = self.store.keys, self.store.rows[self.store.slots].cpu()
        has_embedx, servers = rows[:, _HAS_EMBEDX] > 0, rows[:, _SERVER].long()
        whole = has_embedx & self._is_due(rows)
        each = shards_per_server(self.table.shard_num, self.place.servers)
        shards = servers * each + self._local_shards(keys, servers) if len(keys) else servers
        rounded = at_file_precision(rows[:, : self.width])
        if settle:
            rows[:, : self.width] = torch.where(self._written(whole), rounded, rows[:, : self.width])
            self.store.write(keys, rows)
        omitted, extras = has_embedx & ~whole, {}
        if omitted.any():
            lost, embedx = keys[omitted], rows[omitted, self.embedx_from : self.width]
            positions = by_table(lost, self.ids).items()
            extras = {i: {"keys": lost[at, ID], "embedx": embedx[at]} for i, at in positions if len(at)}
        return {"keys": keys, "shards": shards, "rows": rounded, "whole": whole}, extras

    def _written(self, whole: Tensor) -> Tensor:
        """For each row, the columns that its line has."""
        return whole[:, None] | (torch.arange(self.width) < self.embedx_from)

    def load(self, saved: Saved) -> None:
        """`saved` may say that `room` is needed for so many rows in all."""
        if not len(saved["keys"]):
            return
        servers = saved["shards"] // shards_per_server(self.table.shard_num, self.place.servers)
        mine = (servers >= self.place.ranks.start) & (servers < self.place.ranks.stop)
        keys, whole = saved["keys"][mine], saved["whole"][mine]
        rows = self._new_rows(keys, servers[mine])
        rows[:, : self.width] = torch.where(self._written(whole), saved["rows"][mine], rows[:, : self.width])
        rows[:, _HAS_EMBEDX] = whole
        self.store.reserve(saved.get("room", 0))
        self.store.write(keys, rows)

    def restore(self, extras: Mapping[int, list[Extra]]) -> None:
        for table_id, extra in ((i, extra) for i in self.ids for extra in extras.get(i, ())):
            slots = self.store.find(keys_of({table_id: extra["keys"]}))
            if extra["embedx"].shape[1] == self.width - self.embedx_from:
                embedx = extra["embedx"][slots > 0].to(self.place.device)
                self.store.rows[slots[slots > 0], self.embedx_from : self.width] = embedx
                self.store.rows[slots[slots > 0], _HAS_EMBEDX] = 1


class GeoTable(ServerTable):
    """It remembers which rows each trainer has yet to see."""

    def __init__(self, table: Table, place: ServerRanks) -> None:
        super().__init__(table, place)
        self.common = table.node.message.common
        if not self.common.dims:
            raise self.error(f"{table.label} has no `dims` to take its width from", "common.dims")
        self.width = int(self.common.dims[0])
        self.store = RowStore(self.width + 1)
        """The last column is the `clock` of the row's latest change."""
        self.clock = 0
        self.gathered_at: dict[int, int] = {}

    def add_rows(self, keys: Tensor, start: Tensor, change: Tensor) -> None:
        """Paddle uploads all rows at the start; here a row's start value comes with its changes."""
        self._check_width(change)
        self.clock += 1
        slots = self.store.find_or_add(keys, lambda absent: self._stamped(start[absent]))
        self.store.rows[slots] = self._stamped(self.store.rows[slots, :-1] + change.cpu())

    def _stamped(self, rows: Tensor) -> Tensor:
        return torch.cat([rows.cpu(), torch.full([len(rows), 1], float(self.clock))], dim=1)

    def _check_width(self, rows: Tensor) -> None:
        if rows.shape[1] != self.width:
            cause = (
                f"{self.table.label} has rows of {self.width} floats, and was sent rows of {rows.shape[1]}"
            )
            raise self.error(cause, "common.dims", 0, f"Set it to {rows.shape[1]}.")

    def read_rows(self, keys: Tensor, start: Tensor) -> Tensor:
        self._check_width(start)
        return torch.where(self.store.find(keys)[:, None] > 0, self.store.read(keys)[:, :-1], start)

    def gather_rows(self, trainer: int) -> list[object]:
        """The keys, the table's height and the values of the rows that changed since this trainer asked."""
        if trainer >= self.common.trainer_num:
            cause = (
                f"trainer {trainer} asked for the changed rows of {self.table.label}, which keeps track of "
                f"{self.common.trainer_num} trainer(s)"
            )
            raise self.error(cause, "common.trainer_num", fix="Set it to the number of trainers.")
        changed = self.store.rows[self.store.slots, -1] > self.gathered_at.get(trainer, 0)
        self.gathered_at[trainer] = self.clock
        values = self.store.rows[self.store.slots[changed], :-1]
        return [self.store.keys[changed], self.common.table_num, values]

    def save(self, *, settle: bool) -> tuple[Saved, dict[int, Extra]]:
        keys, rows = self.store.keys, self.store.rows[self.store.slots, :-1]
        return {}, {i: {"keys": keys[at, ID], "rows": rows[at]} for i, at in by_table(keys, self.ids).items()}

    def restore(self, extras: Mapping[int, list[Extra]]) -> None:
        if not (own := {i: extras[i] for i in self.ids if extras.get(i)}):
            return
        keys = keys_of({i: torch.cat([extra["keys"] for extra in each]) for i, each in own.items()})
        parts = [extra["rows"] for each in own.values() for extra in each]
        for part in parts:
            self._check_width(part)
        servers = id_mod(keys, self.place.servers)
        mine = (servers >= self.place.ranks.start) & (servers < self.place.ranks.stop)
        rows = torch.cat(parts)[mine]
        self.add_rows(keys[mine], rows, torch.zeros_like(rows))
