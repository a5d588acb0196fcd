"""The command that starts a project."""

from typing import Any, get_args

import click

import psdesc
from psdesc._cli.options import (
    PATH,
    cluster_options,
    program_options,
    refuse_unused,
    stated,
    words,
)
from psdesc._cli.output import (
    reporting,
)
from psdesc._core.catalog.tables import Dialect, Mode
from psdesc._core.findings import Report


@click.command()
@click.argument("folder", default=".", type=PATH)
@click.option(
    "--dialect", type=click.Choice(get_args(Dialect)), help="Of the new strategy. [default: one_ps]"
)
@click.option(
    "--mode", type=click.Choice(get_args(Mode)), help="Of the new one-PS strategy. [default: async]"
)
@program_options
@click.option("--command", callback=words, help="In place of a program: what each role runs, in FOLDER.")
@click.option("--strategy", type=PATH, metavar="FILE", help="A strategy YAML to adopt.")
@cluster_options
@click.option("--github-workflow", is_flag=True, help="Also write a GitHub Actions workflow.")
@click.option("--gitlab-ci", is_flag=True, help="Also write a GitLab CI job, with a code-quality report.")
@click.option("--dockerfile", is_flag=True, help="Also write a Dockerfile that has psdesc and Paddle.")
@reporting
def init(folder: str, **options: Any) -> Report:
    """Start a project: with an example model, or around a program that you have. Overwrites nothing.

    The files for CI go to the root of the git repository, and can be added to a project that exists.

    \b
    Examples:
      psdesc init
      psdesc init --command "python train.py --epochs 100"
      psdesc init --dialect pslib --github-workflow
      psdesc init --program model/ --strategy config.yaml --servers 8 --trainers 16
    """
    if options["strategy"]:
        refuse_unused("with --strategy, which sets it", dialect=options["dialect"], mode=options["mode"])
    if not options["program"] and not options["command"]:
        refuse_unused("without --program", **{name: options[name] for name in ("strategy", "loss", "slots")})
    return psdesc.init(folder, **stated(options))
