"""`psdesc smoke`"""

import os
import sys
from functools import partial
from typing import Any, get_args

import click

from psdesc._api.smoke import smoke, smoke_job
from psdesc._base.findings import Report
from psdesc._cli.options import cluster_options, program_options, project_options, refuse_unused
from psdesc._cli.output import reporting
from psdesc._cli.progress import progress_bar
from psdesc._smoke.choices import Device, Engine
from psdesc._smoke.job import DEFAULT_BATCH_SIZE, DEFAULT_STEPS, DEFAULT_TIMEOUT_S
from psdesc._smoke.torch_engine.run import one_launcher, under_torchrun

_OF_ONE_JOB = ("program", "loss", "slots", "servers", "trainers", "heter_trainers", "data", "save", "load")
_PATH = click.Path(readable=False)

device_option = click.option(
    "--device",
    type=click.Choice(get_args(Device)),
    default="auto",
    show_default=True,
    help="`auto` takes CUDA where there is one.",
)
timeout_option = click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    help=f"The deadline of a run. [default: {DEFAULT_TIMEOUT_S:g}]",
)


@click.command("smoke")
@click.argument("paths", nargs=-1, type=_PATH, metavar="[DIR]")
@program_options
@cluster_options
@click.option(
    "--engine",
    type=click.Choice(get_args(Engine)),
    default="torch",
    show_default=True,
    help="psdesc's own servers, or real Paddle's.",
)
@device_option
@click.option("--no-validate", is_flag=True, help="Run even if validation would find an error.")
@click.option("--data", type=_PATH, metavar="FILE", help="MultiSlot text, in place of synthetic samples.")
@click.option("--seed", type=int, default=0, show_default=True, help="Of the samples and the start values.")
@click.option("--steps", type=int, metavar="N", help=f"For each trainer. [default: {DEFAULT_STEPS} on torch]")
@click.option(
    "--batch-size", type=int, metavar="N", help=f"Samples to a step. [default: {DEFAULT_BATCH_SIZE}]"
)
@timeout_option
@click.option("--save", type=_PATH, metavar="DIR", help="Write a checkpoint, if the run passes.")
@click.option("--load", type=_PATH, metavar="DIR", help="Start from a checkpoint, psdesc's or Paddle's.")
@click.option("--paddle-python", type=_PATH, metavar="FILE", help="The interpreter that has Paddle.")
@click.option(
    "--allow-open-ports", is_flag=True, help="Run Paddle even where it gets no private network namespace."
)
@project_options
@reporting
def command(
    paths: tuple[str, ...], no_validate: bool, project: str | None, jobs: tuple[str, ...], **options: Any
) -> Report:
    """Train briefly on servers and trainers that are built from the descriptors, and judge the run.

    DIR is a descriptor folder. Without it, each job of the project file is generated and trained. Without a
    program, a stand-in model is shaped from the descriptors. Under torchrun, each process plays one role.

    \b
    Examples:
      psdesc smoke
      psdesc smoke descriptors/ --program model/ --save checkpoint/
      psdesc smoke descriptors/ --program model/ --engine paddle
      torchrun --nproc-per-node 4 -m psdesc smoke descriptors/ --program model/
    """
    with progress_bar() as on_progress, one_launcher(), under_torchrun(os.environ) as seat:
        if paths:
            refuse_unused("with DIR", project=project, jobs=jobs)
            report = smoke(paths, validate=not no_validate, on_progress=on_progress, **options)
        else:
            from psdesc._api.check import smoke_project
            from psdesc._api.projects import load_project

            refuse_unused("without DIR: it is set for each job", **{n: options.pop(n) for n in _OF_ONE_JOB})
            train = partial(smoke_job, on_progress=on_progress, **options)
            report = smoke_project(load_project(project), jobs, train, validate=not no_validate)
    if (
        seat
        and seat.local_rank
        and not any(f.rule.startswith(("smoke-crash", "smoke-hang")) for f in report.findings)
    ):
        # Each machine's first process gives the verdict. torchrun would kill it if another failed first.
        sys.exit(0)
    return report
