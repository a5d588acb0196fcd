"""One attempt at a launch: what the events of its scripts add up to."""

import contextlib
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from psdesc._core.errors import CannotRunError, cannot_run, require_posix
from psdesc._core.findings import Location
from psdesc._core.logins import output_without_logins
from psdesc._guest.live import Snapshot
from psdesc._processes.cluster import Launcher, python_command
from psdesc._processes.events import role_file
from psdesc._processes.interpreter import free_ports
from psdesc._processes.supervisor import Ending, Run, end_of, scratch_folder
from psdesc._processes.supervisor import Event as Event

OnPhase = Callable[[str, str], None]
"""Called with a role and what it does now."""

SANDBOX = "sandbox"
"""Its events tell how far the isolation went."""
INPUT_FILE = "launch.json"

_GRACE_S = 3.0
"""For servers to stop, and for the other roles to hand over their descriptors after a failure."""
_POLLS = 10
"""A role that has slept so often since it last did anything else is waiting."""
_WHILE_POLLING = ("remote", "start", "exit", "cut")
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


class Launch(Run):
    """One attempt. Its files last until `launched` is left."""

    stall_s = 12.0

    def __init__(
        self, given: LaunchInput, folder: Path, on_ask: Callable[["Launch"], None], on_phase: OnPhase | None
    ) -> None:
        super().__init__(folder, given.roles)
        self.input, self._on_ask, self._on_phase = given, on_ask, on_phase
        self.servers, self.trainers = given.roles[: given.servers], given.roles[given.servers :]
        self._sleeps: Counter[str] = Counter()

    def take(self, event: Event) -> None:
        super().take(event)
        if event["kind"] == "sleep":
            self._sleeps[event["role"]] += 1
        elif event["kind"] not in _WHILE_POLLING and event.get("name") not in _COLLECTIVES:
            self._sleeps[event["role"]] = 0
        if self._on_phase and (phase := _phase(event)):
            self._on_phase(event["role"], phase)

    def reply(self, question: Event) -> None:
        self._on_ask(self)

    def polling(self) -> Collection[str]:
        return [role for role in self.roles if self._sleeps[role] >= _POLLS]

    def open_call(self, role: str) -> Event | None:
        """The call of Paddle's that the role is in."""
        calls = self.all("call", role)
        return calls[-1] if len(calls) > len(self.all("return", role)) else None

    def seen(self, path: str) -> Path:
        """An absolute path of the script's, as this process reaches it."""
        root = self.first("root")
        return Path(root["path"] + path) if root and self.first("isolated", refusal=None) else Path(path)

    def log(self, role: str) -> str:
        """With what a wrapper sent to a file of its own."""
        own = str(role_file(self.folder, role, "log"))
        others = dict.fromkeys(self.seen(e["log"]) for e in self.all("start", role) if e["log"] != own)
        return super().log(role) + "".join(map(end_of, others))

    def without_logins(self, output: str) -> str:
        """Also without the password that the script gave to Paddle, wherever that stands."""
        passwords = {Snapshot(*event["snapshot"]).password for event in self.all("job") if event["snapshot"]}
        return output_without_logins(output, passwords)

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

    def ending_so_far(self) -> Ending | None:
        refusals = ("unstarted", "launcher", "unhooked")
        if any(map(self.first, refusals)) or self.first("paddle", has_servers=False):
            return Ending("refused")
        if stopped := self.first("stopped"):
            return Ending("stopped", stopped["role"])
        if failed := [role for role in self.input.roles if self._has_failed(role)]:
            return Ending("failed", min(failed, key=self._failure_time))
        return Ending("finished") if all(self.first("ended", role) for role in self.trainers) else None

    def _failure_time(self, role: str) -> float:
        event = self.fatal_error(role) or self.first("ended", role)
        assert event
        return float(event["time"])

    def grace_s(self, ending: Ending) -> float:
        awaited = []
        if ending.how == "finished" and self.first("call", name="stop_worker"):
            awaited = self.servers
        elif ending.how == "failed":
            speakers = (self.servers[0], self.trainers[0])
            awaited = [role for role in speakers if not self.first("descriptor", role)]
        return 0 if all(self.first("ended", role) for role in awaited) else _GRACE_S


@contextlib.contextmanager
def launched(
    given: LaunchInput, deadline: float, on_ask: Callable[[Launch], None], on_phase: OnPhase | None
) -> Iterator[Launch]:
    """Runs to an ending. `on_ask` is called while a script waits for its checkpoint to be looked at."""
    require_posix("A rehearsal")
    with scratch_folder(prefix=".psdesc-run-") as scratch:
        folder = scratch.resolve()
        launch = Launch(given._replace(ports=free_ports(len(given.roles) + 1)), folder, on_ask, on_phase)
        (folder / INPUT_FILE).write_text(json.dumps(launch.input))
        command = python_command(
            sys.executable, "psdesc._run.rehearsal.sandbox", [str(Path(__file__).parents[3])]
        )
        with Launcher([*command, str(folder)], os.environ) as launcher:
            try:
                launcher.follow(launch, deadline)
            except CannotRunError:
                isolated = launch.first("isolated")
                if not isolated or not isolated["refusal"] or given.allow_unisolated:
                    raise
                raise cannot_run(
                    f"The command was not run, since it could do harm: {isolated['refusal']}.",
                    fix="Allow user namespaces (in Docker, `--privileged`). `--allow-unisolated` runs "
                    "without, and then what the script writes and deletes is real.",
                ) from None
            yield launch


def _phase(event: Event) -> str | None:
    if event["kind"] == "call" and event["name"] not in (*_COLLECTIVES, "Optimizer.minimize"):
        return str(event["name"])
    return {"start": "started", "ended": "ended"}.get(event["kind"])
