"""Running a smoke job on the engine that was asked for, and judging it."""

from dataclasses import replace

from psdesc._core.arguments import (
    Engine,
    OnProgress,
)
from psdesc._core.findings import Finding, Report
from psdesc._processes.supervisor import ClusterError
from psdesc._run.data.ranges import check_ranges
from psdesc._run.job import SmokeJob
from psdesc._run.length import needs_second_start
from psdesc._run.observations import Observations
from psdesc._run.rules import ASSUMPTION, UNSTEADY
from psdesc._run.torch_engine.run import run_on_torch
from psdesc._run.verdict import judge


def run_and_judge(job: SmokeJob, engine: Engine, on_progress: OnProgress | None) -> Report:
    check_ranges(job)
    report = _run_once(job, engine, on_progress)
    if not report.passed or not needs_second_start(job):
        return report
    second = _run_once(replace(job, seed=job.seed ^ 1, save=None, second_start=True), engine, on_progress)
    if not second.passed:
        luck = ASSUMPTION.finding("From other start values the job trained, so at this rate that is luck.")
        return replace(second, findings=(*second.findings, luck))
    if any(finding.rule == UNSTEADY.id for finding in report.findings):
        return report
    unsteady = (finding for finding in second.findings if finding.rule == UNSTEADY.id)
    return replace(report, findings=(*report.findings, *unsteady))


def _run_once(job: SmokeJob, engine: Engine, on_progress: OnProgress | None) -> Report:
    outcome: Observations | Finding
    try:
        if engine == "torch":
            outcome = run_on_torch(job, on_progress)
        else:
            from psdesc._run.paddle_engine.run import run_on_paddle

            job = replace(job, device="cpu") if job.device == "auto" else job
            outcome = run_on_paddle(job, on_progress)
    except ClusterError as error:
        job, outcome = replace(job, device=error.device or job.device), error.finding
    return judge(job, outcome, engine=engine)
