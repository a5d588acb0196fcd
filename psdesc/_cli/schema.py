from typing import get_args

import click

from psdesc._api.schemas import FileKind, schema_text
from psdesc._cli.output import write


@click.command("schema")
@click.argument("kind", type=click.Choice(get_args(FileKind)))
def command(kind: FileKind) -> None:
    """Print the JSON Schema of the project file or of a strategy, for completion in editors.

    \b
    Examples:
      psdesc schema strategy > .psdesc/strategy.schema.json
    """
    write(schema_text(kind))
