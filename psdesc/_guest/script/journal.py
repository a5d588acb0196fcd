"""What a script tells the host: one JSON event a line, in a file for each role. The host imports this too."""

from __future__ import annotations

import functools
import json
import os
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from psdesc._processes.reporter import role_file

SETTINGS_VARIABLE = "PSDESC_SCRIPT"
SITE_FOLDER = Path(__file__).with_name("site")
_LIBRARY_FILE = re.compile(
    r"^<|-packages[/\\]|/lib(64)?/python3[.\d]*/|\\Lib\\|/python/paddle/|/psdesc/_guest/"
)
"""Source files that are not the user's."""
sleep = time.sleep
"""The real one. A rehearsal shortens the script's."""


class Settings(NamedTuple):
    folder: str
    role: str
    needs: dict[str, bool] | None = None
    """For the `attach` prefix, the arguments of the snapshot. None in a rehearsal."""
    rounds: int = 0
    paths: dict[str, str] | None = None
    """The local stand-in for each path prefix."""

    def environment(self, base: dict[str, str]) -> dict[str, str]:
        """In which Python hooks the script that it runs."""
        path = os.pathsep.join(filter(None, [str(SITE_FOLDER), base.get("PYTHONPATH")]))
        return {**base, "PYTHONPATH": path, SETTINGS_VARIABLE: json.dumps(self)}


@functools.lru_cache(maxsize=None)
def settings() -> Settings:
    return Settings(*json.loads(os.environ[SETTINGS_VARIABLE]))


def append(folder: Path, role: str, kind: str, **fields: Any) -> None:
    line = json.dumps({"kind": kind, "time": time.monotonic(), "pid": os.getpid(), **fields}, default=str)
    with role_file(folder, role, "journal").open("ab", buffering=0) as file:
        file.write(line.encode() + b"\n")


def record(kind: str, **fields: Any) -> None:
    append(Path(settings().folder), settings().role, kind, **fields)


def ask(**fields: Any) -> Any:
    """Wait until the host has dealt with all events so far, and return its answer."""
    file = Path(settings().folder, f"answer-{os.urandom(8).hex()}")
    record("ask", file=file.name, **fields)
    while not file.exists():
        if not file.parent.exists():
            sys.exit("psdesc has ended.")
        sleep(0.01)
    return json.loads(file.read_text())


def answer(folder: Path, event: dict[str, Any], content: object = None) -> None:
    file = folder / Path(event["file"]).name
    file.with_suffix(".part").write_text(json.dumps(content))
    file.with_suffix(".part").rename(file)


class Reader:
    """The host's end of one role's journal."""

    def __init__(self, folder: Path, role: str) -> None:
        self._file, self._read = role_file(folder, role, "journal"), 0

    def new_events(self) -> list[dict[str, Any]]:
        if not self._file.exists():
            return []
        with self._file.open("rb") as file:
            file.seek(self._read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        return list(map(json.loads, lines))


def is_users(file: str) -> bool:
    return not _LIBRARY_FILE.search(file)


def users_place(places: Iterable[tuple[str, int | None]]) -> tuple[str, int | None] | None:
    """The first of `places` that is in a file of the user's."""
    return next(((str(Path(file).absolute()), line) for file, line in places if is_users(file)), None)


def stack() -> list[tuple[str, int | None]]:
    """Innermost first."""
    frame: Any = sys._getframe(1)
    places = []
    while frame:
        places.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return places


def here() -> tuple[str, int | None] | None:
    """The line of the user's that is running."""
    return users_place(stack())
