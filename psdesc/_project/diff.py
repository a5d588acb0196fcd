"""A project's jobs against their baselines."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from psdesc._check.comparison.baselines import AtCommit, Baselines, OnDisk
from psdesc._check.comparison.changes import CHECK_INTENT, RULES, SEVERITIES
from psdesc._check.comparison.compare import compare
from psdesc._check.comparison.model_changes import MODEL_FIELD
from psdesc._check.comparison.repair import CHECKPOINT, repair_of
from psdesc._check.comparison.rules import BASELINE_MISSING, BASELINE_ORPHANED, PASSWORD_IN_BASELINE
from psdesc._check.diff import diff_report
from psdesc._core.arguments import PROJECT_FILE, FailOn, as_names, require_choice
from psdesc._core.errors import cannot_run, reporting_paths
from psdesc._core.files import StrPath, real_path
from psdesc._core.findings import Finding, Location, Report
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.logins import without_logins
from psdesc._job.descriptors.manifest import MANIFEST_FILE
from psdesc._job.inputs import (
    Generated,
    at_origin,
)
from psdesc._project.jobs import Project, ProjectJob
from psdesc._project.stages import for_each_job, generate_job, load_project


def diff_job(
    job: ProjectJob, generated: Generated, *, fail_on: FailOn = "any", baselines: Baselines | None = None
) -> Report:
    """The changes since the job's baseline, each at the line of the user's that lies behind it."""
    baseline = (baselines or OnDisk()).read(job.baseline)
    if baseline is None:
        return Report(findings=(_missing(job, fail_on, baselines),), details={"summary": "No baseline."})
    current, models = generated._descriptors, (None, generated._model)
    findings = _at_users_lines(
        compare(baseline, current, fail_on, passwords=False, models=models), job, generated
    )
    repair = repair_of(baseline, current, models, findings, _jobs_to_migrate(job, baselines))
    for at in without_logins(baseline).exposed[:1] if not isinstance(baselines, AtCommit) else ():
        fix = f"Run `psdesc accept {job.name}`, and change that password: version control keeps it."
        findings.append(PASSWORD_IN_BASELINE.finding("This baseline holds a login.", at, fix=fix))
    if baseline.manifest is None:
        message = f"The baseline has no {MANIFEST_FILE}, so the mode, slots and optimizer were not compared."
        severity, fix = SEVERITIES[fail_on]["none"], "Delete its descriptors, and run `psdesc accept`."
        findings.append(RULES["none"].finding(message, job.at, fix=fix, severity=severity))
    return diff_report(
        job.own(_with_next_step(finding, job, baselines) for finding in findings), baseline, repair
    )


def _jobs_to_migrate(job: ProjectJob, baselines: Baselines | None) -> list[str]:
    """The words of a `migrate` command that name the checkpoint, the baseline and the current job."""
    old = ["--against", baselines.ref] if isinstance(baselines, AtCommit) else ["--from", str(job.baseline)]
    words, project = [CHECKPOINT, *old, "--job", job.name], job.at.file or PROJECT_FILE
    return words if project == PROJECT_FILE else [*words, "--project", project]


@reporting_paths()
def job_to_migrate(
    project: StrPath | None, name: str, against: str | None
) -> tuple[Descriptors | None, Generated]:
    """A job's baseline at the commit `against`, if one is named, and the job as it is now."""
    loaded = load_project(project)
    (job,) = loaded.select([name])
    baseline = None if against is None else AtCommit(against, loaded.file.parent).read(job.baseline)
    if against is not None and baseline is None:
        raise cannot_run(f"`{against}` has no baseline of job `{name}` in {job.baseline}.", job.at)
    return baseline, generate_job(job)


def _with_next_step(finding: Finding, job: ProjectJob, baselines: Baselines | None) -> Finding:
    if isinstance(baselines, AtCommit) or finding.rule == RULES["checkpoint"].id:
        return finding
    if finding.rule in (RULES["behaviour"].id, RULES["none"].id) and finding.fix in (None, CHECK_INTENT):
        return replace(finding, fix=f"If this is intended, run `psdesc accept {job.name}`.")
    return finding


