"""How late Paddle's trainers see their own updates, as `tools/record_staleness.py` measured it on 2.6.2."""

from typing import NamedTuple


class Delay(NamedTuple):
    merged: int
    """The gradients of so many batches are summed into one update."""
    lags: tuple[int, ...]
    """So many more batches pass before a trainer reads its result. Updates take these in turn."""


def dense_delay(threads: int) -> Delay:
    """Async mode. All threads of a trainer fill one queue, whose sender waits until it holds more than 12."""
    return Delay(13, (1 + 3 * threads // 2,))


def sparse_delay(threads: int) -> Delay:
    """Async mode. A model whose step takes under a millisecond or so gets twice as many merged."""
    return Delay(7, (max(1, threads - 1),))


SLOW_STEP = 2 * 10**7
"""In dense values times samples: a step that outlasts a thread's turn on a core."""


def geo_delay(threads: int, work: int) -> Delay:
    """Other threads apply their gradients while one computes its own. `work` is that of one step.

    A slow step meets one of each. A quick one mostly meets none or one, and many if it loses its core.
    """
    others = threads - 1
    return Delay(1, (0, 0, 1, others, 1, 2 * others) if others and work < SLOW_STEP else (others,))
