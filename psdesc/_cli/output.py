"""What a command prints: progress on stderr, then the report on stdout. And its exit code."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

import click

import psdesc
from psdesc._cli.report.formats import DESCRIBE_RULES, FORMATS, render
from psdesc._cli.report.outcome import Outcome
from psdesc._core.errors import CannotRunError, PsdescError, cannot_run, reporting_paths
from psdesc._core.findings import Report
from psdesc._core.rules import CANNOT_RUN

_ANSWER = "psdesc.answer"
_OUT_OF_MEMORY = Report(
    findings=(CANNOT_RUN.finding("psdesc ran out of memory.", fix="Check the inputs' sizes, or allow more."),)
)


def show(text: str) -> None:
    """In a terminal, print `text` in place of the closing line. Other formats carry the report's details."""
    click.get_current_context().meta[_ANSWER].append(text)


def reporting(run: Callable[..., Report]) -> Callable[..., None]:
    """Make a command of a function that returns a `Report`; adds `--format` and `--strict`."""

    @click.option(
        "--format",
        "output_format",
        type=click.Choice(list(FORMATS)),
        default="text",
        metavar="FORMAT",
        help=f"Of the report on stdout: {', '.join(FORMATS)}. [default: text]",
    )
    @click.option("--strict", is_flag=True, help="Fail on warnings too.")
    @functools.wraps(run)
    def command(output_format: str, strict: bool, **arguments: Any) -> None:
        context = click.get_current_context()
        answer: list[str] = context.meta.setdefault(_ANSWER, [])
        try:
            _require_current_folder()
            with reporting_paths():
                report, code = run(**arguments), 0
        except PsdescError as error:
            report, code = Report(findings=error.findings), error.exit_code
        except MemoryError:
            report, code = _OUT_OF_MEMORY, CannotRunError.exit_code
        if answer and output_format == "text":
            _print_text("\n\n".join(answer) + "\n")
            if not report.findings:
                return
        name = context.info_name or ""
        _finish(Outcome(command=name, report=report, strict=strict, least_exit_code=code), output_format)

    return command


def report_usage_error(error: click.UsageError, command: str, arguments: Sequence[str]) -> None:
    """If `arguments` ask for a report that a program reads, give it one and exit."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    asked = [value for flag, value in pairwise(words) if flag == "--format"]
    if asked and asked[-1] in FORMATS and asked[-1] != "text":
        error.show()
        finding = CANNOT_RUN.finding(error.format_message(), fix=f"See `psdesc {command} --help`.")
        _finish(Outcome(command=command, report=Report(findings=(finding,))), asked[-1])


def _finish(outcome: Outcome, output_format: str) -> NoReturn:
    if output_format in DESCRIBE_RULES:
        outcome = replace(outcome, rules=psdesc.all_rules())
    text = render(outcome, output_format)
    if output_format == "text":
        _print_text(text)
    else:
        # These are UTF-8 whatever the locale.
        write(text.encode())
    if output_format == "gitlab":  # it goes to a file, and the job's log would not say why it failed
        click.echo(render(outcome, "text"), nl=False, err=True)
    sys.exit(outcome.exit_code)


def _print_text(text: str) -> None:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    write(_encodable(text), color=False if plain else None)


def write(output: str | bytes, *, color: bool | None = None) -> None:
    """Stdout may be a file on a full disk. A reader that has gone away is left to click."""
    try:
        click.echo(output, nl=False, color=color)
    except BrokenPipeError:
        raise
    except OSError as error:
        # What is left in the buffer would fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        click.echo(f"psdesc cannot write its output: {error.strerror}.", err=True)
        sys.exit(CannotRunError.exit_code)


def _require_current_folder() -> None:
    try:
        Path.cwd()
    except FileNotFoundError:
        raise cannot_run("The current folder no longer exists.", fix="Enter it again with `cd`.") from None


def _encodable(text: str) -> str:
    """`text` with a stand-in for each character that the terminal's encoding lacks."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        from psdesc._cli.report.smoke import BLOCKS

        text = text.translate(str.maketrans(BLOCKS, " __..::##"))
        return text.encode(encoding, "backslashreplace").decode(encoding)
    return text


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    """Yields the `on_progress` to pass on. The bar is gone when the report is printed."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda phase, done, total: bar.update(task, description=phase, completed=done, total=total)


@contextlib.contextmanager
def role_progress() -> Iterator[Callable[[str, str], None]]:
    """A line for each role in a terminal. In a log, a line for each phase that a role enters anew."""
    if not sys.stderr.isatty():
        yield functools.cache(lambda role, phase: click.echo(f"{role}: {phase}", err=True))
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task_of = functools.cache(lambda role: bar.add_task(role, total=None))
        yield lambda role, phase: bar.update(task_of(role), description=f"{role}: {phase}")


def show_aside(command: str, report: Report) -> None:
    """On stderr, where stdout is another program's."""
    click.echo(render(Outcome(command=command, report=report), "text"), nl=False, err=True)
