"""Whether a migrated checkpoint predicts what its source did: both jobs run on the same examples.

This sees the two jobs, the two folders and the user's options. It knows nothing of how weights were matched.
"""

import contextlib
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, NamedTuple

from psdesc._checkpoint.reader import first_rows
from psdesc._checkpoint.saved import SavedCheckpoint
from psdesc._checkpoint.storage import StoredPath
from psdesc._checkpoint.workers import Workers
from psdesc._core.arguments import OnProgress
from psdesc._core.errors import InputError, PsdescError, cannot_run
from psdesc._core.findings import Finding
from psdesc._core.wording import counted, listed
from psdesc._job.inputs import DataOptions
from psdesc._job.job import Job
from psdesc._model.stored import can_run
from psdesc._run.data.whole_data import WholeData, held_data, whole_data
from psdesc._run.evaluation.evaluate import without_torch
from psdesc._run.evaluation.rules import MIGRATION_MISMATCH
from psdesc._run.evaluation.weights import SavedWeights

# These bring torch along, which a migration without programs does not wait for.
if TYPE_CHECKING:
    from psdesc._run.evaluation.figures import Differences, Figures
    from psdesc._run.networks.predictions import Prediction

TOLERANCE = 1e-3
"""Of a prediction. It leaves room for new weights that start slightly off zero."""


class Verification(NamedTuple):
    details: dict[str, Any]
    """`verified`, a `summary` of one sentence, and the figures."""
    findings: Sequence[Finding] = ()


def _not_verified(why: str) -> Verification:
    return Verification({"verified": False, "summary": f"It was not verified: {why.rstrip('.')}."})


def _because(error: PsdescError) -> Verification:
    message = error.findings[0].message
    return _not_verified(message[:1].lower() + message[1:])


@dataclass(frozen=True, kw_only=True)
class Verifier:
    """For one migration. Without a `source`, there is no `old` job either."""

    old: Job | None
    new: Job
    source: StoredPath | None
    renames: Mapping[str, str]
    resets: Sequence[str]
    features: Mapping[str, str]
    vectors: Collection[str]
    on_progress: OnProgress | None

    @contextlib.contextmanager
    def reading(self, options: DataOptions) -> Iterator[WholeData | None]:
        """The user's data, if there is any. It is read before the migration, so a wrong line costs little."""
        if options.data is None:
            yield None
            return
        models = (self.old and self.old.model, self.new.model)
        if not all(model and can_run(model) for model in models):
            fix = "Give a checkpoint, `--old-program` and `--program`."
            raise cannot_run("`--data` is for running both jobs, which takes their programs.", fix=fix)
        with whole_data(options, self.new, self.on_progress) as data:
            yield data

    def verify(self, output: StoredPath, data: WholeData | None, pool: Workers) -> Verification:
        """Raises `InputError` if the new job cannot load `output`."""
        if not (self.old and self.source):
            return _not_verified("there is no old model to compare with")
        if not (self.old.model and self.new.model):
            return _not_verified("that takes `--old-program` and `--program`")
        if not (can_run(self.old.model) and can_run(self.new.model)):
            return _not_verified(
                "a PyTorch model runs from its source, which takes `--old-program` and `--program`"
            )
        try:
            # The source may lack a table that is given up. That shows before torch takes seconds to import.
            weights = SavedWeights(self.old, SavedCheckpoint(self.source))
            weights.require_tables()
        except PsdescError as error:
            return _because(error)
        if why := without_torch():
            return _not_verified(why)
        from psdesc._run.evaluation.model import ModelFailedError

        try:
            return self._run(weights, output, data, pool)
        except ModelFailedError as error:
            return _because(error)

    def _run(
        self, weights: SavedWeights, output: StoredPath, own: WholeData | None, pool: Workers
    ) -> Verification:
        from psdesc._run.evaluation.figures import Differences, Figures, run_over
        from psdesc._run.evaluation.model import SavedModel
        from psdesc._run.evaluation.shared_examples import OldSlots, made_up_examples
        from psdesc._run.networks.node import CPU
        from psdesc._run.torch_engine.devices import choose_device

        device = choose_device("auto", 0) if own else CPU
        old_job = weights.job
        old_slots = OldSlots(old_job, self.new, self.renames, self.features)
        written = SavedCheckpoint(output)
        try:
            # A PyTorch program was not needed so far.
            old = SavedModel(weights, device, old_slots)
            new_weights = SavedWeights(self.new, written, files_first=True)
        except PsdescError as error:
            return _because(error)
        new = SavedModel(new_weights, device)
        if any(model.statistics.intersection(model.unsaved) for model in (old, new)):
            old.restart_statistics()
            new.restart_statistics()
        try:
            data = own or held_data(made_up_examples(old.weights, new.weights, old_slots))
            old.load(data, pool, stop_early=own is None)
        except InputError as error:
            return _because(error)
        new.load(data, pool, stop_early=own is None)
        figures = Figures(old), Figures(new)
        differences = Differences(old, new, self.renames, relative=True)
        for _, outputs in run_over(data, figures, self.on_progress):
            differences.add(*outputs)
        given_up = self._given_up(old_job) | set(old_slots.narrowed)
        return _Comparison(*figures, differences, given_up, self.vectors, made_up=own is None).judge()

    def _given_up(self, old: Job) -> set[str]:
        """The old variables that `--reset` names. `predictions`, or a whole dense table, stands for all."""
        names = {
            name
            for program in old.programs
            for name, var in program.variables.items()
            if var.persistable or var.is_feed
        }
        found: set[str] = set()
        for given in self.resets:
            name = given if given in names else re.sub(r"\[[\d, ]*:[\d:, ]*\]$", "", given)
            like = {each for each in names if fnmatchcase(each, name) or each.startswith(f"{name}.")}
            found |= {name} if name in names else like or names
        return found


