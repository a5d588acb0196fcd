"""The command that stands in front of a real launch."""

import sys
from typing import Any

import click

import psdesc
from psdesc._cli.options import (
    PATH,
    TAKES_A_COMMAND,
    baseline_options,
)
from psdesc._cli.output import (
    show_aside,
)
from psdesc._core.errors import PsdescError
from psdesc._core.findings import Report


@click.command(context_settings=TAKES_A_COMMAND)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--descriptors", type=PATH, metavar="DIR", help="Run these in place of Paddle's own.")
@click.option(
    "--as-written", is_flag=True, help="Run what the strategy asks for, even where Paddle would not."
)
@baseline_options
def attach(command: tuple[str, ...], **options: Any) -> None:
    """Put this before the command of a role in a real launch, and its job is validated before it starts.

    On an error the role does not start. Findings go to stderr, and the exit code is the command's.

    \b
    Examples:
      psdesc attach --baseline baselines/ctr -- python train.py
    """
    try:
        sys.exit(
            psdesc.attach_command(command, on_report=lambda report: show_aside("attach", report), **options)
        )
    except PsdescError as error:
        show_aside("attach", Report(findings=error.findings))
        sys.exit(error.exit_code)
