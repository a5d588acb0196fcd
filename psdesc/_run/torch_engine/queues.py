"""Updates that wait, as in Paddle's clients. Time is counted in batches, so that runs can be repeated."""

import math
from collections.abc import Callable
from typing import Generic, TypeVar

from psdesc._core.catalog.staleness import Delay

Update = TypeVar("Update")


class UpdateQueue(Generic[Update]):
    def __init__(
        self,
        delay: Delay,
        apply: Callable[[Update], None],
        merge: Callable[[Update, Update], Update] = lambda _, latest: latest,
    ) -> None:
        self._delay, self._apply, self._merge = delay, apply, merge
        self._batches = 0
        self._waiting: list[tuple[int, Update]] = []
        """Oldest first, each with the batch after which it is due. The last may not be full yet."""

    def put(self, update: Update) -> None:
        merged, lags = self._delay
        number, filled = divmod(self._batches, merged)
        if filled:
            update = self._merge(self._waiting.pop()[1], update)
        self._waiting.append(((number + 1) * merged + lags[number % len(lags)], update))
        self._batches += 1
        self._apply_until(self._batches)

    def drain(self) -> None:
        self._batches = 0
        self._apply_until(math.inf)

    def _apply_until(self, batch: float) -> None:
        ready = [update for due, update in self._waiting if due <= batch]
        self._waiting = [entry for entry in self._waiting if entry[0] > batch]
        for update in ready:
            self._apply(update)
