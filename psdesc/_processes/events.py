"""The channel between a run's processes and their supervisor: one file, with a JSON event on each line.

It is a file because a user's wrapper need not pass a pipe on. Replies and the run's clock lie beside it.
"""

from __future__ import annotations

import contextlib
import json
import os
import struct
import sys
import time
from collections.abc import Callable
from pathlib import Path
from time import sleep  # a rehearsal replaces `time.sleep`
from typing import Any

_EVENTS_FILE, _CLOCK_FILE = "events", "clock"
_SECONDS = struct.Struct("d")
_REPLY_POLL_S = 0.02


def role_file(folder: Path, role: str, kind: str) -> Path:
    """`kind` is the suffix, such as `log`."""
    return folder / f"{role.replace(' ', '-')}.{kind}"


def emit(folder: Path, role: str, kind: str, **fields: Any) -> None:
    event = {"kind": kind, "role": role, "time": time.monotonic(), "pid": os.getpid(), **fields}
    # One write, so that no other comes between. The first newline ends what a killed writer left.
    with (folder / _EVENTS_FILE).open("ab", buffering=0) as file:
        file.write(f"\n{json.dumps(event, default=str)}\n".encode())


def ask(folder: Path, role: str, *, is_supervised: Callable[[], bool] = lambda: True, **fields: Any) -> Any:
    """The supervisor's reply, which comes once it has dealt with all events so far."""
    file = folder / f"reply-{os.urandom(8).hex()}"
    emit(folder, role, "ask", reply_file=file.name, **fields)
    while not file.exists():
        if not (folder.exists() and is_supervised()):
            sys.exit("psdesc has ended.")
        sleep(_REPLY_POLL_S)
    reply = json.loads(file.read_text())
    file.unlink()
    return reply


def clock(folder: Path) -> float:
    """The run's seconds so far, without those spent waiting for a core. Time every wait for a peer by it."""
    return float(_SECONDS.unpack((folder / _CLOCK_FILE).read_bytes())[0])


class Channel:
    """The supervisor's end. It starts empty, also where an earlier run used the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._offset = folder, 0
        (folder / _EVENTS_FILE).write_bytes(b"")
        (folder / _CLOCK_FILE).write_bytes(_SECONDS.pack(0))

    def new_events(self) -> list[dict[str, Any]]:
        """In the order of their writing. One that is still being written comes with a later call."""
        try:
            with (self._folder / _EVENTS_FILE).open("rb") as file:
                file.seek(self._offset)
                whole, newline, _ = file.read().rpartition(b"\n")
        except FileNotFoundError:  # a real launch can outlast the temporary folder
            return []
        self._offset += len(whole + newline)
        events = []
        for line in filter(None, whole.split(b"\n")):
            with contextlib.suppress(ValueError):  # its writer was killed halfway
                events.append(json.loads(line))
        return events

    def reply(self, question: dict[str, Any], content: object) -> None:
        file = self._folder / Path(question["reply_file"]).name
        file.with_suffix(".part").write_text(json.dumps(content))
        file.with_suffix(".part").rename(file)

    def set_clock(self, seconds: float) -> None:
        with contextlib.suppress(FileNotFoundError), (self._folder / _CLOCK_FILE).open("r+b") as file:
            file.write(_SECONDS.pack(seconds))
