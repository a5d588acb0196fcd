"""Timing whole processes."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parent.parent
PADDLE_PYTHON = ROOT / ".venv-paddle-2.6/bin/python"
PSDESC = (Path(sys.executable).with_name("psdesc"),)
# Paddle's fleet opens ports, so it gets a network of its own.
_ISOLATED = ("unshare", "-rnu", "sh", "-c", 'ip link set lo up; hostname localhost; exec "$@"', "sh")
PADDLE_JOB = (*_ISOLATED, PADDLE_PYTHON, ROOT / "benchmarks/paddle_job.py")
_DEADLINE_S = 300

Command = Sequence[str | int | Path]


class Cost(NamedTuple):
    seconds: float
    mib: float
    """The peak resident memory of the largest process."""
    stdout: str = ""

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mib:.0f} MiB"


class Row(NamedTuple):
    work: str
    ours: str
    against: str
    result: str
    target: str
    met: bool


def at_most(factor: float, work: str, ours: Cost, name: str, other: Cost) -> Row:
    ratio, against = ours.seconds / other.seconds, f"{name}: {other.seconds:.2f} s"
    return Row(work, f"{ours.seconds:.2f} s", against, f"{ratio:.2f}x", f"at most {factor}x", ratio <= factor)


def run(command: Command, *, exit_code: int = 0) -> Cost:
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        process = subprocess.Popen(words, stdout=stdout, stderr=stderr, cwd=ROOT)
        deadline = threading.Timer(_DEADLINE_S, process.kill)
        deadline.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            deadline.cancel()
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode != exit_code:
            sys.exit(
                f"{' '.join(words)} exited {process.returncode}:\n{(stdout.read() + stderr.read())[-3000:]}"
            )
        return Cost(seconds, usage.ru_maxrss / 1024, stdout.read())


def peak_in_all(command: Command) -> Cost:
    """With the memory of all its processes together, in which a shared page counts once."""
    done, samples = threading.Event(), []

    def sample() -> None:
        while not done.wait(0.05):
            with contextlib.suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                samples.append(sum(child.memory_full_info().pss for child in children))

    threading.Thread(target=sample, daemon=True).start()
    cost = run(command)
    done.set()
    return cost._replace(mib=max(samples) / 2**20)


@dataclass(frozen=True)
class Bench:
    folder: Path
    rounds: int
    device: str

    def runs(self, *commands: Command, exit_code: int = 0) -> list[tuple[Cost, ...]]:
        """Each command's runs. They take turns, so that a busy moment hits all alike."""
        rounds = [[run(command, exit_code=exit_code) for command in commands] for _ in range(self.rounds)]
        return list(zip(*rounds, strict=True))

    def compare(self, *commands: Command, exit_code: int = 0) -> list[Cost]:
        return [
            Cost(statistics.median(cost.seconds for cost in costs), max(cost.mib for cost in costs))
            for costs in self.runs(*commands, exit_code=exit_code)
        ]

    def program(self, model: str) -> Path:
        """The forward program of a model of `paddle_job.py`, saved by real Paddle."""
        folder = self.folder / model
        if not folder.exists():
            run([*PADDLE_JOB, "save", model, folder])
        return folder
