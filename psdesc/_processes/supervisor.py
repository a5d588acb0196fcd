"""The one loop that follows a run to its ending, for both engines, `rehearse`, `attach` and `export`."""

import contextlib
import math
import os
import signal
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from psdesc._core.errors import cannot_run
from psdesc._core.findings import Finding
from psdesc._core.limits import MIB
from psdesc._core.logins import output_without_logins
from psdesc._processes.events import Channel, role_file

Event = dict[str, Any]
"""It has a `kind`, and the `role` that it is about."""

_LOOK_S = 0.2
_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.005, 0.05


class Ending(NamedTuple):
    how: Literal["finished", "failed", "stopped", "refused", "gone", "idle", "deadline"]
    """`stopped`: psdesc ended a loop that it could not cut. `refused`: the command cannot be run so.
    The last three are the supervisor's: the process that it started has ended, nothing works, or time is up.
    """
    role: str | None = None


class ClusterError(Exception):
    """The run was judged by its failure."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding
        self.device: str | None = None
        """The one that the roles had chosen, where the engine chooses."""


class Run:
    """The events and logs of some roles. A subclass says what they mean. Make it before its processes."""

    stall_s: float | None = None
    """How long its processes may all be idle. With None they are not watched, and the run has no clock."""

    def __init__(self, folder: Path, roles: Sequence[str]) -> None:
        self.folder, self.roles = folder, roles
        self.ending: Ending | None = None
        self.idle_s = 0.0
        """By the run's clock, since anything last worked or made progress."""
        self._by_kind: dict[str, list[Event]] = {}
        try:
            self.channel = Channel(folder)
        except OSError as error:
            raise cannot_run(f"Cannot write to the temporary folder: {error.strerror}.") from None

    def all(self, kind: str, role: str | None = None, **fields: object) -> list[Event]:
        wanted = {**fields, **({"role": role} if role else {})}
        return [e for e in self._by_kind.get(kind, ()) if all(e.get(k) == v for k, v in wanted.items())]

    def first(self, kind: str, role: str | None = None, **fields: object) -> Event | None:
        return next(iter(self.all(kind, role, **fields)), None)

    def log(self, role: str) -> str:
        """The end of what the role printed."""
        return end_of(role_file(self.folder, role, "log"))

    def take(self, event: Event) -> None:
        self._by_kind.setdefault(event["kind"], []).append(event)

    def reply(self, question: Event) -> object:
        """To a process that waits in `ask`. It must be JSON-ready."""
        return None

    def polling(self) -> Collection[str]:
        """The roles whose events and work are only those of waiting."""
        return ()

    def ending_so_far(self) -> Ending | None:
        """What the events and logs add up to, or None if the run goes on."""
        return None

    def grace_s(self, ending: Ending) -> float:
        """How long to look on, by the run's clock: a crash is slower to show than what it causes."""
        return 0

    def is_stalled(self) -> bool:
        return self.stall_s is not None and self.idle_s > self.stall_s


def supervise(run: Run, pid: int, is_running: Callable[[], bool], deadline: float = math.inf) -> Ending:
    """Follow the process `pid` and its descendants, and set `run.ending`. It stops none of them.

    Only the `deadline`, a `time.monotonic()`, is by the wall's clock. So load can delay a verdict, or leave
    the run without one, but cannot change it.
    """
    activity = None
    if run.stall_s is not None:
        from psdesc._processes.activity import Activity  # a system without POSIX may not load psutil

        activity = Activity(pid)
    looked_at = heard_at = time.monotonic()
    clock_s = ended_s = 0.0
    while True:
        running, now = is_running(), time.monotonic()  # before the events, so that none is missed
        events = run.channel.new_events()
        for event in events:
            if event["kind"] != "progress":  # nothing waits on that, so it is no reason to look sooner
                heard_at = now
            run.take(event)
            if event["kind"] == "ask":
                run.channel.reply(event, run.reply(event))
            if activity and event["role"] not in run.polling():
                activity.note_work()
        is_due = now > looked_at + _LOOK_S
        if is_due and activity:
            activity.look(run.polling())
            run.channel.set_clock(clock_s := activity.clock_s)
        if is_due:
            looked_at = time.monotonic()
        if events or is_due or not running:
            run.idle_s = activity.idle_s if activity else 0
            if not run.ending:
                ended_s = clock_s
            run.ending = run.ending_so_far() or run.ending
            if run.ending:
                if clock_s >= ended_s + run.grace_s(run.ending) or not running or now > deadline:
                    return run.ending
            elif ending := _own_ending(run, running=running, is_late=now > deadline):
                run.ending = ending
                return ending
        time.sleep(min(max(_SHORTEST_POLL_S, (now - heard_at) / 10), _LONGEST_POLL_S))


def _own_ending(run: Run, *, running: bool, is_late: bool) -> Ending | None:
    if not running:
        return Ending("gone")
    if run.is_stalled():
        return Ending("idle")
    return Ending("deadline") if is_late else None


@contextlib.contextmanager
def scratch_folder(prefix: str = "psdesc-run-") -> Iterator[Path]:
    try:
        folder = tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True)
    except OSError as error:
        raise cannot_run(f"Cannot make a temporary folder: {error.strerror}.") from None
    with folder as name:
        yield Path(name)


def end_of(log: Path) -> str:
    """Its last MiB, from the start of a line. Empty if it is no file that can be read."""
    with contextlib.suppress(OSError):
        if log.is_file():
            with log.open("rb") as file:
                if file.seek(max(0, file.seek(0, os.SEEK_END) - MIB)):
                    file.readline()
                return file.read().decode(errors="replace")
    return ""


def last_log_line(log: str) -> str | None:
    lines = (line.strip() for line in reversed(log.splitlines()) if line.strip())
    return next((output_without_logins(line)[:300] for line in lines), None)


def how_it_ended(code: int) -> str:
    """Of an exit code, which is negative for a signal."""
    if code >= 0:
        return f"exited with code {code}"
    names = {int(known): known.name for known in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"
