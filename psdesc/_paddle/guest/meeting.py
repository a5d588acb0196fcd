"""How roles wait for each other. Paddle's own barrier needs gloo, and without it only warns."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from pathlib import Path

from psdesc._paddle.guest.plan import Plan
from psdesc._processes.reporter import Reporter, role_file

_POLL_S = 0.005
_LISTENING = "0A"


class Meeting:
    def __init__(self, plan: Plan, reporter: Reporter) -> None:
        self._ports, self._reporter = plan.ports, reporter
        self._marks = [
            role_file(reporter.folder, f"trainer {rank}", "marks") for rank in range(plan.trainers)
        ]
        self._own = os.open(
            role_file(reporter.folder, reporter.role, "marks"), os.O_WRONLY | os.O_CREAT, 0o600
        )
        self._count = 0

    def trainers(self, *_: object) -> None:
        """A barrier. Each trainer's file is as long as the number of barriers that it has reached."""
        self._count += os.write(self._own, b".")
        self._wait(lambda: all(file.exists() and file.stat().st_size >= self._count for file in self._marks))

    def decide(self, vote: bool) -> bool:
        """A barrier that tells every trainer whether any voted yes."""
        ballot = role_file(self._reporter.folder, "trainer votes", str(self._count))
        if vote:
            ballot.touch()
        self.trainers()
        return ballot.exists()

    def servers(self) -> None:
        self._wait(lambda: _listening_ports().issuperset(self._ports))

    def _wait(self, ready: Callable[[], bool]) -> None:
        self._reporter.waiting(True)
        while not ready():
            time.sleep(_POLL_S)
        self._reporter.waiting(False)


def _listening_ports() -> set[int]:
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {int(fields[1].rpartition(":")[2], 16) for fields in sockets if fields[3] == _LISTENING}
