"""The update rules of dense tables. Each works in place on one server's slice."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from psdesc._catalog.update_rules import ADAM_DEFAULTS

Vectors = dict[str, Tensor]
Scalars = dict[str, float]

ADAM_THREADS = 10


def adam(
    vectors: Vectors, scalars: Scalars, gradient: Tensor, turns: Sequence[int] = range(1, ADAM_THREADS + 1)
) -> None:
    """Each of Paddle's threads advances the shared powers; `turns` is the order in which they get there."""
    beta1, beta2, epsilon = (ADAM_DEFAULTS[name] for name in ("beta1", "beta2", "epsilon"))
    first = vectors["Moment1"].lerp_(gradient, 1 - beta1)
    second = vectors["Moment2"].mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
    factors = []
    for turn in turns:
        left1, left2 = 1 - scalars["Beta1Pow"] * beta1**turn, 1 - scalars["Beta2Pow"] * beta2**turn
        root = math.sqrt(left2) if left2 >= 0 else math.nan
        factors.append((scalars["LearningRate"] * root / left1 if left1 else math.inf, epsilon * root))
    scalars["Beta1Pow"] *= beta1**ADAM_THREADS
    scalars["Beta2Pow"] *= beta2**ADAM_THREADS
    by_thread = torch.tensor(factors, device=gradient.device)
    share, longer = divmod(len(gradient), ADAM_THREADS)
    cut = longer * (share + 1)
    for part, threads in ((slice(cut), by_thread[:longer]), (slice(cut, None), by_thread[longer:])):
        if len(threads) and len(first[part]):
            weights, m, v = (
                vector[part].view(len(threads), -1) for vector in (vectors["Param"], first, second)
            )
            weights.addcdiv_(m * threads[:, :1], v.sqrt().add_(threads[:, 1:]), value=-1)


def _adam_d2sum(vectors: Vectors, scalars: Scalars, gradient: Tensor) -> None:
    decay, momentum, epsilon = scalars["AdaDecayRate"], scalars["MomentDecayRate"], scalars["AdaEpsilon"]
    count = vectors["D2Sum"].mul_(decay).add_(1)
    squares = vectors["G2Sum"].mul_(decay).addcmul_(gradient, gradient)
    moment = vectors["Moment"].mul_(momentum).add_(gradient, alpha=momentum - 1)
    scale = (count * (1 + epsilon)).div_(squares.add(count, alpha=epsilon)).sqrt_()
    vectors["Param"].addcmul_(moment, scale.mul_(scalars["LearningRate"]))


def _sgd(vectors: Vectors, scalars: Scalars, gradient: Tensor) -> None:
    vectors["Param"].sub_(gradient * scalars["LearningRate"])


def _sum(vectors: Vectors, scalars: Scalars, gradient: Tensor) -> None:
    vectors["Param"].add_(gradient)


def _summary(vectors: Vectors, scalars: Scalars, gradient: Tensor) -> None:
    vectors["Param"].mul_(scalars["SummaryDecayRate"]).add_(gradient)


def _moving_average(vectors: Vectors, scalars: Scalars, gradient: Tensor) -> None:
    vectors["Param"].lerp_(gradient, 1 - scalars["Momentum"])


DENSE_UPDATES: dict[str, Callable[[Vectors, Scalars, Tensor], None]] = {
    "sgd": _sgd,
    "sum": _sum,
    "summary": _summary,
    "adam": adam,
    "adam_d2sum": _adam_d2sum,
    "moving_average": _moving_average,
}
