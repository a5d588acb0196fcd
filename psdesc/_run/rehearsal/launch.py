"""Following a launch through its journals, until it has ended, failed or stalled."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from psdesc._core.errors import CannotRunError, cannot_run, require_posix
from psdesc._core.findings import Location
from psdesc._core.limits import MIB
from psdesc._guest.script import journal
from psdesc._processes.interpreter import free_ports
from psdesc._processes.reporter import role_file
from psdesc._processes.supervisor import Launcher, python_command, scratch_folder

Event = dict[str, Any]
"""A line of a journal, with its `role`."""
OnPhase = Callable[[str, str], None]
"""Called with a role and what it does now."""

SANDBOX = "sandbox"
"""Its journal tells how far the isolation went."""
INPUT_FILE = "launch.json"

_IDLE_S = 12.0
_GRACE_S = 3.0
"""For servers to stop, and for the other roles to hand over their descriptors after a failure."""
_POLLS = 10
"""A role that has slept so often since it last did anything else is waiting."""
_WHILE_POLLING = ("busy", "sleep", "remote", "start", "exit", "cut")
_COLLECTIVES = ("barrier", "all_reduce", "all_gather")


class LaunchInput(NamedTuple):
    command: list[str]
    cwd: str
    servers: int
    trainers: int
    rounds: int
    paths: dict[str, str]
    """The local stand-in for each path prefix."""
    allow_unisolated: bool
    ports: tuple[int, ...] = ()
    """One for each role, and one for gloo."""
    sites: tuple[str, ...] = ()
    """The package folders of interpreters that PYTHONPATH does not reach."""

    @property
    def roles(self) -> list[str]:
        counts = {"server": self.servers, "trainer": self.trainers}
        return [f"{kind} {rank}" for kind, count in counts.items() for rank in range(count)]


class Ending(NamedTuple):
    how: Literal["finished", "failed", "idle", "deadline", "stopped", "refused"]
    """`stopped`: psdesc ended a loop that it could not cut. `refused`: the command cannot be rehearsed."""
    role: str | None = None


class _Over(Exception):
    pass


class Launch:
    """One attempt. Its files last until `launched` is left."""

    def __init__(self, given: LaunchInput, folder: Path) -> None:
        self.input, self.folder = given, folder
        self.servers, self.trainers = given.roles[: given.servers], given.roles[given.servers :]
        self.events: list[Event] = []
        self.ending: Ending | None = None
        self._readers = {role: journal.Reader(folder, role) for role in (SANDBOX, *given.roles)}
        self._by_kind: dict[str, list[Event]] = {}
        self._sleeps = dict.fromkeys(given.roles, 0)
        self._active = self._ended = time.monotonic()

    def all(self, kind: str, role: str | None = None, **fields: object) -> list[Event]:
        wanted = {**fields, **({"role": role} if role else {})}
        return [e for e in self._by_kind.get(kind, ()) if all(e.get(k) == v for k, v in wanted.items())]

    def first(self, kind: str, role: str | None = None, **fields: object) -> Event | None:
        return next(iter(self.all(kind, role, **fields)), None)

    def open_call(self, role: str) -> Event | None:
        """The call of Paddle's that the role is in."""
        calls = self.all("call", role)
        return calls[-1] if len(calls) > len(self.all("return", role)) else None

    def is_polling(self, role: str) -> bool:
        return self._sleeps[role] >= _POLLS

    def seen(self, path: str) -> Path:
        """An absolute path of the script's, as this process reaches it."""
        root = self.first("root")
        return Path(root["path"] + path) if root and self.first("isolated", refusal=None) else Path(path)

    def log(self, role: str, *, last_bytes: int = MIB) -> str:
        """With what a wrapper sent to a file of its own."""
        files = [role_file(self.folder, role, "log")]
        files += [self.seen(e["log"]) for e in self.all("start", role) if e["log"] != str(files[0])]
        text = b""
        for file in dict.fromkeys(files):
            if file.is_file():
                with contextlib.suppress(OSError), file.open("rb") as stream:
                    stream.seek(max(0, stream.seek(0, os.SEEK_END) - last_bytes))
                    text += stream.read()
        return text.decode(errors="replace")

    def place(self, at: Any) -> Location:
        """Of an event's `at`, relative to the current folder if it lies there."""
        if not at:
            return Location()
        file = Path(os.path.normpath(Path(self.input.cwd, at[0])))
        return Location(str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file), at[1])

    def fatal_error(self, role: str) -> Event | None:
        """The exception that ended the role's script. One of a wrapper's other scripts is its business."""
        scripts = {event["pid"] for event in self.all("call", role)}
        errors = [e for e in self.all("error", role, call=None) if e["pid"] in scripts or not scripts]
        return errors[-1] if errors and (scripts or self.first("ended", role)) else None

    def _has_failed(self, role: str) -> bool:
        if self.fatal_error(role):
            return True
        if not (ended := self.first("ended", role)):
            return False
        left = {event["pid"] for event in self.all("exit", role)}
        # A wrapper can hide a death. And Paddle can crash as Python shuts down, when the job is done.
        died = any(event["pid"] not in left for event in self.all("paddle", role))
        crashed_late = bool(left) and not 0 <= ended["code"] <= 128
        unserved = role in self.servers and not self.first("call", role, name="run_server")
        return died or unserved or (ended["code"] != 0 and not crashed_late)

    def _read(self) -> list[Event]:
        new = [{**e, "role": role} for role, reader in self._readers.items() for e in reader.new_events()]
        for event in sorted(new, key=lambda event: event["time"]):
            kind, role = event["kind"], event["role"]
            self.events.append(event)
            self._by_kind.setdefault(kind, []).append(event)
            if role == SANDBOX:
                continue
            idle = kind in _WHILE_POLLING or event.get("name") in _COLLECTIVES
            self._sleeps[role] = (self._sleeps[role] + (kind == "sleep")) * idle
            if not self.is_polling(role):
                self._active = time.monotonic()
        return self.events[len(self.events) - len(new) :]

    def _ending(self, deadline: float) -> Ending | None:
        if any(map(self.first, ("unstarted", "launcher", "unhooked"))) or self.first(
            "paddle", has_servers=False
        ):
            return Ending("refused")
        if stopped := self.first("stopped"):
            return Ending("stopped", stopped["role"])
        if failed := [role for role in self.input.roles if self._has_failed(role)]:
            return Ending("failed", min(failed, key=self._failure_time))
        if all(self.first("ended", role) for role in self.trainers):
            return Ending("finished")
        if time.monotonic() > self._active + _IDLE_S:
            return Ending("idle")
        return Ending("deadline") if time.monotonic() > deadline else None

    def _failure_time(self, role: str) -> float:
        event = self.fatal_error(role) or self.first("ended", role)
        assert event
        return float(event["time"])

    def _is_over(self, deadline: float) -> bool:
        """A failure is looked at again for a moment, since a crash is slower to show than what it causes."""
        before, now = self.ending, self._ending(deadline)
        self.ending = now or before
        if not before:
            self._ended = time.monotonic()
        if not self.ending or self.ending.how not in ("finished", "failed"):
            return self.ending is not None
        if self.ending.how == "finished":
            awaited = self.servers if self.first("call", name="stop_worker") else []
        else:
            speakers = (self.servers[0], self.trainers[0])
            awaited = [role for role in speakers if not self.first("descriptor", role)]
        done = all(self.first("ended", role) for role in awaited)
        return done or time.monotonic() > self._ended + _GRACE_S


