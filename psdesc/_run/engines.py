"""Running a smoke job on the engine that was asked for, and judging it."""

from dataclasses import replace

from psdesc._check.validation.data import check_values
from psdesc._core.arguments import Engine, OnProgress
from psdesc._core.errors import InputError
from psdesc._core.findings import Finding, Report
from psdesc._processes.supervisor import ClusterError
from psdesc._run.data.batches import Samples
from psdesc._run.job import SmokeJob
from psdesc._run.observations import Observations
from psdesc._run.torch_engine.run import run_on_torch
from psdesc._run.verdict import judge


def run_and_judge(job: SmokeJob, engine: Engine, on_progress: OnProgress | None) -> Report:
    """Raises `InputError` for data that the program cannot take."""
    _require_fitting_data(job)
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


def _require_fitting_data(job: SmokeJob) -> None:
    own = [data for data in job.data if isinstance(data, Samples)]
    columns = {slot: column for data in own for slot, column in data.columns.items()}
    if own and (findings := check_values(job, columns, own[0].places)):
        raise InputError(*findings)
