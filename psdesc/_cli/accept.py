"""`psdesc accept`"""

import click

from psdesc._api.accept import accept
from psdesc._api.projects import load_project
from psdesc._base.findings import Report
from psdesc._cli.options import project_options
from psdesc._cli.output import reporting


@click.command("accept")
@click.argument("names", nargs=-1, metavar="[JOB]...")
@click.option("--break-checkpoints", is_flag=True, help="Accept changes that break checkpoints, too.")
@click.option("--prune", is_flag=True, help="Remove the baselines that no job uses.")
@project_options
@reporting
def command(
    names: tuple[str, ...], break_checkpoints: bool, prune: bool, project: str | None, jobs: tuple[str, ...]
) -> Report:
    """Make the current descriptors the baselines.

    Generates each JOB, or all, and writes its baseline with the password redacted. Nothing is written if
    any of them has an error, or would break checkpoints without --break-checkpoints.

    \b
    Examples:
      psdesc accept
      psdesc accept criteo_async --break-checkpoints
      psdesc accept --prune
    """
    strict = click.get_current_context().params["strict"]
    return accept(
        load_project(project), names + jobs, break_checkpoints=break_checkpoints, prune=prune, strict=strict
    )
