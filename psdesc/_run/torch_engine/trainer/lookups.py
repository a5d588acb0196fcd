"""One batch's lookups: the rows that it pulls, and the records that it pushes.

Ids, rows and gradients each cross between the device and the CPU once, for all slots and tables together.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from psdesc._core.catalog.accessors import COUNTER_COLUMNS
from psdesc._job.sparse import SparseUse
from psdesc._model.model import Lookup
from psdesc._run.networks.network import Feed, moved
from psdesc._run.networks.node import CPU
from psdesc._run.networks.ops.tables import RowRequest, padding_id
from psdesc._run.torch_engine.client import merge_records
from psdesc._run.torch_engine.keys import ID, distinct
from psdesc._run.torch_engine.trainer.program import PreparedProgram
from psdesc._run.torch_engine.trainer.sparse import GeoRows, Rows


class Fetched(NamedTuple):
    """One pull of the rows of one bundle."""

    bundle: str
    requests: list[RowRequest]
    keys: Tensor
    """Distinct."""
    owners: Tensor
    """For each id, the index of its lookup among those of all the requests."""
    positions: Tensor
    """For each id, where it lies in `keys`."""
    device_positions: Tensor
    rows: list[Tensor]
    """For each request, a leaf of the graph."""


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
        self._uses = prepared.trainer.sparse
        self.fetched: list[Fetched] = []

    def fetch_rows(self, requests: Sequence[RowRequest]) -> list[Tensor]:
        bundles: dict[str, list[RowRequest]] = {}
        for request in requests:
            bundles.setdefault(self._prepared.bundle_of[request.lookups[0].table], []).append(request)
        all_ids = moved([torch.cat([request.ids for request in own]) for own in bundles.values()], CPU)
        device, asked, waiting = requests[0].ids.device, [], []
        for (name, own), ids in zip(bundles.items(), all_ids, strict=True):
            lookups = [lookup for request in own for lookup in request.lookups]
            counts = torch.tensor([count for request in own for count in request.counts])
            owners = torch.repeat_interleave(counts, output_size=len(ids))
            tables = torch.tensor([self._uses[lookup.table].table_id for lookup in lookups])
            keys, positions = distinct(ids, tables.index_select(0, owners))
            asked.append(Fetched(name, own, keys, owners, positions, positions, []))
            waiting.append(self._tables[name].fetch(self._uses[name], keys, start=self._start))
        if remote := [self._tables[name] for name in bundles if not isinstance(self._tables[name], GeoRows)]:
            remote[0].client.flush(alone=True)
        pulled = [self._without_id_zero(each, later()) for each, later in zip(asked, waiting, strict=True)]
        on_device = zip(moved(pulled, device), moved([each.positions for each in asked], device), strict=True)
        results: dict[int, Tensor] = {}
        for each, (rows, positions) in zip(asked, on_device, strict=True):
            parts = rows.index_select(0, positions).split_with_sizes([len(x.ids) for x in each.requests])
            leaves = [part.detach().requires_grad_(torch.is_grad_enabled()) for part in parts]
            results.update(zip(map(id, each.requests), leaves, strict=True))
            self.fetched.append(each._replace(device_positions=positions, rows=leaves))
        return [results[id(request)] for request in requests]

    def _without_id_zero(self, fetched: Fetched, rows: Tensor) -> Tensor:
        skips = self._uses[fetched.bundle].skips_id_zero
        return rows.masked_fill(fetched.keys[:, ID, None] == 0, 0) if skips else rows

    @property
    def leaves(self) -> list[Tensor]:
        return [rows for fetched in self.fetched for rows in fetched.rows]

    def records(self, gradients: Mapping[int, Tensor | None]) -> dict[str, tuple[Tensor, Tensor]]:
        """By bundle, the distinct keys to push and their summed records. `gradients` are by a leaf's `id`."""
        pushing = [
            (each, slots)
            for each in self.fetched
            if not (slots := self._slots(each, gradients)).isnan().all()
        ]
        totals = moved([self._total(each, slots, gradients) for each, slots in pushing], CPU)
        parts: dict[str, list[tuple[Tensor, Tensor]]] = {}
        for (fetched, slots), total in zip(pushing, totals, strict=True):
            parts.setdefault(fetched.bundle, []).append(self._with_slots(fetched, slots, total))
        records = {name: merge_records(*own) if len(own) > 1 else own[0] for name, own in parts.items()}
        for name, (_, summed) in records.items():
            if self._uses[name].scaled and not isinstance(self._tables[name], GeoRows):
                summed[:, 1 + COUNTER_COLUMNS :] *= self._prepared.batch_size
        return records

    def _slots(self, fetched: Fetched, gradients: Mapping[int, Tensor | None]) -> Tensor:
        """For each lookup, the slot that it pushes as, or NaN if it pushes nothing."""
        numbers = []
        for request, rows in zip(fetched.requests, fetched.rows, strict=True):
            if gradients.get(id(rows)) is None:
                numbers += [math.nan] * len(request.lookups)
            else:
                numbers += [self._uses[x.table].pushed_slots.get(x.output, math.nan) for x in request.lookups]
        return torch.tensor(numbers)

    def _total(self, fetched: Fetched, slots: Tensor, gradients: Mapping[int, Tensor | None]) -> Tensor:
        """For each key, on the device: the sums of its shows, its clicks and its weights' gradients."""
        use, positions, count = self._uses[fetched.bundle], fetched.device_positions, len(fetched.keys)
        if (idle := slots.isnan()).any():
            positions = fetched.positions.masked_fill(idle[fetched.owners], count).to(positions.device)

        def summed(values: Tensor) -> Tensor:
            return values.new_zeros(count + 1, *values.shape[1:]).index_add_(0, positions, values)[:count]

        each = [
            torch.zeros_like(x) if (found := gradients.get(id(x))) is None else found for x in fetched.rows
        ]
        total = summed(torch.cat(each).float())
        if use.counts_by_gradient:
            counts = total[:, :COUNTER_COLUMNS]
        elif use.show or use.click:
            sized = [pair for x in fetched.requests for pair in zip(x.lookups, x.counts, strict=True)]
            counts = summed(self._counts(use, sized, total.device))
        else:
            shows = summed(total.new_ones(len(positions)))
            counts = torch.stack([shows, torch.zeros_like(shows)], dim=1)
        return torch.cat([counts, total[:, use.counters :]], dim=1)

    def _counts(self, use: SparseUse, lookups: list[tuple[Lookup, int]], device: torch.device) -> Tensor:
        """Show and click for each id of each lookup: those of its sample."""
        size = self._prepared.batch_size
        # The last row is for ids that belong to no one sample.
        samples = torch.zeros(size + 1, COUNTER_COLUMNS, device=device)
        samples[:, 0] = 1
        for column, name in enumerate((use.show, use.click)):
            if name and len(values := self._prepared.variable(name, self._feeds).flatten()) == size:
                samples[:size, column] = values
        ones, repeats = torch.ones(size, dtype=torch.int64, device=device), []
        none = ones.new_zeros(1)
        for lookup, count in lookups:
            feed = self._feeds.get(lookup.ids)
            if feed and feed.lengths is not None and count:
                rows, each = feed.lengths, count // len(feed.values)
            else:
                rows, each = ones, 0 if count % size else count // size
            repeats += [rows if each == 1 else rows * each, none if each else none + count]
        owners = torch.repeat_interleave(torch.cat(repeats), output_size=sum(count for _, count in lookups))
        return samples.index_select(0, owners % (size + 1))

    def _with_slots(self, fetched: Fetched, slots: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        """The keys that some slot met other than as padding. A record begins with the last such slot."""
        owners, skips = fetched.owners, self._uses[fetched.bundle].skips_id_zero
        paddings: list[int | None] = []
        for request in fetched.requests:
            paddings += [0 if skips else padding_id(request.lookups[0].op)] * len(request.lookups)
        counted = owners.masked_fill(slots.isnan().index_select(0, owners), -1)
        for padding in {own for own in paddings if own is not None}:
            if (is_padding := fetched.keys[:, ID] == padding).any():
                pads = torch.tensor([own == padding for own in paddings])
                counted = torch.where(is_padding[fetched.positions] & pads[owners], -1, counted)
        last = torch.full([len(total)], -1).scatter_reduce_(0, fetched.positions, counted, "amax")
        met = (last >= 0).nonzero().flatten()
        return fetched.keys[met], torch.cat([slots[last, None], total], dim=1).index_select(0, met)
