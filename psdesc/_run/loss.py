"""Whether a run's losses show a model that learns."""

from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from psdesc._run.causes import why_worse
from psdesc._run.job import SmokeJob
from psdesc._run.length import had_time_to_learn, is_bold
from psdesc._run.observations import Observations

_EXPLOSION, _SMALL_LOSS = 25, 0.1
"""A loss explodes if it gets to so many times its start, or so many times a small one."""
_STEADY_SAMPLES = 32
"""The loss of fewer is a matter of luck, so the steps of smaller batches are averaged."""
_WILD_STRIDE, _WORTHWHILE = 1.0, 0.1
"""Weights that went further than their own size, or had time to learn, owe that share of the loss."""
_PERFECT = 0.01
"""With this share of its loss left, a model may have no gradient because it makes no mistake."""
_RELAPSE = 0.5
"""The share of its gain that a steady run does not give back."""


class Relapse(NamedTuple):
    low: float
    high: float


class Losses:
    def __init__(self, job: SmokeJob, seen: Observations) -> None:
        self._job, self._seen = job, seen
        self._before, self._after = seen.loss_before, seen.loss_after
        self._gain, self._worthwhile = self._before - self._after, _WORTHWHILE * abs(self._before)
        self._wild = seen.stride > _WILD_STRIDE and not job.steps
        self.learnt = seen.loss_untrained is not None and (
            bool(job.steps) or self._beats_untrained(self._before)
        )
        """Whether a loaded model had learnt already. A run of a given length is too short to tell."""

    @property
    def change(self) -> str:
        before, after = self._before, self._after
        digits = next((n for n in range(4, 10) if f"{before:.{n}g}" != f"{after:.{n}g}"), 4)
        return f"from {before:.{digits}g} to {after:.{digits}g}"

    @property
    def fell(self) -> bool:
        return self._gain > 0

    def fault(self) -> str | None:
        """A sentence."""
        seen = self._seen
        if (explosion := self._explosion()) and not (self._wild and self._gain > self._worthwhile):
            return f"The loss exploded {explosion}."
        if seen.dead and abs(self._after) > _PERFECT * abs(self._before):
            return (
                "The network died: no gradient reaches its sparse tables any more, and the loss on the same "
                f"batches went {self.change}."
            )
        if self.learnt and (
            -self._gain < max(abs(self._before), _SMALL_LOSS) or self._beats_untrained(self._after)
        ):
            return None
        if not self.fell:
            return f"The loss did not fall: on the same batches it went {self.change}."
        if self._gain <= self._worthwhile and (effort := self._effort()):
            return f"{effort}, and the loss on the same batches only went {self.change}."
        return None

    def _effort(self) -> str | None:
        """Why a small gain is too little."""
        seen, alone = self._seen, self._seen.loss_in_one_process
        if self._wild:
            return f"The dense weights moved by {seen.stride:.3g} times their size"
        # Where one process gains little more, the data has no more to teach.
        if had_time_to_learn(self._job, seen.steps) and (
            alone is None or alone < self._after - self._worthwhile
        ):
            return f"The model took {seen.steps} steps at a high rate"
        return None

    def relapse(self) -> Relapse | None:
        """At a bold rate, the worst rise of a loss that had fallen."""
        found = [
            Relapse(low, high)
            for start, *losses in (self._seen.passes if is_bold(self._job) and not self.learnt else ())
            for low, high in zip(accumulate(losses, min), losses[1:], strict=False)
            if start - low > 2 * _WORTHWHILE * abs(start) and high - low > _RELAPSE * (start - low)
        ]
        return max(found, key=lambda each: each.high - each.low, default=None)

    def in_one_process(self) -> str:
        """Sentences for a failed run, if the cluster is to blame."""
        alone, start = self._seen.loss_in_one_process, self._seen.losses[0]
        if alone is None or self._after < alone or not alone < start - _WORTHWHILE * abs(start):
            return ""
        return f" In one process, the same model's loss falls to {alone:.4g}. {why_worse(self._job)}".rstrip()

    def _beats_untrained(self, loss: float) -> bool:
        untrained = self._seen.loss_untrained
        return untrained is not None and loss < untrained - _WORTHWHILE * abs(untrained)

    def _explosion(self) -> str | None:
        """Such a run seldom recovers, since its units are saturated."""
        seen, steps = self._seen, max(1, _STEADY_SAMPLES // self._job.batch_size)
        usual = max(abs(self._before), abs(seen.loss_untrained or 0), _SMALL_LOSS)
        for start, end in pairwise([*seen.pass_starts, len(seen.losses)]):
            firsts = range(start, max(start + 1, end - steps + 1), steps) if end > start else ()
            curve = [fmean(seen.losses[first : min(end, first + steps)]) for first in firsts]
            if curve and max(curve) > _EXPLOSION * max(abs(curve[0]), usual):
                return f"from {curve[0]:.4g} to {max(curve):.4g}"
        return None
