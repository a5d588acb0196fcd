"""Runs whose roles are psdesc's own code: starting them, and naming the first to fail."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from psdesc._core.errors import CannotRunError, InputError, cannot_run, require_posix
from psdesc._core.findings import Finding, Location
from psdesc._processes.events import role_file
from psdesc._processes.reporter import EndlessWaitError, LostContactError, is_waiting
from psdesc._processes.rules import CRASH, HANG
from psdesc._processes.supervisor import (
    ClusterError,
    Ending,
    Event,
    Run,
    how_it_ended,
    last_log_line,
    supervise,
)

_GRACE_S = 3.0
"""How long a death may take to be reported after a peer noticed it, and a launcher to clear up."""
_IDLE_AT_DEADLINE_S = 2.0
"""A run that has been idle for so long at its deadline is stuck, and not slow."""


class ClusterRun(Run):
    """Roles that each have a `Reporter`."""

    stall_s: float | None = 20.0

    def __init__(
        self,
        folder: Path,
        roles: Sequence[str],
        *,
        timeout_s: float,
        wait_for: Collection[str] | None = None,
        on_progress: Callable[[str, int, int], None] | None = None,
    ) -> None:
        """It has finished when the roles in `wait_for` have: by default, all."""
        super().__init__(folder, roles)
        self.timeout_s, self._on_progress = timeout_s, on_progress
        self._pending = set(roles if wait_for is None else wait_for)
        self._results: dict[str, Any] = {}
        self._phases = dict.fromkeys(roles, "starting")
        self._suspended: dict[str, bool] = {}
        self._failure: Exception | None = None
        self._lost_contact: Exception | None = None
        """A failure that is to blame only if no other shows."""

    def take(self, event: Event) -> None:
        kind, role = event["kind"], event["role"]
        if kind == "progress":
            if self._on_progress:
                self._on_progress(self._phases[role], event["done"], event["total"])
        elif kind == "phase":
            self._phases[role] = event["name"]
        elif kind == "suspended":
            self._suspended[role] = event["suspended"]
        elif kind == "done":
            self._results[role] = event["result"]
            self._pending.discard(role)
        elif kind == "failed" and event["error"] == LostContactError.__name__:
            self._lost_contact = self._lost_contact or self._error_of(event)
        elif kind in ("failed", "refused", "exited") and role not in self._results:
            self._failure = self._failure or self._error_of(event)
        else:
            super().take(event)

    def _error_of(self, event: Event) -> Exception:
        role = event["role"]
        if event["kind"] == "refused":
            error = InputError if event["exit_code"] == InputError.exit_code else CannotRunError
            return error(*(Finding(**finding) for finding in event["findings"]))
        if event["kind"] == "exited":
            how, cause = how_it_ended(event["code"]), self.cause_of_death(role)
            message = f"{self.during(role, how)}{f': {cause}' if cause else ''}".rstrip(".") + "."
            fix = "If nobody killed it, the machine ran out of memory." if "SIGKILL" in how else None
            return ClusterError(CRASH.finding(message, fix=fix))
        rule, verb = (HANG, "got stuck") if event["error"] == EndlessWaitError.__name__ else (CRASH, "failed")
        message, at = f"{self.during(role, verb)}: {event['cause']}.", Location(*event["at"] or ())
        return ClusterError(rule.finding(message, at, fix=event["fix"], table=event["table"]))

    def cause_of_death(self, role: str) -> str | None:
        return last_log_line(self.log(role))

    def phase(self, role: str) -> str:
        return self._phases[role]

    def during(self, role: str, verb: str) -> str:
        """As in "Server 0 failed while training"."""
        return f"{role.capitalize()} {verb} while {self._phases[role]}"

    def ending_so_far(self) -> Ending | None:
        if self._failure or self._lost_contact:
            return Ending("failed")
        return None if self._pending else Ending("finished")

    def grace_s(self, ending: Ending) -> float:
        return _GRACE_S if ending.how == "failed" and not self._failure else 0

    def results(self) -> dict[str, Any]:
        """Of each role that finished, once the run has ended. Raises `ClusterError` or `PsdescError`."""
        if error := self._failure or self._lost_contact:
            raise error
        if not self._pending:
            return self._results
        if not self.first("forked"):
            raise cannot_run("The engine had not started when the time ran out.", fix="Raise `--timeout`.")
        if self.ending == Ending("idle") or self.is_stuck():
            raise ClusterError(self.stall())
        role = self.holding_up()
        raise cannot_run(
            f"No verdict after {self.timeout_s:g} s, though nothing has failed: {role} was still "
            f"{self._phases[role]}.",
            fix="Raise `--timeout`, or lower `--steps`.",
        )

    def is_stuck(self) -> bool:
        """At the deadline. A run that is only slow has no fault, but no verdict either."""
        return any(self._suspended.values()) or self.idle_s > _IDLE_AT_DEADLINE_S

    def holding_up(self) -> str:
        """The others wait for the role that is suspended, or else for one that is not waiting."""
        suspended = [role for role in self.roles if self._suspended.get(role)]
        busy = [role for role in self.roles if role in self._pending and not is_waiting(self.folder, role)]
        return (suspended or busy or self.roles)[0]

    def stall(self) -> Finding:
        role = self.holding_up()
        stuck = self.during(role, "was suspended" if self._suspended.get(role) else "got stuck")
        if self.ending == Ending("idle"):
            return HANG.finding(f"{stuck}: the whole cluster was idle for {self.idle_s:.0f} s.")
        return HANG.finding(f"No verdict after {self.timeout_s:g} s. {stuck}.")


class _Clearing(Run):
    """The launcher's ending of the roles of a run."""

    stall_s = _GRACE_S

    def ending_so_far(self) -> Ending | None:
        return Ending("finished") if self.first("cleared") else None


