"""The report of a launch: its own findings, those of what it handed to Paddle, and the verdict."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

from psdesc._check.validation.checks import check_descriptors
from psdesc._check.validation.rules import GEO_SCOPES
from psdesc._core.errors import CannotRunError, InputError
from psdesc._core.findings import Finding, Location, Report, has_error
from psdesc._core.rules import CANNOT_RUN
from psdesc._core.wording import counted
from psdesc._generate.emit.folder import emit
from psdesc._generate.generate import one_per_cause, plan_for
from psdesc._generate.strategy.reader import Strategy
from psdesc._job.baseline import baseline_files
from psdesc._job.descriptors.manifest import MANIFEST_FILE
from psdesc._job.inputs import Generated, at_origin
from psdesc._model.live import LIVE_FILE
from psdesc._model.reader_failures import RUN_IT_ALONE
from psdesc._model.rules import READER_FAILS
from psdesc._run.rehearsal.capture import Capture, capture
from psdesc._run.rehearsal.checkpoints import CheckpointWatch
from psdesc._run.rehearsal.copy_report import as_if_in_place
from psdesc._run.rehearsal.cut_rounds import listing_findings, listing_launch
from psdesc._run.rehearsal.data_check import Coverage, DataCheck, trained_sample_findings
from psdesc._run.rehearsal.launch import Launch, OnPhase
from psdesc._run.rehearsal.passes import empty_pass_findings, list_findings
from psdesc._run.rehearsal.production import Production
from psdesc._run.rehearsal.project_copy import with_real_paths
from psdesc._run.rehearsal.reloading import latest_saves, reload_findings
from psdesc._run.rehearsal.remedies.blockers import for_the_launch, with_blockers
from psdesc._run.rehearsal.settings import settings_not_passed
from psdesc._run.rehearsal.training import losses_of
from psdesc._run.rehearsal.verdict import launch_findings

Keep = Callable[[Iterable[Finding]], list[Finding]]
"""Drops the findings that the user ignores."""


def report_of(
    launch: Launch,
    checkpoints: CheckpointWatch,
    strategy: Strategy | None,
    production: Production | None,
    timeout_s: float,
    on_phase: OnPhase | None,
    keep: Keep,
) -> Report:
    """A `Generated`, if any descriptor was captured."""
    try:
        captured, findings = capture(launch), []
    except InputError as error:
        captured, findings = None, list(error.findings)
    of_checkpoints = checkpoints.findings(launch) if captured else []
    data, coverage = _of_the_data(launch, captured, timeout_s, on_phase)
    own = launch_findings(launch, captured, data, of_checkpoints)
    own = with_blockers(launch, own)
    if captured and production:
        try:
            captured = production.capture(launch, captured)
        except InputError as error:
            if not has_error(own):
                findings += error.findings
            captured = None  # the small cluster's descriptors must not pass for the job's
    report = _of_the_descriptors(launch, captured, strategy) if captured else Report()
    if captured and strategy:
        findings += settings_not_passed(strategy, launch, captured)
    reloaded = []
    # It takes a second cluster, and a shell for each part, so it waits until nothing else is wrong.
    failed = has_error(keep([*own, *findings]))
    if captured and captured.descriptors and not failed and not _is_unjudged(launch):
        own += reload_findings(launch, list(captured.descriptors.tables), timeout_s, on_phase)
        reloaded = [save["shown"] for save in latest_saves(launch)]
    order = ("error", "warning", "note")
    findings = sorted(
        (*own, *findings, *for_the_launch(launch, report.findings)), key=lambda f: order.index(f.severity)
    )
    report = replace(
        report, findings=tuple(dict.fromkeys(findings)), details=_details(launch, coverage, reloaded)
    )
    return as_if_in_place(launch, report)


def _is_unjudged(launch: Launch) -> bool:
    return not launch.ending or launch.ending.how in ("refused", "deadline")


def _of_the_data(
    launch: Launch, captured: Capture | None, timeout_s: float, on_phase: OnPhase | None
) -> tuple[list[Finding], Coverage]:
    """A fault that shows in several ways is told in the first."""
    with listing_launch(launch, timeout_s, on_phase) as listing:
        launches = [listing, launch] if listing else [launch]
        lists = _distinct(finding for each in launches for finding in _in_place(each, list_findings(each)))
        check = max(map(DataCheck, reversed(launches)), key=lambda each: len(each.files))
        read = (
            [] if _is_unjudged(launch) else _in_place(check.launch, check.run(captured, timeout_s, on_phase))
        )
        known = {(finding.rule, finding.field) for finding in read}
        read += _distinct(
            f for f in trained_sample_findings(launch, captured) if (f.rule, f.field) not in known
        )
        passes = _distinct(finding for each in launches for finding in empty_pass_findings(each))
        if any(finding.rule == READER_FAILS.id for finding in read):
            passes = [finding for finding in passes if finding.fix != RUN_IT_ALONE]
        ending = _in_place(listing, listing_findings(listing)) if listing else []
    return [*lists, *read, *passes, *ending], check.coverage


def _distinct(findings: Iterable[Finding]) -> list[Finding]:
    """The first of each kind at each line."""
    first: dict[object, Finding] = {}
    for each in findings:
        first.setdefault((each.rule, each.severity, each.field, each.file, each.line), each)
    return list(first.values())


def _in_place(launch: Launch, findings: Iterable[Finding]) -> list[Finding]:
    """With the user's own paths, since each launch may have run in a copy of its own."""
    return [replace(each, message=with_real_paths(each.message, launch.folder)) for each in findings]


