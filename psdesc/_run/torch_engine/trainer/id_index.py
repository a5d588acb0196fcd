"""What follows from a batch's ids alone. A run goes round its batches, so each is sorted only once."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from psdesc._job.sparse import SparseUse
from psdesc._model.model import Lookup
from psdesc._run.networks.ops.tables import RowRequest, padding_id
from psdesc._run.torch_engine.keys import ID, hashes

_MOST_IDS = 2**23
"""Of all the indexes that are kept. Each id takes 24 bytes."""


class PushedKeys(NamedTuple):
    """The keys that some slot met other than as padding, and the ids whose gradients each of them sums."""

    keys: Tensor
    slots: Tensor
    """A column. For each key, the last slot that met it."""
    members: Tensor
    """The places of those ids, key by key."""
    starts: Tensor
    """For each key, where it begins in `members`."""
    shows: Tensor
    """For each key, a show for each of its ids and no click."""


class IdIndex:
    """The ids of one pull from one bundle, on the CPU, grouped by key."""

    def __init__(self, requests: Sequence[RowRequest], ids: Tensor, uses: Mapping[str, SparseUse]) -> None:
        self._ids, self._layout, self._uses = ids, _layout(requests), uses
        self._counts = np.array([count for request in requests for count in request.counts])
        tables = np.array([uses[lookup.table].table_id for each in requests for lookup in each.lookups])
        every_key = np.stack([ids.numpy(), tables.repeat(self._counts)], axis=1)
        # Stable, so that a key's gradients are summed in the order of the batch.
        hashed, order = hashes(torch.from_numpy(every_key)).sort(stable=True)
        _, groups, sizes = hashed.unique_consecutive(return_inverse=True, return_counts=True)
        self._order, self._sizes = order.numpy(), sizes.numpy()
        self._starts = self._sizes.cumsum() - self._sizes
        keys = every_key[self._order[self._starts]]
        self.keys = torch.from_numpy(keys)
        """Distinct."""
        self.positions = torch.empty_like(order).scatter_(0, order, groups)
        """For each id, where it lies in `keys`."""
        self._skips_zero = uses[requests[0].lookups[0].table].skips_id_zero
        self.skipped: Tensor | None = None
        """A column that marks the keys which read as zeros, if there are any."""
        if self._skips_zero and not keys[:, ID].all():
            self.skipped = self.keys[:, ID, None] == 0
        self._pushed: dict[tuple[bool, ...], PushedKeys | None] = {}

    def is_of(self, requests: Sequence[RowRequest], ids: Tensor) -> bool:
        return self._layout == _layout(requests) and self._ids.equal(ids)

    def pushed(self, with_gradient: tuple[bool, ...]) -> PushedKeys | None:
        """`with_gradient` has an item for each request. None if no lookup pushes."""
        if with_gradient not in self._pushed:
            self._pushed[with_gradient] = self._find_pushed(with_gradient)
        return self._pushed[with_gradient]

    def _find_pushed(self, with_gradient: Sequence[bool]) -> PushedKeys | None:
        numbers: list[float] = []
        paddings: list[int | None] = []
        for (lookups, _), reached in zip(self._layout, with_gradient, strict=True):
            if reached:
                numbers += [self._uses[x.table].pushed_slots.get(x.output, np.nan) for x in lookups]
            else:
                numbers += [np.nan] * len(lookups)
            paddings += [0 if self._skips_zero else padding_id(lookups[0].op)] * len(lookups)
        slots = np.array(numbers, np.float32)
        pushes = ~np.isnan(slots)
        if not pushes.any():
            return None
        keys, members, sizes, starts = self.keys.numpy(), self._order, self._sizes, self._starts
        owners = counted = np.arange(len(slots)).repeat(self._counts)[members]
        if not pushes.all():
            counted = np.where(pushes[owners], owners, -1)
        for padding in set(paddings) - {None}:
            if (is_padding := keys[:, ID] == padding).any():
                pads = np.array([own == padding for own in paddings])
                counted = np.where(is_padding.repeat(sizes) & pads[owners], -1, counted)
        last = np.maximum.reduceat(counted, starts)
        if counted is not owners:
            met = last >= 0
            summed = met.repeat(sizes) & pushes[owners]
            keys, last, members = keys[met], last[met], members[summed]
            sizes = np.add.reduceat(summed, starts, dtype=np.int64)[met]
            starts = sizes.cumsum() - sizes
        shows = np.zeros((len(keys), 2), np.float32)
        shows[:, 0] = sizes
        return PushedKeys(*map(torch.from_numpy, (keys, slots[last, None], members, starts, shows)))


def _layout(requests: Sequence[RowRequest]) -> list[tuple[Sequence[Lookup], Sequence[int]]]:
    return [(request.lookups, request.counts) for request in requests]


class IdIndexes:
    """Those of one program's batches."""

    def __init__(self, uses: Mapping[str, SparseUse]) -> None:
        self._uses = uses
        self._kept: dict[Hashable, IdIndex] = {}
        self._room = _MOST_IDS

    def get(self, pull: Hashable, requests: Sequence[RowRequest], ids: Tensor) -> IdIndex:
        """`pull` names a place in a batch. Ids that the model computes may differ there from time to time."""
        kept = self._kept.get(pull)
        if kept and kept.is_of(requests, ids):
            return kept
        index = IdIndex(requests, ids, self._uses)
        if kept is None and len(ids) <= self._room:
            self._kept[pull] = index
            self._room -= len(ids)
        return index
