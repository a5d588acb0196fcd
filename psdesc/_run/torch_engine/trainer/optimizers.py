"""The optimizers that trainers run themselves, in geo and gpubox modes.

`torch.optim` takes a second to import, and cannot step some rows of a table.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from psdesc._core.catalog.optimizers import OPTIMIZER_CLASSES, Optimizer
from psdesc._core.errors import cannot_run

STATES = 2
"""No optimizer keeps more floats a weight."""
_MOMENTUM, _RHO, _EPSILON, _WEIGHT_DECAY = 0.9, 0.95, 1e-6, 0.01
"""Paddle's defaults, for a program without optimizer ops."""


def check_known(optimizer: Optimizer) -> None:
    if optimizer.kind not in map(str.lower, OPTIMIZER_CLASSES):
        fix = f"It has {', '.join(OPTIMIZER_CLASSES)}; or use `--engine paddle`."
        raise cannot_run(f"The torch engine has no `{optimizer.kind}` optimizer.", fix=fix)


class TrainerOptimizer:
    """One optimizer for all parameters, each at a rate of its own."""

    def __init__(self, optimizer: Optimizer, attrs: Mapping[str, Mapping[str, Any]]) -> None:
        """`attrs` are those of each parameter's op, where the program has one."""
        self.optimizer, self._attrs = optimizer, attrs
        self.rates: Mapping[str, float] = {}
        """Where the program computes them."""

    def is_lazy(self, table: str) -> bool:
        """Whether a row stays as it is in a batch without its id."""
        return self.optimizer.kind in ("sgd", "adagrad") or bool(self._attrs.get(table, {}).get("lazy_mode"))

    def descend(self, name: str, step: int, weights: Tensor, state: Tensor, gradient: Tensor) -> None:
        optimizer = self.optimizer._replace(learning_rate=self.rates.get(name, self.optimizer.learning_rate))
        descend(optimizer, step, weights, state, gradient, self._attrs.get(name, {}))


def descend(
    optimizer: Optimizer,
    step: int,
    weights: Tensor,
    state: Tensor,
    gradient: Tensor,
    attrs: Mapping[str, Any] = MappingProxyType({}),
) -> None:
    """Step number `step`, counted from 1, in place. `state` stacks `STATES` tensors that start at zero."""
    first, second = state
    epsilon = attrs.get("epsilon", _EPSILON)
    if optimizer.kind == "sgd":
        change = gradient
    elif optimizer.kind == "momentum":
        momentum = attrs.get("mu", _MOMENTUM)
        gradient = gradient + attrs.get("regularization_coeff", 0) * weights
        change = first.mul_(momentum).add_(gradient)
        change = gradient + momentum * change if attrs.get("use_nesterov") else change
    elif optimizer.kind == "adagrad":
        change = gradient / (second.addcmul_(gradient, gradient).sqrt() + epsilon)
    elif optimizer.kind in ("rmsprop", "adadelta"):
        rho = attrs.get("rho", attrs.get("decay", _RHO))
        change = gradient / (second.lerp_(gradient.square(), 1 - rho) + epsilon).sqrt()
        if optimizer.kind == "adadelta":
            change *= (first + epsilon).sqrt()
            first.lerp_(change.square(), 1 - rho)
        else:
            change = first.mul_(attrs.get("momentum", 0)).add_(change)
    else:
        decay = attrs.get("coeff", attrs.get("weight_decay", _WEIGHT_DECAY))
        change = _adam_family(optimizer, step, weights, state, gradient, decay)
    weights.sub_(change, alpha=optimizer.learning_rate)


def _adam_family(
    optimizer: Optimizer, step: int, weights: Tensor, state: Tensor, gradient: Tensor, decay: float
) -> Tensor:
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
    change += decay * weights
    if optimizer.kind == "adamw":
        return change
    size, length = weights.square().sum().sqrt(), change.square().sum().sqrt()
    return change * torch.where(size * length > 0, size / length, 1.0)
