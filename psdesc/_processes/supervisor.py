"""The host's side: run roles under a deadline, name the first to fail, and leave nothing behind."""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from psdesc._core.errors import CannotRunError, InputError, cannot_run, require_posix
from psdesc._core.findings import Finding, Location
from psdesc._processes.activity import Activity
from psdesc._processes.reporter import (
    EVENTS_VARIABLE,
    EndlessWaitError,
    LostContactError,
    read_status,
    role_file,
)
from psdesc._processes.rules import CRASH, HANG

_POLL_S = 0.1
_LOOK_S = 2.0
"""How long the roles are watched at the deadline, to tell slow from stuck."""
_GRACE_S = 3.0
"""How long a death may take to be reported after a peer noticed it, and a launcher to clear up."""


class ClusterError(Exception):
    """The run was judged by its failure."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding
        self.device: str | None = None
        """The one that the roles had chosen, where the engine chooses."""


def python_command(python: str, module: str, path: Sequence[str]) -> list[str]:
    """Runs `module.main()` with `path` first on `sys.path`, and without the current folder on it."""
    code = (
        f"import gc, sys; gc.disable(); sys.path[:] = {list(path)!r} + [p for p in sys.path if p]; "
        f"from {module} import main; main()"
    )
    return [python, "-c", code]


@contextlib.contextmanager
def scratch_folder(prefix: str = "psdesc-run-") -> Iterator[Path]:
    try:
        folder = tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True)
    except OSError as error:
        raise cannot_run(f"Cannot make a temporary folder: {error.strerror}.") from None
    with folder as name:
        yield Path(name)


def last_log_line(log: str) -> str | None:
    return next((line.strip()[:300] for line in reversed(log.splitlines()) if line.strip()), None)


class Launcher:
    """A running `launcher.serve`. It starts at once, and takes any number of runs, one after another."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        require_posix("A cluster")
        self._events, their_end = os.pipe()
        self._unread = b""
        self._forked = self.closed = False
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the launcher)
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                bufsize=0,
                pass_fds=[their_end],
                env={**environment, EVENTS_VARIABLE: str(their_end)},
                start_new_session=True,
            )
        except OSError as error:
            os.close(self._events)
            raise cannot_run(f"Cannot start `{command[0]}`: {error.strerror}.") from None
        finally:
            os.close(their_end)

    def __enter__(self) -> "Launcher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(
        self,
        folder: Path,
        roles: Sequence[str],
        *,
        timeout_s: float,
        spent_s: float = 0,
        wait_for: Collection[str] | None = None,
        on_progress: Callable[[str, int, int], None] | None = None,
        explain: Callable[[str], str | None] = last_log_line,
        watch: Callable[[], Finding | None] | None = None,
    ) -> dict[str, Any]:
        """The result of each role in `wait_for` (by default all). Raises `ClusterError` or `PsdescError`.

        `spent_s` is how much of `timeout_s` earlier runs took. `explain` finds the cause in the log of a role
        that died. `watch` is polled, and ends the run with the finding that it returns.
        """
        run = _Run(folder, roles, set(roles if wait_for is None else wait_for), explain)
        deadline = time.monotonic() + timeout_s - spent_s
        try:
            self.start(folder, roles, timeout_s=timeout_s)
            while run.pending or run.lost_contact:
                if run.lost_contact and time.monotonic() > run.lost_contact[0] + _GRACE_S:
                    raise ClusterError(run.lost_contact[1])
                if time.monotonic() > deadline:
                    raise self._at_deadline(run, timeout_s)
                for event in self.events():
                    if event["event"] == "progress" and on_progress:
                        on_progress(event["phase"], event["done"], event["total"])
                    run.take(event)
                if watch and (finding := watch()):
                    raise ClusterError(finding)
            return run.results
        finally:
            self._clear()

    def _at_deadline(self, run: "_Run", timeout_s: float) -> Exception:
        """A run that is only slow has no fault, but no verdict either."""
        if not self._forked:
            return _too_slow(timeout_s)
        if any(run.suspended.values()) or not self._is_at_work(run):
            return ClusterError(run.stall(timeout_s))
        role = run.holding_up()
        return cannot_run(
            f"No verdict after {timeout_s:g} s, though nothing has failed: {role} was still "
            f"{read_status(run.folder, role)[0]}.",
            fix="Raise `--timeout`, or lower `--steps`.",
        )

    def _is_at_work(self, run: "_Run") -> bool:
        activity, began = Activity(run.pids), time.monotonic()
        while time.monotonic() < began + _LOOK_S:
            if self.events() or activity.is_runnable():
                return True
        return activity.has_worked()

    @property
    def pid(self) -> int | None:
        return None if self.closed else self._process.pid

    def start(self, folder: Path, roles: Sequence[str], *, timeout_s: float) -> None:
        """For a caller that follows the roles itself, through `events`."""
        self._send(folder=str(folder), roles=list(roles), timeout_s=timeout_s, cwd=os.path.abspath("."))  # noqa: PTH100

    def _send(self, **request: object) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # the next read says why
            self._process.stdin.write(json.dumps(request).encode() + b"\n")

    def events(self) -> list[dict[str, Any]]:
        """Waits a moment for them. Raises `CannotRunError` if the launcher has ended."""
        poller = select.poll()
        poller.register(self._events, select.POLLIN)
        received = os.read(self._events, 65536) if poller.poll(_POLL_S * 1000) else None
        if received == b"":
            self._log.seek(0)
            cause = last_log_line(self._log.read().decode(errors="replace")) or "it was killed"
            self.close()
            raise cannot_run(f"The process that starts the cluster ended: {cause.rstrip('.')}.")
        *lines, self._unread = (self._unread + (received or b"")).split(b"\n")
        events = [json.loads(line) for line in lines]
        self._forked = self._forked or bool(events)
        return events

    def _clear(self) -> None:
        """End the roles; a launcher that does not answer goes with them."""
        if self._forked and not self.closed:
            self._send()
            deadline = time.monotonic() + _GRACE_S
            with contextlib.suppress(CannotRunError):
                while time.monotonic() < deadline:
                    if any(event["event"] == "cleared" for event in self.events()):
                        return
        self.close()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        # The launcher is not reaped before this, so the group's id cannot have passed to another.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()
        self._log.close()
        os.close(self._events)


