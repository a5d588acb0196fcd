"""The optimizers that trainers run themselves, in geo and gpubox modes, with Paddle's default constants.

`torch.optim` takes a second to import, and cannot step some rows of a table.
"""

import torch
from torch import Tensor

from psdesc._base.errors import cannot_run
from psdesc._catalog.optimizers import OPTIMIZER_CLASSES, Optimizer

STATES = 2
"""No optimizer keeps more floats a weight."""
_MOMENTUM, _RHO, _EPSILON, _WEIGHT_DECAY = 0.9, 0.95, 1e-6, 0.01


def check_known(optimizer: Optimizer) -> None:
    if optimizer.kind not in map(str.lower, OPTIMIZER_CLASSES):
        fix = f"It has {', '.join(OPTIMIZER_CLASSES)}; or use `--engine paddle`."
        raise cannot_run(f"The torch engine has no `{optimizer.kind}` optimizer.", fix=fix)


def descend(optimizer: Optimizer, step: int, weights: Tensor, state: Tensor, gradient: Tensor) -> None:
    """Step number `step`, counted from 1, in place. `state` stacks `STATES` tensors that start at zero."""
    first, second = state
    if optimizer.kind == "sgd":
        change = gradient
    elif optimizer.kind == "momentum":
        change = first.mul_(_MOMENTUM).add_(gradient)
    elif optimizer.kind == "adagrad":
        change = gradient / (second.addcmul_(gradient, gradient).sqrt() + _EPSILON)
    elif optimizer.kind in ("rmsprop", "adadelta"):
        change = gradient / (second.lerp_(gradient.square(), 1 - _RHO) + _EPSILON).sqrt()
        if optimizer.kind == "adadelta":
            change *= (first + _EPSILON).sqrt()
            first.lerp_(change.square(), 1 - _RHO)
    else:
        change = _adam_family(optimizer, step, weights, state, gradient)
    weights.sub_(change, alpha=optimizer.learning_rate)


def _adam_family(optimizer: Optimizer, step: int, weights: Tensor, state: Tensor, gradient: Tensor) -> Tensor:
    first, second = state[0], state[1]
    mean: Tensor = first.lerp_(gradient, 1 - optimizer.beta1) / (1 - optimizer.beta1**step)
    if optimizer.kind == "adamax":
        return mean / second.copy_(
            torch.maximum(second * optimizer.beta2 + optimizer.epsilon, gradient.abs())
        )
    square = second.lerp_(gradient.square(), 1 - optimizer.beta2) / (1 - optimizer.beta2**step)
    change: Tensor = mean / (square.sqrt() + optimizer.epsilon)
    if optimizer.kind == "adam":
        return change
    change += _WEIGHT_DECAY * weights
    if optimizer.kind == "adamw":
        return change
    size, length = weights.square().sum().sqrt(), change.square().sum().sqrt()
    return change * torch.where(size * length > 0, size / length, 1.0)
