"""Judging, and replacing, the descriptors of a fleet training script from within."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple, get_args

from psdesc._check.comparison.compare import compare
from psdesc._check.validation.checks import check_descriptors
from psdesc._core.arguments import FailOn, as_names, require_choice
from psdesc._core.errors import InputError, cannot_run, reporting_paths
from psdesc._core.findings import Finding, Location, Report
from psdesc._core.registry import require_rules
from psdesc._generate.emit.folder import emit, manifest_optimizer
from psdesc._generate.generate import generate_from, plan_for
from psdesc._guest.checkpoints import CheckpointCall, Step, watch
from psdesc._guest.live import GeneratorError, Replacement, Snapshot, current_job, fleet_runtime
from psdesc._guest.script.journal import SETTINGS_VARIABLE
from psdesc._guest.script.journal import settings as script_settings
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.manifest import MANIFEST_FILE, Manifest
from psdesc._job.inputs import DescriptorSource, Generated, at_origin, load_descriptors
from psdesc._run.guard.role import RoleGuard
from psdesc._run.live.job import LiveJob, before_training
from psdesc._run.live.rules import OTHER_JOB, PADDLE_REFUSES


class _Subject(NamedTuple):
    """The descriptors that are to run."""

    descriptors: Descriptors
    origins: DescriptorSource
    """What leads from their fields to the user's lines."""
    findings: Sequence[Finding] = ()
    """What the generator drops or overrides."""


class Judgement(NamedTuple):
    """Of a job that may start."""

    report: Report
    replacement: Replacement | None
    guard: RoleGuard


@reporting_paths()
def attach(
    descriptors: DescriptorSource | None = None,
    *,
    as_written: bool = False,
    baseline: DescriptorSource | None = None,
    fail_on: FailOn = "any",
    ignore: Sequence[str] = (),
    on_report: Callable[[Report], None] | None = None,
) -> Report:
    """Validate the job of this fleet script. Call it in every role, after `minimize` and before `init_*`.

    By default Paddle's own descriptors are judged, and Paddle is left as it is. `descriptors` (a folder, or
    the result of `generate`) are judged and run in their place; with `as_written`, psdesc generates them
    from the script's program and strategy. With a `baseline`, changes at or above `fail_on` are errors.
    Findings of the rules in `ignore` are dropped.

    From then on, each of fleet's loads raises `InputError` if the model would not arrive whole, and each
    save gets a record of the job. `on_report` is called with what is found there; without it, warnings go
    to the logger `psdesc`.

    Returns the warnings and notes. Raises `InputError` on any error, with nothing replaced, and
    `CannotRunError` if this process has no such job or has started its role already.
    """
    options = AttachOptions(descriptors, as_written, baseline, fail_on, as_names(ignore))
    options.check()
    job = current_job()
    if job is None:
        raise cannot_run(
            "There is no parameter-server job in this process.",
            fix="Call `attach` after `fleet.distributed_optimizer(optimizer, strategy).minimize(loss)`, with "
            "`strategy.a_sync` set, in a process that has a role.",
        )
    if job.started:
        raise cannot_run(
            "This role has already started on Paddle's descriptors.",
            fix="Call `attach` before `fleet.init_server()` and `fleet.init_worker()`.",
        )
    try:
        report, replacement, guard = options.judge(job.snapshot(**options.needs))
        if replacement:
            job.install(replacement)
    except GeneratorError as error:
        raise options.refusal(job.snapshot(tables=False, trainers=False), str(error)) from error.__cause__
    # A rehearsal has stand-ins for the script's paths, and judges the loads itself.
    is_rehearsed = SETTINGS_VARIABLE in os.environ and script_settings().needs is None
    if (runtime := fleet_runtime()) and not is_rehearsed:
        watch(runtime, functools.partial(_guarding, guard, on_report or _log_warnings))
    return report


def _guarding(
    guard: RoleGuard, on_report: Callable[[Report], None], step: Step, call: CheckpointCall
) -> None:
    report = guard.at(step, call)
    if report.findings:
        on_report(report)
    if not report.passed:
        raise InputError(*report.findings)


def _log_warnings(report: Report) -> None:
    for finding in report.findings:
        if finding.severity == "warning":
            logging.getLogger("psdesc").warning("%s", finding)


