"""A geo table only adds what trainers send, and remembers which rows each of them has yet to see."""

import torch
from torch import Tensor

from psdesc._descriptors.tables import Table
from psdesc._smoke.torch_engine.tables.base import Extra, Files, Placement, ServerTable
from psdesc._smoke.torch_engine.tables.rows import RowStore, key_mod


class GeoTable(ServerTable):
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
