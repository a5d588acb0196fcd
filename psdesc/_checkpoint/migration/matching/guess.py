"""Where each weight of a new model comes from, so that it computes what the old model did.

The old model runs on labels, and notes which values each weight meets. The new one follows, and gives a
weight to whatever meets the same value. That is a guess where several layers read one input, so it is then
checked: both models must end in the same label. If they do not, other guesses are tried.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psdesc._checkpoint.migration import labels
from psdesc._checkpoint.migration.labels import MATMULS, Inputs, Labels
from psdesc._checkpoint.migration.matching.trace import (
    INITIAL,
    LINEAR,
    ONE,
    ZERO,
    Graph,
    Indexes,
    Network,
    Trace,
    Use,
)
from psdesc._model.graph import Op, Variable
from psdesc._model.wiring import is_numbered

_MOST_TRIES = 100
_MOST_WEIGHTS_TRIED = 200_000_000


@dataclass(frozen=True, kw_only=True)
class Question:
    old: Network
    new: Network
    embeddings: Mapping[str, str]
    """For each new embedding that goes on from an old one, the old name."""
    renames: Mapping[str, str]
    """From old names to new ones, of feeds and parameters."""
    resets: Set[str]
    """The old feeds and parameters that are given up."""
    sparse: Set[str]
    """The new parameters that lie in sparse tables."""
    given: Set[str]
    """The new parameters whose start values are not ours to choose."""

    @cached_property
    def single(self) -> set[str]:
        """The feeds that hold one id in either model, by both names."""
        pairs = ((var, self.new.feeds.get(self.renames.get(n, n))) for n, var in self.old.feeds.items())
        return {v.name for a, b in pairs if b and not (a.lod_level and b.lod_level) for v in (a, b)}


class Origin(NamedTuple):
    """Of one new parameter."""

    old: str | None
    places: Indexes
    """For each weight, its place in the old parameter, or `INITIAL`, `ZERO` or `ONE`."""
    by_position: bool = False
    """It does not meet the values that the old one met."""


def _labels_of(use: Use, origin: Origin) -> Labels:
    values = labels.hashed(origin.places, "old", origin.old)
    initial = np.flatnonzero(origin.places == INITIAL)
    values[initial] = 1 if use.op.type == "data_norm" else labels.hashed(initial, "new", use.var.name)
    values[origin.places == ZERO] = 0
    values[origin.places == ONE] = 1
    return values


def _column_labels(table: str | None, counters: int, width: int) -> Labels:
    return labels.hashed(np.arange(width) - counters, "column", table)


def _meetings(use: Use) -> Iterator[tuple[tuple[int, int], int]]:
    """Each value, numbered in case it comes again, with the row that meets it."""
    seen: Counter[int] = Counter()
    for label, row in zip(use.data.tolist(), use.meets.tolist(), strict=True):
        if label:
            seen[label] += 1
            yield (label, seen[label]), row


class _OldParameter:
    def __init__(self, use: Use) -> None:
        self.use = use
        self.rows: dict[tuple[int, int], int] = {}

    @cached_property
    def active(self) -> NDArray[np.bool_]:
        """The rows that meet anything. The others read only what was given up."""
        active = np.full(self.use.rows, not self.use.data.size)
        active[list(self.rows.values())] = True
        return active


class OldTrace(Trace):
    """The old model, as it computes without what is given up."""

    def __init__(self, question: Question) -> None:
        super().__init__(question.old, question.single)
        self.question = question
        self.parameters: dict[str, _OldParameter] = {}
        self.run()

    def feed(self, var: Variable) -> Labels:
        name = self.question.renames.get(var.name, var.name)
        return labels.fresh(var.shape, "feed", name) * np.uint64(var.name not in self.question.resets)

    def columns(self, var: Variable, op: Op, graph: Graph) -> Labels:
        columns = _column_labels(var.name, self.network.counters.get(var.name, 0), var.shape[-1])
        return columns * np.uint64(var.name not in self.question.resets)

    def weights(self, use: Use) -> Labels:
        name, places = use.var.name, np.arange(use.var.size)
        parameter = self.parameters.setdefault(name, _OldParameter(use))
        if use.role == parameter.use.role:
            parameter.rows.update(_meetings(use))
        if name in self.question.resets:
            places[:] = ZERO if use.role == LINEAR else use.neutral
        elif use.role != LINEAR and use.data.size:
            places[~np.isin(places, use.meets[use.data != 0])] = use.neutral
        return _labels_of(use, Origin(name, places))


_Option = Callable[[], Origin]


class NewTrace(Trace):
    """One guess. `choices` picks other options than the first, by parameter."""

    def __init__(self, old: OldTrace, choices: Mapping[str, int], *, by_position: bool = False) -> None:
        super().__init__(old.question.new, old.question.single)
        self.old, self.question, self.choices, self._by_position = old, old.question, choices, by_position
        self.origins: dict[str, Origin] = {}
        self.options: dict[str, int] = {}
        self.starts: dict[str, int] = {}
        """By embedding, what its new columns start as."""
        self._free = {n: each for n, each in old.parameters.items() if n not in self.question.resets}
        self._spare = self.network.layer_count - sum(each.use.role == LINEAR for each in self._free.values())
        self._zeros: dict[str, set[str]] = {}
        """By variable, the parameters whose new zeros it holds."""
        self._stalled: set[str] = set()
        self._weighed: set[str] = set()
        self.run()

    @property
    def stalled(self) -> set[str]:
        """The parameters whose new zeros are only multiplied by other zeros, and so would get no gradient."""
        return self._stalled - self._weighed

    @cached_property
    def lost(self) -> dict[str, int]:
        """By old parameter, in running order: how many of its weights have no place."""
        carried = {o.old: int((o.places >= 0).sum()) for o in self.origins.values()}
        counts = {
            name: (int(each.active.sum()) * each.use.columns or each.use.var.size) - carried.get(name, 0)
            for name, each in self.old.parameters.items()
            if name not in self.question.resets
        }
        return {name: count for name, count in counts.items() if count > 0}

    @cached_property
    def predicts_the_same(self) -> bool:
        """Another loss on the same predictions is no change to the model."""
        pairs = [(self.old.losses, self.losses)]
        if all(graph.shows_its_predictions for graph in self.question.old.graphs):
            pairs.append((self.old.predictions, self.predictions))
        return any(old and {x.tobytes() for x in old} <= {x.tobytes() for x in new} for old, new in pairs)

    @cached_property
    def differences(self) -> list[tuple[Graph, Op]]:
        """The old ops with a result that the new model does not compute."""
        known = set(np.concatenate([result for *_, result in self.results]).tolist()) | {0}
        return [(g, op) for g, op, result in self.old.results if not known.issuperset(result.tolist())]

    @property
    def is_exact(self) -> bool:
        return self.predicts_the_same and not self.lost

    @property
    def score(self) -> tuple[bool, int, int]:
        return self.is_exact, -len(self.differences), -sum(self.lost.values())

    def feed(self, var: Variable) -> Labels:
        return labels.fresh(var.shape, "feed", var.name)

    def columns(self, var: Variable, op: Op, graph: Graph) -> Labels:
        question, name, width = self.question, var.name, var.shape[-1]
        old, counters = question.embeddings.get(name), self.network.counters.get(name, 0)
        if name not in self.starts:
            # A server gives zeros for a row that it lacks.
            zero = old or name in question.sparse or graph.is_summed(op)
            self.starts[name] = ZERO if zero and name not in question.given else INITIAL
        columns = _column_labels(old or f"new {name}", counters, width)
        had = 0
        if old:
            had = next(
                g.program.variables[old] for g in question.old.graphs if old in g.program.variables
            ).shape[-1]
            had -= question.old.counters.get(old, 0)
        new = columns[counters + had :]
        new[:] = 0 if self.starts[name] == ZERO else labels.hashed(new, "new")
        self._zeros[name] = {name} if new.size else set()
        return columns

    def ran(self, op: Op, inputs: Inputs, result: Labels) -> None:
        zeros = set[str]().union(*(self._zeros.get(name, ()) for name in op.input_names))
        if not zeros:
            return
        if op.type in (*MATMULS, "elementwise_mul", "square", "pow"):
            factors = [inputs[slot][0] for slot in ("X", "Y") if slot in inputs]
            if op.type in MATMULS and op.input("Y") in self.origins:
                self._weighed |= self._zeros.get(op.inputs["X"][0], set())
            elif not any(factor.all() for factor in factors):
                self._stalled |= zeros
        if not result.all():
            self._zeros.update(dict.fromkeys(op.output_names, zeros))

    def weights(self, use: Use) -> Labels:
        name = use.var.name
        if name not in self.origins:
            options = self._options(use)
            origin = options[min(self.choices.get(name, 0), len(options) - 1)]()
            if name in self.question.given:
                origin.places[origin.places < 0] = INITIAL
            self.origins[name], self.options[name] = origin, len(options)
            self._free.pop(origin.old or "", None)
            self._spare -= use.role == LINEAR and not origin.old
        return _labels_of(use, self.origins[name])

    def _options(self, use: Use) -> list[_Option]:
        """The likeliest first."""
        name, renames = use.var.name, self.question.renames
        told = {old for old in self._free if renames.get(old) == name}
        free = [
            each
            for old, each in self._free.items()
            if each.use.role == use.role and (old in told if told else old not in renames)
        ]
        meetings = list(_meetings(use))
        overlapping = [(each, rows) for each in free if (rows := _old_rows(use, meetings, each)) is not None]

        def doubts(each: _OldParameter, rows: Indexes) -> tuple[bool, ...]:
            old = each.use
            return (
                bool((rows >= 0).sum() < each.active.sum()),
                old.columns > use.columns,
                use.graph.activation_after(use.op) != old.graph.activation_after(old.op),
                old.var.name != name or is_numbered(name),
                old.columns != use.columns,
            )

        overlapping.sort(key=lambda pair: doubts(*pair))
        zero = use.graph.is_summed(use.op)
        sure: list[_Option] = []
        unsure: list[_Option] = []
        for each, rows in overlapping:
            # Only a model with more layers than the old one has any that are new.
            doubtful = use.role == LINEAR and self._spare > 0 and any(doubts(each, rows)[:3])
            options = unsure if doubtful else sure
            spare_rows = np.setdiff1d(np.flatnonzero(each.active), rows)
            if self._by_position and len(spare_rows) == (rows < 0).sum():
                rows[rows < 0] = spare_rows
            options.append(partial(self._carried, use, each.use, rows, zero=zero))
            if use.role == LINEAR and use.columns > each.use.columns:
                options.append(partial(self._carried, use, each.use, rows, zero=not zero))
            if use.role == LINEAR and use.rows == use.columns and each.use.rows == each.use.columns:
                options.append(partial(self._carried, use, each.use, rows, zero=zero, square=True))
        new: list[_Option] = [partial(self._new, use, zero=zero), partial(self._new, use, zero=not zero)]
        if use.role != LINEAR:
            new = [partial(self._neutral, use)]
        elif overlapping and self._spare > 0 and not zero:
            handed = np.flatnonzero(overlapping[0][1] >= 0)
            # An activation lets only those values through that have passed one already.
            passes = self._rectified.issuperset(use.data[np.isin(use.meets, handed)].tolist())
            if len(handed) <= use.columns:
                new.insert(0 if passes else len(new), partial(self._identity, use, handed))
        alike = [
            e.use for e in free if e.use.var.shape == use.var.shape and e.active.any() and not overlapping
        ]
        alike.sort(key=lambda old: old.var.name != name or is_numbered(name))
        placed = [
            partial(Origin, old.var.name, np.arange(old.var.size), bool(use.data.size)) for old in alike
        ]
        if self._by_position or not use.data.size:
            return [*sure, *placed, *new, *unsure]
        return [*sure, *new, *unsure, *placed]

    def _carried(self, use: Use, old: Use, rows: Indexes, *, zero: bool, square: bool = False) -> Origin:
        """In a `square` layer the outputs stand in the order of the inputs, as in a cross network."""
        if use.role != LINEAR:
            scales = use.role == "elementwise_mul"
            start = (ZERO if zero else INITIAL) if scales else use.neutral
            if start == ZERO and scales and (rows < 0).any():
                self._zeros[use.var.name] = {use.var.name}
            return Origin(old.var.name, np.where(rows >= 0, rows, start))
        columns = (
            rows if square else np.where(np.arange(use.columns) < old.columns, np.arange(use.columns), -1)
        )
        kept = columns >= 0
        grid = self._grid(use, kept | zero)
        grid[np.ix_(rows >= 0, kept)] = old.places[np.ix_(rows[rows >= 0], columns[kept])]
        if zero and not kept.all():
            self._zeros[use.var.name] = {use.var.name}
        return Origin(old.var.name, _in_place(use, grid))

    @staticmethod
    def _grid(use: Use, quiet: NDArray[np.bool_]) -> Indexes:
        """New weights that add nothing to the `quiet` columns.

        A weight that meets a zero must not be zero too, or neither would ever get a gradient.
        """
        grid = np.full((use.rows, use.columns), INITIAL)
        grid[np.ix_(np.unique(use.meets[use.data != 0]), quiet)] = ZERO
        return grid

    def _new(self, use: Use, *, zero: bool) -> Origin:
        if zero:
            self._zeros[use.var.name] = {use.var.name}
        return Origin(None, _in_place(use, self._grid(use, np.full(use.columns, zero))))

    def _identity(self, use: Use, handed: Indexes) -> Origin:
        """A new layer that hands some of its inputs on unchanged."""
        grid = self._grid(use, np.arange(use.columns) < len(handed))
        grid[handed, np.arange(len(handed))] = ONE
        return Origin(None, _in_place(use, grid))

    @staticmethod
    def _neutral(use: Use) -> Origin:
        return Origin(None, np.full(use.var.size, use.neutral))


def _old_rows(use: Use, meetings: list[tuple[tuple[int, int], int]], old: _OldParameter) -> Indexes | None:
    """For each row, the old one that met the same value, or -1. None if there is no such row."""
    pairs = {row: old.rows[value] for value, row in meetings if value in old.rows}
    if not pairs:
        return None
    rows = np.full(use.rows, -1)
    rows[list(pairs)] = list(pairs.values())
    return rows


def _in_place(use: Use, grid: Indexes) -> Indexes:
    return (grid.T if labels.is_transposed(use.op, "Y") else grid).ravel()


def match(question: Question) -> NewTrace:
    """The best guess that was found. Its `is_exact` says whether it is right."""
    old = OldTrace(question)
    best = NewTrace(old, {})
    size = sum(origin.places.size for origin in best.origins.values())
    tries = min(_MOST_TRIES, max(4, _MOST_WEIGHTS_TRIED // max(size, 1)))
    for name in list(best.options):
        for choice in range(1, best.options[name]):
            if best.is_exact or (tries := tries - 1) < 0:
                break
            other = NewTrace(old, {**best.choices, name: choice})
            best = other if other.score > best.score else best
    if best.lost:
        # Behind a changed op no value is the same, but all weights may still have their places.
        other = NewTrace(old, {}, by_position=True)
        best = best if other.lost else other
    return best
