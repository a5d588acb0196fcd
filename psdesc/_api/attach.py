"""Judging, and replacing, the descriptors of a fleet training script from within."""

import contextlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple, get_args

from psdesc._api.generate import generate_from, plan_for
from psdesc._api.inputs import DescriptorSource, Generated, as_names, at_origin, load_descriptors
from psdesc._api.rules import all_rules
from psdesc._base.arguments import FailOn, require_choice
from psdesc._base.errors import InputError, cannot_run, reporting_paths
from psdesc._base.findings import Finding, Location, Report
from psdesc._base.wording import suggest
from psdesc._descriptors.descriptors import Descriptors, for_rank
from psdesc._descriptors.manifest import MANIFEST_FILE, Manifest
from psdesc._diff.compare import compare
from psdesc._emit.folder import emit, manifest_optimizer
from psdesc._live.job import LiveJob, current_job
from psdesc._live.rules import OTHER_JOB
from psdesc._program.model import Model
from psdesc._validate.checks import check_descriptors


class _Subject(NamedTuple):
    """The descriptors that are to run."""

    descriptors: Descriptors
    origins: DescriptorSource
    """What leads from their fields to the user's lines."""
    findings: Sequence[Finding] = ()
    """What the generator drops or overrides."""


@reporting_paths()
def attach(
    descriptors: DescriptorSource | None = None,
    *,
    as_written: bool = False,
    baseline: DescriptorSource | None = None,
    fail_on: FailOn = "any",
    ignore: Sequence[str] = (),
) -> Report:
    """Validate the job of this fleet script. Call it in every role, after `minimize` and before `init_*`.

    By default Paddle's own descriptors are judged, and Paddle is left as it is. `descriptors` (a folder, or
    the result of `generate`) are judged and run in their place; with `as_written`, psdesc generates them
    from the script's program and strategy. With a `baseline`, changes at or above `fail_on` are errors.
    Findings of the rules in `ignore` are dropped.

    Returns the warnings and notes. Raises `InputError` on any error, with nothing replaced, and
    `CannotRunError` if this process has no such job or has started its role already.
    """
    ignored = as_names(ignore)
    _check_arguments(descriptors is not None and as_written, fail_on, ignored)
    job = current_job()
    model = job.model()
    old = None if baseline is None else load_descriptors(baseline)
    if descriptors is not None:
        subject = _given(job, model, descriptors)
    else:
        # Only the dataset, which comes later, knows the number of threads.
        threads = old.trainer_descs[0].message.thread_num if old and old.trainer_descs else 1
        subject = _generated(job, model, max(1, threads), as_written=as_written)

    checked = check_descriptors(subject.descriptors, model)
    changes = [] if old is None else _changes(old, subject.descriptors, job, fail_on)
    placed = [*subject.findings, *(_placed(finding, subject) for finding in (*checked, *changes))]
    report = Report(findings=tuple(f for f in dict.fromkeys(placed) if f.rule not in ignored))
    if not report.passed:
        raise InputError(*report.findings)
    if descriptors is not None or as_written:
        job.install(subject.descriptors)
    return report


def _check_arguments(both: bool, fail_on: str, ignored: Sequence[str]) -> None:
    if both:
        fix = "Pass `as_written` to the `generate` that makes them."
        raise cannot_run("`as_written` has no effect on descriptors that are given.", fix=fix)
    require_choice("fail_on", fail_on, get_args(FailOn))
    for rule in ignored:
        if rule not in all_rules():
            raise cannot_run(f"`{rule}` is no rule that can be ignored.", fix=suggest(rule, all_rules()))


def _generated(job: LiveJob, model: Model, threads: int, *, as_written: bool) -> _Subject:
    """Even where Paddle's own descriptors are judged, only the plan knows what they dropped."""
    settings = job.settings()
    settings["runner"]["thread_num"] = threads
    options: dict[str, Any] = {"target": job.target, **asdict(job.cluster)}
    plan = plan_for(model, settings, as_written=as_written, **options)
    generated = generate_from(plan, None)
    ours = usual = load_descriptors(generated)
    if as_written:
        with contextlib.suppress(InputError):
            usual = emit(plan_for(model, settings, **options)).descriptors
        descriptors = job.with_own_trainers(ours, usual, threads)
    else:
        descriptors = replace(job.descriptors(threads), manifest=ours.manifest)
    return _Subject(descriptors, generated, plan.request.findings)


def _given(job: LiveJob, model: Model, source: DescriptorSource) -> _Subject:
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
        losses=model.loss_arguments,
        geo_step=job.settings()["runner"].get("geo_step", 0),
        optimizer=manifest_optimizer(model.programs[0].optimizer, job.mode),
    )
    return _Subject(job.on_cluster(replace(given, manifest=manifest)), source)


def _changes(old: Descriptors, new: Descriptors, job: LiveJob, fail_on: FailOn) -> list[Finding]:
    """What this role cannot know is not a change."""
    if not job.trainer_programs or not old.trainer_descs or not new.trainer_descs:
        old, new = replace(old, trainer_descs=()), replace(new, trainer_descs=())
    if old.manifest and new.manifest and not new.manifest.slots:
        new = replace(new, manifest=new.manifest._replace(slots=old.manifest.slots))
    return compare(for_rank(old, new.rank), new, fail_on, passwords=False)


def _placed(finding: Finding, subject: _Subject) -> Finding:
    """Descriptors that are not on disk have no line to point at."""
    finding = at_origin(finding, subject.origins)
    in_memory = {MANIFEST_FILE, *(document.file for document in subject.descriptors.documents)}
    if isinstance(subject.origins, Generated) and finding.file in in_memory:
        return replace(finding, file=None, line=None)
    return finding
