"""Calling `build()` so that large tables take no memory, and watching how parameters are filled."""

import contextlib
import math
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from psdesc._base.findings import Location
from psdesc._program.torch_module.initializers import FACTORIES, TRUNCATED, Start, assumed_start, filled_by
from psdesc._program.torch_module.user_code import ModelFile, as_users_code, line_of, model_error

TABLE_VALUES = 2**16
"""A sparse table with more is made on the `meta` device."""
TENSOR_VALUES = 2**28
"""And so is any other tensor with more."""
_SCALINGS = (Tensor.mul, Tensor.mul_, Tensor.__mul__, Tensor.__rmul__, torch.mul)
_MOVES = (Tensor.to, Tensor.cpu)


class Starts:
    """By storage, which a parameter shares with its `data`."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, Start | None]] = {}

    def get(self, tensor: object) -> Start | None:
        storage = _storage(tensor)
        return self._known[id(storage)][1] if id(storage) in self._known else None

    def set(self, tensor: Tensor, start: Start | None) -> None:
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
            return func(*args, **kwargs)
        name, other = getattr(func, "__name__", ""), args[1] if len(args) > 1 else None
        if func in _SCALINGS and isinstance(other, int | float) and (start := self.starts.get(target)):
            result = target if target.is_meta else func(*args, **kwargs)
            self.starts.set(result, start.times(other))
            return result
        if target.is_meta and func == Tensor.data.__set__:  # type: ignore[attr-defined]
            self._copy(other, target)
            return None
        if target.is_meta and func in _MOVES:
            return target
        if not name.endswith("_") or name.endswith("__") or name in ("requires_grad_", "detach_"):
            return func(*args, **kwargs)
        result = target if target.is_meta else func(*args, **kwargs)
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
            result = func(*args, **kwargs)
        self.starts.set(result, FACTORIES[func])
        return result

    def watch_truncated_normal(self) -> contextlib.AbstractContextManager[object]:
        """`trunc_normal_` is no call that a mode sees, and on `meta` it makes none."""
        name = "_no_grad_trunc_normal_"
        if (original := getattr(nn.init, name, None)) is None:
            return contextlib.nullcontext()

        def fill(tensor: Tensor, mean: float, std: float, *args: Any, **kwargs: Any) -> Tensor:
            original(tensor, mean, std, *args, **kwargs)
            self.starts.set(tensor, Start(TRUNCATED, (mean, std)))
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


def construct(source: ModelFile) -> Built:
    construction = _Construction()
    with seeded(), construction.watch_truncated_normal(), construction:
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
