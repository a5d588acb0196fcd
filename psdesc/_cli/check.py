from functools import partial
from typing import Any, get_args

import click

from psdesc._api.check import check
from psdesc._api.projects import load_project
from psdesc._base.findings import Report
from psdesc._cli.options import project_options, refuse_unused
from psdesc._cli.output import reporting
from psdesc._diff.changes import FailOn
from psdesc._smoke.choices import Device, Engine


@click.command("check")
@click.argument("names", nargs=-1, metavar="[JOB]...")
@click.option("--no-smoke", is_flag=True, help="Stop after the diff.")
@click.option(
    "--engine", type=click.Choice(get_args(Engine)), help="What the smoke runs train on. [default: torch]"
)
@click.option("--device", type=click.Choice(get_args(Device)), help="Of the smoke runs. [default: auto]")
@click.option(
    "--fail-on",
    type=click.Choice(get_args(FailOn)),
    default="any",
    show_default=True,
    help="The mildest change since the baseline that is an error.",
)
@project_options
@reporting
def command(
    names: tuple[str, ...],
    jobs: tuple[str, ...],
    project: str | None,
    no_smoke: bool,
    fail_on: FailOn,
    **smoke: Any,
) -> Report:
    """Generate, validate, diff and smoke-train every job of the project. Never writes a baseline.

    \b
    Examples:
      psdesc check
      psdesc check criteo_async --no-smoke --format github
    """
    loaded = load_project(project)
    if no_smoke:
        refuse_unused("with --no-smoke", **smoke)
        return check(loaded, names + jobs, fail_on=fail_on, smoke=None)
    from psdesc._api.smoke import smoke_job
    from psdesc._cli.progress import progress_bar
    from psdesc._smoke.torch_engine.run import one_launcher

    given = {name: value for name, value in smoke.items() if value}
    with progress_bar() as on_progress, one_launcher():
        return check(
            loaded, names + jobs, fail_on=fail_on, smoke=partial(smoke_job, on_progress=on_progress, **given)
        )
