"""Calling `build()` so that large tables take no memory, and learning how each parameter starts."""

import contextlib
import math
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from psdesc._core.catalog.initializers import CONSTANT, INITIALIZER_ARGUMENTS
from psdesc._core.findings import Location
from psdesc._core.schema.printer import float32
from psdesc._model.torch_module.placement import CPU, call_on
from psdesc._model.torch_module.user_code import ModelFile, as_users_code, line_of, model_error

UNIFORM, NORMAL, TRUNCATED = "uniform_random", "gaussian_random", "truncated_gaussian_random"
_SAMPLE = 2**16
_ENOUGH_TO_JUDGE = 32


class StartRule(NamedTuple):
    op: str
    numbers: tuple[float, ...]
    """The op's arguments, without the seed."""
    seen: bool = True
    """False if it was told from the layer's type or from values."""

    @property
    def attributes(self) -> dict[str, float]:
        values = [float32(number) for number in self.numbers]
        if self.op != CONSTANT:
            values.insert(0, 0)
        return dict(zip(INITIALIZER_ARGUMENTS[self.op], values, strict=True))

    def times(self, factor: float) -> "StartRule":
        numbers = [number * factor + 0.0 for number in self.numbers]
        if self.op in (NORMAL, TRUNCATED):
            numbers[1] = abs(numbers[1])
        return self._replace(numbers=tuple(sorted(numbers) if self.op == UNIFORM else numbers))

    def __str__(self) -> str:
        kind = {CONSTANT: "constant", UNIFORM: "uniform", NORMAL: "normal", TRUNCATED: "truncated normal"}
        return f"{kind[self.op]}({', '.join(f'{number:.4g}' for number in self.numbers)})"


def _kaiming(tensor: Tensor, a: float, mode: str, nonlinearity: Any) -> tuple[float, float]:
    fan = tensor.shape[1 if mode == "fan_in" else 0] * math.prod(tensor.shape[2:])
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
FACTORIES: dict[Callable[..., Any], StartRule | None] = {
    torch.empty: None,
    torch.zeros: StartRule(CONSTANT, (0.0,)),
    torch.ones: StartRule(CONSTANT, (1.0,)),
    torch.rand: StartRule(UNIFORM, (0.0, 1.0)),
    torch.randn: StartRule(NORMAL, (0.0, 1.0)),
}