def run_alone(
    command: Sequence[str], environment: Mapping[str, str], folder: Path, role: str, *, timeout_s: float
) -> Any:
    """As `Launcher.run`, for a `command` that plays one role itself. It needs no fork, so no POSIX."""
    run = _Run(folder, [role], {role}, last_log_line)
    try:
        with role_file(folder, role, "log").open("wb") as log:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            done = subprocess.run(command, env=environment, timeout=timeout_s, check=False, **streams)
    except subprocess.TimeoutExpired:
        raise ClusterError(run.stall(timeout_s)) from None
    event = "finished" if role_file(folder, role, "result").exists() else "exited"
    run.take({"event": event, "role": role, "code": done.returncode})
    return run.results[role]


def _too_slow(timeout_s: float) -> CannotRunError:
    return cannot_run(f"The engine had not started after {timeout_s:g} s.", fix="Raise `--timeout`.")


class _Run:
    """What the events of one run add up to."""

    def __init__(
        self, folder: Path, roles: Sequence[str], pending: set[str], explain: Callable[[str], str | None]
    ) -> None:
        self.folder, self.roles, self.pending, self.explain = folder, roles, pending, explain
        self.results: dict[str, Any] = {}
        self.suspended: dict[str, bool] = {}
        self.pids: list[int] = []
        self.lost_contact: tuple[float, Finding] | None = None

    def take(self, event: dict[str, Any]) -> None:
        kind, role = event["event"], event.get("role", "")
        if kind == "started":
            self.pids = event["pids"]
        elif kind == "suspended":
            self.suspended[role] = event["suspended"]
        elif kind == "exited" and role not in self.results:
            raise ClusterError(self._death(role, event["code"]))
        elif kind == "finished":
            self._finish(role, *json.loads(role_file(self.folder, role, "result").read_text()))

    def _finish(self, role: str, how: str, result: Any) -> None:
        if how == "done":
            self.results[role] = result
            self.pending.discard(role)
        elif how == "refused":
            error = InputError if result["exit_code"] == InputError.exit_code else CannotRunError
            raise error(*(Finding(**finding) for finding in result["findings"]))
        else:
            self._fail(role, result)

    def _while(self, role: str, verb: str) -> str:
        return f"{role.capitalize()} {verb} while {read_status(self.folder, role)[0]}"

    def _fail(self, role: str, failure: dict[str, Any]) -> None:
        endless = failure["kind"] == EndlessWaitError.__name__
        finding = (HANG if endless else CRASH).finding(
            f"{self._while(role, 'got stuck' if endless else 'failed')}: {failure['cause']}.",
            Location(*failure["at"] or ()),
            fix=failure["fix"],
            table=failure["table"],
        )
        if failure["kind"] != LostContactError.__name__:
            raise ClusterError(finding)
        self.lost_contact = self.lost_contact or (time.monotonic(), finding)

    def _death(self, role: str, code: int) -> Finding:
        names = {int(known): known.name for known in signal.Signals}
        how = (
            f"was killed by {names.get(-code, f'signal {-code}')}" if code < 0 else f"exited with code {code}"
        )
        log = role_file(self.folder, role, "log")
        cause = self.explain(log.read_text(errors="replace")) if log.exists() else None
        fix = "If nobody killed it, the machine ran out of memory." if names.get(-code) == "SIGKILL" else None
        return CRASH.finding(
            f"{self._while(role, how)}{f': {cause}' if cause else ''}".rstrip(".") + ".", fix=fix
        )

    def holding_up(self) -> str:
        """The others wait for the role that is suspended, or else for one that is not waiting."""
        suspended = [role for role in self.roles if self.suspended.get(role)]
        unfinished = [role for role in self.roles if role in self.pending]
        busy = [role for role in unfinished if not read_status(self.folder, role)[1]]
        return (suspended or busy or unfinished or self.roles)[0]

    def stall(self, timeout_s: float) -> Finding:
        role = self.holding_up()
        waiting = "was still waiting" if read_status(self.folder, role)[1] else "had not finished"
        verb = "was suspended" if self.suspended.get(role) else waiting
        return HANG.finding(f"No verdict after {timeout_s:g} s. {self._while(role, verb)}.")
