"""The judge that all engines share: observations in, named checks and findings out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from psdesc._core.arguments import FULL_STEPS
from psdesc._core.catalog.tables import TRAINER_SIDE_MODES
from psdesc._core.findings import Finding, Location, Report, Rule, has_error
from psdesc._core.wording import counted, sentence
from psdesc._job.descriptors.tables import Table
from psdesc._job.trainer_setup import ASSUMED_OPTIMIZER
from psdesc._run import rules
from psdesc._run.causes import LikelyCause, bounds_cause, rate_cause, stale_cause, table_cause, why_worse
from psdesc._run.data.batches import Samples, batch_size, refuses_a_short_batch, takes_one_batch_size
from psdesc._run.job import SmokeJob
from psdesc._run.learning import SCALE_THE_INPUTS, LearningFault, LossHistory, a_tenth_below, learning_fault
from psdesc._run.observations import Comparison, Movement, Observations

CHECKS = (
    "cluster",
    "finite",
    "loss-falls",
    "dense-moves",
    "sparse-moves",
    "frozen-stays",
    "copies-follow",
    "save-load",
    "resume",
)


class Check(NamedTuple):
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    findings: Sequence[Finding] = ()


def judge(job: SmokeJob, outcome: Observations | Finding, *, engine: str) -> Report:
    """`outcome` is a finding when the cluster did not get to the end."""
    if isinstance(outcome, Finding):
        checks = [Check("cluster", "failed", outcome.message, [outcome])]
        checks += [Check(name, "skipped", "the cluster did not finish") for name in CHECKS[1:]]
        notes: list[Finding] = []
    else:
        checks = _Judge(job, outcome).checks()
        notes = [*_untrained(job, outcome), *_unsaved_state(job)]
        notes += map(rules.ASSUMPTION.finding, dict.fromkeys(outcome.assumptions))
    notes += [*_short_batches(job), *_caveats(job, engine)]
    losses = [] if isinstance(outcome, Finding) else outcome.losses
    verdict: dict[str, Any] = {
        "engine": engine,
        "device": job.device if isinstance(outcome, Finding) else outcome.device,
        "servers": job.cluster.servers,
        "trainers": job.cluster.trainers,
        "mode": job.descriptors.mode,
        "inferred": _is_inferred(job),
        "stand_in": job.stand_in,
        "checks": [{"name": c.name, "status": c.status, "detail": c.detail} for c in checks],
        "losses": [loss if math.isfinite(loss) else None for loss in losses],
        "loss": None if isinstance(outcome, Finding) else _end_losses(outcome),
        "examples_per_s": None if isinstance(outcome, Finding) else round(outcome.examples_per_s, 1),
    }
    findings = [finding for check in checks for finding in check.findings]
    return Report(findings=(*findings, *notes), details={"smoke": verdict})


def _end_losses(seen: Observations) -> dict[str, float | None]:
    losses = {
        "before": seen.loss_before,
        "after": seen.loss_after,
        "constant_guess": sum(history.guess for history in seen.histories),
        "in_one_process": seen.loss_in_one_process,
    }
    return {key: loss if loss is not None and math.isfinite(loss) else None for key, loss in losses.items()}


def _and_others(entries: Sequence[object]) -> str:
    return f" So it is with {counted(len(entries) - 1, 'other')}." if len(entries) > 1 else ""


class _Judge:
    def __init__(self, job: SmokeJob, seen: Observations) -> None:
        self.job, self.seen = job, seen
        self.tables = {table.id: table for table in job.descriptors.tables}

    def checks(self) -> list[Check]:
        seen, finite = self.seen, self._finite()
        if finite.status == "failed":
            rest = (Check(name, "skipped", "the values are not finite") for name in CHECKS[2:])
            return [self._cluster(), finite, *rest]
        dense = self._moves("dense-moves", [entry for entry in seen.movements if entry.part == "dense"])
        sparse = self._moves("sparse-moves", [entry for entry in seen.movements if entry.part != "dense"])
        copies = self._equal("copies-follow", seen.copies, rules.STALE_COPY, "the servers'")
        explained = any(check.status == "failed" for check in (dense, sparse, copies))
        return [
            self._cluster(),
            finite,
            self._loss(explained),
            dense,
            sparse,
            self._equal("frozen-stays", seen.frozen, rules.FROZEN_MOVED, "their start values"),
            copies,
            self._equal("save-load", seen.loaded, rules.CHECKPOINT, "the saved ones"),
            self._equal("resume", seen.resumed, rules.CHECKPOINT, "those of the unbroken run"),
        ]

    def _table(self, table_id: int | None) -> Table | None:
        return None if table_id is None else self.tables.get(table_id)

    def _finding(self, rule: Rule, message: str, likely: LikelyCause, table_id: int | None = None) -> Finding:
        table = self._table(table_id)
        return rule.finding(message, likely.at, fix=likely.fix, table=table.key if table else None)

    def _cluster(self) -> Check:
        servers, trainers = self.seen.processes
        detail = f"{counted(servers, 'server process')} and {counted(trainers, 'trainer process')}"
        cluster = self.job.cluster
        if (cluster.servers, cluster.trainers) != (servers, trainers):
            detail += f", for {counted(cluster.servers, 'server')} and {counted(cluster.trainers, 'trainer')}"
        detail += "".join(f", with {used} shards for {given:,}" for given, used in self.seen.fewer_shards)
        if self.seen.used_nccl:
            detail += "; gradients summed over NCCL"
        return Check("cluster", "passed", detail)

    def _finite(self) -> Check:
        seen = self.seen
        broken = seen.not_finite
        if not broken and all(map(math.isfinite, [*seen.losses, seen.loss_before, seen.loss_after])):
            return Check("finite", "passed", "no NaN or infinity in the loss or the parameters")
        step = next((n for n, loss in enumerate(seen.losses, 1) if not math.isfinite(loss)), None)
        places = [f"the loss from step {step}"] if step else []
        places += [*broken[:3], *([counted(len(broken) - 3, "other")] if len(broken) > 3 else [])]
        detail = f"NaN or infinity in {', '.join(places) or 'the loss'}"
        likely = rate_cause(self.job)
        likely = likely._replace(fix=f"{likely.fix} Also check how the optimizer's state starts.")
        finding = self._finding(rules.NOT_FINITE, f"{detail}.{self._in_one_process()}", likely)
        return Check("finite", "failed", detail, [finding])

    def _loss(self, explained: bool) -> Check:
        """`explained`: another check has failed, and names the cause."""
        histories, alone = self.seen.histories, self.seen.loss_in_one_process
        change = " and ".join(history.change for history in histories)
        detail = change if alone is None else f"{change}; in one process, to {alone:.4g}"
        findings = [
            self._learning_finding(history, fault, explained)
            for history in histories
            if (fault := learning_fault(history))
        ]
        if has_error(findings):
            return Check("loss-falls", "failed", detail, findings)
        if all(history.fell for history in histories):
            return Check("loss-falls", "passed", detail, findings)
        return Check("loss-falls", "skipped", f"the loaded model may have converged: {change}", findings)

    def _learning_finding(self, history: LossHistory, fault: LearningFault, explained: bool) -> Finding:
        message, likely = fault.message, LikelyCause()
        if not explained:
            message, likely = message + self._in_one_process(), rate_cause(self.job)
            if history.starts_far_above:
                likely = likely._replace(fix=f"{SCALE_THE_INPUTS} {likely.fix}")
            if history.loaded and not history.had_learnt:
                message += f" The checkpoint is no better than a constant guess, at {history.guess:.4g}."
                likely = likely._replace(
                    fix=f"Load an earlier checkpoint, if this one has diverged. {likely.fix}"
                )
            if self.job.steps and history.steps < FULL_STEPS:
                likely = likely._replace(
                    fix=f"{likely.fix} A sound model can overshoot early, so also try it without `--steps`."
                )
        finding = self._finding(
            rules.UNSTEADY if fault.kind == "relapse" else rules.LOSS_NOT_FALLING, message, likely
        )
        return replace(finding, severity="warning") if fault.kind == "doubt" else finding

    def _in_one_process(self) -> str:
        """Sentences for a failed run, if the cluster is to blame."""
        alone, seen = self.seen.loss_in_one_process, self.seen
        if alone is None or seen.loss_after < alone or not alone < a_tenth_below(seen.losses[0]):
            return ""
        return f" In one process, the same model's loss falls to {alone:.4g}. {why_worse(self.job)}".rstrip()

    def _moves(self, name: str, movements: list[Movement]) -> Check:
        if not movements:
            return Check(name, "skipped", self.seen.skipped.get(name, "the model trains no such parameter"))
        wrong: dict[tuple[int | None, str], list[Movement]] = {}
        for entry in movements:
            if entry.still or entry.uphill:
                wrong.setdefault((entry.table_id, entry.part), []).append(entry)
        findings = [self._movement_finding(entries) for entries in wrong.values()]
        if findings:
            return Check(name, "failed", findings[0].message.rstrip("."), findings)
        parts = len({entry.label for entry in movements})
        return Check(
            name, "passed", f"{counted(parts, 'slice' if name == 'dense-moves' else 'part')}, downhill"
        )

    def _movement_finding(self, entries: list[Movement]) -> Finding:
        """One for each part of a table. A probe that failed tells more than training does."""
        probed = [entry for entry in entries if entry.evidence == "probe"]
        entries = probed or entries
        first = entries[0]
        rule, count, verb = (
            (rules.UPHILL, first.uphill, "moved the wrong way")
            if first.uphill
            else (rules.NOT_MOVING, first.still, "did not move")
        )
        verb = "got stuck" if first.pinned else verb
        when = "on a known gradient" if probed else "in training"
        cause = f": {first.cause}" if first.cause else ""
        message = f"{count:,} of {counted(first.values, 'value')} of {first.label} {verb} {when}{cause}."
        table = self._table(first.table_id)
        if first.pinned and table:
            likely = bounds_cause(table, first.part)
        else:
            likely = table_cause(self.job, table, first.part, probed=bool(probed) or not cause)
        return self._finding(rule, message + _and_others(entries), likely, first.table_id)

    def _equal(self, name: str, comparisons: list[Comparison] | None, rule: Rule, others: str) -> Check:
        if not comparisons:
            return Check(name, "skipped", self.seen.skipped.get(name, "there is nothing to compare"))
        wrong = [entry for entry in comparisons if entry.different]
        if not wrong:
            total = sum(entry.values for entry in comparisons)
            return Check(name, "passed", f"{counted(total, 'value')} equal to {others}")
        first, table = wrong[0], self._table(wrong[0].table_id)
        detail = (
            f"{first.different:,} of {counted(first.values, 'value')} of {first.label} differ from {others}"
        )
        if rule is rules.CHECKPOINT:
            likely = LikelyCause(table.node.at()) if table else LikelyCause()
        else:
            likely = stale_cause(self.job.descriptors)
        finding = self._finding(rule, f"{sentence(detail)}.{_and_others(wrong)}", likely, first.table_id)
        return Check(name, "failed", detail, [finding])


def _untrained(job: SmokeJob, seen: Observations) -> Iterator[Finding]:
    tables = {table.id: table for table in job.descriptors.tables}
    for table in tables.values():
        if table.kind != "barrier" and table.id not in seen.used_tables:
            yield rules.UNTRAINED.finding(
                f"No program uses {table.label}.", table.node.at(), fix="Remove the table.", table=table.key
            )
    for entry in seen.untrained:
        message = sentence(f"{entry.label} was not trained: {entry.cause}.")
        if entry.table_id in tables:
            table = tables[entry.table_id]
            yield rules.UNTRAINED.finding(message, table.node.at(), table=table.key)
        else:
            yield rules.UNTRAINED.finding(message)


def _unsaved_state(job: SmokeJob) -> Iterator[Finding]:
    tables = job.descriptors.tables
    lost = []
    if any(t.kind == "dense" and t.dense_rule.kind and t.dense_rule.kind.unsaved for t in tables):
        lost.append("dense Adam's beta powers")
    if any(table.kind == "geo" for table in tables):
        lost.append("every row of the geo tables")
    if any(
        t.accessor and t.accessor.has_embed_w and t.accessor_node.message.embedx_threshold for t in tables
    ):
        lost.append("the embedx of rows whose score has fallen under `embedx_threshold`")
    if job.descriptors.mode == "gpubox":
        lost.append("the dense parameters, which only the trainers hold")
    if lost:
        yield rules.STATE_NOT_SAVED.finding(f"Paddle's checkpoint of these tables omits {'; '.join(lost)}.")


def _short_batches(job: SmokeJob) -> Iterator[Finding]:
    """The run gave only whole batches. An async launch needs a dataset, which drops no sample."""
    for program, data in zip(job.model.programs, job.data, strict=True):
        if job.descriptors.mode == "async" and not program.module and takes_one_batch_size(program):
            short = isinstance(data, Samples) and not data.fills_whole_batches(
                batch_size(program, job.batch_size)
            )
            sure = short and refuses_a_short_batch(program)
            yield rules.ONE_BATCH_SIZE.finding(
                "The program is written for one batch size. A dataset ends each thread's data with a "
                f"shorter batch, on which the trainer {'raises' if sure else 'can raise'}.",
                Location(program.file),
                fix="Take the size from the tensors: -1 in shapes, and `full_like` in place of `full`.",
                severity="error" if sure else "warning",
            )


def _is_inferred(job: SmokeJob) -> bool:
    """Whether some of what the run imitates was never seen on a running Paddle."""
    descriptors = job.descriptors
    unobserved = descriptors.dialect == "pslib" or descriptors.mode in ("gpubox", "heter", "sync")
    return unobserved or any(table.accessor and table.accessor.inferred for table in descriptors.tables)


def _caveats(job: SmokeJob, engine: str) -> Iterator[Finding]:
    descriptors = job.descriptors
    if descriptors.mode == "sync" and engine != "paddle":
        yield rules.SYNC_MODE.finding(
            "This run follows what sync mode is meant to do; Paddle 2.6.2's CPU wheel segfaults in it.",
            fix="Use async or geo mode on that wheel.",
        )
    if job.stand_in:
        yield rules.ASSUMPTION.finding(
            "There is no program, so a stand-in model shaped from the descriptors was trained.",
            fix="Give `--program` to prove that the descriptors fit your model.",
        )
    if not descriptors.trainer_descs:
        yield rules.ASSUMPTION.finding(
            "There is no TrainerDesc, so the trainers ran as Paddle would set them up.",
            fix="Put trainer.prototxt beside the other files.",
        )
    if descriptors.mode in TRAINER_SIDE_MODES and job.optimizer is None:
        yield rules.ASSUMPTION.finding(
            f"Nothing names the trainers' optimizer; SGD at {ASSUMED_OPTIMIZER.learning_rate} was assumed.",
            fix="Give a program that was saved after `minimize`, or a folder that psdesc generated.",
        )
