"""The command line: argument parsing, and nothing else."""

import importlib

import click

from psdesc import __version__
from psdesc._base.wording import suggest

# Each is the `command` of the module of that name, imported only when it is used.
COMMANDS = (
    "init",
    "generate",
    "validate",
    "diff",
    "accept",
    "smoke",
    "check",
    "explain",
    "export",
    "doctor",
    "schema",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"There is no command `{cmd_name}`. {suggest(cmd_name, COMMANDS)}")
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        arguments = list(ctx.args)
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if ctx.invoked_subcommand:
                from psdesc._cli.output import report_usage_error

                report_usage_error(error, ctx.invoked_subcommand, arguments)
            raise


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="psdesc %(version)s")
def cli() -> None:
    """Generate, validate, diff and smoke-train Paddle parameter-server descriptors.

    Exit codes: 0 passed, 1 an error was found, 2 could not run.

    \b
    Examples:
      psdesc init && psdesc accept && psdesc check
      psdesc generate --program model/ --strategy config.yaml --out descriptors/
      psdesc validate descriptors/ --program model/
    """
