"""What a checkpoint holds, table by table, as plain data."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psdesc._checkpoint.blocks import Block
from psdesc._checkpoint.guess import check_part_count, guessed_format
from psdesc._checkpoint.parts import PART_FILE
from psdesc._checkpoint.reader import Shard
from psdesc._checkpoint.row_format import RowFormat
from psdesc._checkpoint.rules import CHECKPOINT_UNCHECKED
from psdesc._checkpoint.saved import SavedCheckpoint
from psdesc._checkpoint.vectors import Vectors
from psdesc._checkpoint.workers import Workers, in_tasks
from psdesc._core.findings import Finding
from psdesc._core.wording import listed
from psdesc._job.descriptors.tables import Table

_ZERO = -1000
"""The bin of zeros, below every exponent."""


@dataclass
class Spread:
    """Of the magnitudes of finite values, counted between powers of two."""

    bins: Counter[int] = field(default_factory=Counter)
    least: float = math.inf
    most: float = -math.inf
    total: float = 0

    def add(self, values: NDArray[Any]) -> None:
        values = values[np.isfinite(values)]
        if values.size:
            counts = np.bincount(np.where(values == 0, _ZERO, np.frexp(values)[1]) - _ZERO)
            bins = Counter({int(index) + _ZERO: int(counts[index]) for index in np.flatnonzero(counts)})
            self.merge(Spread(bins, float(values.min()), float(values.max()), float(values.sum(dtype=float))))

    def merge(self, other: "Spread") -> None:
        self.bins += other.bins
        self.least, self.most = min(self.least, other.least), max(self.most, other.most)
        self.total += other.total

    def described(self) -> dict[str, Any] | None:
        if not self.bins:
            return None
        bounds = {
            power: (0, 0) if power == _ZERO else (2.0 ** (power - 1), 2.0**power) for power in self.bins
        }
        histogram = [
            {"from": bounds[p][0], "to": bounds[p][1], "count": n} for p, n in sorted(self.bins.items())
        ]
        figures = {"min": self.least, "mean": self.total / self.bins.total(), "max": self.most}
        return {**{name: float(f"{value:.6g}") for name, value in figures.items()}, "histogram": histogram}


@dataclass
class _Tally:
    """Of some shards of a sparse table."""

    rows: list[int] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    spreads: dict[str, Spread] = field(
        default_factory=lambda: {n: Spread() for n in ("show", "click", "norm")}
    )
    findings: list[Finding] = field(default_factory=list)
    widths: Counter[int] = field(default_factory=Counter)
    """The lines, by the number of values after their key."""

    def add(self, block: Block, form: RowFormat | None) -> None:
        self.rows[-1] += len(block)
        self.counts["not_finite"] += block.not_finite().size
        counts = np.bincount(block.widths - 1)
        self.widths.update({int(width): int(counts[width]) for width in np.flatnonzero(counts)})
        if form is None:
            return
        show, click = block.matrix(np.arange(len(block)), np.r_[form.place("show"), form.place("click")]).T
        weights = form.vectors(block)
        with np.errstate(all="ignore"):
            norms = np.sqrt(np.einsum("ij,ij->i", weights, weights, dtype=float))
        for spread, column in zip(self.spreads.values(), (show, click, norms), strict=True):
            spread.add(column)
        self.counts["never_trained"] += int(np.count_nonzero((show == 0) | (norms == 0)))
        if form.place("embedx_w"):
            self.counts["without_embedx"] += int(np.count_nonzero(block.widths == form.words[0]))


def _tally(shards: Sequence[Shard], guess: RowFormat | None) -> _Tally:
    tally = _Tally()
    for shard in shards:
        tally.rows.append(0)
        for block in shard.blocks(tally.findings):
            fits = guess and np.isin(block.widths, guess.words).all()
            tally.add(block, shard.form or (guess if fits else None))
    return tally


class SavedRows:
    """The rows of a saved sparse table. `table` is its descriptor, if there is one."""

    def __init__(self, saved: SavedCheckpoint, table_id: int, table: Table | None) -> None:
        self._saved, self.id, self.table = saved, table_id, table
        self.shards = saved.shards(table_id, table)
        if table is None:
            check_part_count(saved, table_id, self.shards)
        self.form = self.shards[0].form

    def survey(self, workers: Workers) -> dict[str, Any]:
        guess = None if self.form else guessed_format(self.shards)
        tasks = [partial(_tally, group, guess) for group in in_tasks(self.shards)]
        total = _Tally()
        for tally in workers.run(f"reading table {self.id}", tasks):
            total.rows += tally.rows
            total.counts.update(tally.counts)
            total.widths.update(tally.widths)
            for name, spread in tally.spreads.items():
                total.spreads[name].merge(spread)
            self._saved.findings += tally.findings
        servers: Counter[int] = Counter()
        for shard, count in zip(self.shards, total.rows, strict=True):
            found = PART_FILE.fullmatch(shard.entry.path.name)
            servers[int(found["server"]) if found else 0] += count
        # A guess that some line does not fit is dropped: the line may be the sound one.
        form = self.form or (guess if guess and {1 + w for w in total.widths} <= {*guess.words} else None)
        if not self.form and len(total.widths) > 2:
            message = (
                f"The rows of table {self.id} have {listed(sorted(total.widths), quote='')} values. Only "
                "`CtrDymfAccessor` saves more than two widths."
            )
            at = self._saved.table_folder(self.id).at()
            self._saved.findings.append(
                CHECKPOINT_UNCHECKED.finding(message, at, fix="Give `--descriptors`.")
            )
        known = ("never_trained", "without_embedx")
        return {
            "id": self.id,
            "name": self.table.name if self.table else None,
            "kind": "sparse",
            "rows": sum(total.rows),
            "width": len(form.weights) if form else None,
            "layout_guessed": self.table is None,
            "columns": {column.name: column.width for column in form.columns} if form else None,
            "rows_by_values": {str(width): count for width, count in sorted(total.widths.items())},
            "bytes": sum(shard.entry.size for shard in self.shards),
            "rows_by_shard": total.rows,
            "rows_by_server": [servers[rank] for rank in sorted(servers)],
            "not_finite": total.counts["not_finite"],
            **{name: total.counts[name] if form else None for name in known},
            **{name: spread.described() if form else None for name, spread in total.spreads.items()},
        }

    def row(self, key: int) -> dict[str, Any]:
        """Only the key's shard is read. As in Paddle, the last line with the key counts."""
        shard = self.shards[key % len(self.shards)]
        result: dict[str, Any] = {"table": self.id, "key": key, "file": shard.entry.path.shown, "line": None}
        for block in shard.blocks(self._saved.findings):
            for row in np.flatnonzero(block.keys == np.uint64(key))[-1:]:
                numbers = block.matrix(np.array([row]), np.arange(block.widths[row]))[0]
                words = [float(str(number)) for number in numbers]
                places = {"values": range(1, len(words))}
                if self.form:
                    form = next(form for form, rows in self.form.groups(block) if row in rows)
                    places = {column.name: form.place(column.name) for column in form.columns}
                columns = {name: words[at.start : at.stop] for name, at in places.items()}
                result |= {"line": block.line_number(row), "columns": {n: c for n, c in columns.items() if c}}
        return result

    def vectors(self, shard: Shard) -> Iterator[Vectors]:
        """As a pull gives them, without show and click."""
        assert self.form
        for block in shard.blocks(self._saved.findings):
            yield Vectors(block.keys, self.form.vectors(block))


