"""`check` and `smoke` on a project: each job through its stages."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, get_args

from psdesc._core.arguments import Device, Engine, FailOn, OnProgress, as_names, require_choice
from psdesc._core.errors import PsdescError, reporting_paths
from psdesc._core.files import StrPath
from psdesc._core.findings import Report
from psdesc._job.inputs import Generated
from psdesc._project.diff import diff_job, orphan_findings
from psdesc._project.jobs import Project, ProjectJob
from psdesc._project.stages import for_each_job, generate_job, load_project
from psdesc._project.validate import data_findings

Stage = Callable[[ProjectJob, Generated], Report]
_NO_SMOKE = Report(details={"summary": "No smoke run."})


@reporting_paths()
def check(
    project: StrPath | None = None,
    *,
    jobs: str | Sequence[str] = (),
    fail_on: FailOn = "any",
    smoke: bool = True,
    engine: Engine = "torch",
    device: Device = "auto",
    on_progress: OnProgress | None = None,
    run_reader: bool = False,
) -> Report:
    """Generate, validate, diff and smoke-train the named `jobs` of a project, or all. Nothing is written.

    A job that has a `command` is rehearsed, in place of being generated and smoke-trained.

    `project` is a project file or its folder; by default `psdesc.yaml`, here or in a folder above. Changes
    since a baseline that are at or above `fail_on` are errors. The last four arguments are `smoke`'s.

    A job that fails or cannot run gives findings, each with its `job`, and the others still run: see `passed`
    and `details["jobs"]`. Raises `InputError` for a wrong project file, and `CannotRunError` without one.
    """
    for name, value, kind in (
        ("fail_on", fail_on, FailOn),
        ("engine", engine, Engine),
        ("device", device, Device),
    ):
        require_choice(name, value, get_args(kind))
    loaded, names = load_project(project), as_names(jobs)
    if not smoke or all(job.launch for job in loaded.select(names)):
        return _check(loaded, names, fail_on, None, run_reader)
    with _smoke_stage(run_reader, engine=engine, device=device, on_progress=on_progress) as train:
        return _check(loaded, names, fail_on, train, run_reader)


@contextlib.contextmanager
def _smoke_stage(run_reader: bool, **options: Any) -> Iterator[Stage]:
    """For jobs that are validated already. `options` are `smoke`'s."""
    from psdesc._run.smoke import smoke
    from psdesc._run.torch_engine.run import one_launcher

    with one_launcher():
        yield lambda job, generated: smoke(
            generated, validate=False, data=job.data, run_reader=run_reader and bool(job.data), **options
        )


def _check(
    project: Project, names: Sequence[str], fail_on: FailOn, smoke: Stage | None, run_reader: bool
) -> Report:

    def run(job: ProjectJob) -> Report:
        generated = generate_job(job)
        data = _check_data(job, generated, run_reader)
        compared = _attempt(lambda *both: diff_job(*both, fail_on=fail_on), job, generated)
        trained = _train(smoke, job, generated, data) if smoke and job.smoke and not job.launch else _NO_SMOKE
        return _together(generated, data, compared, *([] if job.launch else [trained]))

    report = for_each_job(project.select(names), run)
    return replace(report, findings=(*report.findings, *(() if names else orphan_findings(project))))


@reporting_paths()
def smoke_project(
    project: StrPath | None = None,
    *,
    jobs: str | Sequence[str] = (),
    validate: bool = True,
    run_reader: bool = False,
    **options: Any,
) -> Report:
    """Smoke-train the named `jobs`, or all but those with `smoke: false`.

    `options` are `smoke`'s. `project`, the report and the errors raised are as in `check`.
    """
    names = as_names(jobs)

    def run(job: ProjectJob) -> Report:
        if not job.smoke and not names:
            return _NO_SMOKE
        generated = generate_job(job)
        if not validate:
            return smoke(job, generated)
        data = _check_data(job, generated, run_reader)
        return _together(generated, data, _train(smoke, job, generated, data))

    with _smoke_stage(run_reader, **options) as smoke:
        return for_each_job(load_project(project).select(names), run)


def _check_data(job: ProjectJob, generated: Generated, run_reader: bool) -> Report:
    return _attempt(
        lambda *_: Report(findings=tuple(data_findings(job, generated, run_reader))), job, generated
    )


def _train(smoke: Stage, job: ProjectJob, generated: Generated, data: Report) -> Report:
    if generated.passed and data.passed:
        return _attempt(smoke, job, generated)
    return Report(details={"summary": "No smoke run, because of the errors."})


def _together(*reports: Report) -> Report:
    """One job's stages as one report, with the details of the first and the last."""
    summary = " ".join(filter(None, (report.details.get("summary") for report in reports)))
    findings = dict.fromkeys(replace(f, job=None) for report in reports for f in report.findings)
    details = {**reports[0].details, **reports[-1].details}
    return Report(findings=tuple(findings), details={**details, "summary": summary})


def _attempt(stage: Stage, job: ProjectJob, generated: Generated) -> Report:
    """A stage that cannot run must not hide what the earlier ones found."""
    try:
        with reporting_paths():
            return stage(job, generated)
    except PsdescError as error:
        return Report(findings=error.findings)
