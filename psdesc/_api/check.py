"""`check` and `smoke` on a project: each job through its stages."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from psdesc._api.diff import diff_job, orphan_findings
from psdesc._api.inputs import Generated
from psdesc._api.projects import for_each_job, generate_job
from psdesc._api.validate import data_findings
from psdesc._base.errors import PsdescError, reporting_paths
from psdesc._base.findings import Report
from psdesc._diff.changes import FailOn
from psdesc._project.jobs import Project, ProjectJob

Stage = Callable[[ProjectJob, Generated], Report]
_NO_SMOKE = Report(details={"summary": "No smoke run."})


def check(project: Project, names: Sequence[str], *, fail_on: FailOn, smoke: Stage | None) -> Report:
    """Generate, validate, diff and, given `smoke`, train the named jobs, or all. Nothing is written."""

    def run(job: ProjectJob) -> Report:
        generated = generate_job(job)
        data = _attempt(_check_data, job, generated)
        compared = _attempt(lambda *both: diff_job(*both, fail_on=fail_on), job, generated)
        trained = _train(smoke, job, generated, data) if smoke and job.smoke else _NO_SMOKE
        return _together(generated, data, compared, trained)

    report = for_each_job(project.select(names), run)
    return replace(report, findings=(*report.findings, *(() if names else orphan_findings(project))))


def smoke_project(project: Project, names: Sequence[str], smoke: Stage, *, validate: bool) -> Report:
    """Train the named jobs, or all but those with `smoke: false`."""

    def run(job: ProjectJob) -> Report:
        if not job.smoke and not names:
            return _NO_SMOKE
        generated = generate_job(job)
        if not validate:
            return smoke(job, generated)
        data = _attempt(_check_data, job, generated)
        return _together(generated, data, _train(smoke, job, generated, data))

    return for_each_job(project.select(names), run)


def _check_data(job: ProjectJob, generated: Generated) -> Report:
    return Report(findings=tuple(data_findings(job, generated)))


def _train(smoke: Stage, job: ProjectJob, generated: Generated, data: Report) -> Report:
    if generated.passed and data.passed:
        return _attempt(smoke, job, generated)
    return Report(details={"summary": "No smoke run, because of the errors."})


def _together(*reports: Report) -> Report:
    """One job's stages as one report, with the details of the last."""
    summary = " ".join(filter(None, (report.details.get("summary") for report in reports)))
    findings = dict.fromkeys(replace(f, job=None) for report in reports for f in report.findings)
    return Report(findings=tuple(findings), details={**reports[-1].details, "summary": summary})


def _attempt(stage: Stage, job: ProjectJob, generated: Generated) -> Report:
    """A stage that cannot run must not hide what the earlier ones found."""
    try:
        with reporting_paths():
            return stage(job, generated)
    except PsdescError as error:
        return Report(findings=error.findings)
