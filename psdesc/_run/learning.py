"""The judge of learning, for both engines and rehearsals. It sees only losses, weights and gradients."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from psdesc._core.arguments import FULL_STEPS

_TENTH = 0.1
"""A gain of less than this share of a loss may be luck."""
_FAR_ABOVE, _FAR_ABOVE_WHEN_SHORT = 3, 30
"""In multiples of a constant guess's loss. A healthy run can begin above the first."""
_SLOW_CHANGE = 0.25
"""Weights that would change by less than this in a full run cannot come to harm in it."""
_PERFECT = 0.01
"""With this share of its loss left, a model may have no gradient because it makes no mistake."""
_SMALLEST_WEIGHT = 0.1
SCALE_THE_INPUTS = "Scale the dense inputs and the start values, so that no layer begins with huge outputs."


@dataclass(frozen=True, kw_only=True)
class LossHistory:
    """What a run saw of one program's learning."""

    losses: list[float]
    """Before training, and after each pass."""
    steps: int
    guess: float = math.nan
    """The loss with every weight and row at zero, so that the model predicts a constant."""
    weight_change: float = 0.0
    """See `weight_change`."""
    dead: bool = False
    """Whether the sparse tables had a gradient at first, and none of them has one at the end."""
    loaded: bool = False
    """Whether the run began from a checkpoint."""
    same_batches: bool = True
    """Losses on different batches can rise by chance."""

    @property
    def fell(self) -> bool:
        return self.losses[-1] < self.losses[0]

    @property
    def has_guess(self) -> bool:
        """A loss without labels may be zero, or undefined, on a constant."""
        return 0 < self.guess < math.inf

    @property
    def starts_far_above(self) -> bool:
        return self.has_guess and self.losses[0] > _FAR_ABOVE * self.guess

    @property
    def had_learnt(self) -> bool:
        """Whether a loaded model may have converged."""
        return self.loaded and (not self.has_guess or self.losses[0] < a_tenth_below(self.guess))

    @property
    def change(self) -> str:
        """As in "from 0.6931 to 0.41"."""
        before, after = self.losses[0], self.losses[-1]
        digits = next((n for n in range(4, 10) if f"{before:.{n}g}" != f"{after:.{n}g}"), 4)
        return f"from {before:.{digits}g} to {after:.{digits}g}"


class LearningFault(NamedTuple):
    kind: Literal["no learning", "relapse", "doubt"]
    """A doubt is one that a longer run would settle."""
    message: str


def weight_change(moved: float, size: float, count: int) -> float:
    """How far `count` dense weights have gone, in multiples of their size. Both are sums of squares."""
    return math.sqrt(moved / max(size, _SMALLEST_WEIGHT**2 * max(1, count)))


def learning_fault(history: LossHistory) -> LearningFault | None:
    """Why finite losses show no model that learns, if they do not."""
    end, guess, change = history.losses[-1], history.guess, history.change
    far_above = history.has_guess and end > _FAR_ABOVE * guess
    above = f"The loss went {change}, and stays far above the {guess:.4g} that a constant guess gives."
    if far_above and (history.steps >= FULL_STEPS or end > _FAR_ABOVE_WHEN_SHORT * guess):
        return LearningFault("no learning", above)
    if history.dead and abs(end) > _PERFECT * abs(history.losses[0]):
        message = f"The network died: no gradient reaches its sparse tables any more. The loss went {change}."
        return LearningFault("no learning", message)
    if history.same_batches:
        if relapse := _relapse(history):
            return LearningFault("relapse", relapse)
        if end >= _loss_to_beat(history):
            return LearningFault(
                "no learning", f"The loss did not fall: on the same batches it went {change}."
            )
        if history.has_guess and a_tenth_below(end) > guess and _has_risen(history):
            message = (
                f"The loss goes up and down, and ends above the {guess:.4g} that a constant guess gives."
            )
            return LearningFault("no learning", f"{message} It went {change}.")
        useful = a_tenth_below(guess if history.has_guess else _loss_to_beat(history))
        if history.weight_change > 1 and end > useful:
            message = (
                f"The dense weights moved by {history.weight_change:.3g} times their size, and the loss on "
                f"the same batches only went {change}."
            )
            return LearningFault("no learning", message)
    if far_above:
        return LearningFault("doubt", f"{above} The run was too short to tell whether it gets there.")
    return None


def is_decided(history: LossHistory) -> bool:
    """Whether a run may end before its full length."""
    if not math.isfinite(history.losses[-1]):
        return True
    slow = history.weight_change * FULL_STEPS / history.steps < _SLOW_CHANGE
    return slow and not history.starts_far_above and not learning_fault(history)


def a_tenth_below(loss: float) -> float:
    return loss - _TENTH * abs(loss) if math.isfinite(loss) else loss


def _loss_to_beat(history: LossHistory) -> float:
    if not history.had_learnt:
        return history.losses[0]
    return a_tenth_below(history.guess) if history.has_guess else math.inf


def _late_losses(history: LossHistory) -> Iterator[tuple[float, float]]:
    """Each loss of the run's second half, after the lowest before it. Many a sound job overshoots early."""
    losses = history.losses
    for index in range((len(losses) + 1) // 2, len(losses)):
        yield min(losses[:index]), losses[index]


def _has_risen(history: LossHistory) -> bool:
    return any(low < a_tenth_below(later) for low, later in _late_losses(history))


def _relapse(history: LossHistory) -> str | None:
    """One from which the run has not fully recovered."""
    start, end = _loss_to_beat(history), history.losses[-1]
    for low, later in _late_losses(history):
        if low < a_tenth_below(a_tenth_below(start)) and later >= start and end > low:
            return f"The loss had fallen to {low:.4g}, and then gave back its gain: it rose to {later:.4g}."
    return None
