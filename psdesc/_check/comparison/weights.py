"""What `migrate`'s matcher makes of two jobs. `diff` has no opinion of its own on where weights belong."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from psdesc._checkpoint.migration.matching.moves import Hints, Placement, is_unmoved
from psdesc._checkpoint.migration.matching.placement import place
from psdesc._checkpoint.migration.matching.resets import PREDICTIONS
from psdesc._checkpoint.migration.matching.rules import MIGRATION_UNPROVEN
from psdesc._checkpoint.migration.parameters import Parameter, parameters_of
from psdesc._checkpoint.migration.plan import SavedFiles
from psdesc._checkpoint.migration.rules import MIGRATION_DIFFERS
from psdesc._core.findings import has_error
from psdesc._job.job import Job
from psdesc._model.graph import Op

_MOST_ROUNDS = 4


class LoadedWeights(NamedTuple):
    """What becomes of the old job's weights if the new job loads them as they are."""

    refused: bool
    """`migrate` cannot make the new job predict what the old one did."""
    misplaced: Sequence[str]
    """The new parameters that would not get their own values."""
    predicting: set[Op] | None
    """The ops of both models that predictions depend on; None where the dataflow cannot be followed."""

    @property
    def arrive_whole(self) -> bool:
        return not self.refused and not self.misplaced


def _hints(renames: Mapping[str, str], resets: Sequence[str] = (), *, same_order: bool = False) -> Hints:
    return Hints(renames=renames, resets=resets, features={}, same_order=same_order, vectors={})


def loaded_weights(old: Job, new: Job, renames: Mapping[str, str]) -> LoadedWeights:
    """Table ids and row layouts are left aside. Raises `PsdescError` if a model is not its descriptors'."""
    before, after = parameters_of(old, new)
    assert before
    placement = place(before, after, _hints(renames), lambda *_: None)
    dense = [[table for table in side.tables if table.kind == "dense"] for side in (before, after)]

    def position(parameter: Parameter, side: int) -> object:
        if parameter.kind == "dense" and parameter.table:
            return dense[side].index(parameter.table), parameter.offset
        return parameter.name if side else renames.get(parameter.name, parameter.name)

    def keeps_its_values(name: str) -> bool:
        move = placement.moves[name]
        if move.old is None:
            return move.new.kind != "dense"
        return position(move.old, 0) == position(move.new, 1) and (
            move.new.kind != "dense" or is_unmoved(move)
        )

    loaded = (name for name, move in placement.moves.items() if move.new.is_loaded)
    tasks = [*before.network.tasks, *after.network.tasks] if before.network and after.network else None
    return LoadedWeights(
        refused=has_error(placement.findings),
        misplaced=[name for name in loaded if not keeps_its_values(name)],
        predicting=None if tasks is None else {op for task in tasks for op in task.ops},
    )


class Concessions(NamedTuple):
    """What `migrate` must be told before it writes."""

    resets: Sequence[str] = ()
    same_order: bool = False


def concessions(old: Job, new: Job, renames: Mapping[str, str]) -> Concessions:
    """Those that its refusals ask for. Raises `PsdescError` where it cannot match the jobs at all."""
    before, after = parameters_of(old, new)
    obstacle = SavedFiles(saved_by_name=(), writes_by_name=False).obstacle
    given = Concessions()
    for _ in range(_MOST_ROUNDS):
        placement = place(before, after, _hints(renames, given.resets, same_order=given.same_order), obstacle)
        given = _with_refusals(given, placement, follows=after.network is not None)
        # Only once weights are given up does it show whether the rest predicts the same.
        if not placement.refused:
            break
    return given


def _with_refusals(given: Concessions, placement: Placement, *, follows: bool) -> Concessions:
    refusals = {finding.rule for finding in placement.findings if finding.severity == "error"}
    resets = [*given.resets, *placement.refused]
    if MIGRATION_DIFFERS.id in refusals and not placement.refused:
        resets.append(PREDICTIONS)
    same_order = given.same_order or (MIGRATION_UNPROVEN.id in refusals and not follows)
    return Concessions(tuple(dict.fromkeys(resets)), same_order)
