"""Whether processes are at work, which tells a slow run on a busy machine from one that waits for ever."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

_IDLE_SHARE = 0.05
"""Of a core. The background threads of a process that waits use less."""
_STATE, _TIMES = 0, slice(11, 15)


class Activity:
    """From the moment that it is made. Without /proc, processes always count as working."""

    def __init__(self, pids: Sequence[int]) -> None:
        self._pids, self.began = pids, time.monotonic()
        self._cpu_s = [_cpu_seconds(pid) for pid in pids]

    def is_runnable(self) -> bool:
        """Whether one has a core or is in line for it."""
        return not Path("/proc/self/stat").exists() or any(_stat(pid)[_STATE] == "R" for pid in self._pids)

    def has_worked(self) -> bool:
        least = _IDLE_SHARE * (time.monotonic() - self.began)
        return any(_cpu_seconds(pid) - was > least for pid, was in zip(self._pids, self._cpu_s, strict=True))


def _stat(pid: int) -> list[str]:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return [""]


def _cpu_seconds(pid: int) -> float:
    """With those of the commands that it has run, as Paddle runs gzip."""
    return sum(map(int, _stat(pid)[_TIMES])) / os.sysconf("SC_CLK_TCK")
