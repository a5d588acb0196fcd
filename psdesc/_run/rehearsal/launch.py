"""One attempt at a launch: what the events of its scripts add up to."""

import contextlib
import json
import math
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from psdesc._core.errors import CannotRunError, cannot_run, require_posix
from psdesc._core.findings import Finding, Location
from psdesc._core.logins import output_without_logins
from psdesc._guest.live import Snapshot
from psdesc._guest.script.journal import Settings
from psdesc._guest.script.remote import HADOOP_HOME
from psdesc._processes.cluster import ClusterRun, Launcher, python_command
from psdesc._processes.events import role_file
from psdesc._processes.interpreter import free_ports
from psdesc._processes.paddle_logs import is_dying
from psdesc._processes.supervisor import Ending, Run, end_of, scratch_folder
from psdesc._processes.supervisor import Event as Event
from psdesc._run.rehearsal.fleetrun import LauncherLine, parse_arguments
from psdesc._run.rehearsal.project_copy import as_handed_over, with_real_paths

OnPhase = Callable[[str, str], None]
"""Called with a role and what it does now."""

SANDBOX = "sandbox"
"""Its events tell how far the isolation went."""
INPUT_FILE = "launch.json"
GLOO_CALLS = ("barrier", "all_reduce", "all_gather")
FIRST_TRAINER = "trainer 0"
READER, RELOADER, PLAN_FILE = "reader", "reloader", "plan.json"
"""The roles that run in a launch's isolation after it, and the file with their input."""
DATA_BUDGET_S = 10.0
"""For reading the data, by the run's clock."""