def _missing(job: ProjectJob, fail_on: FailOn, baselines: Baselines | None) -> Finding:
    if isinstance(baselines, AtCommit):
        message = f"Job `{job.name}` is new: `{baselines.ref}` has no baseline in {job.baseline}."
        fix = "If it was renamed, compare the two baseline folders with `psdesc diff OLD NEW`."
        return BASELINE_MISSING.finding(message, job.at, fix=fix, severity=SEVERITIES[fail_on]["behaviour"])
    message = f"Job `{job.name}` has no baseline in {job.baseline}."
    fix = f"Run `psdesc accept {job.name}`. If the job was renamed, rename its baseline folder instead."
    return BASELINE_MISSING.finding(message, job.at, fix=fix)


def orphaned_folders(project: Project, baselines: Baselines | None = None) -> list[Path]:
    """The baselines under the project's folder for them that no job uses."""
    used = {real_path(job.baseline) for job in project.jobs}
    folders = (baselines or OnDisk()).folders_under(project.baselines)
    return [folder for folder in folders if real_path(folder) not in used]


def orphan_findings(
    project: Project, *, fail_on: FailOn = "any", baselines: Baselines | None = None
) -> list[Finding]:
    findings = []
    for folder in orphaned_folders(project, baselines):
        if isinstance(baselines, AtCommit):
            message = f"The job whose baseline was {folder} at `{baselines.ref}` is gone."
            severity = SEVERITIES[fail_on]["behaviour"]
            findings.append(
                BASELINE_ORPHANED.finding(message, Location(str(project.file)), severity=severity)
            )
        else:
            message = f"No job of {project.file} uses this baseline."
            fix = "If its job was renamed, rename the folder; otherwise run `psdesc accept --prune`."
            findings.append(BASELINE_ORPHANED.finding(message, Location(str(folder)), fix=fix))
    return findings


@reporting_paths()
def diff_project(
    project: StrPath | None = None,
    *,
    jobs: str | Sequence[str] = (),
    fail_on: FailOn = "any",
    against: str | None = None,
) -> Report:
    """Generate the named `jobs`, or all, and compare each with its baseline: on disk, or at a git commit.

    The findings are `diff`'s. `project`, the report and the errors raised are as in `check`.
    """
    require_choice("fail_on", fail_on, get_args(FailOn))
    loaded, names = load_project(project), as_names(jobs)
    selected = loaded.select(names)
    baselines = OnDisk() if against is None else AtCommit(against, loaded.file.parent)

    def run(job: ProjectJob) -> Report:
        generated = generate_job(job)
        report = diff_job(job, generated, fail_on=fail_on, baselines=baselines)
        errors = (finding for finding in generated.findings if finding.severity == "error")
        return replace(report, findings=(*errors, *report.findings))

    report = for_each_job(selected, run)
    orphans = () if names else orphan_findings(loaded, fail_on=fail_on, baselines=baselines)
    return replace(report, findings=(*report.findings, *orphans))


_SET_BY_THE_MODE = ("mode", "class_name", "device_worker_name")
_SET_BY_THE_PROGRAM = re.compile(
    r"(table_id|table_name|(embedx|emb|fea|table)_dim|table_num|(dims|downpour_table_param)\[\d+\]"
    r"|_(value|grad|variable|key)_name|\.slot_\w+|^losses)$"
)


def _at_users_lines(findings: Sequence[Finding], job: ProjectJob, generated: Generated) -> list[Finding]:
    """Generated files are not on disk, so each change is shown at the line of the user's behind it."""
    # A value that no line sets is traced to the line of the mode, which is behind it only if that changed.
    mode_changed = any(finding.field in _SET_BY_THE_MODE for finding in findings)
    fallback = None if mode_changed else generated._origins.get((MANIFEST_FILE, "mode"))
    places = (_line_behind(finding, job, generated, fallback) for finding in findings)
    return [
        replace(finding, file=at.file, line=at.line) for finding, at in zip(findings, places, strict=True)
    ]


def _line_behind(
    finding: Finding, job: ProjectJob, generated: Generated, fallback: Location | None
) -> Location:
    file, field = finding.file or "", finding.field or ""
    program = job.lines.get("program") or job.lines.get("command", job.at)
    if field == MODEL_FIELD and finding.line:
        return Location(file, finding.line)
    if file not in generated.files:
        return program  # It is in the baseline alone.
    if file == MANIFEST_FILE and (key := "loss" if field == "losses" else field) in job.lines:
        return job.lines[key]
    if _SET_BY_THE_PROGRAM.search(field) and generated._origins.get((file, field)) in (None, fallback):
        return program
    origin = at_origin(finding, generated)
    if origin.file in generated.files:
        return job.at
    if fallback and (origin.file, origin.line) == fallback[:2]:
        return Location(str(job.strategy))
    return Location(origin.file, origin.line)
