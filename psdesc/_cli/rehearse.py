"""The command that rehearses a launch."""

from typing import Any

import click

import psdesc
from psdesc._cli.options import (
    PATH,
    TAKES_A_COMMAND,
    baseline_options,
    pairs,
    stated,
    timeout_option,
    unisolated_option,
)
from psdesc._cli.output import (
    reporting,
    role_progress,
)
from psdesc._core.arguments import (
    DEFAULT_ROUNDS,
)
from psdesc._core.findings import Report


@click.command(context_settings=TAKES_A_COMMAND)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--servers", type=click.IntRange(1), metavar="N", help="[default: the launcher's, or 1]")
@click.option("--trainers", type=click.IntRange(1), metavar="N", help="[default: the launcher's, or 1]")
@click.option("--out", type=PATH, metavar="DIR", help="Write the descriptors and the program that ran.")
@click.option("--strategy", type=PATH, metavar="FILE", help="A YAML whose settings must reach Paddle.")
@baseline_options
@click.option(
    "--map",
    "paths",
    multiple=True,
    callback=pairs,
    metavar="PREFIX=LOCAL",
    help="A local sample for a remote path; repeatable.",
)
@click.option("--logs", type=PATH, metavar="DIR", help="Keep what each role printed.")
@click.option(
    "--rounds", type=int, metavar="N", help=f"Of each loop that trains. [default: {DEFAULT_ROUNDS}]"
)
@click.option("--all-data", is_flag=True, help="Read all data and checkpoints, however long that takes.")
@timeout_option
@unisolated_option
@reporting
def rehearse(command: tuple[str, ...], **options: Any) -> Report:
    """Run your unchanged fleet script briefly on real Paddle, and judge what it does.

    COMMAND is your whole `fleetrun` line, or what each role runs. It gets only loopback, its training is
    cut short, and what it writes is thrown away.

    \b
    Examples:
      psdesc rehearse -- fleetrun --server_num 2 --trainer_num 2 train.py
      psdesc rehearse --servers 2 --trainers 2 -- python train.py --epochs 100
      psdesc rehearse --strategy config.yaml --out descriptors/ -- sh run.sh
      psdesc rehearse --map hdfs:/data/clicks=samples/ -- python train.py
    """
    with role_progress() as on_progress:
        return psdesc.rehearse(command, on_progress=on_progress, **stated(options))
