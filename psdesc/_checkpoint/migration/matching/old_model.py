"""The question that the matching answers, and the old model's pass on labels."""

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psdesc._checkpoint.migration import labels
from psdesc._checkpoint.migration.labels import Labels
from psdesc._checkpoint.migration.matching.graph import Graph, Network, Task
from psdesc._checkpoint.migration.matching.trace import INITIAL, LINEAR, ONE, ZERO, Indexes, Trace, Use
from psdesc._model.graph import Op, Variable

Mask = NDArray[np.bool_]


class Ancestor(NamedTuple):
    """An old embedding that a new one could go on from."""

    name: str
    width: int
    """How many weights of a row it hands on."""
    slots: frozenset[str]
    """Those that both read."""
    heir: str
    """The new embedding that is likeliest to go on from it."""
    is_certain: bool = False


@dataclass(frozen=True, kw_only=True)
class Question:
    old: Network
    new: Network
    ancestors: Mapping[str, list[Ancestor]]
    """By new embedding."""
    renames: Mapping[str, str]
    """From old names to new ones, of feeds and parameters."""
    features: Mapping[str, Indexes]
    """By new feed whose columns change: for each value of a sample, its old place, or -1."""
    resets: Set[str]
    """The old feeds and parameters that are given up."""
    cut: Mapping[str, Mask]
    """The weights that are given up of other old parameters. For an embedding, the columns."""
    sparse: Set[str]
    """The new parameters that lie in sparse tables."""
    given: Set[str]
    """The new parameters whose start values are not ours to choose."""
    same_order: bool

    @cached_property
    def single(self) -> set[str]:
        """The feeds that hold one id in either model, by both names."""
        pairs = ((var, self.new.feeds.get(self.renames.get(n, n))) for n, var in self.old.feeds.items())
        return {v.name for a, b in pairs if b and not (a.lod_level and b.lod_level) for v in (a, b)}

    @cached_property
    def kept_feeds(self) -> set[str]:
        """By their new names."""
        return {self.renames.get(name, name) for name in self.old.feeds if name not in self.resets}

    def is_given_up(self, task: Task) -> bool:
        """Whether an old prediction loses a whole dense parameter, so that nothing is left to compare."""
        return any(name in task.depths and name not in self.old.embeddings for name in self.resets)

    def new_feed(self, var: Variable, *, without_additions: bool = False) -> Labels:
        values = labels.fresh(var.shape, "feed", var.name)
        added = np.full(values.shape, var.name not in self.kept_feeds)
        if var.name in self.features:
            places = self.features[var.name].reshape(values.shape)
            values = np.where(
                places < 0, labels.hashed(values, "new"), labels.hashed(places, "feed", var.name)
            )
            added |= places < 0
        return np.where(added, np.uint64(0), values) if without_additions else values


def weight_labels(use: Use, old: str | None, places: Indexes) -> Labels:
    """For weights that come from `places` in the parameter `old`, or start as those codes say."""
    values = labels.hashed(places, "old", old)
    new = np.flatnonzero(places < 0)
    values[new] = labels.hashed(new, "new", use.var.name)
    if use.op.type == "data_norm":
        values[places == INITIAL] = 1
    values[places == ZERO] = 0
    values[places == ONE] = 1
    return values


def column_labels(table: str, counters: int, width: int) -> Labels:
    return labels.hashed(np.arange(width) - counters, "column", table)


def meetings_of(use: Use) -> Iterator[tuple[tuple[int, int], int]]:
    """Each value, numbered in case it comes again, with the row that meets it."""
    seen: Counter[int] = Counter()
    for label, row in zip(use.data.tolist(), use.meets.tolist(), strict=True):
        if label:
            seen[label] += 1
            yield (label, seen[label]), row


class OldParameter:
    """A dense parameter of the old model, and the value that each of its rows meets."""

    def __init__(self, use: Use, cut: Mask | None) -> None:
        self.use, self.name = use, use.var.name
        self.rows: dict[tuple[int, int], int] = {}
        grid = np.zeros((1, 1), bool) if cut is None else cut[use.places]
        self._cut_rows = np.broadcast_to(grid.all(1), use.rows)
        self.columns: Indexes = np.flatnonzero(~np.broadcast_to(grid.all(0), use.columns))
        """Those that are not given up."""

    def meet(self, use: Use) -> None:
        if use.role == self.use.role:
            cut = set(np.flatnonzero(self._cut_rows).tolist())
            self.rows.update(meeting for meeting in meetings_of(use) if meeting[1] not in cut)

    @cached_property
    def active(self) -> Mask:
        """The rows that need a place. The others are given up, or read only what is."""
        active = np.full(self.use.rows, not self.use.data.size)
        active[list(self.rows.values())] = True
        active[self._cut_rows] = False
        return active


class OldTrace(Trace):
    """The old model, as it computes without what is given up."""

    def __init__(self, question: Question, ignored: Set[str] | None = None) -> None:
        super().__init__(question.old, question.single, ignored)
        self.question = question
        self.parameters: dict[str, OldParameter] = {}
        """Those that are not given up, in running order."""
        self.run()

    def feed(self, var: Variable) -> Labels:
        question = self.question
        name = question.renames.get(var.name, var.name)
        values = labels.fresh(var.shape, "feed", name)
        if var.name in question.resets:
            return np.zeros_like(values)
        if name in question.features:
            values.ravel()[np.setdiff1d(np.arange(values.size), question.features[name])] = 0
        return values

    def columns(self, var: Variable, op: Op, graph: Graph) -> Labels:
        columns = column_labels(var.name, self.network.counters.get(var.name, 0), var.shape[-1])
        if var.name in self.question.resets:
            columns[:] = 0
        elif var.name in self.question.cut:
            columns[self.question.cut[var.name]] = 0
        return columns

    def weights(self, use: Use) -> Labels:
        name, places = use.var.name, np.arange(use.var.size)
        nothing, cut = ZERO if use.role == LINEAR else use.neutral, self.question.cut.get(name)
        if name in self.question.resets:
            return weight_labels(use, name, np.full_like(places, nothing))
        if name not in self.parameters:
            self.parameters[name] = OldParameter(use, cut)
        self.parameters[name].meet(use)
        if use.role != LINEAR and use.data.size:
            places[~np.isin(places, use.meets[use.data != 0])] = nothing
        if cut is not None:
            places[cut] = nothing
        return weight_labels(use, name, places)
