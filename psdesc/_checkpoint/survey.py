"""What a checkpoint holds, table by table, as plain data."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psdesc._checkpoint.blocks import Block, PartReader
from psdesc._checkpoint.parts import PART_FILE
from psdesc._checkpoint.saved import RowFormat, SavedCheckpoint, Shard, misnamed, not_finite
from psdesc._checkpoint.vectors import Vectors
from psdesc._checkpoint.workers import Workers, in_tasks
from psdesc._core.catalog.accessors import sparse_accessors
from psdesc._core.catalog.update_rules import SPARSE_RULES
from psdesc._core.findings import Finding
from psdesc._job.descriptors.tables import Table

_SAMPLED_ROWS, _SAMPLED_BLOCKS = 2000, 200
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

    def add(self, block: Block, form: RowFormat | None) -> None:
        self.rows[-1] += len(block)
        wrong = block.not_finite()
        if wrong.size and not self.counts["not_finite"]:
            self.findings.append(not_finite(block, wrong[0]))
        self.counts["not_finite"] += wrong.size
        if form is None:
            return
        form.check(block)
        values = block.matrix(
            np.arange(len(block)), np.r_[form.place("show"), form.place("click"), form.weights]
        )
        with np.errstate(all="ignore"):
            norms = np.sqrt(np.einsum("ij,ij->i", values[:, 2:], values[:, 2:], dtype=float))
        for spread, column in zip(self.spreads.values(), (values[:, 0], values[:, 1], norms), strict=True):
            spread.add(column)
        self.counts["never_trained"] += int(np.count_nonzero((values[:, 0] == 0) | (norms == 0)))
        if form.place("embedx_w"):
            self.counts["without_embedx"] += int(np.count_nonzero(block.widths == form.words[0]))


def _tally(shards: Sequence[Shard], form: RowFormat | None) -> _Tally:
    tally = _Tally()
    for shard in shards:
        tally.rows.append(0)
        reader = PartReader(shard.entry.path)
        for block in reader:
            shard.check(block)
            tally.add(block, form)
        if reader.misnamed:
            tally.findings.append(misnamed(shard.entry.path, packed=reader.is_packed))
    return tally


def guessed_format(shards: Sequence[Shard]) -> RowFormat | None:
    """Of the layouts that the first rows could have, the one that says most about them."""
    rows: dict[int, list[NDArray[np.float32]]] = {}
    blocks = (block for shard in shards for block in PartReader(shard.entry.path))
    for _, block in zip(range(_SAMPLED_BLOCKS), blocks, strict=False):
        for width in np.unique(block.widths).tolist():
            lines = np.flatnonzero(block.widths == width)[:_SAMPLED_ROWS]
            rows.setdefault(width, []).append(block.matrix(lines, np.arange(width)))
        if sum(map(len, rows[max(rows)])) >= _SAMPLED_ROWS and len(rows) > 1:
            break
        if sum(map(len, rows[max(rows)])) >= 8 * _SAMPLED_ROWS:
            break
    # The commonest widths, so that a damaged line is reported as one.
    widths = sorted(rows, key=lambda width: -sum(map(len, rows[width])))
    for chosen in filter(None, (widths[:2], widths[:1])):
        sample = np.concatenate(rows[max(chosen)])
        sample = sample[np.isfinite(sample).all(1)]
        if fitting := [form for form in _formats(min(chosen), max(chosen)) if _is_plausible(form, sample)]:
            return min(fitting, key=lambda form: len(form.weights))
    return None


def _formats(short: int, whole: int) -> Iterator[RowFormat]:
    accessors = {each.layout: each for each in sparse_accessors("one_ps").values()}.values()
    rules = SPARSE_RULES["one_ps"].values()
    for accessor, embed, embedx in product(accessors, rules, rules):
        none, one = (RowFormat(tuple(accessor.row_layout(dim, embed, embedx))).words for dim in (0, 1))
        dim, rest = divmod(whole - none[1], one[1] - none[1])
        if dim >= 0 and not rest and short in (none[0], whole):
            yield RowFormat(tuple(accessor.row_layout(dim, embed, embedx)))


def _is_plausible(form: RowFormat, sample: NDArray[np.float32]) -> bool:
    def column(name: str) -> NDArray[np.float32]:
        return sample[:, form.place(name)]

    checks = [column("click") >= 0, column("show") >= column("click")]
    for name in (each.name for each in form.columns):
        if name in ("slot", "unseen_days"):
            checks.append(column(name) % 1 == 0)
        elif name.endswith(("g2sum", "moment2")):
            checks.append(column(name) >= 0)
        elif name.endswith("beta1_pow"):
            first, second = column(name), column(name.replace("beta1", "beta2"))
            checks += [first >= 0, first <= second, second < 1, np.array(second.any())]
    return all(check.all() for check in checks)


class SparseTable:
    """`table` is its descriptor, if there is one."""

    def __init__(self, saved: SavedCheckpoint, table_id: int, table: Table | None) -> None:
        self._saved, self.id, self._table = saved, table_id, table
        self.shards = saved.shards(table_id, table)
        self.form = RowFormat(tuple(table.row_layout or ())) if table else guessed_format(self.shards)

    def survey(self, workers: Workers) -> dict[str, Any]:
        tasks = [partial(_tally, group, self.form) for group in in_tasks(self.shards)]
        total = _Tally()
        for tally in workers.run(f"reading table {self.id}", tasks):
            total.rows += tally.rows
            total.counts.update(tally.counts)
            for name, spread in tally.spreads.items():
                total.spreads[name].merge(spread)
            self._saved.findings += tally.findings
        servers: Counter[int] = Counter()
        for shard, count in zip(self.shards, total.rows, strict=True):
            found = PART_FILE.fullmatch(shard.entry.path.name)
            servers[int(found["server"]) if found else 0] += count
        known = ("never_trained", "without_embedx")
        return {
            "id": self.id,
            "name": self._table.name if self._table else None,
            "kind": "sparse",
            "rows": sum(total.rows),
            "width": len(self.form.weights) if self.form else None,
            "layout_guessed": self._table is None,
            "columns": {column.name: column.width for column in self.form.columns} if self.form else None,
            "bytes": sum(shard.entry.size for shard in self.shards),
            "rows_by_shard": total.rows,
            "rows_by_server": [servers[rank] for rank in sorted(servers)],
            "not_finite": total.counts["not_finite"],
            **{name: total.counts[name] if self.form else None for name in known},
            **{name: spread.described() for name, spread in total.spreads.items()},
        }

    def row(self, key: int) -> dict[str, Any]:
        """Only the key's shard is read. As in Paddle, the last line with the key counts."""
        shard = self.shards[key % len(self.shards)]
        result: dict[str, Any] = {"table": self.id, "key": key, "file": shard.entry.path.shown, "line": None}
        for block in PartReader(shard.entry.path):
            for row in np.flatnonzero(block.keys == np.uint64(key))[-1:]:
                numbers = block.matrix(np.array([row]), np.arange(block.widths[row]))[0]
                words = [float(str(number)) for number in numbers]
                places = {"values": range(1, len(words))}
                if self.form:
                    self.form.check(block)
                    places = {column.name: self.form.place(column.name) for column in self.form.columns}
                columns = {name: words[at.start : at.stop] for name, at in places.items()}
                result |= {"line": block.line_number(row), "columns": {n: c for n, c in columns.items() if c}}
        return result

    def vectors(self, shard: Shard) -> Iterator[Vectors]:
        """As a pull gives them, without show and click."""
        assert self.form
        for block in self._saved.blocks(shard.entry):
            self.form.check(block)
            shard.check(block)
            yield Vectors(block.keys, block.matrix(np.arange(len(block)), self.form.weights))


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
    parts = saved.parts(table_id)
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
