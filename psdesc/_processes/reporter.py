"""What the process of a role can tell its supervisor."""

from __future__ import annotations

import json
import os
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from psdesc._core.findings import Location

EVENTS_VARIABLE = "PSDESC_EVENTS_FD"
_LONGEST_TEXT = 600
"""Keeps an event within one atomic write to the pipe that all roles share."""
_STATUS_BYTES = 120
WORKING, WAITING = b"w", b"."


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


def emit(pipe: int | None, event: str, **fields: Any) -> None:
    if pipe is not None:
        os.write(pipe, json.dumps({"event": event, **fields}).encode() + b"\n")


def role_file(folder: Path, role: str, kind: str) -> Path:
    """`kind` is `log`, `status` or `result`."""
    return folder / f"{role.replace(' ', '-')}.{kind}"


def read_status(folder: Path, role: str) -> tuple[str, bool]:
    """A role's phase, and whether it is waiting for another process."""
    try:
        status = role_file(folder, role, "status").read_bytes()
    except OSError:
        status = b""
    return status[1:].decode(errors="replace").strip() or "starting", status[:1] == WAITING


class Reporter:
    """The status lies in a file, so that it can still be read when the process is dead or stuck."""

    def __init__(self, role: str, folder: Path, pipe: int | None = None) -> None:
        """A role that runs alone has no `pipe`: its supervisor just waits for the process."""
        self.role, self.folder, self._pipe = role, folder, pipe
        self._status = os.open(role_file(folder, role, "status"), os.O_WRONLY | os.O_CREAT, 0o600)
        self.current_phase = ""
        self.phase("starting")

    def phase(self, name: str) -> None:
        """`name` completes "failed while ...", as "training" does."""
        if name != self.current_phase:
            self.current_phase = name
            self._write_status(WORKING + name.encode().ljust(_STATUS_BYTES))

    def waiting(self, for_others: bool) -> None:
        self._write_status(WAITING if for_others else WORKING)

    def _write_status(self, start: bytes) -> None:
        os.lseek(self._status, 0, os.SEEK_SET)
        os.write(self._status, start)

    def progress(self, done: int, total: int) -> None:
        emit(self._pipe, "progress", phase=self.current_phase[:_LONGEST_TEXT], done=done, total=total)

    def finish(self, event: str, result: object) -> None:
        role_file(self.folder, self.role, "result").write_text(json.dumps([event, result]))
        self.waiting(True)
        emit(self._pipe, "finished", role=self.role)


def play(run_role: Callable[[Reporter], object], reporter: Reporter) -> None:
    """Run a role, and report how it ended. Its result must be JSON-ready."""
    try:
        reporter.finish("done", run_role(reporter))
    except RoleError as error:
        reporter.finish("failed", {**vars(error), "kind": type(error).__name__})
    except Exception as error:
        if hasattr(error, "findings") and hasattr(error, "exit_code"):  # a PsdescError, which needs 3.10
            findings = [asdict(finding) for finding in error.findings]
            reporter.finish("refused", {"findings": findings, "exit_code": error.exit_code})
            return
        traceback.print_exc()
        first_line = next(iter(str(error).strip().splitlines()), "")[:300].rstrip(".")
        cause = f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
        reporter.finish("failed", {**vars(RoleError(cause)), "kind": RoleError.__name__})
