from typing import Any

import click

from psdesc._api.export import export
from psdesc._base.findings import Report
from psdesc._cli.options import program_options
from psdesc._cli.output import reporting


@click.command("export")
@program_options
@click.option(
    "--strategy",
    type=click.Path(readable=False),
    metavar="FILE",
    help="The config that a PaddleRec model is built from. [default: its config.yaml]",
)
@click.option(
    "--out", required=True, type=click.Path(readable=False), metavar="DIR", help="The folder to write."
)
@click.option(
    "--paddle-python",
    metavar="PYTHON",
    help="The interpreter that has Paddle. [default: $PSDESC_PADDLE_PYTHON, or this one]",
)
@reporting
def command(program: str | None, out: str, **options: Any) -> Report:
    """Save a PaddleRec model as a program, so that CI needs no Paddle.

    This runs the model's code. To save a program from your own script, call psdesc.export there.

    \b
    Examples:
      psdesc export --program models/rank/dnn --strategy models/rank/dnn/config.yaml --out programs/dnn
      psdesc export --program models/rank/dnn --out programs/dnn --paddle-python .venv-paddle/bin/python
    """
    if program is None:
        raise click.UsageError("Missing option '--program'.")
    return export(program, out, **options)
