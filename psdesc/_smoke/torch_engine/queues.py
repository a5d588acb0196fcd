"""Updates that wait, as in Paddle's clients. Time is counted in batches, so that runs can be repeated."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from psdesc._catalog.staleness import Delay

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
        self._waiting: deque[Update] = deque()
        """Oldest first. The last may not be full yet."""

    def put(self, update: Update) -> None:
        merged, lag = self._delay
        self._waiting.append(self._merge(self._waiting.pop(), update) if self._batches % merged else update)
        self._batches += 1
        if self._batches > lag and (self._batches - lag) % merged == 0:
            self._apply(self._waiting.popleft())

    def drain(self) -> None:
        self._batches = 0
        while self._waiting:
            self._apply(self._waiting.popleft())
