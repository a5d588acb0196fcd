"""The errors that users see. Each knows its exit code and carries its findings."""

import contextlib
from collections.abc import Iterator

from psdesc._core.findings import NOWHERE, Finding, Location
from psdesc._core.limits import TABLES
from psdesc._core.rules import CANNOT_RUN, OVER_LIMIT


class PsdescError(Exception):
    """The base of every error that psdesc raises on purpose."""

    exit_code = 2

    def __init__(self, *findings: Finding) -> None:
        super().__init__(*findings)
        self.findings = findings

    def __str__(self) -> str:
        return "\n".join(str(finding) for finding in self.findings if finding.severity == "error")


class InputError(PsdescError):
    """An input was read and is wrong."""

    exit_code = 1


class CannotRunError(PsdescError):
    """Nothing was judged: a file, engine or device is missing, or the call is malformed."""


def cannot_run(message: str, at: Location = NOWHERE, *, fix: str | None = None) -> CannotRunError:
    return CannotRunError(CANNOT_RUN.finding(message, at, fix=fix))


def require_posix(what: str) -> None:
    try:
        import fcntl  # noqa: F401
        import resource  # noqa: F401
    except ImportError:
        message = f"{what} starts processes in a way that this system does not have."
        raise cannot_run(
            message, fix="Use Linux; on Windows, WSL 2. The static commands work here."
        ) from None


def too_many_tables(file: str | None) -> InputError:
    return InputError(OVER_LIMIT.finding(f"There are more than {TABLES:,} tables.", Location(file)))


@contextlib.contextmanager
def reporting_paths() -> Iterator[None]:
    """Even asking whether a path exists can be refused: it may lie in a locked folder, or be too long."""
    try:
        yield
    except OSError as error:
        if not isinstance(error.filename, str):
            raise
        raise cannot_run(f"Cannot use this path: {error.strerror}.", Location(error.filename)) from None
