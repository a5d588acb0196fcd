"""Working through the jobs of a project."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from psdesc._core.arguments import as_names, require_unset
from psdesc._core.catalog.tables import DENSE_TABLE_NAME
from psdesc._core.errors import InputError, PsdescError, cannot_run, reporting_paths
from psdesc._core.files import StrPath
from psdesc._core.findings import Finding, Report
from psdesc._core.rules import CANNOT_RUN, WRONG_VALUE
from psdesc._core.wording import suggest
from psdesc._generate.generate import generate_from, plan_for, write_generated
from psdesc._generate.plan.plan import DescriptorPlan
from psdesc._job.inputs import Generated
from psdesc._model.fingerprint import stale_findings
from psdesc._project.jobs import Project, ProjectJob
from psdesc._project.reader import find_project, read_project

_GENERATED = "generated"


def load_project(path: StrPath | None = None) -> Project:
    project = read_project(find_project(path))
    if ignored := [entry for job in project.jobs for entry in job.ignore]:
        from psdesc._core.registry import all_rules

        valid = [rule for rule in all_rules() if rule != CANNOT_RUN.id]
        unknown = dict.fromkeys(
            WRONG_VALUE.finding(
                f"`{entry.rule}` is no rule that can be ignored.", entry.at, fix=suggest(entry.rule, valid)
            )
            for entry in ignored
            if entry.rule not in valid
        )
        if unknown:
            raise InputError(*unknown)
    return project


def plan_job(job: ProjectJob, *, rank: int = 0, needs_password: bool = False) -> DescriptorPlan:
    return plan_for(
        job.program,
        job.strategy,
        rank=rank,
        loss=job.losses,
        slots=job.slots,
        target=job.target,
        as_written=job.as_written,
        needs_password=needs_password,
        paddlerec_trainer=job.paddlerec_trainer,
        **asdict(job.cluster),
    )


def generate_job(
    job: ProjectJob,
    *,
    rank: int = 0,
    needs_password: bool = False,
    binary: bool = False,
    data_feed: bool = False,
) -> Generated:
    if job.launch:
        from psdesc._run.rehearse import rehearse_job

        require_unset("on a job with a `command`", rank=rank or None, binary=binary, data_feed=data_feed)
        if job.cluster.heter_trainers:
            raise cannot_run("A launch with heter trainers cannot be rehearsed.")
        servers = job.cluster.servers if "servers" in job.lines else None
        trainers = job.cluster.trainers if "trainers" in job.lines else None
        return rehearse_job(job.launch, servers, trainers, job.strategy, keep=job.own)
    plan = plan_job(job, rank=rank, needs_password=needs_password)
    # A table may be named by its parameter or by its id, and findings know only one of the two.
    twins = {
        str(table.id): table.parameters[0].name for table in plan.tables if table.kind in ("sparse", "geo")
    }
    twins |= {name: table_id for table_id, name in twins.items()}
    twins |= {
        str(table.id): DENSE_TABLE_NAME for table in plan.tables if table.kind in ("dense", "data_norm")
    }
    also = tuple(entry._replace(table=twins[entry.table]) for entry in job.ignore if entry.table in twins)
    keep = replace(job, ignore=job.ignore + also).own
    generated = generate_from(plan, plan.request.model, binary=binary, data_feed=data_feed, keep=keep)
    return replace(generated, findings=(*keep(stale_findings(Path(job.program))), *generated.findings))


def for_each_job(jobs: Iterable[ProjectJob], run: Callable[[ProjectJob], Report]) -> Report:
    """One job's failure does not keep the others from running."""
    findings: list[Finding] = []
    details: dict[str, Any] = {}
    for job in jobs:
        try:
            with reporting_paths():
                report = run(job)
        except PsdescError as error:
            # What stopped a job cannot be ignored: it would pass without having run.
            findings += [replace(finding, job=job.name) for finding in error.findings]
            details[job.name] = {}
        else:
            findings += job.own(report.findings)
            details[job.name] = dict(report.details)
    return Report(findings=tuple(findings), details={"jobs": details})


@reporting_paths()
def generate_project(
    project: StrPath | None = None,
    *,
    jobs: str | Sequence[str] = (),
    out: StrPath | None = None,
    force: bool = False,
    rank: int = 0,
    binary: bool = False,
    data_feed: bool = False,
) -> Report:
    """Write the descriptors of the named `jobs`, or all, each to a folder of its name in `out`.

    `out` is by default `generated/` beside the project file, and the arguments after it are `generate`'s.
    `project`, the report and the errors raised are as in `check`.
    """
    loaded = load_project(project)
    folder = Path(out) if out else loaded.file.parent / _GENERATED

    def run(job: ProjectJob) -> Report:
        generated = generate_job(job, needs_password=True, rank=rank, binary=binary, data_feed=data_feed)
        return write_generated(generated, folder / job.name, force=force)

    return for_each_job(loaded.select(as_names(jobs)), run)
