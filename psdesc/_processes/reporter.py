"""What the process of a role can tell its supervisor."""

from __future__ import annotations

import json
import os
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from psdesc._processes.events import clock, emit
from psdesc._processes.events import role_file as role_file

if TYPE_CHECKING:
    from psdesc._core.findings import Location

_WORKING, _WAITING = b"w", b"."


class RoleError(Exception):
    """This process cannot go on with these descriptors."""

    def __init__(
        self, cause: str, at: Location | None = None, *, table: str | None = None, fix: str | None = None
    ) -> None:
        super().__init__(cause)
        self.cause, self.at, self.table, self.fix = cause, at, table, fix


class EndlessWaitError(RoleError):
    """This process knows that it would wait for ever."""


class LostContactError(RoleError):
    """A peer went away, so another process is most likely to blame."""


class Reporter:
    """A role's end of the channel."""

    def __init__(self, role: str, folder: Path) -> None:
        self.role, self.folder = role, folder
        self._waiting = os.open(role_file(folder, role, "waiting"), os.O_WRONLY | os.O_CREAT, 0o600)
        self.current_phase = "starting"

    def emit(self, kind: str, **fields: Any) -> None:
        emit(self.folder, self.role, kind, **fields)

    def phase(self, name: str) -> None:
        """`name` completes "failed while ...", as "training" does."""
        if name != self.current_phase:
            self.current_phase = name
            self.waiting(False)
            self.emit("phase", name=name)

    def progress(self, done: int, total: int) -> None:
        self.emit("progress", done=done, total=total)

    def waiting(self, for_others: bool) -> None:
        """This changes thousands of times a second, so it is one byte in a file, and no event."""
        os.lseek(self._waiting, 0, os.SEEK_SET)
        os.write(self._waiting, _WAITING if for_others else _WORKING)

    def clock(self) -> float:
        """In place of `time.monotonic`, for a wait whose end decides a verdict. Load does not advance it."""
        return clock(self.folder)


def is_waiting(folder: Path, role: str) -> bool:
    """Whether the role last said that it waits for another process."""
    file = role_file(folder, role, "waiting")
    return file.exists() and file.read_bytes() == _WAITING


def play(run_role: Callable[[Reporter], object], reporter: Reporter) -> None:
    """Run a role, and report how it ended. Its result must be JSON-ready."""
    try:
        # The channel would write what JSON cannot hold as text, and a wrong result must be an error.
        reporter.emit("done", result=json.loads(json.dumps(run_role(reporter))))
    except RoleError as error:
        reporter.emit("failed", **vars(error), error=type(error).__name__)
    except Exception as error:
        if hasattr(error, "findings") and hasattr(error, "exit_code"):  # a PsdescError, which needs 3.10
            findings = [asdict(finding) for finding in error.findings]
            reporter.emit("refused", findings=findings, exit_code=error.exit_code)
            return
        traceback.print_exc()
        first_line = next(iter(str(error).strip().splitlines()), "")[:300].rstrip(".")
        cause = f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
        reporter.emit("failed", **vars(RoleError(cause)), error=RoleError.__name__)
