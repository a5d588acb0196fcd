"""A hooked script's end of the channel, and its place in the user's code. The host imports this too."""

from __future__ import annotations

import functools
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from psdesc._processes import events

SETTINGS_VARIABLE = "PSDESC_SCRIPT"
SITE_FOLDER = Path(__file__).with_name("site")
_LIBRARY_FILE = re.compile(
    r"^<|-packages[/\\]|/lib(64)?/python3[.\d]*/|\\Lib\\|/python/paddle/|/psdesc/_guest/"
)
"""Source files that are not the user's."""
OLD_LAUNCHER = "paddle.distributed.fleet.launch"
_LAUNCHERS = ("fleetrun", "paddle.distributed.launch", OLD_LAUNCHER)
_POLL_S = 0.05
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
    shape: Sequence[int] = ()
    """The servers and trainers that trainer 0 is told of; see `shape.py`."""
    listing_s: float = 0
    """If not 0, nothing is trained, read or saved, and for so long loops go on while they list new files."""
    all_data: bool = False

    def environment(self, base: dict[str, str]) -> dict[str, str]:
        """In which Python hooks the script that it runs."""
        path = os.pathsep.join(filter(None, [str(SITE_FOLDER), base.get("PYTHONPATH")]))
        return {**base, "PYTHONPATH": path, SETTINGS_VARIABLE: json.dumps(self)}


@functools.lru_cache(maxsize=None)
def settings() -> Settings:
    return Settings(*json.loads(os.environ[SETTINGS_VARIABLE]))


def record(kind: str, **fields: Any) -> None:
    events.emit(Path(settings().folder), settings().role, kind, **fields)


def kept(content: Any) -> str:
    """The name of a JSON file in the run's folder, for what is too large to repeat in events."""
    text = json.dumps(content)
    file = Path(settings().folder, f"kept-{os.getpid()}-{hash(text):x}.json")
    if not file.exists():
        file.write_text(text)
    return file.name


def kept_surroundings() -> str:
    """What a process that the script starts now would inherit: `python`, `cwd` and `environment`."""
    environment = {k: v for k, v in os.environ.items() if k not in (SETTINGS_VARIABLE, "PYTHONUNBUFFERED")}
    return kept({"python": sys.executable, "cwd": str(Path.cwd()), "environment": environment})


def ask(**fields: Any) -> Any:
    """Wait until the host has dealt with all events so far, and return its reply."""
    return events.ask(Path(settings().folder), settings().role, **fields)


def clock() -> float:
    """A rehearsal's seconds so far, without those spent waiting for a core."""
    return events.clock(Path(settings().folder))


def wait(seconds: float, until: Callable[[], bool] = lambda: False) -> None:
    """For so long by `clock`, or `until` that holds."""
    end = clock() + seconds
    while not until() and clock() < end:
        sleep(_POLL_S)


def launcher_named(word: str) -> str | None:
    """The launcher of Paddle's that a word of a command names, as a program or as a module."""
    name = word[2:] if word.startswith("-m") else Path(word).name
    return name if name in _LAUNCHERS else None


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