def filled_by(
    function: Callable[..., Any], tensor: Tensor, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> StartRule | None:
    """What the in-place call `function(tensor, *args, **kwargs)` leaves in the tensor, if that is known."""
    if function is Tensor.zero_:
        return FACTORIES[torch.zeros]
    if function is nn.init.kaiming_uniform_ and tensor.dim() > 1:
        return StartRule(UNIFORM, _kaiming(tensor, kwargs["a"], kwargs["mode"], kwargs["nonlinearity"]))
    if function not in _FILLS:
        return None
    op, defaults = _FILLS[function]
    given = {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}
    return StartRule(op, tuple(float(given[name]) for name in defaults))


def assumed_start(parameter: Tensor, owner: nn.Module | None = None) -> StartRule:
    """The default of the layer's type, unless the values plainly differ from it."""
    return _judged(parameter, _default(parameter, owner))._replace(seen=False)


def _judged(parameter: Tensor, default: StartRule) -> StartRule:
    if parameter.is_meta or not parameter.numel():
        return default
    values = parameter.detach().reshape(-1)[:_SAMPLE].double().cpu()
    low, high = float(values.min()), float(values.max())
    if low == high and (len(values) > 1 or low in (0, 1) or default.op == CONSTANT):
        return StartRule(CONSTANT, (low,))
    largest, spread = max(-low, high), float(values.square().mean().sqrt())
    few = len(values) < _ENOUGH_TO_JUDGE
    if default.op == NORMAL and (few or 0.6 < spread < 1.5):
        return default
    if default.op == UNIFORM and (0 if few else 0.7) < largest / default.numbers[1] < 1.001:
        return default
    # One digit, so that the descriptors do not follow the random draw.
    if largest < 2 * spread:
        bound = float(f"{largest:.1g}")
        return StartRule(UNIFORM, (-bound if low < 0 else 0.0, bound))
    return StartRule(NORMAL, (0.0, float(f"{spread:.1g}")))


def _default(parameter: Tensor, owner: nn.Module | None) -> StartRule:
    if owner is None or isinstance(owner, nn.Embedding | nn.EmbeddingBag):
        return StartRule(NORMAL, (0.0, 1.0))
    weight = getattr(owner, "weight", None)
    matrix = weight if isinstance(weight, Tensor) and parameter.dim() < 2 else parameter
    if isinstance(owner, nn.RNNBase | nn.RNNCellBase):
        fan = owner.hidden_size
    elif matrix.dim() > 1:
        fan = math.prod(matrix.shape[1:])
    else:
        # The scale and shift of a normalization.
        return StartRule(CONSTANT, (float(parameter is weight),))
    bound = 1 / math.sqrt(max(1, fan))
    return StartRule(UNIFORM, (-bound, bound))


TABLE_VALUES = 2**16
"""A sparse table with more is made on the `meta` device."""
TENSOR_VALUES = 2**28
"""And so is any other tensor with more."""
_SCALINGS = (Tensor.mul, Tensor.mul_, Tensor.__mul__, Tensor.__rmul__, torch.mul)
_MOVES = (Tensor.to, Tensor.cpu, Tensor.cuda)


class Starts:
    """By storage, which a parameter shares with its `data`."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, StartRule | None]] = {}

    def get(self, tensor: object) -> StartRule | None:
        storage = _storage(tensor)
        return self._known[id(storage)][1] if id(storage) in self._known else None

    def set(self, tensor: Tensor, start: StartRule | None) -> None:
        storage = _storage(tensor)
        # Writing a part, such as the padding row, does not change how the rest starts.
        if storage is not None and tensor.numel() * tensor.element_size() >= storage.nbytes():
            self._known[id(storage)] = storage, start


def _storage(tensor: object) -> torch.UntypedStorage | None:
    plain = isinstance(tensor, Tensor) and not nn.parameter.is_lazy(tensor) and tensor.layout == torch.strided
    return tensor.untyped_storage() if plain and isinstance(tensor, Tensor) else None


@dataclass
class Built:
    module: nn.Module
    inputs: object
    starts: Starts = field(default_factory=Starts)
    source: ModelFile | None = None


class _Construction(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.starts = Starts()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in FACTORIES:
            return self._make(func, args, kwargs, sys._getframe(1).f_locals)
        target = args[0] if args else kwargs.get("tensor")
        if not isinstance(target, Tensor):
            return call_on(CPU, func, args, kwargs)
        name, other = getattr(func, "__name__", ""), args[1] if len(args) > 1 else None
        if func in _SCALINGS and isinstance(other, int | float) and (start := self.starts.get(target)):
            result = target if target.is_meta else call_on(CPU, func, args, kwargs)
            self.starts.set(result, start.times(other))
            return result
        if target.is_meta and func == Tensor.data.__set__:  # type: ignore[attr-defined]
            self._copy(other, target)
            return None
        if target.is_meta and func in _MOVES:
            return target
        if not name.endswith("_") or name.endswith("__") or name in ("requires_grad_", "detach_"):
            return call_on(CPU, func, args, kwargs)
        result = target if target.is_meta else call_on(CPU, func, args, kwargs)
        if name == "copy_":
            self._copy(other, target)
        else:
            self.starts.set(target, filled_by(func, target, args[1:], kwargs))
        return result

    def _copy(self, source: object, target: Tensor) -> None:
        start = self.starts.get(source)
        if start is None and target.is_meta and isinstance(source, Tensor):
            # The target keeps no values to judge by later.
            start = assumed_start(source)
        self.starts.set(target, start)

    def _make(
        self,
        func: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        caller: Mapping[str, Any],
    ) -> Any:
        size = kwargs.get("size", args[0] if args and isinstance(args[0], Sequence) else args)
        table = isinstance(caller.get("self"), nn.Embedding | nn.EmbeddingBag) and caller.get("sparse")
        whole = all(isinstance(side, int) for side in size)
        if whole and math.prod(size) > (TABLE_VALUES if table else TENSOR_VALUES):
            needs_gradient = kwargs.get("requires_grad", False)
            result = torch.empty(size, dtype=kwargs.get("dtype"), device="meta", requires_grad=needs_gradient)
        else:
            result = call_on(CPU, func, args, kwargs)
        self.starts.set(result, FACTORIES[func])
        return result

    def watch_truncated_normal(self) -> contextlib.AbstractContextManager[object]:
        """`trunc_normal_` is no call that a mode sees, and on `meta` it makes none."""
        name = "_no_grad_trunc_normal_"
        if (original := getattr(nn.init, name, None)) is None:
            return contextlib.nullcontext()

        def fill(tensor: Tensor, mean: float, std: float, *args: Any, **kwargs: Any) -> Tensor:
            original(tensor, mean, std, *args, **kwargs)
            self.starts.set(tensor, StartRule(TRUNCATED, (mean, std)))
            return tensor

        return mock.patch.object(nn.init, name, fill)


@contextlib.contextmanager
def seeded() -> Iterator[None]:
    """So that the descriptors are the same on every run. The caller's generators are put back."""
    state = random.getstate()
    random.seed(0)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            yield
    finally:
        random.setstate(state)


@contextlib.contextmanager
def _keeping_the_default_device() -> Iterator[None]:
    """A file may call `torch.set_default_device`, which would move psdesc's own tensors too."""
    was_unset = torch.empty(0).device == CPU  # in torch 2.4, `get_default_device` raises after a reset
    try:
        yield
    finally:
        if was_unset:
            torch.set_default_device(None)


def construct(source: ModelFile) -> Built:
    construction = _Construction()
    with _keeping_the_default_device(), seeded(), construction.watch_truncated_normal(), construction:
        with as_users_code(Location(source.name)):
            function = source.load()
        at = line_of(function, source.name)
        with as_users_code(at):
            result = function()
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[0], nn.Module)):
        given = type(result).__name__
        if isinstance(result, tuple):
            given = f"({', '.join(type(item).__name__ for item in result)})"
        raise model_error(
            f"`{source.function}` returns {given}, not a module with its example inputs.",
            at,
            "End it with `return Model(), (ids, label)`: the arguments of `forward`, for a few samples.",
        )
    return Built(result[0], result[1], construction.starts, source)
