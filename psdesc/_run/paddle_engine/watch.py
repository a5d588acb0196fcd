"""Failures that end no process: Paddle logs them and sleeps or goes on, or it waits for ever."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from psdesc._core.arguments import OnProgress
from psdesc._core.findings import NOWHERE, Finding, Location
from psdesc._guest.plan import JOINING
from psdesc._job.descriptors.document import Node
from psdesc._processes.cluster import ClusterRun
from psdesc._processes.paddle_logs import (
    LOAD_REFUSED,
    PULL_FAILED,
    SAVE_REFUSED,
    cause_in,
    complaints,
    is_dying,
)
from psdesc._processes.rules import CRASH, HANG
from psdesc._processes.supervisor import ClusterError, Ending
from psdesc._run import rules
from psdesc._run.job import SmokeJob

_GRACE_S = 1.0
"""If a server's death is behind a trainer's complaint, it shows within this time."""
_STALL_WITH_CAUSE_S = 4.0
"""Idle for so long is enough where something else speaks for a stall."""


class BarrierRaceError(Exception):
    """Paddle's barrier table loses a waiting trainer if another enters the next barrier before it wakes."""


class PaddleRun(ClusterRun):
    """One cluster of the Paddle engine."""

    def __init__(
        self,
        job: SmokeJob,
        folder: Path,
        servers: Sequence[str],
        trainers: Sequence[str],
        on_progress: OnProgress | None,
        *,
        may_retry: bool,
    ) -> None:
        roles = [*servers, *trainers]
        super().__init__(folder, roles, timeout_s=job.timeout_s, wait_for=trainers, on_progress=on_progress)
        self._job, self._servers, self._trainers, self._may_retry = job, servers, trainers, may_retry

    def cause_of_death(self, role: str) -> str | None:
        return cause_in(self.log(role))

    def ending_so_far(self) -> Ending | None:
        return super().ending_so_far() or (Ending("failed") if self._logged_failure() else None)

    def grace_s(self, ending: Ending) -> float:
        return min(super().grace_s(ending), _GRACE_S)

    def is_stalled(self) -> bool:
        if self.idle_s > _STALL_WITH_CAUSE_S and (
            self._frozen() or self._wrong_barrier() or self._lost_race()
        ):
            return True
        return super().is_stalled()

    def results(self) -> dict[str, Any]:
        """Raises `BarrierRaceError` too."""
        if not self._failure and (finding := self._logged_failure()):
            raise ClusterError(finding)
        if self.ending == Ending("idle") and self._lost_race():
            raise BarrierRaceError
        return super().results()

    def is_stuck(self) -> bool:
        return super().is_stuck() or bool(self._frozen())

    def stall(self) -> Finding:
        if role := self._frozen():
            return CRASH.finding(f"{self.during(role, 'froze')}: {self.cause_of_death(role)}.")
        stall, trainers = super().stall(), len(self._trainers)
        if common := self._wrong_barrier():
            cause = f"The barrier table waits for {common.message.trainer_num} trainers of {trainers}."
            return HANG.finding(
                f"{stall.message} {cause}", common.at("trainer_num"), fix=f"Set it to {trainers}."
            )
        return replace(stall, message=stall.message + self._said(self.roles))

    def _logged_failure(self) -> Finding | None:
        checkpoint = Location(str(self._job.load)) if self._job.load else NOWHERE
        for role in self._trainers:
            log = self.log(role)
            for line, rule, verb, at in (
                (PULL_FAILED, HANG, "got stuck", NOWHERE),
                (LOAD_REFUSED, rules.CHECKPOINT, "failed", checkpoint),
                (SAVE_REFUSED, rules.CHECKPOINT, "failed", checkpoint),
            ):
                if line.is_in(log):
                    message = (
                        f"{self.during(role, verb)}: {line.meaning}.{self._said([*self._servers, role])}"
                    )
                    return rule.finding(message, at, fix=line.fix)
        return None

    def _said(self, roles: Sequence[str]) -> str:
        """The first complaint of the first of `roles` that has one."""
        found = ((role, lines[0]) for role in roles if (lines := complaints(self.log(role))))
        return next((f' {role.capitalize()} logged "{line}".' for role, line in found), "")

    def _frozen(self) -> str | None:
        """The role that has crashed without exiting."""
        return next((role for role in self.roles if is_dying(self.log(role))), None)

    def _barrier(self) -> Node | None:
        """The `common` block of geo's barrier table, if the cluster is held up where trainers enter it."""
        if self.phase(self.holding_up()) != JOINING or self._job.descriptors.mode != "geo":
            return None
        tables = self._job.descriptors.server_tables
        return next((table.node.child("common") for table in tables if table.kind == "barrier"), None)

    def _wrong_barrier(self) -> Node | None:
        common = self._barrier()
        return common if common and common.message.trainer_num != len(self._trainers) else None

    def _lost_race(self) -> bool:
        could_race = self._may_retry and len(self._trainers) > 1 and self._barrier() is not None
        return could_race and not (self._wrong_barrier() or self._frozen() or self._said(self.roles))