class AttachOptions(NamedTuple):
    """The arguments of `attach`."""

    descriptors: DescriptorSource | None
    as_written: bool
    baseline: DescriptorSource | None
    fail_on: FailOn
    ignore: Sequence[str]

    def check(self) -> None:
        if self.descriptors is not None and self.as_written:
            fix = "Pass `as_written` to the `generate` that makes them."
            raise cannot_run("`as_written` has no effect on descriptors that are given.", fix=fix)
        require_choice("fail_on", self.fail_on, get_args(FailOn))
        require_rules(self.ignore)

    @property
    def needs(self) -> dict[str, bool]:
        """Which of Paddle's own descriptors the snapshot must hold."""
        own = self.descriptors is None
        return {"tables": own and not self.as_written, "trainers": own}

    def refusal(self, snapshot: Snapshot, cause: str) -> InputError:
        """Paddle's generator raised `cause`. Where psdesc's refuses too, it knows the right value."""
        job = LiveJob(snapshot)
        try:
            plan_for(job.model, job.settings(), target=job.target, **asdict(job.cluster))
        except InputError as error:
            return error
        message = f"Paddle cannot build its descriptors: {cause}."
        return InputError(PADDLE_REFUSES.finding(message, fix="Check the strategy and the optimizer."))

    def judge(self, snapshot: Snapshot) -> Judgement:
        """Raises `InputError` on any error."""
        job = LiveJob(snapshot)
        old = None if self.baseline is None else load_descriptors(self.baseline)
        if self.descriptors is not None:
            subject = _given(job, self.descriptors)
        else:
            # Only the dataset, which comes later, knows the number of threads.
            threads = old.trainer_descs[0].message.thread_num if old and old.trainer_descs else 1
            subject = _generated(job, max(1, threads), as_written=self.as_written)
        checked = check_descriptors(_with_scopes_of(old, subject.descriptors), job.model)
        changes = []
        if old is not None:
            new = subject.descriptors
            changes = compare(
                before_training(old, new), new, self.fail_on, passwords=False, models=(None, job.model)
            )
        placed = [*subject.findings, *(_placed(finding, subject) for finding in (*checked, *changes))]
        report = Report(findings=tuple(f for f in dict.fromkeys(placed) if f.rule not in self.ignore))
        if not report.passed:
            raise InputError(*report.findings)
        replacement = None if self.needs["tables"] else job.replacement(subject.descriptors)
        return Judgement(report, replacement, RoleGuard(job, subject.descriptors, self.ignore))


def _generated(job: LiveJob, threads: int, *, as_written: bool) -> _Subject:
    """Even where Paddle's own descriptors are judged, only the plan knows what they dropped."""
    settings = job.settings()
    settings["runner"]["thread_num"] = threads
    options: dict[str, Any] = {"target": job.target, **asdict(job.cluster)}
    plan = plan_for(job.model, settings, as_written=as_written, **options)
    generated = generate_from(plan, None)
    ours = usual = load_descriptors(generated)
    if as_written:
        with contextlib.suppress(InputError):
            usual = emit(plan_for(job.model, settings, **options)).descriptors
        descriptors = job.with_own_trainers(ours, usual, threads)
    else:
        descriptors = replace(job.descriptors(threads), manifest=ours.manifest)
    return _Subject(descriptors, generated, plan.request.findings)


def _given(job: LiveJob, source: DescriptorSource) -> _Subject:
    given = load_descriptors(source)
    at = Location(None if isinstance(source, Generated) else given.documents[0].file)
    theirs, ours = (each.mode if each.dialect == "one_ps" else "PSLib" for each in (given, job))
    if theirs != ours:
        message = f"These descriptors are for {theirs} training, and this script runs {ours}."
        raise InputError(OTHER_JOB.finding(message, at, fix="Generate them with the script's strategy."))
    if not (given.fleet or (given.server and given.worker)):
        raise cannot_run(
            "Every role needs its descriptor, and one is missing.", at, fix="Give the whole folder."
        )
    stated = given.manifest or Manifest(dialect=job.dialect, mode=job.mode, target=job.target)
    # What trainers do themselves is the script's choice, whatever the manifest says.
    manifest = stated._replace(
        target=job.target,
        cluster=job.cluster,
        losses=job.model.loss_arguments,
        geo_step=job.settings()["runner"].get("geo_step", 0),
        optimizer=manifest_optimizer(job.model.programs[0].optimizer, job.mode),
    )
    return _Subject(job.on_cluster(replace(given, manifest=manifest)), source)


def _with_scopes_of(baseline: Descriptors | None, new: Descriptors) -> Descriptors:
    """The script gives its scopes only later, so those that a rehearsal saw are assumed."""
    if baseline and baseline.manifest and baseline.manifest.global_scope and new.manifest:
        return replace(new, manifest=new.manifest._replace(global_scope=True))
    return new


def _placed(finding: Finding, subject: _Subject) -> Finding:
    """Descriptors that are not on disk have no line to point at."""
    finding = at_origin(finding, subject.origins)
    in_memory = {MANIFEST_FILE, *(document.file for document in subject.descriptors.documents)}
    if isinstance(subject.origins, Generated) and finding.file in in_memory:
        return replace(finding, file=None, line=None)
    return finding
