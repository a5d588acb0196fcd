from typing import Any

import click

from psdesc._api.explain import explain_plan
from psdesc._api.generate import plan_for
from psdesc._api.projects import load_project, plan_job
from psdesc._api.rules import all_rules
from psdesc._base.errors import PsdescError, cannot_run
from psdesc._base.findings import Report
from psdesc._base.wording import suggest
from psdesc._cli.options import (
    cluster_options,
    generator_options,
    program_options,
    project_options,
    refuse_unused,
)
from psdesc._cli.output import reporting, show
from psdesc._report.explanation import describe_job, describe_rule


@click.command("explain")
@click.argument("name", required=False, metavar="[RULE | JOB]")
@program_options
@generator_options
@cluster_options
@click.option(
    "--keys",
    type=click.IntRange(0, 2**64),
    metavar="N",
    help="Distinct ids in each sparse table, for the memory figures. [default: its declared rows]",
)
@project_options
@reporting
def command(
    name: str | None,
    program: str | None,
    strategy: str | None,
    keys: int | None,
    project: str | None,
    jobs: tuple[str, ...],
    **settings: Any,
) -> Report:
    """Show a job's effective configuration, or describe a rule.

    For each table: its parameters, the optimizer that is really applied, its memory, and whether each value
    was written, derived or a default.

    \b
    Examples:
      psdesc explain criteo_async --keys 500000000
      psdesc explain --program model/ --strategy config.yaml --servers 8
      psdesc explain rule-replaced
    """
    if program or strategy:
        refuse_unused("with --program", project=project, jobs=jobs)
        if not program or not strategy or name:
            raise click.UsageError("Give --program and --strategy together, and no job or rule with them.")
        given = {option: value for option, value in settings.items() if value is not None}
        report = explain_plan(plan_for(program, strategy, **given), keys=keys)
        show(describe_job(None, report.details))
        return report
    refuse_unused("without --program and --strategy", **settings)
    if name and name in all_rules():
        show(describe_rule(all_rules()[name]))
        return Report(details={"rule": all_rules()[name]._asdict()})
    if name:
        _refuse_unknown(name, project)
    details = {}
    for job in load_project(project).select(jobs + ((name,) if name else ())):
        details[job.name] = dict(explain_plan(plan_job(job), keys=keys).details)
        show(describe_job(job.name, details[job.name]))
    return Report(details={"jobs": details})


def _refuse_unknown(name: str, project: str | None) -> None:
    try:
        names = [job.name for job in load_project(project).jobs]
    except PsdescError as error:
        if error.exit_code == 1 or project:
            raise
        names = []
    if name not in names:
        raise cannot_run(f"There is no rule or job `{name}`.", fix=suggest(name, [*names, *all_rules()]))
