"""One batch's lookups: the rows that it pulls, and the records that it pushes.

Ids, rows and gradients each cross between the device and the CPU once, for all slots and tables together.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from psdesc._core.catalog.accessors import COUNTER_COLUMNS
from psdesc._job.sparse import SparseUse
from psdesc._model.model import Lookup
from psdesc._run.networks.network import Feed, moved
from psdesc._run.networks.node import CPU
from psdesc._run.networks.ops.tables import RowRequest
from psdesc._run.networks.scope import joined
from psdesc._run.torch_engine.client import merge_records
from psdesc._run.torch_engine.trainer.id_index import IdIndex
from psdesc._run.torch_engine.trainer.program import PreparedProgram
from psdesc._run.torch_engine.trainer.sparse import GeoRows, Rows


class Fetched(NamedTuple):
    """One pull of the rows of one bundle."""

    bundle: str
    requests: list[RowRequest]
    ids: IdIndex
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
            index = self._prepared.indexes.get((id(self._feeds), len(self.fetched), name), own, ids)
            asked.append(Fetched(name, own, index, []))
            waiting.append(self._tables[name].look_up(self._uses[name], index, start=self._start))
        if remote := [self._tables[name] for name in bundles if not isinstance(self._tables[name], GeoRows)]:
            remote[0].client.flush(alone=True)
        pulled = [
            later() if each.ids.skipped is None else later().masked_fill(each.ids.skipped, 0)
            for each, later in zip(asked, waiting, strict=True)
        ]
        all_positions = moved([each.ids.positions for each in asked], device)
        results: dict[int, Tensor] = {}
        for each, rows, positions in zip(asked, moved(pulled, device), all_positions, strict=True):
            for request, own_positions in zip(each.requests, _split(positions, each.requests), strict=True):
                leaf = rows.index_select(0, own_positions).requires_grad_(torch.is_grad_enabled())
                results[id(request)] = leaf
                each.rows.append(leaf)
        self.fetched += asked
        return [results[id(request)] for request in requests]

    @property
    def leaves(self) -> list[Tensor]:
        return [rows for fetched in self.fetched for rows in fetched.rows]

    def records(self, gradients: Mapping[int, Tensor | None]) -> dict[str, tuple[Tensor, Tensor]]:
        """By bundle, the distinct keys to push and their summed records. `gradients` are by a leaf's `id`."""
        pushing = []
        for each in self.fetched:
            with_gradient = tuple(gradients.get(id(rows)) is not None for rows in each.rows)
            if pushed := each.ids.pushed(with_gradient):
                pushing.append((each, pushed))
        if not pushing:
            return {}
        device = self.fetched[0].rows[0].device
        bags = iter(moved([x for _, pushed in pushing for x in (pushed.members, pushed.starts)], device))
        totals = moved([self._total(each, next(bags), next(bags), gradients) for each, _ in pushing], CPU)
        parts: dict[str, list[tuple[Tensor, Tensor]]] = {}
        for (fetched, pushed), total in zip(pushing, totals, strict=True):
            use = self._uses[fetched.bundle]
            columns = [total] if use.counts_by_gradient or use.show or use.click else [pushed.shows, total]
            parts.setdefault(fetched.bundle, []).append((pushed.keys, torch.cat([pushed.slots, *columns], 1)))
        records = {name: merge_records(own) for name, own in parts.items()}
        for name, (_, summed) in records.items():
            if self._uses[name].scaled and not isinstance(self._tables[name], GeoRows):
                summed[:, 1 + COUNTER_COLUMNS :].mul_(self._prepared.batch_size)
        return records

    def _total(
        self, fetched: Fetched, members: Tensor, starts: Tensor, gradients: Mapping[int, Tensor | None]
    ) -> Tensor:
        """For each key, on the device: the sums of any shows and clicks that the program gives, and of its
        weights' gradients.
        """
        use = self._uses[fetched.bundle]

        def summed(values: Tensor) -> Tensor:
            return torch.embedding_bag(values.contiguous(), members, starts)[0]

        each = [
            torch.zeros_like(x) if (found := gradients.get(id(x))) is None else found for x in fetched.rows
        ]
        total = summed(joined(each).float())
        weights = total[:, use.counters :] if use.counters else total
        if use.counts_by_gradient:
            return torch.cat([total[:, :COUNTER_COLUMNS], weights], dim=1)
        if use.show or use.click:
            sized = [pair for x in fetched.requests for pair in zip(x.lookups, x.counts, strict=True)]
            return torch.cat([summed(self._counts(use, sized, total.device)), weights], dim=1)
        return weights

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


def _split(positions: Tensor, requests: Sequence[RowRequest]) -> Sequence[Tensor]:
    if len(requests) == 1:
        return [positions]
    return positions.split_with_sizes([request.ids.numel() for request in requests])
