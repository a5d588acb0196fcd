from pathlib import Path
from typing import Any

import click

from psdesc._api.generate import generate, write_generated
from psdesc._base.findings import Report
from psdesc._cli.options import (
    cluster_options,
    generator_options,
    program_options,
    project_options,
    refuse_unused,
)
from psdesc._cli.output import reporting

_PROJECT_OUTPUT = "generated"


@click.command("generate")
@program_options
@generator_options
@cluster_options
@click.option(
    "--rank", type=click.IntRange(0), default=0, metavar="R", help="Of both the worker and the server."
)
@click.option("--out", type=click.Path(readable=False), metavar="DIR", help="The folder to write.")
@click.option("--binary", is_flag=True, help="Also write each descriptor in binary form.")
@click.option("--data-feed", is_flag=True, help="Also write the DataFeedDesc; needs the order of the slots.")
@click.option("--force", is_flag=True, help="Write despite validation errors.")
@project_options
@reporting
def command(
    program: str | None,
    strategy: str | None,
    out: str | None,
    project: str | None,
    jobs: tuple[str, ...],
    rank: int,
    binary: bool,
    data_feed: bool,
    force: bool,
    **settings: Any,
) -> Report:
    """Write the descriptors that Paddle generates for a program and a strategy.

    Without --program and --strategy, write each job of the project to DIR/JOB (by default, generated/JOB).

    \b
    Examples:
      psdesc generate --program model/ --strategy config.yaml --servers 2 --trainers 2 --out descriptors/
      psdesc generate --job criteo_async
    """
    extras: dict[str, Any] = {"rank": rank, "binary": binary, "data_feed": data_feed}
    if program is None and strategy is None:
        from psdesc._api.projects import for_each_job, generate_job, load_project

        refuse_unused("on a project, whose jobs set it", **settings)
        loaded = load_project(project)
        folder = Path(out) if out else loaded.file.parent / _PROJECT_OUTPUT
        return for_each_job(
            loaded.select(jobs),
            lambda job: write_generated(
                generate_job(job, rank=rank, needs_password=True, binary=binary, data_feed=data_feed),
                folder / job.name,
                force=force,
            ),
        )
    refuse_unused("with --program", project=project, jobs=jobs)
    if program is None or strategy is None or out is None:
        raise click.UsageError("Give all of --program, --strategy and --out, or none of the first two.")
    given = {name: value for name, value in settings.items() if value is not None}
    return generate(program, strategy, out=out, force=force, **extras, **given)
