"""The lookups of one batch: rows for the forward pass, and records to push after the backward pass."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from psdesc._catalog.accessors import COUNTER_COLUMNS
from psdesc._job.sparse import SparseUse
from psdesc._program.model import Lookup
from psdesc._smoke.network import Feed
from psdesc._smoke.networks.ops.lookups import padding_id
from psdesc._smoke.torch_engine.trainer.course import Course
from psdesc._smoke.torch_engine.trainer.sparse import GeoRows, Rows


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
        self, course: Course, tables: Mapping[str, Rows], feeds: Mapping[str, Feed], *, start: bool = False
    ) -> None:
        """With `start`, the rows have the weights that the pass began with."""
        self._course, self._tables, self._feeds, self._start = course, tables, feeds, start
        self.fetched: dict[str, list[Fetched]] = {}

    def fetch_rows(self, requests: Sequence[tuple[Lookup, Tensor]]) -> list[Tensor]:
        by_table: dict[str, list[int]] = {}
        for index, (lookup, _) in enumerate(requests):
            by_table.setdefault(lookup.table, []).append(index)
        asked = []
        for name, indexes in by_table.items():
            keys, positions = torch.cat([requests[i][1] for i in indexes]).cpu().unique(return_inverse=True)
            later = self._tables[name].fetch(self._course.trainer.sparse[name], keys, start=self._start)
            asked.append((name, indexes, keys, positions, later))
        if remote := [self._tables[name] for name in by_table if not isinstance(self._tables[name], GeoRows)]:
            remote[0].client.flush(alone=True)
        results: dict[int, Tensor] = {}
        for name, indexes, keys, positions, later in asked:
            rows, device = later(), requests[indexes[0]][1].device
            if self._course.trainer.sparse[name].skips_id_zero:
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
        use = self._course.trainer.sparse[name]
        merged = [
            part for fetched in self.fetched.get(name, ()) if (part := self._merged(use, fetched, gradients))
        ]
        if len(merged) < 2:
            return merged[0] if merged else None
        keys, positions = torch.cat([keys for keys, _ in merged]).unique(return_inverse=True)
        records = torch.cat([records for _, records in merged])
        total = records.new_zeros(len(keys), records.shape[1]).index_add_(0, positions, records)
        total[positions, 0] = records[:, 0]
        return keys, total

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
        if use.scaled and not use.local:
            total[:, COUNTER_COLUMNS:] *= self._course.batch_size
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
        size = self._course.batch_size
        samples = unlabelled.repeat(size, 1)
        for column, name in enumerate((use.show, use.click)):
            if name and len(values := self._course.variable(name, self._feeds).flatten()) == size:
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
