"""One guess at where the weights of the new model come from.

The old model has noted which value each weight meets. The new one follows, and gives a weight to whatever
meets the same value on the way to the same task. Where several layers do, that is a guess.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from psdesc._checkpoint.migration.labels import Labels
from psdesc._checkpoint.migration.matching.graph import Graph, Task
from psdesc._checkpoint.migration.matching.old_model import (
    Ancestor,
    Mask,
    OldParameter,
    OldTrace,
    meetings_of,
)
from psdesc._checkpoint.migration.matching.starts import SCALES, Choice, NewTrace, are_among
from psdesc._checkpoint.migration.matching.trace import LINEAR, Indexes, Use
from psdesc._model.graph import Op, Variable
from psdesc._model.wiring import is_numbered

_MOST_ORDERS = 120


class Loss(NamedTuple):
    """The weights of an old parameter that have no place."""

    size: int
    rows: Mask | None = None
    """None if it has no place at all."""
    columns: Mask | None = None


class _Doubts(NamedTuple):
    """The reasons against an old parameter, the gravest first."""

    name_is_anothers: bool
    serves_fewer_tasks: bool
    reads_less: bool
    is_narrower: bool
    other_activation: bool
    other_bypass: bool
    other_depth: bool
    other_width: bool


class Guess(NewTrace):
    """`picks` takes other options than the likeliest, by parameter.

    With `by_position`, rows that meet none of the old values stand for the old rows that are left over.
    """

    def __init__(
        self,
        old: OldTrace,
        tasks: Mapping[Task, Task],
        picks: Mapping[str, int],
        *,
        by_position: bool = False,
    ) -> None:
        super().__init__(old, tasks)
        self.picks, self._by_position = picks, by_position
        self.options: dict[str, int] = {}
        """By parameter, how many there were."""
        self._taken: dict[str, set[object]] = {}
        """By old parameter, the tasks or the slots for which a new one goes on from it."""
        self._spare = {now: len(now.layers) - len(was.layers) for was, now in tasks.items()}
        """By task, how many more of its layers can be new."""
        self.run()

    @cached_property
    def origins(self) -> dict[str, str | None]:
        return {name: choice.old for name, choice in self.choices.items()}

    @cached_property
    def moved_outputs(self) -> list[tuple[str, int, int]]:
        """Each output of a layer that changes its place: the layer, the old place and the new one."""
        orders = {name: each.columns for name, each in self.choices.items() if each.columns is not None}
        return [
            (name, old, new)
            for name, columns in orders.items()
            for new, old in enumerate(columns.tolist())
            if old not in (-1, new)
        ]

    @cached_property
    def orphans(self) -> list[str]:
        """The old parameters that served only tasks which are gone."""
        kept = set(self.origins.values())
        served = {name: self.old.network.tasks_of(name) for name in self.old.parameters if name not in kept}
        return [name for name, tasks in served.items() if tasks and self.tasks.keys().isdisjoint(tasks)]

    @cached_property
    def lost(self) -> dict[str, Loss]:
        """By old parameter, in running order, without the orphans."""
        heirs: dict[str | None, list[Choice]] = {}
        for choice in filter(self._is_shown, self.choices.values()):
            heirs.setdefault(choice.old, []).append(choice)
        found = {}
        for name, old in self.old.parameters.items():
            if name in heirs:
                rows, columns = old.active.copy(), np.isin(np.arange(old.use.columns), old.columns)
                for choice in heirs[name]:
                    rows &= ~np.isin(np.arange(len(rows)), np.asarray(choice.rows))
                    columns &= ~np.isin(np.arange(len(columns)), np.asarray(choice.columns))
                kept = (old.active.sum() - rows.sum()) * (len(old.columns) - columns.sum())
                if count := int(old.active.sum() * len(old.columns) - kept):
                    found[name] = Loss(count, rows, columns)
            elif name not in self.orphans:
                found[name] = Loss(old.use.var.size)
        return found

    def _is_shown(self, choice: Choice) -> bool:
        """The weights of an op without a kernel are in the right order if it has its old result."""
        if not choice.old or not choice.by_position or self._by_position:
            return True
        use = self.old.parameters[choice.old].use
        return use.var.size == 1 or not self.lacks(use.graph.first_on_data(use.op))

    @cached_property
    def lost_count(self) -> int:
        return sum(loss.size for loss in self.lost.values())

    @cached_property
    def is_right(self) -> bool:
        return not self.lost and all(map(self.question.is_given_up, self.changed_tasks))

    @cached_property
    def score(self) -> tuple[bool, int, int, int]:
        ops = list({op for task in self.tasks for op in task.ops})
        return self.is_right, -len(self.changed_tasks), -self.lacks(ops), -self.lost_count

    def _pick(self, name: str, count: int) -> int:
        self.options[name] = count
        return min(self.picks.get(name, 0), count - 1)

    def columns(self, var: Variable, op: Op, graph: Graph) -> Labels:
        if var.name not in self.ancestors:
            options = self._ancestors(var.name)
            old = self.ancestors[var.name] = options[self._pick(var.name, len(options))]
            if old:
                self._taken.setdefault(old.name, set()).update(old.slots)
        return super().columns(var, op, graph)

    def _ancestors(self, name: str) -> list[Ancestor | None]:
        """The likeliest first: an embedding goes on from an old one if it takes over a slot of that."""
        likely: list[Ancestor] = []
        unlikely: list[Ancestor] = []
        for old in self.question.ancestors.get(name, ()):
            if old.is_certain:
                return [old]
            slots = old.slots.difference(self._taken.get(old.name, ()))
            if old.heir != name and old.heir not in self.ancestors:
                slots -= self.network.feeds_of[old.heir]
            (likely if slots else unlikely).append(old)
        return [*likely, None, *unlikely]

    def weights(self, use: Use) -> Labels:
        name = use.var.name
        if name not in self.choices:
            options = self._options(use)
            choice = self.choices[name] = options[self._pick(name, len(options))]
            if choice.old:
                self._taken.setdefault(choice.old, set()).update(self._open_tasks(choice.old, name))
            elif use.role == LINEAR:
                for task in self._spare.keys() & self.network.tasks_of(name):
                    self._spare[task] -= 1
        return super().weights(use)

    def _shared_tasks(self, old: str, name: str) -> list[tuple[Task, Task]]:
        return [(was, now) for was, now in self.tasks.items() if old in was.depths and name in now.depths]

    def _open_tasks(self, old: str, name: str) -> set[object]:
        """Those for which `name` could go on from `old`. A shared layer may become one for each task."""
        tasks: set[object] = {now for _, now in self._shared_tasks(old, name)}
        if not self.old.network.tasks_of(old):
            tasks.add(None)
        return tasks - self._taken.get(old, set())

    def _candidates(self, use: Use) -> list[OldParameter]:
        name, renames = use.var.name, self.question.renames
        alike = [old for old in self.old.parameters.values() if old.use.role == use.role]
        if name in renames.values() and (told := [old for old in alike if renames.get(old.name) == name]):
            return told

        def ends_early(old: str) -> bool:
            """Whether a hidden layer would become the one that predicts."""
            shared = self._shared_tasks(old, name)
            return use.role == LINEAR and all(was.depths[old] > 0 == now.depths[name] for was, now in shared)

        free = [old for old in alike if old.name not in renames and self._open_tasks(old.name, name)]
        return [old for old in free if not (self._shared_tasks(old.name, name) and ends_early(old.name))]

    def _doubts(self, use: Use, old: OldParameter, rows: Indexes) -> _Doubts:
        name, shared = use.var.name, self._shared_tasks(old.name, use.var.name)
        if old.name == name and not is_numbered(name):
            return _Doubts(*[False] * len(_Doubts._fields))
        # What follows a last layer is the loss, or a sum with other towers.
        is_last = all(was.depths[old.name] == now.depths[name] == 0 for was, now in shared)
        activations = {each.graph.activation_after(each.op) for each in (use, old.use)}
        return _Doubts(
            name_is_anothers=not is_numbered(old.name) and old.name in self.network.feeds_of,
            serves_fewer_tasks=len(shared) < sum(old.name in task.depths for task in self.tasks),
            reads_less=bool((rows >= 0).sum() < old.active.sum()),
            is_narrower=len(old.columns) > use.columns,
            other_activation=len(activations) > 1 and not is_last,
            other_bypass=use.role == LINEAR
            and use.graph.is_bypassed(use.op) != old.use.graph.is_bypassed(old.use.op),
            other_depth=any(was.depths[old.name] != now.depths[name] for was, now in shared),
            other_width=len(old.columns) != use.columns,
        )

    def _options(self, use: Use) -> list[Choice]:
        """The likeliest first."""
        name, candidates, meetings = use.var.name, self._candidates(use), list(meetings_of(use))
        met = [(old, rows) for old in candidates if (rows := _old_rows(use, meetings, old)) is not None]
        ranked = [(self._doubts(use, old, rows), old, rows) for old, rows in met]
        ranked.sort(key=lambda entry: (entry[1].name != name or is_numbered(name), entry[0]))
        tasks = [task for task in self._spare if name in task.depths]
        may_be_new = use.role == LINEAR and any(self._spare[task] > 0 for task in tasks)
        is_told = name in self.question.renames.values()
        sure: list[Choice] = []
        unsure: list[Choice] = []
        for doubts, old, rows in ranked:
            # Only a task with more layers than it had has any that are new.
            doubtful = may_be_new and any(doubts[: _Doubts._fields.index("other_depth")]) and not is_told
            (unsure if doubtful else sure).extend(self._continuations(use, old, rows))
        alike = [o for o in candidates if o.use.var.shape == use.var.shape and o.active.any() and not met]
        alike.sort(key=lambda old: old.name != name or is_numbered(name))
        placed = [_by_position(old) for old in alike if self._by_position or not use.data.size]
        new = self._beginnings(use, ranked[0][2] if ranked else None) if tasks else [Choice()]
        return [*sure, *placed, *new, *unsure]

    def _continuations(self, use: Use, old: OldParameter, rows: Indexes) -> Iterator[Choice]:
        left_over = np.setdiff1d(np.flatnonzero(old.active), rows) if self._by_position else ()
        by_position = 0 < len(left_over) == (rows < 0).sum()
        if by_position:
            rows[rows < 0] = left_over
        columns = np.full(max(use.columns, len(old.columns)), -1)
        columns[: len(old.columns)] = old.columns
        likeliest = Choice(old.name, rows, columns[: use.columns], by_position=by_position)
        grows = use.columns > len(old.columns) if use.role == LINEAR else use.role in SCALES and -1 in rows
        if grows:
            likeliest = likeliest._replace(silent=use.graph.has_columns_summed(use.op))
        yield likeliest
        if grows:
            yield likeliest._replace(silent=not likeliest.silent)
        if use.role != LINEAR:
            return
        if use.rows == use.columns and old.use.rows == old.use.columns:
            # The outputs may stand in the order of the inputs, as in a cross network.
            yield likeliest._replace(columns=rows)
        sides = ((self.network, use.var.name), (self.old.network, old.name))
        if any(sum(task.depths.get(name) == 0 for task in side.tasks) > 1 for side, name in sides):
            # One layer predicts for several tasks, and their order may be another.
            orders = dict.fromkeys(islice(permutations(columns.tolist(), use.columns), 1, _MOST_ORDERS))
            yield from (likeliest._replace(columns=np.array(order)) for order in orders)

    def _beginnings(self, use: Use, wanted: Indexes | None) -> list[Choice]:
        """The ways to start a new parameter. `wanted` are the old rows for what it reads, if any."""
        if use.role not in (LINEAR, *SCALES):
            return [Choice()]
        is_old = are_among(use.data, self.old.values) & (use.data != 0)
        if use.role in SCALES:
            silent = use.graph.is_summed(use.op) and not is_old.any()
            return [Choice(silent=silent), Choice(silent=not silent)]
        silent = use.graph.is_summed(use.op)
        options = [Choice(silent=silent), Choice(silent=not silent)]
        handed_on = np.unique(use.meets[is_old]) if wanted is None else np.flatnonzero(wanted >= 0)
        if 0 < len(handed_on) <= use.columns:
            # A relu lets only those values through that have passed one already.
            inputs = use.data[np.isin(use.meets, handed_on)].tolist()
            passes = self.ignored is not None or self._rectified.issuperset(inputs)
            first = passes and (use.graph.is_in_the_way(use.op) if wanted is None else not silent)
            options.insert(0 if first else 1, Choice(handed_on=handed_on))
        return options


def _by_position(old: OldParameter) -> Choice:
    rows = np.where(old.active, np.arange(old.use.rows), -1)
    columns = np.arange(old.use.columns)
    return Choice(old.name, rows, np.where(np.isin(columns, old.columns), columns, -1), by_position=True)


def _old_rows(use: Use, meetings: list[tuple[tuple[int, int], int]], old: OldParameter) -> Indexes | None:
    """For each row, the old one that met the same value, or -1. None if there is no such row."""
    pairs = {row: old.rows[value] for value, row in meetings if value in old.rows}
    if not pairs:
        return None
    rows = np.full(use.rows, -1)
    rows[list(pairs)] = list(pairs.values())
    return rows
