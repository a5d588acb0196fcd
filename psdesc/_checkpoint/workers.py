"""Running tasks on every core, or on a Dask cluster."""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor, as_completed
from itertools import islice
from typing import TypeVar

from psdesc._checkpoint.reader import Shard
from psdesc._core.arguments import OnProgress
from psdesc._core.errors import cannot_run
from psdesc._core.extras import install_command
from psdesc._core.findings import Location
from psdesc._core.limits import MIB

Result = TypeVar("Result")
_CONNECT_S = 10
_TASKS_PER_TABLE = 64
_TASK_BYTES = (MIB // 16, 256 * MIB)
"""The least that is worth a task, and the most that a killed worker should cost."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_tasks(shards: Sequence[Shard]) -> list[list[Shard]]:
    """The same on every machine, so that any of them can resume a run."""
    least, most = _TASK_BYTES
    share = min(max(sum(shard.entry.size for shard in shards) // _TASKS_PER_TABLE, least), most)
    groups: list[list[Shard]] = []
    size = share
    for shard in shards:
        if size + shard.entry.size // 2 >= share:
            groups.append([])
            size = 0
        groups[-1].append(shard)
        size += shard.entry.size
    return groups


class Workers:
    def __init__(self, executor: Executor, on_progress: OnProgress | None) -> None:
        self._executor, self._on_progress = executor, on_progress or (lambda *_: None)

    def run(self, phase: str, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        """The results in order. The first error ends the run."""
        self._on_progress(phase, 0, len(tasks))
        futures = [self._executor.submit(task) for task in tasks]
        try:
            for done, future in enumerate(as_completed(futures), 1):
                future.result()
                self._on_progress(phase, done, len(tasks))
        finally:
            for future in futures:
                future.cancel()
        return [future.result() for future in futures]


@contextlib.contextmanager
def workers(scheduler: str | None, on_progress: OnProgress | None) -> Iterator[Workers]:
    """Threads suffice: gzip, numpy and Arrow all work without the interpreter's lock."""
    if scheduler is None:
        with ThreadPoolExecutor(cores()) as threads:
            yield Workers(threads, on_progress)
        return
    at = Location(str(scheduler))
    try:
        import distributed
    except ImportError:
        raise cannot_run("`--scheduler` needs Dask.", fix=f"Run {install_command('cluster')}.") from None
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError):
        raise cannot_run("No Dask scheduler answers here.", at, fix="Give it as `tcp://HOST:PORT`.") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_S)
        except TimeoutError:
            raise cannot_run("This Dask scheduler has no worker.", at) from None
        try:
            yield Workers(client.get_executor(pure=False), on_progress)
        except Exception as error:
            lost = (distributed.KilledWorker, CancelledError, OSError, ImportError)
            if not isinstance(error, lost) and "deserializ" not in str(error):
                raise
            message = f"The Dask cluster could not finish a task ({type(error).__name__})."
            fix = (
                "The scheduler and each worker need this psdesc, with its `cluster` extra. Then run it again."
            )
            raise cannot_run(message, at, fix=fix) from None


def interleaved(streams: Iterable[Iterator[Result]]) -> Iterator[Result]:
    """The items of all, with one stream read on each core."""
    waiting = iter(streams)
    with ThreadPoolExecutor(cores()) as threads:
        running = deque((stream, threads.submit(next, stream, None)) for stream in islice(waiting, cores()))
        while running:
            stream, future = running.popleft()
            item = future.result()
            for following in islice(waiting, 1) if item is None else [stream]:
                running.append((following, threads.submit(next, following, None)))
            if item is not None:
                yield item
