"""How a parameter starts: as `build()` was seen to fill it, or else as its values suggest."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from psdesc._catalog.initializers import CONSTANT, INITIALIZER_ARGUMENTS
from psdesc._schema.printer import float32

UNIFORM, NORMAL, TRUNCATED = "uniform_random", "gaussian_random", "truncated_gaussian_random"
_SAMPLE = 2**16
_ENOUGH_TO_JUDGE = 32


class Start(NamedTuple):
    op: str
    numbers: tuple[float, ...]
    """The op's arguments, without the seed."""
    seen: bool = True
    """False if it was told from the layer's type or from values."""

    @property
    def attributes(self) -> dict[str, float]:
        values = [0] * (self.op != CONSTANT) + [float32(number) for number in self.numbers]
        return dict(zip(INITIALIZER_ARGUMENTS[self.op], values, strict=True))

    def times(self, factor: float) -> "Start":
        numbers = [number * factor + 0.0 for number in self.numbers]
        if self.op in (NORMAL, TRUNCATED):
            numbers[1] = abs(numbers[1])
        return self._replace(numbers=tuple(sorted(numbers) if self.op == UNIFORM else numbers))

    def __str__(self) -> str:
        kind = {CONSTANT: "constant", UNIFORM: "uniform", NORMAL: "normal", TRUNCATED: "truncated normal"}
        return f"{kind[self.op]}({', '.join(f'{number:.4g}' for number in self.numbers)})"


def _kaiming(tensor: Tensor, a: float, mode: str, nonlinearity: Any) -> tuple[float, float]:
    fan = tensor.shape[mode == "fan_in"] * math.prod(tensor.shape[2:])
    bound = nn.init.calculate_gain(nonlinearity, a) * math.sqrt(3 / max(1, fan))
    return -bound, bound


_FILLS: dict[Callable[..., Any], tuple[str, dict[str, float | None]]] = {
    Tensor.uniform_: (UNIFORM, {"from": 0.0, "to": 1.0}),
    nn.init.uniform_: (UNIFORM, {"a": 0.0, "b": 1.0}),
    Tensor.normal_: (NORMAL, {"mean": 0.0, "std": 1.0}),
    nn.init.normal_: (NORMAL, {"mean": 0.0, "std": 1.0}),
    Tensor.fill_: (CONSTANT, {"value": None}),
    nn.init.constant_: (CONSTANT, {"val": None}),
}
FACTORIES: dict[Callable[..., Any], Start | None] = {
    torch.empty: None,
    torch.zeros: Start(CONSTANT, (0.0,)),
    torch.ones: Start(CONSTANT, (1.0,)),
    torch.rand: Start(UNIFORM, (0.0, 1.0)),
    torch.randn: Start(NORMAL, (0.0, 1.0)),
}


def filled_by(
    function: Callable[..., Any], tensor: Tensor, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Start | None:
    """What the in-place call `function(tensor, *args, **kwargs)` leaves in the tensor, if that is known."""
    if function is Tensor.zero_:
        return FACTORIES[torch.zeros]
    if function is nn.init.kaiming_uniform_ and tensor.dim() > 1:
        return Start(UNIFORM, _kaiming(tensor, kwargs["a"], kwargs["mode"], kwargs["nonlinearity"]))
    if function not in _FILLS:
        return None
    op, defaults = _FILLS[function]
    given = {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}
    return Start(op, tuple(float(given[name]) for name in defaults))


def assumed_start(parameter: Tensor, owner: nn.Module | None = None) -> Start:
    """The default of the layer's type, unless the values plainly differ from it."""
    return _judged(parameter, _default(parameter, owner))._replace(seen=False)


def _judged(parameter: Tensor, default: Start) -> Start:
    if parameter.is_meta or not parameter.numel():
        return default
    values = parameter.detach().reshape(-1)[:_SAMPLE].double().cpu()
    low, high = float(values.min()), float(values.max())
    if low == high and (len(values) > 1 or low in (0, 1) or default.op == CONSTANT):
        return Start(CONSTANT, (low,))
    largest, spread = max(-low, high), float(values.square().mean().sqrt())
    few = len(values) < _ENOUGH_TO_JUDGE
    if default.op == NORMAL and (few or 0.6 < spread < 1.5):
        return default
    if default.op == UNIFORM and (0 if few else 0.7) < largest / default.numbers[1] < 1.001:
        return default
    # One digit, so that the descriptors do not follow the random draw.
    if largest < 2 * spread:
        bound = float(f"{largest:.1g}")
        return Start(UNIFORM, (-bound if low < 0 else 0.0, bound))
    return Start(NORMAL, (0.0, float(f"{spread:.1g}")))


def _default(parameter: Tensor, owner: nn.Module | None) -> Start:
    if owner is None or isinstance(owner, nn.Embedding | nn.EmbeddingBag):
        return Start(NORMAL, (0.0, 1.0))
    weight = getattr(owner, "weight", None)
    matrix = weight if isinstance(weight, Tensor) and parameter.dim() < 2 else parameter
    if isinstance(owner, nn.RNNBase | nn.RNNCellBase):
        fan = owner.hidden_size
    elif matrix.dim() > 1:
        fan = math.prod(matrix.shape[1:])
    else:
        # The scale and shift of a normalization.
        return Start(CONSTANT, (float(parameter is weight),))
    bound = 1 / math.sqrt(max(1, fan))
    return Start(UNIFORM, (-bound, bound))
