"""Rows by key. A key is a uint64, held in an int64 tensor with the same bits."""

from collections.abc import Callable

import torch
from torch import Tensor

CPU = torch.device("cpu")
_MIXERS = (-4658895280553007687, -7723592293110705685)  # splitmix64's multipliers
_GOLDEN = -7046029254386353131


def signed(key: int) -> int:
    return (key + 2**63) % 2**64 - 2**63


def key_mod(keys: Tensor, divisor: int) -> Tensor:
    """The remainder of the unsigned keys."""
    return keys.remainder(divisor).add_(keys < 0, alpha=2**64 % divisor).remainder_(divisor)


def _mix(bits: Tensor) -> Tensor:
    for shift, multiplier in zip((30, 27), _MIXERS, strict=True):
        bits = (bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))) * multiplier
    return bits


def keyed_uniform(keys: Tensor, width: int, seed: int) -> Tensor:
    """Values in (-1, 1) that depend on the key and the seed alone, so on no order of arrival or sharding."""
    bits = _mix(_mix(keys + signed(seed * _GOLDEN))[:, None] + torch.arange(1, width + 1) * _GOLDEN)
    return (((bits >> 41) & (2**23 - 1)).float() + 0.5) / 2**22 - 1


def positions_in(sorted_keys: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Where each key lies, and whether it is there at all."""
    if not len(sorted_keys):
        return torch.zeros_like(keys), torch.zeros_like(keys, dtype=torch.bool)
    at = torch.searchsorted(sorted_keys, keys).clamp_(max=len(sorted_keys) - 1)
    return at, sorted_keys[at] == keys


class RowStore:
    """Memory grows with the keys seen. The index stays on the CPU; the rows lie on `device`."""

    def __init__(self, width: int, device: torch.device = CPU) -> None:
        self.keys = torch.empty(0, dtype=torch.int64)
        """Sorted."""
        self.slots = torch.empty(0, dtype=torch.int64)
        """For each of `keys`, its row."""
        self.rows = torch.zeros(1, width, device=device)
        """Row 0 stays zero, and stands for every absent key."""

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, keys: Tensor) -> Tensor:
        at, present = positions_in(self.keys, keys)
        return self.slots[at] * present if len(self) else at

    def read(self, keys: Tensor) -> Tensor:
        return self.rows.index_select(0, self.find(keys).to(self.rows.device))

    def find_or_add(self, keys: Tensor, new_rows: Callable[[Tensor], Tensor]) -> Tensor:
        """`keys` are distinct. `new_rows` is given the positions, in `keys`, of the absent ones."""
        slots = self.find(keys)
        absent = (slots == 0).nonzero().flatten()
        if len(absent):
            slots[absent] = self._add(keys[absent], new_rows(absent))
        return slots.to(self.rows.device)

    def write(self, keys: Tensor, rows: Tensor) -> None:
        slots = self.find_or_add(keys, lambda absent: rows[absent])
        self.rows[slots] = rows.to(self.rows.device)

    def _add(self, keys: Tensor, rows: Tensor) -> Tensor:
        first, end = len(self) + 1, len(self) + 1 + len(keys)
        if end > len(self.rows):
            grown = self.rows.new_zeros(max(end, 2 * len(self.rows)), self.rows.shape[1])
            grown[:first] = self.rows[:first]
            self.rows = grown
        self.rows[first:end] = rows.to(self.rows.device)
        slots = torch.arange(first, end)
        keys, order = keys.sort()
        is_new = torch.zeros(end - 1, dtype=torch.bool)
        is_new[torch.searchsorted(self.keys, keys) + torch.arange(len(keys))] = True
        self.keys = _interleave(is_new, keys, self.keys)
        self.slots = _interleave(is_new, slots[order], self.slots)
        return slots


def _interleave(is_new: Tensor, new: Tensor, old: Tensor) -> Tensor:
    return (
        torch.empty(len(is_new), dtype=old.dtype).masked_scatter_(is_new, new).masked_scatter_(~is_new, old)
    )
