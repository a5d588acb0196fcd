from pathlib import Path
from typing import get_args

import click

from psdesc._api.init import init
from psdesc._base.cluster import Cluster
from psdesc._base.findings import Report
from psdesc._catalog.tables import Dialect, Mode
from psdesc._cli.options import cluster_options, program_options, refuse_unused
from psdesc._cli.output import reporting


@click.command("init")
@click.argument("folder", default=".", type=click.Path(readable=False))
@click.option(
    "--dialect", type=click.Choice(get_args(Dialect)), help="Of the new strategy. [default: one_ps]"
)
@click.option(
    "--mode", type=click.Choice(get_args(Mode)), help="Of the new one-PS strategy. [default: async]"
)
@program_options
@click.option("--strategy", type=click.Path(readable=False), metavar="FILE", help="A strategy YAML to adopt.")
@cluster_options
@click.option("--github-workflow", is_flag=True, help="Also write a GitHub Actions workflow.")
@reporting
def command(
    folder: str,
    dialect: Dialect | None,
    mode: Mode | None,
    program: str | None,
    strategy: str | None,
    loss: tuple[str, ...],
    slots: tuple[str, ...],
    github_workflow: bool,
    **counts: int | None,
) -> Report:
    """Start a project: with an example model, or around a program that you have. Overwrites nothing.

    \b
    Examples:
      psdesc init
      psdesc init --dialect pslib --github-workflow
      psdesc init --program model/ --strategy config.yaml --servers 8 --trainers 16
    """
    if strategy:
        refuse_unused("with --strategy, which sets it", dialect=dialect, mode=mode)
    if not program:
        refuse_unused("without --program", strategy=strategy, loss=loss, slots=slots)
    if dialect == "pslib" and mode not in (None, "async"):
        raise click.UsageError("The PSLib dialect has only async mode.")
    shape = {"servers": 2, "trainers": 2, "heter_trainers": int(mode == "heter")}
    return init(
        Path(folder),
        dialect=dialect or "one_ps",
        mode=mode or "async",
        cluster=Cluster(**shape | {role: count for role, count in counts.items() if count is not None}),
        program=program,
        strategy=strategy,
        loss=loss,
        slots=slots,
        workflow=github_workflow,
    )
