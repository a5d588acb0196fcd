"""Changes to the model: its ops, what is done to its gradients, and how its weights start."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING

from psdesc._check.comparison.changes import STILL_LOADS, Change, Effect
from psdesc._check.comparison.matching import Matching, renamed_embeddings
from psdesc._check.comparison.ops import OpChange, op_changes, other_settings
from psdesc._core.catalog.ops import BACKWARD
from psdesc._core.errors import PsdescError
from psdesc._core.findings import Location
from psdesc._core.wording import listed
from psdesc._job.job import Job
from psdesc._model.graph import Op
from psdesc._model.model import Program
from psdesc._model.wiring import dataflow_of, settings

if TYPE_CHECKING:
    from psdesc._check.comparison.weights import LoadedWeights

MODEL_FIELD = "model"
"""The `field` of a finding on the model."""

_OTHER_PREDICTIONS = Effect(
    "checkpoint",
    "The saved weights were trained for the old computation, so the loaded model predicts something else.",
)
_NOT_FOLLOWED = Effect(
    "checkpoint",
    "psdesc cannot follow this model's weights, so nothing shows that they still meet what they were "
    "trained on.",
    inferred=True,
)
_OTHER_TRAINING = Effect("behaviour", "Saved weights still predict what they did, but train on differently.")
_BESIDE_A_BREAK = Effect("behaviour", f"The loss changes, and not what is predicted. {STILL_LOADS}")
_NO_LOSS = Effect("behaviour", f"No loss depends on it, but metrics and dumps may. {STILL_LOADS}")
_OTHER_GRADIENTS = Effect("behaviour", f"Gradients or rates are treated differently. {STILL_LOADS}")
_OTHER_START = Effect("behaviour", f"A job without a checkpoint starts differently. {STILL_LOADS}")


class ModelChanges:
    """Of two jobs that both have a model. `tables` pairs their tables."""

    def __init__(self, old: Job, new: Job, tables: Matching) -> None:
        self.old, self.new, self.tables = old, new, tables
        self.renames = renamed_embeddings(tables)

    @cached_property
    def _has_same_dataflow(self) -> bool:
        before, after = (
            dataflow_of(job.model, [t.known_name or "" for t in job.tables if t.family == "sparse"])
            for job in (self.old, self.new)
            if job.model
        )
        return before._replace(tables=tuple(self.renames.get(name, name) for name in before.tables)) == after

    @cached_property
    def _weights(self) -> "LoadedWeights | None":
        """None where the matcher cannot tell."""
        # It needs numpy, which takes longer to import than most jobs take to compare.
        from psdesc._check.comparison.weights import loaded_weights

        try:
            return loaded_weights(self.old, self.new, self.renames)
        except PsdescError:
            return None

    @property
    def keeps_weights(self) -> bool:
        """Whether each weight is shown to keep its place and its meaning, whatever its name."""
        return self._has_same_dataflow or bool(self._weights and self._weights.arrive_whole)

    def __iter__(self) -> Iterator[Change]:
        found: list[Change] = []
        for old, new in zip_longest(self.old.programs, self.new.programs):
            if old and new and (old.module is None) == (new.module is None):
                found += (self._graded(change, new) for change in op_changes(old, new, self.renames))
                found += (*_gradient_changes(old, new), *self._start_changes(old, new))
            elif old and new:
                what = f"the model is now written in {'PyTorch' if new.module else 'Paddle'}"
                found.append(Change(what, _NOT_FOLLOWED, _place(new, None)))
        if not self.keeps_weights and all(change.effect.grade != "checkpoint" for change in found):
            found += self._unexplained()
        return _counted(found)

    def _graded(self, change: OpChange, program: Program) -> Change:
        effect = _NO_LOSS
        if change.trains and self.keeps_weights:
            effect = _OTHER_TRAINING
        elif change.trains:
            predicting = self._weights and self._weights.predicting
            is_in_the_loss = predicting is not None and predicting.isdisjoint(change.compares)
            effect = _BESIDE_A_BREAK if is_in_the_loss else self._break
        return Change(change.what, effect, _place(program, change.op))

    @property
    def _break(self) -> Effect:
        if self._weights is None or self._weights.predicting is None:
            return _NOT_FOLLOWED
        if self._weights.refused:
            return _OTHER_PREDICTIONS
        names = listed(self._weights.misplaced)
        return Effect("checkpoint", f"After a load, {names} would hold values that belong elsewhere.")

    def _unexplained(self) -> Iterator[Change]:
        """A break that no op of a prediction shows. A dense table of another size is reported already."""
        sizes = [(was.fea_dim, now.fea_dim) for was, now in self.tables.pairs if now.family == "dense"]
        if any(before != after for before, after in sizes):
            return
        name = next(iter(self._weights.misplaced if self._weights else ()), "")
        program = next((each for each in self.new.programs if name in each.variables), self.new.programs[0])
        what = "the model's parameters have other shapes, places or tasks"
        yield Change(what, self._break, _place(program, name if name in program.variables else None))

    def _start_changes(self, old: Program, new: Program) -> Iterator[Change]:
        """The descriptors show how the rows of a table start."""
        served = {table.known_name for table in self.new.tables}
        for name, ops in new.startup_ops.items():
            var, was = new.variables.get(name), old.variables.get(name)
            if not (var and was and var.is_parameter and var.shape == was.shape) or name in served:
                continue
            for before, after in zip(old.startup_ops.get(name, ())[:1], ops, strict=False):
                subject = f"the initializer of `{name}`"
                what = other_settings(dict(settings(before)), dict(settings(after)), subject)
                if before.type != after.type:
                    what = f"{subject} goes from `{before.type}` to `{after.type}`"
                if what:
                    yield Change(what, _OTHER_START, _place(new, name))


def _gradient_changes(old: Program, new: Program) -> Iterator[Change]:
    """Clipping, regularizers and factors of the rate. Only programs from after `minimize` show them."""

    def kinds(program: Program) -> dict[str, Op]:
        ops = (op for op in program.blocks[0].ops if not op.is_forward and not op.role & BACKWARD)
        return {repr((op.type, settings(op))): op for op in ops if not op.input("Param")}

    if not (old.optimizer_ops and new.optimizer_ops):
        return
    before, after = kinds(old), kinds(new)
    gone = {op.type: op for kind, op in before.items() if kind not in after}
    come = {op.type: op for kind, op in after.items() if kind not in before}
    for name in (name for name in come if name in gone):
        what = other_settings(
            dict(settings(gone[name])), dict(settings(come[name])), f"the optimizer's `{name}`"
        )
        yield Change(what or "", _OTHER_GRADIENTS, _place(new, come[name]))
    if added := [name for name in come if name not in gone]:
        yield Change(f"the optimizer gains {listed(added)}", _OTHER_GRADIENTS, _place(new, come[added[0]]))
    if removed := [name for name in gone if name not in come]:
        at = _place(new, next(iter(new.optimizer_ops.values())))
        yield Change(f"the optimizer loses {listed(removed)}", _OTHER_GRADIENTS, at)


def _place(program: Program, what: Op | str | None) -> Location:
    at = Location(program.file) if what is None else program.source(what)
    return at._replace(field=MODEL_FIELD)


def _counted(changes: Iterable[Change]) -> Iterator[Change]:
    """A line of a model that runs for each slot makes the same change many times."""
    alike: dict[tuple[str, Effect], list[Change]] = {}
    for change in changes:
        alike.setdefault((change.what, change.effect), []).append(change)
    for first, *others in alike.values():
        yield first._replace(what=f"{first.what}, in {1 + len(others):,} places") if others else first
