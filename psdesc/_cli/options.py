"""Options that several commands share. Their names match the library's keyword arguments."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args

import click

from psdesc._core.arguments import DEFAULT_TIMEOUT_S, Device, FailOn, PaddleRecTrainer, given_names
from psdesc._core.schema.messages import TARGETS

TAKES_A_COMMAND = {"allow_interspersed_args": False}
PATH = click.Path(readable=False)
"""The library says what is wrong with a path."""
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
        type=PATH,
        help="A folder with main.pb, a ProgramDesc file, model.py:build, or a PaddleRec folder.",
    ),
    click.option("--loss", multiple=True, metavar="[INDEX:]NAME", help="A loss variable; repeatable."),
    click.option("--slots", callback=_split, metavar="A,B,...", help="The feeds, in the data's order."),
)
trainer_option = click.option(
    "--paddlerec-trainer",
    type=click.Choice(get_args(PaddleRecTrainer)),
    help="Read the strategy as this trainer of PaddleRec's does, and check what it needs.",
)
run_reader_option = click.option(
    "--run-reader", is_flag=True, help="The data is raw: run the strategy's pipe_command on it."
)
whole_data_options = _together(
    click.option("--data", type=PATH, help="MultiSlot text of the job's: a file, a folder, or - for stdin."),
    click.option("--parse-ins-id", is_flag=True, help="Each line starts with an instance id."),
    click.option("--parse-content", is_flag=True, help="Each line has a content before its slots."),
    click.option("--reader", metavar="COMMAND", help="The data is raw: run this shell command on it."),
)
data_options = _together(whole_data_options, run_reader_option)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run the tasks on this Dask cluster, not on this machine's cores."
)
generator_options = _together(
    trainer_option,
    click.option("--strategy", type=PATH, metavar="FILE", help="The strategy YAML."),
    click.option(
        "--target", type=click.Choice(TARGETS), help="The Paddle release to write for. [default: 2.6]"
    ),
    click.option(
        "--as-written", is_flag=True, help="Write what the strategy asks for, even where Paddle would not."
    ),
)
baseline_options = _together(
    click.option("--baseline", type=PATH, metavar="DIR", help="Descriptors to compare the job's with."),
    click.option(
        "--fail-on",
        type=click.Choice(get_args(FailOn)),
        default="any",
        show_default=True,
        help="The mildest change since the baseline that is an error.",
    ),
    click.option("--ignore", multiple=True, metavar="RULE", help="Drop this rule's findings; repeatable."),
)
unisolated_option = click.option(
    "--allow-unisolated",
    is_flag=True,
    help="Rehearse even where the system cannot keep the script from the network and your files.",
)
project_options = _together(
    click.option(
        "--project",
        type=PATH,
        metavar="FILE",
        help="The project file. [default: psdesc.yaml, here or in a folder above]",
    ),
    click.option("--job", "jobs", multiple=True, metavar="NAME", help="Only this job; repeatable."),
)


def refuse_unused(situation: str, **options: object) -> None:
    """Options that would be ignored in `situation` are a usage error."""
    for name in given_names(**options):
        raise click.UsageError(
            f"--{name.replace('_', '-').replace('jobs', 'job')} has no effect {situation}."
        )


device_option = click.option(
    "--device",
    type=click.Choice(get_args(Device)),
    default="auto",
    show_default=True,
    help="`auto` takes CUDA where there is one.",
)


timeout_option = click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    help=f"The deadline of a run. [default: {DEFAULT_TIMEOUT_S:g}]",
)


def stated(options: Mapping[str, Any]) -> dict[str, Any]:
    """The others are left to the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}


def pairs(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """The callback of a repeatable NAME=VALUE."""
    if not all(all(text.partition("=")[:2]) for text in texts):
        raise click.BadParameter(f"Write it as {option.metavar}.")
    return {name.strip(): value for name, _, value in (text.partition("=") for text in texts)}


def words(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[str, ...]:
    """The callback of a command line."""
    import shlex

    try:
        return tuple(shlex.split(text or ""))
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None
