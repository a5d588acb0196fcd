"""A module's example inputs: the tensors in them, and how a batch of feeds takes their place."""

import copy
import dataclasses
import inspect
from collections import Counter
from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

Path = tuple[str | int, ...]


def map_leaves(value: Any, function: Callable[[Path, Any], Any], kind: type = Tensor, path: Path = ()) -> Any:
    """A copy of nested containers, with each item of type `kind` replaced."""

    def inner(key: str | int, item: Any) -> Any:
        return map_leaves(item, function, kind, (*path, key))

    if isinstance(value, kind):
        return function(path, value)
    if isinstance(value, Mapping):
        mapping = copy.copy(value) if isinstance(value, MutableMapping) else {}
        mapping.update({key: inner(str(key), item) for key, item in value.items()})
        return mapping
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(inner, value._fields, value))
    if type(value) in (tuple, list):
        return type(value)(inner(index, item) for index, item in enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, inner(field.name, getattr(value, field.name)))
        return record
    return value


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def as_call(module: nn.Module, inputs: object) -> Call:
    """A tuple holds the arguments. A dict holds keyword arguments, unless `forward` takes it whole."""
    if isinstance(inputs, Mapping) and _fits(module, inputs):
        return Call((), dict(inputs))
    if isinstance(inputs, tuple | list) and (type(inputs) is tuple or not _fits(module, {}, inputs)):
        return Call(tuple(inputs), {})
    return Call((inputs,), {})


def _fits(module: nn.Module, kwargs: Mapping[Any, Any], *args: object) -> bool:
    try:
        inspect.signature(module.forward).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return True


def input_names(module: nn.Module, paths: Sequence[Path], slots: Collection[Path]) -> list[str]:
    """For the paths of a `Call`'s tensors: the innermost key or argument name, then any list positions.

    Where those clash, the whole path is spelt out, unless just one of them is in `slots`.
    """
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "input")

    def spelt_out(path: Path) -> Path:
        _, first, *inner = path
        if isinstance(first, str):
            return (first, *inner)
        return (named[first], *inner) if first < len(named) else (rest, first - len(named), *inner)

    def joined(path: Path) -> str:
        return "_".join(map(str, path))

    full = [spelt_out(path) for path in paths]
    short = [joined(path[max(i for i, key in enumerate(path) if isinstance(key, str)) :]) for path in full]
    everyone = Counter(short)
    of_slots = Counter(name for name, path in zip(short, paths, strict=True) if path in slots)
    return [
        name if (of_slots if path in slots else everyone)[name] == 1 else joined(whole)
        for name, path, whole in zip(short, paths, full, strict=True)
    ]