@dataclass(frozen=True)
class _Comparison:
    old: "Figures"
    new: "Figures"
    differences: "Differences"
    given_up: Collection[str]
    replaced: Collection[str]
    """The new job's embeddings that `--vectors` fills."""
    made_up: bool

    def judge(self) -> Verification:
        examples = counted(self.old.examples, "made-up example" if self.made_up else "example")
        tasks, findings, doubts = [], [], []
        for place, name in self.old.names.items():
            gaps = {other: gap for (one, other), gap in self.differences.largest.items() if one == place}
            if not gaps:
                continue
            other = min(gaps, key=gaps.__getitem__)
            was, now = self.old.model.predictions[place], self.new.model.predictions[other]
            differs = gaps[other] > TOLERANCE
            expected = bool(was.reads.intersection(self.given_up) or now.reads.intersection(self.replaced))
            tasks.append({"label": name, "difference": gaps[other], "accounted_for": differs and expected})
            if not differs or expected:
                continue
            if (place, other) not in self.differences.by_name:
                doubts.append(f"the new job predicts nothing for `{name}`")
            elif unsaved := self._unsaved(was, now):
                doubts.append(f"`{name}` depends on {listed(unsaved)}, which a checkpoint does not hold")
            else:
                findings.append(self._mismatch(name, now, gaps[other], examples))
        before, after = self.old.details(), self.new.details()
        if not tasks and not _same_losses(before, after):
            doubts.append("psdesc finds no prediction that both jobs make, and their losses differ")
        doubts += self._unread_tables()
        details: dict[str, Any] = {"examples": self.old.examples, "made_up": self.made_up, "tasks": tasks}
        if findings:
            details |= {"verified": False, "summary": f"It failed its verification on {examples}."}
        elif doubts:
            details |= _not_verified(doubts[0]).details
        else:
            details |= {"verified": True, "summary": f"It was verified on {examples}: {_outcome(tasks)}."}
        if not self.made_up:
            details |= {"old": before, "new": after}
            del after["checkpoint"]
            if before["auc"] is not None and after["auc"] is not None:
                details["summary"] += f" The AUC was {before['auc']:.4f}, and is {after['auc']:.4f}."
        return Verification(details, findings)

    def _unsaved(self, was: "Prediction", now: "Prediction") -> list[str]:
        """What stood at its start value, unless that was the same for both jobs."""
        old, new = self.old.model, self.new.model
        names = (was.reads & {*old.unsaved} - old.statistics) | (now.reads & {*new.unsaved} - new.statistics)

        def is_same(name: str) -> bool:
            one, other = old.value(name), new.value(name)
            return one is not None and other is not None and one.equal(other)

        return sorted(name for name in names if not is_same(name))

    def _unread_tables(self) -> Iterator[str]:
        for name in self.old.unhit_tables():
            if name not in self.given_up and next(first_rows(self.old.model.tables[name].shards), None):
                if self.made_up:
                    yield f"the model computes the ids of `{name}`, so only `--data` reaches its rows"
                else:
                    yield f"no id of the data has a row in `{name}`"

    def _mismatch(self, label: str, now: "Prediction", gap: float, examples: str) -> Finding:
        program = next(each for each in self.new.model.job.programs if now.variable in each.variables)
        message = (
            f"On {examples}, the new job's predictions for `{label}` differ from the old job's by up to "
            f"{gap:.2g}, and no `--reset` accounts for that."
        )
        fix = (
            "Check what `--same-order`, `--rename` and `--features` claim, or accept the difference with "
            "`--reset predictions`."
        )
        return MIGRATION_MISMATCH.finding(message, program.source(now.variable), fix=fix)


def _same_losses(before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """Each old loss is among the new ones."""
    return all(
        any(math.isclose(old["loss"], new["loss"], rel_tol=TOLERANCE) for new in after["losses"])
        for old in before["losses"]
    )


def _outcome(tasks: Sequence[Mapping[str, Any]]) -> str:
    said = []
    for accounted_for, words in (
        (False, "predictions for {} are the same to {:.0e}"),
        (True, "predictions for {} differ by up to {:.2g}, through what was given up"),
    ):
        if own := [task for task in tasks if task["accounted_for"] == accounted_for]:
            largest = max(1e-7, *(task["difference"] for task in own))
            said.append(words.format(listed(task["label"] for task in own), largest))
    return "; ".join(said) or "the losses are the same"