@contextlib.contextmanager
def launched(
    given: LaunchInput, deadline: float, on_ask: Callable[[Launch], None], on_phase: OnPhase | None
) -> Iterator[Launch]:
    """Runs to an ending. `on_ask` is called while a script waits for its checkpoint to be looked at."""
    require_posix("A rehearsal")
    with scratch_folder(prefix=".psdesc-run-") as scratch:
        folder = scratch.resolve()
        launch = Launch(given._replace(ports=free_ports(len(given.roles) + 1)), folder)
        (folder / INPUT_FILE).write_text(json.dumps(launch.input))
        command = python_command(
            sys.executable, "psdesc._run.rehearsal.roles", [str(Path(__file__).parents[3])]
        )

        def watch() -> None:
            for event in launch._read():
                if event["kind"] == "ask":
                    on_ask(launch)
                    journal.answer(folder, event)
                if on_phase and (phase := _phase(event)):
                    on_phase(event["role"], phase)
            if launch._is_over(deadline):
                raise _Over

        with Launcher([*command, str(folder)], os.environ) as launcher:
            try:
                _follow(launcher, launch, watch, deadline)
                yield launch
            finally:
                _stop_family(launcher.pid)


def _follow(launcher: Launcher, launch: Launch, watch: Callable[[], None], deadline: float) -> None:
    seconds = deadline - time.monotonic() + 2 * _GRACE_S
    try:
        launcher.start(launch.folder, launch.input.roles, timeout_s=seconds)
        while True:
            launcher.events()
            watch()
    except _Over:
        return
    except CannotRunError:
        launch._read()
        if (
            (isolated := launch.first("isolated"))
            and isolated["refusal"]
            and not launch.input.allow_unisolated
        ):
            raise cannot_run(
                f"The command was not run, since it could do harm: {isolated['refusal']}.",
                fix="Allow user namespaces (in Docker, `--privileged`). `--allow-unisolated` runs without, "
                "and then what the script writes and deletes is real.",
            ) from None
        raise


def _stop_family(pid: int | None) -> None:
    """Also those that have left the launcher's process group."""
    import psutil  # which a system without POSIX may not be able to load

    with contextlib.suppress(psutil.Error):
        family = psutil.Process(pid).children(recursive=True) if pid else []
        for process in family:
            with contextlib.suppress(psutil.Error):
                process.kill()
        waited = time.monotonic() + _GRACE_S
        while time.monotonic() < waited and any(map(_is_alive, family)):
            time.sleep(0.005)


def _is_alive(process: Any) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


def _phase(event: Event) -> str | None:
    if event["kind"] == "call" and event["name"] not in (*_COLLECTIVES, "Optimizer.minimize"):
        return str(event["name"])
    return {"start": "started", "ended": "ended"}.get(event["kind"])
