"""The Python optimizer of a training script."""

from typing import NamedTuple

from psdesc._catalog.update_rules import ADAM_DEFAULTS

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