def python_command(python: str, module: str, path: Sequence[str]) -> list[str]:
    """Runs `module.main()` with `path` first on `sys.path`, and without the current folder on it."""
    code = (
        f"import gc, sys; gc.disable(); sys.path[:] = {list(path)!r} + [p for p in sys.path if p]; "
        f"from {module} import main; main()"
    )
    return [python, "-c", code]


class Launcher:
    """A running `launcher.serve`. It starts at once, and takes any number of runs, one after another."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        require_posix("A cluster")
        import psutil  # which a system without POSIX may not be able to load

        self.closed = False
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the launcher)
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                bufsize=0,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise cannot_run(f"Cannot start `{command[0]}`: {error.strerror}.") from None
        self._watched = psutil.Process(self._process.pid)

    def __enter__(self) -> "Launcher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, run: ClusterRun, *, began: float | None = None) -> dict[str, Any]:
        """`run.results()`, with its roles ended. `began` is when its timeout started, if that is not now."""
        try:
            self.follow(run, (began or time.monotonic()) + run.timeout_s)
            return run.results()
        finally:
            self._clear(run)

    def follow(self, run: Run, deadline: float) -> None:
        """Fork the run's roles, and supervise them to an ending. Raises `CannotRunError` if this one dies."""
        seconds, cwd = max(0, deadline - time.monotonic()), os.path.abspath(".")  # noqa: PTH100
        if self._request(run, deadline, roles=list(run.roles), timeout_s=seconds, cwd=cwd).how == "gone":
            self._log.seek(0)
            cause = last_log_line(self._log.read().decode(errors="replace")) or "it was killed"
            self.close()
            raise cannot_run(f"The process that starts the cluster ended: {cause.rstrip('.')}.")

    def end_commands(self, roles: Sequence[str]) -> None:
        """Kill the processes that these roles have started. The next run ends the roles themselves."""
        from psdesc._processes.activity import kill_what_roles_started

        kill_what_roles_started(self._watched, roles)

    def _request(self, run: Run, deadline: float, **request: object) -> Ending:
        from psdesc._processes.activity import is_alive

        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # the ending says so
            self._process.stdin.write(json.dumps({"folder": str(run.folder), **request}).encode() + b"\n")
        return supervise(run, self._process.pid, lambda: is_alive(self._watched), deadline)

    def _clear(self, run: ClusterRun) -> None:
        """End the roles; a launcher that does not answer goes with them."""
        if run.first("forked") and not self.closed:
            with contextlib.suppress(CannotRunError):
                deadline = time.monotonic() + run.timeout_s + _GRACE_S
                if self._request(_Clearing(run.folder, ()), deadline).how == "finished":
                    return
        self.close()

    def close(self) -> None:
        from psdesc._processes.activity import kill_descendants

        if self.closed:
            return
        self.closed = True
        kill_descendants(self._watched)
        # The launcher is not reaped before this, so the group's id cannot have passed to another.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()
        self._log.close()


def run_alone(
    command: Sequence[str], environment: Mapping[str, str], folder: Path, role: str, *, timeout_s: float
) -> Any:
    """As `Launcher.run`, for a `command` that plays one role itself. It needs no fork, so no POSIX."""
    run = ClusterRun(folder, [role], timeout_s=timeout_s)
    run.stall_s = None  # the user's code may wait for the network
    with role_file(folder, role, "log").open("wb") as log:
        process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        ending = supervise(run, process.pid, lambda: process.poll() is None, time.monotonic() + timeout_s)
    finally:
        process.kill()
        process.wait()
    if ending.how == "deadline":
        raise ClusterError(run.stall())
    if ending.how == "gone":
        run.take({"kind": "exited", "role": role, "code": process.returncode})
    return run.results()[role]
