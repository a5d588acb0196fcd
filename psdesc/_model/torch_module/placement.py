"""Making a module's torch calls on the device that psdesc chose, whichever one the module was written for."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

CPU = torch.device("cpu")
_IN_PLACE = re.compile("[a-z].*_|__(setitem|i(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor))__")
_TAKE_LENGTHS = ("_pack_padded_sequence", "_pad_packed_sequence", "lstm", "gru", "rnn_tanh", "rnn_relu")
"""Their only whole numbers are lengths, which must be on the CPU."""


def call_on(
    device: torch.device, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """`func(*args, **kwargs)`, with `device` in place of any GPU that the call names.

    What the module makes or keeps on the CPU stays there, as in its own training, until torch refuses a call.
    The call is then made on the device of the tensor that it writes, or else on `device`, or else on the CPU.
    """
    if func is Tensor.cuda:
        return args[0].to(device)
    if func is Tensor.to and len(args) > 1 and _names_a_gpu(args[1]):
        args = (args[0], device, *args[2:])
    elif _names_a_gpu(kwargs.get("device")):
        if generator := kwargs.get("generator"):
            return func(*args, **{**kwargs, "device": generator.device}).to(device)
        kwargs = {**kwargs, "device": device}
    try:
        return func(*args, **kwargs)
    except torch.cuda.OutOfMemoryError:
        raise
    except (RuntimeError, TypeError):
        if all(tensor.device.type in ("cpu", "meta") for tensor in tensors_in([*args, *kwargs.values()])):
            raise
    name = getattr(func, "__name__", "")
    written = kwargs.get("out", args[0] if args and _IN_PLACE.fullmatch(name) else None)

    def call(where: torch.device) -> Any:
        own_args, own_kwargs = arguments_on(where, args, kwargs)
        if name in _TAKE_LENGTHS:
            own_args = [x.cpu() if isinstance(x, Tensor) and x.dtype == torch.int64 else x for x in own_args]
        return func(*own_args, **own_kwargs)

    if isinstance(written, Tensor):
        return call(written.device)
    try:
        return call(device)
    except torch.cuda.OutOfMemoryError:
        raise
    except (RuntimeError, TypeError):
        return call(CPU)


def arguments_on(
    device: torch.device, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    def moved(value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(moved, value))
        return value.to(device) if isinstance(value, Tensor) else value

    return list(map(moved, args)), {name: moved(value) for name, value in kwargs.items()}


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)


def _names_a_gpu(value: object) -> bool:
    if isinstance(value, str | torch.device):
        return str(value).partition(":")[0] not in ("cpu", "meta")
    return type(value) is int
