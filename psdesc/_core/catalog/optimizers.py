"""The Python optimizers and learning-rate schedulers of a training script."""

import math
from collections.abc import Callable
from typing import NamedTuple

from psdesc._core.catalog.update_rules import ADAM_DEFAULTS

OPTIMIZER_CLASSES = ("SGD", "Adam", "AdamW", "Adagrad", "Momentum", "RMSProp", "Adamax", "Adadelta", "Lamb")
"""Each one's op has the same name in lower case."""
SERVER_OPTIMIZERS = ("sgd", "adam")
"""The ones that Paddle can turn into a server rule."""
DENSE_ONLY_OPTIMIZERS = ("adamw", "adamax", "adadelta")
"""Their CPU kernels fail on the gradient of a sparse table."""


def default_constants(kind: str) -> dict[str, float]:
    """`beta1`, `beta2` and `epsilon`, where a script leaves them out."""
    larger = kind in ("adagrad", "rmsprop", "adadelta", "lamb")
    return {**ADAM_DEFAULTS, "epsilon": 1e-6} if larger else dict(ADAM_DEFAULTS)


class Optimizer(NamedTuple):
    """An optimizer with its constants."""

    kind: str
    """The op type: `sgd`, `adam` and so on."""
    learning_rate: float
    beta1: float = ADAM_DEFAULTS["beta1"]
    beta2: float = ADAM_DEFAULTS["beta2"]
    epsilon: float = ADAM_DEFAULTS["epsilon"]


# Descriptors hold only the rate at the step that training starts from.
Rate = Callable[..., float]
"""Takes the step, the base rate, and the scheduler's own arguments by name."""


def _noam(step: int, rate: float, d_model: float, warmup_steps: float) -> float:
    return float(rate * d_model**-0.5 * min(step**-0.5 if step else 1, step * warmup_steps**-1.5))


def _piecewise(step: int, rate: float, boundaries: list[float], values: list[float]) -> float:
    return values[next((index for index, end in enumerate(boundaries) if step < end), -1)]


def _polynomial(
    step: int, rate: float, decay_steps: float, end_lr: float = 1e-4, power: float = 1, cycle: bool = False
) -> float:
    span = decay_steps * max(1, math.ceil(step / decay_steps)) if cycle else decay_steps
    return float((rate - end_lr) * (1 - min(step, span) / span) ** power + end_lr)


def _warmup(step: int, rate: float, warmup_steps: float, start_lr: float, end_lr: float) -> float:
    return start_lr + (end_lr - start_lr) * step / warmup_steps if step < warmup_steps else rate


def _cosine(step: int, rate: float, T_max: float, eta_min: float = 0) -> float:
    """Paddle steps from the previous rate, which for a new scheduler is the base rate at any step."""
    if step == 0:
        return rate
    if (step - 1 - T_max) % (2 * T_max) == 0:
        return rate + (rate - eta_min) * (1 - _cosine_share(1 / T_max))
    return eta_min + (rate - eta_min) * _cosine_share(step / T_max) / _cosine_share((step - 1) / T_max)


def _warm_restarts(step: int, rate: float, T_0: float, T_mult: float = 1, eta_min: float = 0) -> float:
    position, period = (step, T_0) if step < T_0 else (step - T_0, T_0 * T_mult)
    return eta_min + (rate - eta_min) * _cosine_share(position / period)


def _cosine_share(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


SCHEDULERS: dict[str, Rate] = {
    "NoamDecay": _noam,
    "PiecewiseDecay": _piecewise,
    "PolynomialDecay": _polynomial,
    "LinearWarmup": _warmup,
    "CosineAnnealingDecay": _cosine,
    "CosineAnnealingWarmRestarts": _warm_restarts,
    "NaturalExpDecay": lambda step, rate, gamma: rate * math.exp(-gamma * step),
    "InverseTimeDecay": lambda step, rate, gamma: rate / (1 + gamma * step),
    "ExponentialDecay": lambda step, rate, gamma: rate * gamma**step,
    "MultiStepDecay": lambda step, rate, milestones, gamma=0.1: (
        rate * gamma ** sum(m <= step for m in milestones)
    ),
    "StepDecay": lambda step, rate, step_size, gamma=0.1: rate * gamma ** (step // step_size),
}
FIRST_STEP_ONLY: dict[str, Rate] = {
    "ReduceOnPlateau": lambda step, rate: rate,
    "MultiplicativeDecay": lambda step, rate: rate,
    "LinearLR": lambda step, rate, total_steps, start_factor=1 / 3: rate * start_factor,
    "OneCycleLR": lambda step, rate, max_learning_rate, divide_factor=25: max_learning_rate / divide_factor,
    "CyclicLR": lambda step, rate, base_learning_rate: base_learning_rate,
}
"""For these only step 0 is known here."""
NEEDS_CODE = ("LambdaDecay",)
"""Its rate comes from a Python function."""
WITHOUT_BASE_RATE = ("PiecewiseDecay", "OneCycleLR", "CyclicLR")
