"""The search for a guess with which each task of the new model ends in the label of its old prediction."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice, permutations, product
from typing import NamedTuple

import numpy as np

from psdesc._checkpoint.migration import labels
from psdesc._checkpoint.migration.labels import Labels
from psdesc._checkpoint.migration.matching.graph import Graph, Network, Task
from psdesc._checkpoint.migration.matching.guess import Guess
from psdesc._checkpoint.migration.matching.old_model import Mask, OldTrace, Question
from psdesc._checkpoint.migration.matching.starts import Start
from psdesc._checkpoint.migration.matching.trace import LINEAR, Trace, Use, function_of
from psdesc._model.graph import Op, Variable
from psdesc._model.wiring import is_numbered

_MOST_TRIES = 200
_MOST_WEIGHTS_TRIED = 200_000_000
_MOST_PAIRINGS = 24
Pairing = Mapping[Task, Task]
_Group = tuple[list[Task], list[Task]]
"""The old tasks and the new ones that are trained on one label."""


class Match(NamedTuple):
    """The best guess that was found."""

    guess: Guess
    start: Start
    rival: Guess | None
    """One that is as good, and gives an old prediction to another new one."""
    needs_vouching: bool
    """Nothing would be lost, or nothing is, only if positions are taken to stay."""


def match(question: Question) -> Match:
    old = OldTrace(question)
    groups = _groups(old)
    best, rival = _best_of(old, groups)
    needs_vouching = False
    # Behind a changed function no value is the same. The order still shows once that function is ignored.
    for ignored in _functions_to_ignore(question):
        if best.is_right:
            break
        loose = OldTrace(question, ignored)
        other, its_rival = _best_of(loose, groups)
        if (other.is_right, -other.lost_count) <= (False, -best.lost_count):
            continue
        is_shown = _tells_inputs_apart(loose, old)
        needs_vouching = not is_shown
        if is_shown or question.same_order:
            best, rival = other, its_rival
    if best.lost:
        other = Guess(best.old, best.tasks, {}, by_position=True)
        needs_vouching |= not other.lost
        if question.same_order and other.lost_count < best.lost_count:
            best, needs_vouching = other, True
    if rival and rival.origins == best.origins and question.same_order:
        rival, needs_vouching = None, True
    return Match(best, Start(old, best), rival, needs_vouching)


def columns_only_for(task: Task, guess: Guess) -> Mask:
    """Of the last layer of an old task that is gone: the outputs that the remaining tasks do not read."""
    question, layer = guess.question, guess.old.parameters[task.layers[0]]
    before, found = OldTrace(question).predictions, np.zeros(layer.use.columns, bool)
    for column in layer.columns[:_MOST_TRIES]:
        cut = question.cut.get(layer.name, np.zeros(layer.use.var.size, bool)).copy()
        cut[layer.use.places[:, column]] = True
        after = OldTrace(replace(question, cut={**question.cut, layer.name: cut})).predictions
        found[column] = after[task] != before[task] and all(after[t] == before[t] for t in guess.tasks)
    return found


def _functions_to_ignore(question: Question) -> list[frozenset[str]]:
    """First those that one model has more of than the other, and then all."""

    def functions(network: Network) -> Counter[str]:
        return Counter(filter(None, (function_of(op) for graph in network.graphs for op in graph.ops)))

    old, new = functions(question.old), functions(question.new)
    return list(dict.fromkeys([frozenset((old - new) + (new - old)), frozenset(old + new)]))


def _tells_inputs_apart(loose: OldTrace, exact: OldTrace) -> bool:
    """Whether the layers' inputs still differ where they did. A sum and a maximum of one slot would not."""
    seen: dict[int, int] = {}
    for name, parameter in loose.parameters.items():
        if parameter.use.role == LINEAR:
            pairs = zip(parameter.use.data.tolist(), exact.parameters[name].use.data.tolist(), strict=False)
            if any(label > 1 and seen.setdefault(label, value) != value for label, value in pairs):
                return False
    return True


