"""`psdesc diff`"""

from typing import get_args

import click

from psdesc._api.diff import diff, diff_project
from psdesc._base.findings import Report
from psdesc._cli.options import cluster_options, project_options, refuse_unused
from psdesc._cli.output import reporting
from psdesc._diff.changes import FailOn


@click.command("diff")
@click.argument("old", required=False, type=click.Path(readable=False))
@click.argument("new", required=False, type=click.Path(readable=False))
@click.option(
    "--fail-on",
    type=click.Choice(get_args(FailOn)),
    default="any",
    show_default=True,
    help="The mildest grade of change that is an error.",
)
@click.option(
    "--old-servers", type=click.IntRange(1), metavar="N", help="Number of servers that saved the checkpoint."
)
@cluster_options
@click.option("--against", metavar="GIT_REF", help="Compare the jobs with their baselines at this commit.")
@project_options
@reporting
def command(
    old: str | None,
    new: str | None,
    fail_on: FailOn,
    against: str | None,
    project: str | None,
    jobs: tuple[str, ...],
    **cluster: int | None,
) -> Report:
    """Say what a change will do, and whether checkpoints survive it.

    OLD and NEW are descriptor folders or files, text or binary. Without them, each job of the project
    file is generated and compared with its baseline. Every change is graded: it breaks checkpoints,
    changes behaviour, or has no effect.

    \b
    Examples:
      psdesc diff
      psdesc diff --against origin/main --fail-on checkpoint --format markdown
      psdesc diff deployed/ descriptors/ --old-servers 2 --servers 4
    """
    if old is None:
        from psdesc._api.projects import load_project

        refuse_unused("without OLD and NEW: the project file gives each job's cluster", **cluster)
        return diff_project(load_project(project), jobs, fail_on=fail_on, against=against)
    if new is None:
        raise click.UsageError("Give both OLD and NEW, or neither. To pick a project's job, use --job.")
    refuse_unused("with OLD and NEW", against=against, project=project, jobs=jobs)
    return diff(old, new, fail_on=fail_on, **cluster)
