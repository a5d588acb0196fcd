"""Options that several commands share. Their names match the library's keyword arguments."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from psdesc._schema.messages import TARGETS

Command = TypeVar("Command", bound=Callable[..., Any])


def _together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _split(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[str, ...]:
    return tuple(name for part in (text or "").split(",") if (name := part.strip()))


cluster_options = _together(
    click.option("--servers", type=click.IntRange(1), metavar="N", help="Number of servers."),
    click.option("--trainers", type=click.IntRange(1), metavar="N", help="Number of trainers."),
    click.option("--heter-trainers", type=click.IntRange(0), metavar="N", help="Number of heter trainers."),
)
program_options = _together(
    click.option(
        "--program",
        type=click.Path(readable=False),
        help="A folder with main.pb, a ProgramDesc file, model.py:build, or a PaddleRec folder.",
    ),
    click.option("--loss", multiple=True, metavar="[INDEX:]NAME", help="A loss variable; repeatable."),
    click.option("--slots", callback=_split, metavar="A,B,...", help="The feeds, in the data's order."),
)
generator_options = _together(
    click.option("--strategy", type=click.Path(readable=False), metavar="FILE", help="The strategy YAML."),
    click.option(
        "--target", type=click.Choice(TARGETS), help="The Paddle release to write for. [default: 2.6]"
    ),
    click.option(
        "--as-written", is_flag=True, help="Write what the strategy asks for, even where Paddle would not."
    ),
)
project_options = _together(
    click.option(
        "--project",
        type=click.Path(readable=False),
        metavar="FILE",
        help="The project file. [default: psdesc.yaml, here or in a folder above]",
    ),
    click.option("--job", "jobs", multiple=True, metavar="NAME", help="Only this job; repeatable."),
)


def refuse_unused(situation: str, **options: object) -> None:
    """Options that would be ignored in `situation` are a usage error."""
    for name, value in options.items():
        if value is not None and value is not False and value != ():
            raise click.UsageError(
                f"--{name.replace('_', '-').replace('jobs', 'job')} has no effect {situation}."
            )