_GRACE_S = 3.0
"""For a crash to show, and for the other roles to hand over their descriptors after a failure."""
_POLLS = 10
"""A role that has slept so often since it last did anything else is waiting."""
_WHILE_POLLING = ("remote", "start", "exit", "cut")
_MOST_PROCESSES = 64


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
    has_launcher: bool = False
    """The command runs a launcher. Then only trainer 0 runs it, and the launcher's line starts the others."""
    open_counts: tuple[str, ...] = ()
    """Which of `servers` and `trainers` the user left to a launcher."""
    most_roles: int | None = None
    """Of each kind, where a launcher's line gives the counts."""
    shape: tuple[int, ...] = ()
    """The servers and trainers that trainer 0 is told of; see `production.py`."""
    all_data: bool = False
    """There is no budget for reading data and checkpoints."""
    only_lists: bool = False
    """See `cut_rounds.py`."""

    @property
    def roles(self) -> list[str]:
        counts = {"server": self.servers, "trainer": self.trainers}
        return [f"{kind} {rank}" for kind, count in counts.items() for rank in range(count)]

    def under(self, line: LauncherLine) -> "LaunchInput":
        counts = {name: getattr(line, name) for name in self.open_counts}
        if self.most_roles:
            counts = {name: min(count, self.most_roles) for name, count in counts.items()}
        return self._replace(has_launcher=True, **counts)

    def require_small(self) -> None:
        if self.servers + self.trainers > _MOST_PROCESSES:
            message = f"A rehearsal runs up to {_MOST_PROCESSES} servers and trainers."
            raise cannot_run(message, fix="Rehearse on a smaller cluster, with `--servers` and `--trainers`.")

    def settings(self, folder: Path, role: str) -> Settings:
        listing_s = math.inf if self.all_data else DATA_BUDGET_S
        return Settings(
            str(folder),
            role,
            rounds=self.rounds,
            paths=self.paths,
            shape=self.shape,
            listing_s=listing_s if self.only_lists else 0,
            all_data=self.all_data,
        )

    def hooked(self, base: Mapping[str, str], folder: Path, role: str) -> dict[str, str]:
        """The environment in which psdesc follows a role's scripts, and answers for Hadoop."""
        own = {
            "PYTHONUNBUFFERED": "1",
            "HADOOP_HOME": str(folder / HADOOP_HOME),
            "PATH": f"{folder / HADOOP_HOME}/bin{os.pathsep}{base.get('PATH', os.defpath)}",
        }
        return self.settings(folder, role).environment({**base, **own})

    def environment(
        self, line: LauncherLine, base: Mapping[str, str], folder: Path, role: str
    ) -> dict[str, str]:
        return self.hooked(line.role_environment(base, role, self.servers, self.ports, folder), folder, role)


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
        self.line: LauncherLine | None = None
        """That of the launcher which the command ran."""
        self.line_refusal: Finding | None = None
        self.sandbox: Launcher | None = None

    def take(self, event: Event) -> None:
        super().take(as_handed_over(event, self.folder))
        if event["kind"] == "sleep":
            self._sleeps[event["role"]] += 1
        elif event["kind"] not in _WHILE_POLLING and event.get("name") not in GLOO_CALLS:
            self._sleeps[event["role"]] = 0
        if self._on_phase and (phase := _phase(event)):
            self._on_phase(event["role"], phase)

    def reply(self, question: Event) -> object:
        if "launcher" in question:
            return self._start_roles(question)
        self._on_ask(self)
        return None

    def _start_roles(self, launcher: Event) -> object:
        """In place of a launcher that is about to run. Returns how trainer 0 starts."""
        try:
            if self.line and self.input.has_launcher:
                raise cannot_run("The command runs a second launcher.", fix="Rehearse each launch alone.")
            line = parse_arguments(launcher["launcher"], launcher["arguments"], launcher["environment"])
        except CannotRunError as error:
            self.line_refusal = error.findings[0]
            return None
        self.line = line
        if self.input.under(line) != self.input:
            return None
        base = {**launcher["environment"], "PWD": launcher["cwd"]}
        starts = {
            role: {
                "command": line.role_command(launcher["python"]),
                "cwd": launcher["cwd"],
                "environment": self.input.environment(line, base, self.folder, role),
            }
            for role in self.roles
        }
        for role, start in starts.items():
            part = role_file(self.folder, role, "part")
            part.write_text(json.dumps(start))
            part.rename(role_file(self.folder, role, "start"))
        return {**starts[FIRST_TRAINER], "log_dir": line.log_dir}

    def kept(self, name: str) -> Any:
        """What a script put aside with `journal.kept`."""
        return json.loads((self.folder / name).read_text())

    def next_folder(self, plan: object) -> Path:
        """For a run after this one, with its input."""
        folder = Path(tempfile.mkdtemp(prefix="run-", dir=self.folder))
        (folder / PLAN_FILE).write_text(json.dumps(plan))
        return folder

    def run_next(self, run: ClusterRun) -> dict[str, Any]:
        """As `Launcher.run`, on the files as the script left them. What is left of the script is ended."""
        assert self.sandbox
        self.sandbox.end_commands(self.roles)
        return self.sandbox.run(run)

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
        file = Path(os.path.normpath(Path(self.input.cwd, with_real_paths(str(at[0]), self.folder))))
        return Location(str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file), at[1])

    def fatal_error(self, role: str) -> Event | None:
        """The exception that ended the role's script. One of a wrapper's other scripts is its business."""
        scripts = {event["pid"] for event in self.all("call", role)}
        errors = [e for e in self.all("error", role, call=None) if e["pid"] in scripts or not scripts]
        return errors[-1] if errors and (scripts or self.first("ended", role)) else None

    def fatal_calls(self, role: str) -> list[str]:
        """The calls of Paddle's that raised `fatal_error`. What the script caught is not among them."""
        fatal = self.fatal_error(role)
        return [
            e["call"] for e in self.all("error", role) if fatal and e["call"] and e["cause"] == fatal["cause"]
        ]

    def _has_failed(self, role: str) -> bool:
        if self.fatal_error(role):
            return True
        if not (ended := self.first("ended", role)):
            return False
        left = {event["pid"] for event in self.all("exit", role)}
        died = any(event["pid"] not in left for event in self.all("paddle", role))  # a wrapper can hide that
        unserved = role in self.servers and not self.first("call", role, name="run_server")
        # That crash nearly always comes, and the verdict is the same where it does not.
        is_expected = self.crashed_on_exit(role) and self.never_stops_worker(role)
        return died or unserved or (ended["code"] != 0 and not is_expected)

    def never_stops_worker(self, role: str) -> bool:
        has_joined = self.first("call", role, name="init_worker")
        return bool(has_joined) and not self.first("call", role, name="stop_worker")

    def crashed_on_exit(self, role: str) -> bool:
        """Whether a signal ended the role after its script had ended well."""
        ended = self.first("ended", role)
        killed = ended is not None and not 0 <= ended["code"] <= 128
        return killed and bool(self.first("exit", role)) and not self.fatal_error(role)

    def ending_so_far(self) -> Ending | None:
        refused = self.first("unstarted") or self.first("unhooked") or self.first("paddle", has_servers=False)
        if refused or self.line_refusal or (self.line and self.input.under(self.line) != self.input):
            return Ending("refused")
        if any((taken := self.first("role", role)) and taken["taken"] != role for role in self.roles):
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
        if ending.how == "finished":  # `stop_worker` ends no server
            awaited = [role for role in self.servers if is_dying(self.log(role))]
        elif ending.how == "failed":
            speakers = (self.servers[0], self.trainers[0])
            awaited = [role for role in speakers if not self.first("descriptor", role)]
            if self.input.has_launcher and not self.line:
                awaited = []
        return 0 if all(self.first("ended", role) for role in awaited) else _GRACE_S


@contextlib.contextmanager
def launched(
    given: LaunchInput, deadline: float, on_ask: Callable[[Launch], None], on_phase: OnPhase | None
) -> Iterator[Launch]:
    """Runs to an ending. `on_ask` is called while a script waits for its checkpoint to be looked at."""
    require_posix("A rehearsal")
    given.require_small()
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
                if not isolated or "fix" not in isolated:
                    raise
                message = f"The command was not run, since it could do harm: {isolated['refusal']}."
                raise cannot_run(message, fix=isolated["fix"]) from None
            launch.sandbox = launcher
            yield launch


def _phase(event: Event) -> str | None:
    if event["kind"] == "call" and event["name"] not in (*GLOO_CALLS, "Optimizer.minimize"):
        return str(event["name"])
    return {"start": "started", "ended": "ended"}.get(event["kind"])
