"""Failures that end no process: Paddle logs them and sleeps or goes on, or it waits for ever."""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from psdesc._core.findings import NOWHERE, Finding, Location, Rule
from psdesc._guest.plan import JOINING
from psdesc._processes.activity import Activity
from psdesc._processes.paddle_logs import cause_in, complaints, is_dying
from psdesc._processes.reporter import read_status, role_file
from psdesc._processes.rules import CRASH, HANG
from psdesc._run import rules
from psdesc._run.job import SmokeJob

_GRACE_S = 1.0
"""If a server's death is behind a trainer's complaint, it shows within this time."""
_IDLE_S, _IDLE_WHEN_SUSPECTED_S = 20.0, 4.0
_LOG_BYTES = 2**20


class _Logged(NamedTuple):
    pattern: re.Pattern[str]
    rule: Rule
    message: str
    fix: str | None = None


_LOGGED = (
    _Logged(
        re.compile(r"pull sparse failed"),
        HANG,
        "{role} got stuck while {phase}: a sparse pull failed, after which Paddle sleeps for 300 s.",
        "Give the server's and the worker's descriptor the same sparse tables.",
    ),
    _Logged(
        re.compile(r"load model from path.*failed"),
        rules.CHECKPOINT,
        "{role} asked for a checkpoint to be loaded and was refused, which Paddle only logs.",
        "The checkpoint must have every table, each with `shard_num` files.",
    ),
    _Logged(
        re.compile(r"save model failed"),
        rules.CHECKPOINT,
        "{role} asked for a checkpoint to be saved and was refused, which Paddle only logs.",
    ),
)


class BarrierRaceError(Exception):
    """Paddle's barrier table loses a waiting trainer if another enters the next barrier before it wakes."""


class Watch:
    """Polled while one cluster runs."""

    def __init__(
        self, job: SmokeJob, folder: Path, servers: Sequence[str], trainers: Sequence[str], *, may_retry: bool
    ) -> None:
        self._job, self._folder, self._servers, self._trainers = job, folder, servers, trainers
        self._roles = [*servers, *trainers]
        self._may_retry = may_retry
        self._logged_at: float | None = None
        self._statuses: list[tuple[str, bool]] = []
        self.note_activity()

    def note_activity(self) -> None:
        self._activity = Activity([*self._pids()])

    def poll(self) -> Finding | None:
        if finding := self.logged_failure():
            self._logged_at = self._logged_at or time.monotonic()
            return finding if time.monotonic() > self._logged_at + _GRACE_S else None
        statuses = [read_status(self._folder, role) for role in self._trainers]
        quiet_s = time.monotonic() - self._activity.began
        if statuses != self._statuses or (quiet_s > 1 and self._activity.has_worked()):
            self._statuses = statuses
            self.note_activity()
            return None
        suspected = quiet_s > _IDLE_WHEN_SUSPECTED_S and not self._activity.is_runnable()
        return self._stall(quiet_s) if suspected else None

    def logged_failure(self) -> Finding | None:
        for role in self._trainers:
            log = self._log(role)
            for kind in _LOGGED:
                if kind.pattern.search(log):
                    message = kind.message.format(
                        role=role.capitalize(), phase=read_status(self._folder, role)[0]
                    )
                    at = (
                        Location(str(self._job.load))
                        if kind.rule is rules.CHECKPOINT and self._job.load
                        else NOWHERE
                    )
                    return kind.rule.finding(message + self._said([*self._servers, role]), at, fix=kind.fix)
        return None

    def _said(self, roles: Sequence[str]) -> str:
        """The first complaint of the first of `roles` that has one."""
        found = ((role, lines[0]) for role in roles if (lines := complaints(self._log(role))))
        return next((f' {role.capitalize()} logged "{line}".' for role, line in found), "")

    def _stall(self, quiet_s: float) -> Finding | None:
        for role in self._roles:
            if is_dying(log := self._log(role)):
                phase = read_status(self._folder, role)[0]
                return CRASH.finding(f"{role.capitalize()} froze while {phase}: {cause_in(log)}.")
        working = [entry for entry in zip(self._trainers, self._statuses, strict=True) if not entry[1][1]]
        role, (phase, _) = (
            working[0] if working else (self._servers[0], read_status(self._folder, self._servers[0]))
        )
        message = (
            f"{role.capitalize()} got stuck while {phase}: the whole cluster was idle for {quiet_s:.0f} s."
        )
        barriers = [table for table in self._job.descriptors.server_tables if table.kind == "barrier"]
        if phase == JOINING and self._job.descriptors.mode == "geo" and barriers:
            common, trainers = barriers[0].node.child("common"), len(self._trainers)
            if common.message.trainer_num != trainers:
                message += (
                    f" The barrier table waits for {common.message.trainer_num} trainers of {trainers}."
                )
                return HANG.finding(message, common.at("trainer_num"), fix=f"Set it to {trainers}.")
            if trainers > 1 and self._may_retry and not self._said(self._roles):
                raise BarrierRaceError
        return HANG.finding(message + self._said(self._roles)) if quiet_s > _IDLE_S else None

    def _pids(self) -> Iterator[int]:
        for role in self._roles:
            with contextlib.suppress(OSError, ValueError):
                yield int(role_file(self._folder, role, "pid").read_text())

    def _log(self, role: str) -> str:
        """Its end."""
        with contextlib.suppress(OSError), role_file(self._folder, role, "log").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_BYTES))
            return file.read().decode(errors="replace")
        return ""