def _weights(values: Iterable[NDArray[np.float32]]) -> dict[str, Any]:
    spread, count, squares = Spread(), 0, 0.0
    for each in values:
        count += each.size
        spread.add(np.abs(each))
        squares += float(np.square(each[np.isfinite(each)], dtype=float).sum())
    figures = {"not_finite": count - spread.bins.total(), "l2_norm": float(f"{math.sqrt(squares):.6g}")}
    return {"values": count, **figures, "magnitude": spread.described()}


def dense_table(saved: SavedCheckpoint, table_id: int, table: Table | None) -> dict[str, Any]:
    """The weights are the first column under every rule."""
    parts = saved.parts(table_id, table)
    blocks = (
        (b for b, _ in saved.dense_blocks(table)) if table else (b for p in parts for b in saved.blocks(p))
    )
    return {
        "id": table_id,
        "name": table.name if table else None,
        "kind": "dense",
        "bytes": sum(part.size for part in parts),
        **_weights(block.numbers[block.first_words] for block in blocks),
    }


def tensor(saved: SavedCheckpoint, name: str) -> dict[str, Any]:
    values = saved.tensor(name)
    described = {"id": None, "name": name, "kind": "tensor", "bytes": saved.named_files[name].size}
    return {**described, "shape": list(values.shape), **_weights([values])}
