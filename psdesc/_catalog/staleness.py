"""How late Paddle's trainers see their own updates, as `tools/record_staleness.py` measured it on 2.6.2."""

from typing import NamedTuple


class Delay(NamedTuple):
    merged: int = 1
    """The gradients of so many batches are summed into one update."""
    lag: int = 0
    """So many more batches pass before a trainer reads its result."""


def dense_delay(threads: int) -> Delay:
    """Async mode. All threads of a trainer fill one queue, whose sender waits until it holds more than 12."""
    return Delay(13, 2 + (threads - 1) // 2)


def sparse_delay(threads: int) -> Delay:
    """Async mode. A model whose step takes under a millisecond or so gets twice as many merged."""
    return Delay(7, 1 + (threads - 1) // 2)


def geo_delay(threads: int) -> Delay:
    """Other threads apply their gradients while one computes its own: of 4, one if steps are quick."""
    return Delay(1, (threads + 2) // 4)
