"""What a server or trainer process can tell its supervisor."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from psdesc._base.findings import Location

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


def emit(pipe: int, event: str, **fields: Any) -> None:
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

    def __init__(self, role: str, folder: Path, pipe: int) -> None:
        self.role, self.folder, self._pipe = role, folder, pipe
        self._status = os.open(role_file(folder, role, "status"), os.O_WRONLY | os.O_CREAT, 0o600)
        self.current_phase = ""
        self.phase("starting")

    def phase(self, name: str) -> None:
        """`name` completes "failed while ...", as "training" does."""
        if name != self.current_phase:
            self.current_phase = name
            os.pwrite(self._status, WORKING + name.encode().ljust(_STATUS_BYTES), 0)

    def waiting(self, for_others: bool) -> None:
        os.pwrite(self._status, WAITING if for_others else WORKING, 0)

    def progress(self, done: int, total: int) -> None:
        emit(self._pipe, "progress", phase=self.current_phase[:_LONGEST_TEXT], done=done, total=total)

    def finish(self, event: str, result: object) -> None:
        role_file(self.folder, self.role, "result").write_text(json.dumps(result))
        self.waiting(True)
        emit(self._pipe, event, role=self.role)
