"""Tables of rows: a sparse one applies update rules to gradients, and a geo one only adds differences."""

import copy
import io
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from psdesc._catalog.accessors import COUNTER_COLUMNS
from psdesc._catalog.tables import shards_per_server, sparse_shards
from psdesc._checkpoint.folder import table_folder
from psdesc._checkpoint.layout import row_widths
from psdesc._checkpoint.parts import Row, part_name, read_sparse, write_sparse
from psdesc._descriptors.tables import Table
from psdesc._smoke.networks.start_values import keyed_uniform, signed
from psdesc._smoke.torch_engine.tables.base import (
    Extra,
    Files,
    Placement,
    ServerTable,
    at_file_precision,
    build_accessor,
    saved_lines,
)
from psdesc._smoke.torch_engine.tables.rows import RowRule, RowStore, key_mod

_HAS_EMBEDX, _SERVER = -2, -1
"""Two columns of our own follow Paddle's. A row holds its embedx from the start, hidden until it is due."""


class SparseTable(ServerTable):
    """A first push creates a row, with its statistics and optimizer state."""

    def __init__(self, table: Table, place: Placement) -> None:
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
        self.marked = RowStore(self.width + 2, place.device)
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
        self.marked = copy.copy(self.store)
        self.marked.rows = self.store.rows.clone()

    def pull_start(self, keys: Tensor, servers: Tensor) -> Tensor:
        """The rows with today's counters, and the weights that they had at `mark` or were created with."""
        rows, start = self._read(keys, servers), self._new_rows(keys, servers).to(self.place.device)
        start = torch.where(
            self.marked.find(keys).to(rows.device)[:, None] > 0, self.marked.read(keys), start
        )
        known = self.store.find(keys).to(rows.device)[:, None] > 0
        for part in self.rules:
            rows[:, self.columns[f"{part}_w"]] = start[:, self.columns[f"{part}_w"]] * known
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
        uniform = keyed_uniform(keys, 1 + self.table.embedx_dim, self.place.seed * 65537 + self.table.id)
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
        names = ["show", "click"][: self.accessor.counters] + ["embed_w"] * self.accessor.has_embed_w
        embedx = torch.where(rows[:, _HAS_EMBEDX, None] > 0, rows[:, self.columns["embedx_w"]], 0.0)
        return torch.cat([*(rows[:, self.columns[name]] for name in names), embedx], dim=1)

    def _local_shards(self, keys: Tensor, servers: Tensor) -> Tensor:
        """A server trusts the client's choice, and only folds the key into its own shards."""
        count, label = self.table.shard_num, self.table.label
        if not count:
            raise self.error(f"{label} has `shard_num` 0, which it divides by", "shard_num")
        each = shards_per_server(count, self.place.servers)
        local = key_mod(keys, count) % each
        if (servers * each + local >= count).any():
            cause = f"it was sent a key of {label} for a shard that it does not have, of {count} in all"
            raise self.error(cause, "shard_num", fix="Give both files the same `shard_num`.")
        return local

    def save(self, *, settle: bool) -> tuple[Files, Extra]:
        keys, rows = self.store.keys, self.store.rows[self.store.slots].cpu()
        has_embedx, servers = rows[:, _HAS_EMBEDX] > 0, rows[:, _SERVER].long()
        whole = has_embedx & self._is_due(rows)
        each = shards_per_server(self.table.shard_num, self.place.servers)
        shards = servers * each + self._local_shards(keys, servers) if len(keys) else keys
        by_shard: dict[int, list[Row]] = defaultdict(list)
        for chosen, width in ((whole, self.width), (~whole, self.embedx_from)):
            saved = (keys[chosen].tolist(), shards[chosen].tolist(), rows[chosen, :width].tolist())
            for key, shard, values in zip(*saved, strict=True):
                by_shard[shard].append(Row(key % 2**64, values))
            if settle:
                rows[chosen, :width] = at_file_precision(rows[chosen, :width])
        if settle:
            self.store.write(keys, rows)
        files, gzipped = {}, self.table.node.message.compress_in_save
        for rank in self.place.ranks:
            for shard in sparse_shards(self.table.shard_num, self.place.servers, rank):
                name, file = part_name(rank, shard, gzipped=gzipped), io.BytesIO()
                write_sparse(file, name, by_shard.get(shard, ()))
                files[name] = file.getvalue()
        omitted = has_embedx & ~whole
        extra = {"keys": keys[omitted], "embedx": rows[omitted, self.embedx_from : self.width]}
        return files, extra if omitted.any() else {}

    def load(self, files: Files, extras: list[Extra]) -> None:
        count, names = self.table.shard_num, sorted(files)
        if len(names) != count:
            cause = (
                f"the checkpoint has {len(names)} files for {self.table.label}, of `shard_num` {count}; "
                "Paddle only logs that, and trains on an empty table"
            )
            raise self.error(
                cause, "shard_num", fix="Keep the `shard_num` that the checkpoint was saved with."
            )
        for rank in self.place.ranks:
            by_width: dict[int, dict[int, Sequence[float]]] = defaultdict(dict)
            for shard in sparse_shards(count, self.place.servers, rank):
                file = f"{table_folder(self.table.id)}/{names[shard]}"
                for number, (key, values) in enumerate(
                    saved_lines(read_sparse, files[names[shard]], file), 1
                ):
                    self._check_width(len(values), f"line {number} of {file}")
                    by_width[len(values)][signed(key)] = values
            for width, saved in by_width.items():
                keys = torch.tensor(list(saved))
                rows = self._new_rows(keys, torch.full_like(keys, rank))
                rows[:, :width] = torch.tensor(list(saved.values()))
                rows[:, _HAS_EMBEDX] = width == self.width
                self.store.write(keys, rows)
        for extra in extras:
            slots = self.store.find(extra["keys"])
            if extra["embedx"].shape[1] == self.width - self.embedx_from:
                embedx = extra["embedx"][slots > 0].to(self.place.device)
                self.store.rows[slots[slots > 0], self.embedx_from : self.width] = embedx
                self.store.rows[slots[slots > 0], _HAS_EMBEDX] = 1

    def _check_width(self, width: int, where: str) -> None:
        if width not in (self.width, self.embedx_from or self.width):
            cause = (
                f"{where} has {width} columns after its key, and not the {self.width} of {self.table.label}; "
                "Paddle misreads such a line without a word"
            )
            fix = "Keep the accessor, `embedx_dim` and rules that the checkpoint was saved with."
            raise self.error(cause, "accessor", fix=fix)


class GeoTable(ServerTable):
    """It remembers which rows each trainer has yet to see."""

    def __init__(self, table: Table, place: Placement) -> None:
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
        """The ids, the table's height and the values of the rows that changed since this trainer asked."""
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

    def save(self, *, settle: bool) -> tuple[Files, Extra]:
        return {}, {"keys": self.store.keys, "rows": self.store.rows[self.store.slots, :-1]}

    def load(self, files: Files, extras: list[Extra]) -> None:
        ranks = self.place.ranks
        for extra in extras:
            servers = key_mod(extra["keys"], self.place.servers)
            mine = (servers >= ranks.start) & (servers < ranks.stop)
            self.add_rows(extra["keys"][mine], extra["rows"][mine], torch.zeros_like(extra["rows"][mine]))