def _best_of(old: OldTrace, groups: list[_Group]) -> tuple[Guess, Guess | None]:
    """The best guess over all pairings of tasks, and its rival."""
    counts_change = any(len(was) != len(now) for was, now in groups)
    every_op = [op for graph in old.network.graphs for op in graph.ops]
    names = {name for name in old.parameters if name in old.question.new.feeds_of and not is_numbered(name)}

    def merit(guess: Guess) -> tuple[bool, int, int, int, int]:
        renamed = sum(guess.origins.get(name) != name for name in names)
        orphaned = sum(old.parameters[name].use.var.size for name in guess.orphans)
        given_up = sum(map(old.question.is_given_up, guess.tasks))
        missing = 0 if guess.is_right else guess.lost_count + orphaned
        # Where none comes or goes, the predictions of a label go by their losses, or keep their order.
        other_losses = 0 if counts_change else guess.lacks(every_op)
        return guess.is_right, -renamed, -given_up, -missing, -other_losses

    merits = {}
    for parts in islice(product(*(_pairings(*group) for group in groups)), _MOST_PAIRINGS):
        guess = _search(old, {was: now for part in parts for was, now in part})
        merits[guess] = merit(guess)
        if merits[guess] == (True, 0, 0, 0, 0) and not (counts_change or guess.moved_outputs):
            break
    ties = [guess for guess in merits if merits[guess] == max(merits.values())]
    best = min(ties, key=lambda guess: len(guess.moved_outputs))
    rivals = [other for other in ties if other.origins != best.origins]
    rivals += [other for other in ties if other.moved_outputs != best.moved_outputs]
    return best, rivals[0] if rivals and counts_change and not best.lost else None


def _search(old: OldTrace, pairing: Pairing) -> Guess:
    """Changes one pick at a time, for as long as that brings back more of the old values."""
    best = Guess(old, pairing, {})
    size = sum(places.size for places in best.places.values())
    tries = min(_MOST_TRIES, max(4, _MOST_WEIGHTS_TRIED // max(size, 1)))
    before = None
    while best is not before:
        before = best
        wrong = [pairing[task] for task in best.changed_tasks]
        for name in before.options:
            if wrong and not any(name in task.depths for task in wrong):
                continue
            for pick in range(best.options[name]):
                if best.is_right or not tries:
                    return best
                if pick != best.picks.get(name, 0):
                    tries -= 1
                    other = Guess(old, pairing, {**best.picks, name: pick})
                    best = other if other.score > best.score else best
    return best


class _Targets(Trace):
    """A pass of the new model that is only after the labels of its tasks."""

    def __init__(self, question: Question) -> None:
        super().__init__(question.new, question.single)
        self._question = question
        self.run()

    def feed(self, var: Variable) -> Labels:
        return self._question.new_feed(var)

    def weights(self, use: Use) -> Labels:
        return labels.fresh([use.var.size], use.var.name)

    def columns(self, var: Variable, op: Op, graph: Graph) -> Labels:
        return labels.fresh(var.shape[-1:], var.name)


def _groups(old: OldTrace) -> list[_Group]:
    """For each label that both models have. On the user's word, one made from an old feed counts too."""
    question = old.question
    groups: dict[object, _Group] = {}
    keys = {
        task: frozenset(question.renames.get(n, n) for n in task.label_feeds) for task in old.network.tasks
    }
    keys |= {task: task.label_feeds for task in question.new.tasks}
    # Where one feed holds the labels of several tasks, its name does not tell them apart.
    wide = {
        key
        for side in (question.old, question.new)
        for task in side.tasks
        if any(np.prod(labels.one_sample(side.feeds[name].shape)) > 1 for name in task.label_feeds)
        for key in [keys[task]]
    }
    targets = old.targets | _Targets(question).targets if wide else {}
    for side, network in enumerate((question.old, question.new)):
        for task in network.tasks:
            key = keys[task], targets[task] if keys[task] in wide else None
            groups.setdefault(key, ([], []))[side].append(task)
    paired = [group for group in groups.values() if all(group)]
    if question.same_order:
        alone = [group for group in groups.values() if not all(group)]
        free = [task for _, now in alone for task in now]
        for was in (task for tasks, _ in alone for task in tasks):
            if now := next((task for task in free if keys[task] & keys[was]), None):
                free.remove(now)
                paired.append(([was], [now]))
    return paired


def _pairings(old: list[Task], new: list[Task]) -> list[list[tuple[Task, Task]]]:
    if len(old) > len(new):
        return [[(was, now) for now, was in pairs] for pairs in _pairings(new, old)]
    return [
        list(zip(old, order, strict=True)) for order in islice(permutations(new, len(old)), _MOST_PAIRINGS)
    ]
