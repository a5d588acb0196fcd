"""`psdesc validate`"""

from typing import Any

import click

from psdesc._api.validate import validate, validate_project
from psdesc._base.findings import Report
from psdesc._cli.options import cluster_options, program_options, project_options, refuse_unused
from psdesc._cli.output import reporting


@click.command("validate")
@click.argument("paths", nargs=-1, type=click.Path(readable=False), metavar="[PATH]...")
@program_options
@cluster_options
@click.option(
    "--checkpoint",
    type=click.Path(readable=False),
    metavar="DIR",
    help="A saved model that the job is to load.",
)
@click.option(
    "--data", type=click.Path(readable=False), metavar="FILE", help="MultiSlot text that the job is to read."
)
@project_options
@reporting
def command(
    paths: tuple[str, ...], checkpoint: str | None, project: str | None, jobs: tuple[str, ...], **options: Any
) -> Report:
    """Find what Paddle would crash on, hang on or train wrong with.

    Each PATH is a descriptor folder or a strategy YAML; descriptor files that are named together are one
    job. Without a PATH, the jobs of the project file are generated in memory and validated.

    \b
    Examples:
      psdesc validate descriptors/ --program model/ --servers 2 --trainers 4
      psdesc validate server.prototxt worker.prototxt --checkpoint output/20/
      psdesc validate descriptors/ --program model/ --slots click,C1,C2 --data part-0.txt
      psdesc validate configs/*.yaml
    """
    if not paths:
        from psdesc._api.projects import load_project

        refuse_unused("without a PATH: the project file describes each job", **options)
        return validate_project(load_project(project), jobs, checkpoint=checkpoint)
    refuse_unused("with a PATH", project=project, jobs=jobs)
    return validate(paths, checkpoint=checkpoint, **options)