def _of_the_descriptors(launch: Launch, captured: Capture, strategy: Strategy | None) -> Report:
    """Only a plan knows what Paddle's generator dropped, and which line is behind a field."""
    job, minimize = captured.job, launch.place(captured.at)
    written = _written_lines(strategy)

    def placed(at: Location) -> Location:
        return written.get(at.field, at if at.file and at.file != LIVE_FILE else minimize)

    origins: dict[tuple[str, str], Location] = {}
    try:
        plan = plan_for(captured.model, job.settings(), target=job.target, **asdict(job.cluster))
        origins, planned = emit(plan).origins, plan.request.findings
    except InputError as error:
        planned = list(error.findings)
    planned = [_at(f, placed(Location(f.file, f.line, f.field))) for f in planned]
    if not (descriptors := captured.descriptors) or not descriptors.manifest:
        return Report(findings=tuple(planned))
    files = {name: text.encode() for name, text in baseline_files(descriptors).items()}
    generated = Generated(
        files=files,
        _descriptors=descriptors,
        _model=captured.model,
        _origins={(name, ""): minimize for name in files}
        | {key: placed(at) for key, at in origins.items() if key != (MANIFEST_FILE, "mode")},
    )
    found = check_descriptors(descriptors, captured.model)
    if not launch.first("call", name="init_worker"):  # it ended before it could show its scopes
        found = [finding for finding in found if finding.rule != GEO_SCOPES.id]
    checked = (at_origin(finding, generated) for finding in found)
    moved = [_at(f, minimize) if f.file == LIVE_FILE else f for f in checked]
    return replace(generated, findings=one_per_cause(planned, moved))


def _at(finding: Finding, at: Location) -> Finding:
    return replace(finding, file=at.file, line=at.line)


def _written_lines(strategy: Strategy | None) -> dict[str | None, Location]:
    sections = (strategy.values, *strategy.tables.values()) if strategy else ()
    return {setting.at.field: setting.at for section in sections for setting in section.settings.values()}


def _details(launch: Launch, coverage: Coverage, reloaded: list[str]) -> dict[str, Any]:
    paddle, losses, given = launch.first("paddle"), losses_of(launch), launch.input

    def paths(kind: str, key: str) -> list[str]:
        return list(dict.fromkeys(event[key] for event in launch.all(kind)))

    datasets = {(str(e["at"]), e["count"]): e for e in launch.all("files")}.values()
    facts = {
        "paddle": paddle and paddle["version"],
        "calls": {
            role: [name for name, _ in groupby(event["name"] for event in launch.all("call", role))]
            for role in given.roles
        },
        "datasets": [{"files": e["count"], "sample": e["sample"]} for e in datasets],
        "data": coverage._asdict(),
        "losses": losses,
        "saves": paths("save", "shown"),
        "loaded_back": reloaded,
        "loads": paths("load", "shown"),
        "remote": paths("remote", "path"),
    }
    summary = f"Launched {counted(given.servers, 'server')} and {counted(given.trainers, 'trainer')}"
    summary += f" on Paddle {facts['paddle']}" if paddle else ""
    if losses:
        summary += (
            f"; the loss went from {losses[0]:.4g} to {losses[-1]:.4g} in {counted(len(losses), 'batch')}"
        )
    summary += f". {coverage.sentence()}" if coverage.files else "."
    return {"summary": summary, "launch": facts}


def as_verdict(report: Report) -> Report:
    """Raises `CannotRunError` if the launch could not be judged, and nothing is known to be wrong with it."""
    unjudged = [finding for finding in report.findings if finding.rule == CANNOT_RUN.id]
    others = [finding for finding in report.findings if finding not in unjudged]
    if unjudged and not has_error(others):
        raise CannotRunError(*report.findings)
    cut_off = (replace(finding, severity="warning") for finding in unjudged)
    return replace(report, findings=(*others, *cut_off))
