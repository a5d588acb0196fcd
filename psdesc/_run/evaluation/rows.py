"""The rows of a saved sparse table that some data names. No others are kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psdesc._checkpoint.blocks import Block, bytes_of, to_arrow
from psdesc._checkpoint.reader import PartReader, Shard
from psdesc._checkpoint.workers import in_tasks
from psdesc._core.findings import Finding
from psdesc._job.descriptors.tables import Table
from psdesc._run.data.examples import Array

ABSENT, WITHOUT_EMBEDX, WHOLE = range(3)
"""What the table has for a key."""
_KEYS_AT_ONCE = 2**20
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_UNSPREAD = np.uint64(pow(int(_SPREAD), -1, 2**64))


def _distinct(parts: Sequence[Array]) -> Array:
    """In order."""
    joined = np.concatenate(parts)
    joined.sort()
    return joined[np.concatenate([[True], joined[1:] != joined[:-1]])] if len(joined) else joined


class KeySet:
    """Distinct keys with their places. A binary search would miss the cache twenty times for each."""

    def __init__(self, keys: Array) -> None:
        self._hashes = np.sort(keys * _SPREAD)
        bits = len(keys).bit_length() + 1
        self._shift = np.uint64(64 - bits)
        sizes = np.bincount((self._hashes >> self._shift).view(np.int64), minlength=2**bits)
        self._starts = (np.cumsum(sizes) - sizes).astype(np.min_scalar_type(len(keys)))
        """By their leading bits, the first of the hashes."""

    def __len__(self) -> int:
        return len(self._hashes)

    @property
    def keys(self) -> Array:
        return self._hashes * _UNSPREAD

    def find(self, keys: Array) -> Array:
        """The place of each; for one that is not here, the place after the last."""
        if not len(self):
            return np.zeros(len(keys), np.int64)
        hashes = keys * _SPREAD
        places: Array = self._starts.take((hashes >> self._shift).view(np.int64)).astype(np.int64)
        further = np.flatnonzero(self._hashes.take(places, mode="clip") < hashes)
        for _ in range(3):
            places[further] += 1
            further = further[self._hashes.take(places[further], mode="clip") < hashes[further]]
        places[further] = np.searchsorted(self._hashes, hashes[further])
        places[self._hashes.take(places, mode="clip") != hashes] = len(self)
        return places


class FoundRows(NamedTuple):
    keys: Array
    rows: Array
    states: Array


@dataclass(frozen=True)
class ReadRows:
    """A task that finds the rows of some keys in some shards. It can run on any machine."""

    shards: Sequence[Shard]
    keys: Sequence[Array]
    counters: bool
    stop_early: bool

    def __call__(self) -> tuple[list[FoundRows], list[Finding]]:
        found, findings = [], list[Finding]()
        for shard, keys in zip(self.shards, self.keys, strict=True):
            wanted = KeySet(keys)
            seen = np.zeros(len(keys) + 1, bool)
            for block in shard.checked(PartReader(shard.entry, findings, skim=True)):
                places = wanted.find(block.keys)
                if (lines := np.flatnonzero(places < len(keys))).size:
                    found.append(self._rows(shard, block, lines))
                seen[places] = True
                if self.stop_early and seen[:-1].all():
                    break
        return found, findings

    def _rows(self, shard: Shard, block: Block, lines: Array) -> FoundRows:
        form = shard.form
        assert form
        keys, own = block.keys[lines], block
        if len(lines) < len(block):
            own = Block(bytes_of(block.lines.take(to_arrow(lines))).data, block.file, 1)
        try:
            rows = form.vectors(own)
        except Exception:
            form.vectors(block)  # This names the right line.
            raise
        if self.counters:
            counts = own.matrix(np.arange(len(own)), np.r_[form.place("show"), form.place("click")])
            rows = np.hstack([counts, rows])
        lacks_embedx = (own.widths == form.words[0]) & bool(form.place("embedx_w"))
        return FoundRows(keys, rows, np.where(lacks_embedx, WITHOUT_EMBEDX, WHOLE).astype(np.uint8))


class NamedRows:
    """First it is told the keys, then it reads their rows, and then it answers pulls as a server would."""

    def __init__(self, table: Table, shards: Sequence[Shard]) -> None:
        assert table.accessor
        self.table, self.shards = table, shards
        self._counters = bool(table.accessor.counters)
        self._named: list[Array] = [np.zeros(0, np.uint64)]
        self._keys = KeySet(self._named[0])
        self._rows = np.zeros((1, table.accessor.pull_width(table.embedx_dim)), np.float32)
        self.states = np.zeros(1, np.uint8)
        """For each key, and last for any other."""

    def name(self, ids: Array) -> None:
        self._named.append(ids.view(np.uint64))
        if sum(map(len, self._named[1:])) > max(len(self._named[0]), _KEYS_AT_ONCE):
            self._named = [_distinct(self._named)]

    def tasks(self, *, stop_early: bool) -> list[ReadRows]:
        """With `stop_early`, a part is left once it has given all its keys, though one may come again."""
        keys, self._named = _distinct(self._named), []
        self._keys = KeySet(keys)
        self._rows = np.zeros((len(keys) + 1, self._rows.shape[1]), np.float32)
        self.states = np.zeros(len(keys) + 1, np.uint8)
        numbers = (keys % np.uint64(len(self.shards))).astype(np.min_scalar_type(len(self.shards)))
        ends = np.cumsum(np.bincount(numbers, minlength=len(self.shards)))
        by_shard = np.split(keys[np.argsort(numbers, kind="stable")], ends[:-1])
        groups = in_tasks([shard for shard in self.shards if len(by_shard[shard.number])])
        return [
            ReadRows(own, [by_shard[s.number] for s in own], self._counters, stop_early) for own in groups
        ]

    def keep(self, found: FoundRows) -> None:
        """Of a key that comes twice, the last row counts."""
        places = self._keys.find(found.keys)
        self._rows[places], self.states[places] = found.rows, found.states

    def pull(self, ids: Array) -> tuple[Array, Array] | None:
        """The rows, and what the table has for each id. None if it was not told one of them."""
        places = self._keys.find(ids.view(np.uint64))
        if len(places) and places.max() == len(self._keys):
            return None
        return self._rows.take(places, 0), self.states.take(places)

    def zeros(self, count: int) -> Array:
        return np.zeros((count, self._rows.shape[1]), np.float32)
