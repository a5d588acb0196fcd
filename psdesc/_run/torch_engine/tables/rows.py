"""Rows by key, and the rules that update many at once."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from psdesc._core.catalog.update_rules import SPARSE_RULES
from psdesc._core.wording import suggest
from psdesc._job.descriptors.tables import SparseRule, Table
from psdesc._processes.reporter import RoleError
from psdesc._run.networks.node import CPU
from psdesc._run.torch_engine.keys import TABLE, from_hashes, hashes


class RowStore:
    """Memory grows with the keys seen. The index stays on the CPU; the rows lie on `device`."""

    def __init__(self, width: int, device: torch.device = CPU) -> None:
        self._hashes = torch.empty(0, dtype=torch.int64)
        """Sorted."""
        self._tables = torch.empty(0, dtype=torch.int64)
        self.slots = torch.empty(0, dtype=torch.int64)
        """For each of `keys`, its row."""
        self.rows = torch.zeros(1, width, device=device)
        """Row 0 stays zero, and stands for every absent key."""

    def __len__(self) -> int:
        return self.slots.shape[0]

    @property
    def keys(self) -> Tensor:
        return from_hashes(self._hashes, self._tables)

    def find(self, keys: Tensor) -> Tensor:
        wanted, held = hashes(keys).numpy(), self._hashes.numpy()
        if not len(held):
            return torch.zeros(len(wanted), dtype=torch.int64)
        at = held[:-1].searchsorted(wanted)
        return torch.from_numpy(np.where(held[at] == wanted, self.slots.numpy()[at], 0))

    def read(self, keys: Tensor) -> Tensor:
        return self.rows.index_select(0, self.find(keys).to(self.rows.device))

    def find_or_add(self, keys: Tensor, new_rows: Callable[[Tensor], Tensor]) -> Tensor:
        """`keys` are distinct. `new_rows` is given the positions, in `keys`, of the absent ones."""
        slots = self.find(keys)
        if not slots.numpy().all():
            absent = (slots == 0).nonzero().flatten()
            slots[absent] = self._add(keys[absent], new_rows(absent))
        return slots.to(self.rows.device)

    def write(self, keys: Tensor, rows: Tensor) -> None:
        slots = self.find_or_add(keys, lambda absent: rows[absent])
        self.rows[slots] = rows.to(self.rows.device)

    def reserve(self, count: int) -> None:
        """Room for so many rows, and as many again. It takes no memory until they are written."""
        if count >= len(self.rows):
            grown = self.rows.new_empty(2 * count, self.rows.shape[1])
            grown[: len(self) + 1] = self.rows[: len(self) + 1]
            self.rows = grown

    def _add(self, keys: Tensor, rows: Tensor) -> Tensor:
        first, end = len(self) + 1, len(self) + 1 + len(keys)
        self.reserve(end - 1)
        self.rows[first:end] = rows.to(self.rows.device)
        slots = torch.arange(first, end)
        hashed, order = hashes(keys).sort()
        is_new = torch.zeros(end - 1, dtype=torch.bool)
        is_new[torch.searchsorted(self._hashes, hashed) + torch.arange(len(keys))] = True
        self._hashes = _interleave(is_new, hashed, self._hashes)
        self._tables = _interleave(is_new, keys[order, TABLE], self._tables)
        self.slots = _interleave(is_new, slots[order], self.slots)
        return slots


def _interleave(is_new: Tensor, new: Tensor, old: Tensor) -> Tensor:
    return (
        torch.empty(len(is_new), dtype=old.dtype).masked_scatter_(is_new, new).masked_scatter_(~is_new, old)
    )


_LARGEST = torch.finfo(torch.float32).max
_ADAGRAD_V2_EPSILON = 1e-8


class RowRule:
    def __init__(self, table: Table, rule: SparseRule) -> None:
        if rule.kind is None or rule.values is None:
            raise RoleError(
                f"{table.label} names the rule `{rule.name}`, which is not registered",
                rule.node.at("name"),
                table=table.key,
                fix=suggest(rule.name, SPARSE_RULES[table.dialect]),
            )
        self.kind, self.source, self.values = rule.kind, rule, rule.values.message
        bounds = list(self.values.weight_bounds) or [-_LARGEST, _LARGEST]
        if len(bounds) < 2:
            raise RoleError(
                f"`weight_bounds` of {table.label} has one value, and two are read",
                rule.values.at("weight_bounds", 0),
                table=table.key,
                fix="Give a lower and an upper bound, or neither.",
            )
        self.lowest, self.highest = bounds[:2]

    def start_weights(self, uniform: Tensor) -> Tensor:
        return self.clip(uniform * self.values.initial_range)

    def start_state(self, name: str) -> float:
        powers = {"beta1_pow": "beta1_decay_rate", "beta2_pow": "beta2_decay_rate"}
        return float(getattr(self.values, powers[name])) if name in powers else 0.0

    def clip(self, weights: Tensor) -> Tensor:
        """As Paddle compares: NaN becomes the lower bound, and reversed bounds pin a weight to either."""
        inside = torch.where(weights <= self.highest, weights, self.highest)
        return torch.where(weights >= self.lowest, inside, self.lowest)

    def update(
        self, weights: Tensor, state: dict[str, Tensor], gradient: Tensor, show: Tensor | None
    ) -> None:
        """`show` divides the gradient of the AdaGrad family."""
        if self.kind.block == "naive":
            step = gradient
        elif self.kind.block == "adam":
            step = self._adam(state, gradient)
        else:
            step = self._adagrad(state["g2sum"], gradient if show is None else gradient / show)
        weights.copy_(self.clip(weights - self.values.learning_rate * step))

    def _adagrad(self, total: Tensor, gradient: Tensor) -> Tensor:
        squares = gradient * gradient
        if self.kind.formula != "std_adagrad":
            squares = squares.mean(1, keepdim=True)
        if self.kind.formula == "adagrad_v2":
            return gradient / (total.add_(squares).sqrt() + _ADAGRAD_V2_EPSILON)
        start = self.values.initial_g2sum
        step: Tensor = gradient * (start / (start + total)).sqrt()
        total.add_(squares)
        return step

    def _adam(self, state: dict[str, Tensor], gradient: Tensor) -> Tensor:
        beta1, beta2 = self.values.beta1_decay_rate, self.values.beta2_decay_rate
        first = torch.add(state["moment1"] * beta1, gradient, alpha=1 - beta1)
        second = torch.addcmul(state["moment2"] * beta2, gradient, gradient, value=1 - beta2)
        correction = (1 - state["beta2_pow"]).sqrt() / (1 - state["beta1_pow"])
        shared = self.kind.formula == "shared_adam"
        state["moment1"].copy_(first.mean(1, keepdim=True) if shared else first)
        state["moment2"].copy_(second.mean(1, keepdim=True) if shared else second)
        state["beta1_pow"].mul_(beta1)
        state["beta2_pow"].mul_(beta2)
        step: Tensor = correction * first / (second.sqrt() + self.values.ada_epsilon)
        return step
