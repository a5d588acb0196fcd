"""`check`: everything that psdesc can say about a project's jobs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from psdesc._api.diff import diff_job, orphan_findings
from psdesc._api.inputs import Generated
from psdesc._api.projects import for_each_job, generate_job
from psdesc._api.validate import data_findings
from psdesc._base.errors import PsdescError
from psdesc._base.findings import Report
from psdesc._diff.changes import FailOn
from psdesc._project.jobs import Job, Project

Stage = Callable[[Job, Generated], Report]


def check(project: Project, names: Sequence[str], *, fail_on: FailOn, smoke: Stage | None) -> Report:
    """Generate, validate, diff and, given `smoke`, train the named jobs, or all. Nothing is written."""

    def run(job: Job) -> Report:
        generated = generate_job(job)
        data = _attempt(lambda *both: Report(findings=tuple(data_findings(*both))), job, generated)
        compared = _attempt(lambda *both: diff_job(*both, fail_on=fail_on), job, generated)
        valid = generated.passed and data.passed
        if smoke is None or not job.smoke:
            trained = Report(details={"summary": "No smoke run."})
        elif valid:
            trained = _attempt(smoke, job, generated)
        else:
            trained = Report(details={"summary": "No smoke run, because of the errors."})
        reports = (generated, data, compared, trained)
        summary = " ".join(filter(None, (report.details.get("summary") for report in reports)))
        findings = dict.fromkeys(replace(f, job=None) for report in reports for f in report.findings)
        return Report(findings=tuple(findings), details={**trained.details, "summary": summary})

    report = for_each_job(project.select(names), run)
    return replace(report, findings=(*report.findings, *(() if names else orphan_findings(project))))


def _attempt(stage: Stage, job: Job, generated: Generated) -> Report:
    """A stage that cannot run must not hide what the earlier ones found."""
    try:
        return stage(job, generated)
    except PsdescError as error:
        return Report(findings=error.findings)
