"""Whether a family of processes is at work, which tells a slow run on a busy machine from one that hangs."""

import contextlib
import sys
import time
from collections.abc import Collection

import psutil

_IDLE_SHARE = 0.1
"""Of a core. The background threads of a Paddle process that waits use less."""
_WORK_S = 0.05
"""CPU time beyond that share which counts as work. The system counts it in hundredths."""
_LONGEST_GAP_S = 0.5
"""One look says nothing about more time than this, as when the supervisor itself was held up."""
_RUNNABLE = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
_KILL_S = 10
"""A process in disk wait may never die."""


class Activity:
    """Of a process and all its descendants.

    Their clock follows the wall's while all of them sleep. While any thread has or awaits a core or the disk,
    it follows the CPU time of the busiest process. So it shows about the same on a busy machine as on a free
    one. A server that only wakes to poll slows the clock down, but is not at work.
    """

    def __init__(self, pid: int) -> None:
        self.clock_s = self._worked_at_s = 0.0
        self._root, self._looked_at = psutil.Process(pid), time.monotonic()
        self._cpu_s = _cpu_seconds(self._root)
        self._excess_s: dict[psutil.Process, float] = {}
        """For each process, the CPU time that it has lately used beyond the idle share."""

    @property
    def idle_s(self) -> float:
        return self.clock_s - self._worked_at_s

    def note_work(self) -> None:
        self._worked_at_s, self._excess_s = self.clock_s, {}

    def look(self, polling: Collection[str] = ()) -> None:
        """Call it several times a second. What the roles in `polling` and their children do is no work."""
        before, self._cpu_s = self._cpu_s, _cpu_seconds(self._root)
        gap_s = min(time.monotonic() - self._looked_at, _LONGEST_GAP_S)
        self._looked_at = time.monotonic()
        used_s = {process: total - before.get(process, 0) for process, total in self._cpu_s.items()}
        busiest_s = min(max(used_s.values(), default=0), gap_s)
        workers = used_s.keys() - _families_named(polling, used_s)
        if any(used_s[process] > _WORK_S + _IDLE_SHARE * gap_s for process in workers):
            self.clock_s += busiest_s  # which spares a look at hundreds of threads
            self.note_work()
            return
        runnable = set(filter(_is_runnable, used_s))
        self.clock_s += busiest_s if runnable else gap_s
        for process in workers:
            allowed_s = 0 if process in runnable else _IDLE_SHARE * gap_s
            self._excess_s[process] = max(0, self._excess_s.get(process, 0) + used_s[process] - allowed_s)
        if any(excess_s > _WORK_S for excess_s in self._excess_s.values()):
            self.note_work()


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


def descendants(process: psutil.Process) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        return list(process.children(recursive=True))
    return []


def kill_descendants(process: psutil.Process) -> None:
    """Also those that have left its process group, and those that are started meanwhile."""
    deadline = time.monotonic() + _KILL_S
    while (living := list(filter(is_alive, descendants(process)))) and time.monotonic() < deadline:
        for each in living:
            with contextlib.suppress(psutil.Error):
                each.kill()
        time.sleep(0.005)


def kill_what_roles_started(root: psutil.Process, roles: Collection[str]) -> None:
    """All are suspended first, so that none logs the death of another."""
    family = _families_named(roles, descendants(root))
    for end in (psutil.Process.suspend, psutil.Process.kill):
        for process in family:
            with contextlib.suppress(psutil.Error):
                if process.name() not in roles:
                    end(process)


def _cpu_seconds(root: psutil.Process) -> dict[psutil.Process, float]:
    """Each with those of the commands that it has run, as Paddle runs gzip."""
    seconds = {}
    for process in (root, *descendants(root)):
        with contextlib.suppress(psutil.Error):
            seconds[process] = sum(process.cpu_times()[:4])
    return seconds


def _families_named(roles: Collection[str], processes: Collection[psutil.Process]) -> set[psutil.Process]:
    """The launcher names each process after its role, since a namespace gives it other ids than ours."""
    found = set()
    for process in processes if roles else ():
        with contextlib.suppress(psutil.Error):
            if process.name() in roles:
                found.update([process, *descendants(process)])
    return found


def _is_runnable(process: psutil.Process) -> bool:
    """Linux has a status for each thread, and gives the first one's as that of the process."""
    with contextlib.suppress(psutil.Error):
        if process.status() in _RUNNABLE:
            return True
        for thread in process.threads() if sys.platform == "linux" else ():
            with contextlib.suppress(psutil.Error):
                if psutil.Process(thread.id).status() in _RUNNABLE:
                    return True
    return False
