"""What smoke needs to run a module, in this process or in another."""

import contextlib
import copy
import importlib
import io
import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from psdesc._base.errors import cannot_run
from psdesc._base.findings import Location
from psdesc._program.torch_module.construction import construct
from psdesc._program.torch_module.feeds import Argument
from psdesc._program.torch_module.inputs import Call, Path, as_call, map_leaves
from psdesc._program.torch_module.user_code import ModelFile, is_users


def unwrapped(module: nn.Module) -> nn.Module:
    """What `torch.compile` was given."""
    inner: nn.Module = getattr(module, "_orig_mod", module)
    return inner


def state_of(module: nn.Module) -> dict[str, Tensor]:
    """A tensor that several layers share comes once, under its first name."""
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


class Stateless:
    """Calls a module with other tensors in place of its own."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        first_names = {id(tensor): name for name, tensor in state_of(module).items()}
        # torch's own tying would swap a layer that has two names twice, and then not put its weight back.
        self._places = {
            place: first_names[id(tensor)]
            for prefix, layer in module.named_modules()
            for members in (layer.named_parameters, layer.named_buffers)
            for place, tensor in members(prefix, recurse=False, remove_duplicate=False)
        }

    def __call__(self, state: dict[str, Tensor], call: Call) -> Any:
        """A buffer that the module assigns to is replaced in `state`."""
        placed = {place: state[name] for place, name in self._places.items()}
        result = functional_call(self._module, placed, call.args, call.kwargs, tie_weights=False)
        state.update({name: placed[name] for name in state})
        return result


def placeholder(like: Tensor, device: torch.device | str = "cpu") -> Tensor:
    """Zeros of any shape, in the memory of one."""
    return torch.zeros((), dtype=like.dtype, device=device).expand(like.shape)


@contextlib.contextmanager
def in_mode(module: nn.Module, *, training: bool) -> Iterator[None]:
    """A layer that the user has put in evaluation mode, within a module that trains, stays so."""
    modes = {layer: layer.training for layer in module.modules()}
    if not (training and module.training):
        module.train(training)
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


@dataclass(eq=False, kw_only=True)
class Runnable:
    file: str
    source: ModelFile | None
    arguments: Sequence[Argument]
    state: Mapping[str, Tensor]
    """The parameters and buffers, by torch's names. A sparse table is on the `meta` device."""
    tables: Mapping[str, str]
    """torch's name for each sparse table."""
    losses: Mapping[str, Path]
    """Where each scalar lies in what the module returns."""
    _live: tuple[nn.Module, Call] | None = field(default=None, repr=False)
    _packed: tuple[list[str], bytes] | None = field(default=None, repr=False)

    def live(self) -> tuple[nn.Module, Call]:
        """The module and its example call."""
        if self._live is None and self.source:
            # For good, since `forward` may import the file's neighbours too.
            sys.path[:0], sys.argv, sys.dont_write_bytecode = self.source.import_path, [self.file], True
            built = construct(self.source)
            self._live = unwrapped(built.module), as_call(unwrapped(built.module), built.inputs)
        elif self._live is None and self._packed:
            sys.path += [folder for folder in self._packed[0] if folder not in sys.path]
            self._live = pickle.loads(self._packed[1])
        assert self._live
        return self._live

    def call_with(self, feeds: Mapping[str, tuple[Tensor, Tensor | None]]) -> Call:
        arguments = iter(self.arguments)
        call: Call = map_leaves(self.live()[1], lambda *_: next(arguments).tensor(feeds))
        return call

    def __getstate__(self) -> dict[str, Any]:
        """A file is run again by whoever unpickles this: that works for modules that pickle does not take."""
        if self.source is None and self._packed is None:
            self._packed = list(sys.path), _pack(*self.live(), self.file)
        return {**vars(self), "_live": None}


def _pack(module: nn.Module, call: Call, file: str) -> bytes:
    """With the user's own classes by value, since another process may be unable to import them."""
    try:
        cloudpickle = importlib.import_module("cloudpickle")
    except ImportError:
        message = "Sending a module to the trainers' processes needs cloudpickle."
        raise cannot_run(message, Location(file), fix="Run `pip install 'psdesc[smoke]'`.") from None
    homes = {sys.modules.get(base.__module__) for layer in module.modules() for base in type(layer).__mro__}
    own = {home for home in homes if home and is_users(getattr(home, "__file__", None) or "<")}
    own -= {sys.modules.get(name) for name in cloudpickle.list_registry_pickle_by_value()}

    class Pickler(cloudpickle.Pickler):  # type: ignore[name-defined,misc]
        def reducer_override(self, value: object) -> Any:
            # The values travel once, in `state`, and the tables not at all.
            if type(value) is nn.Parameter:
                return copy.copy, (torch.empty(value.shape, dtype=value.dtype, device="meta"),)
            return super().reducer_override(value)

    packed = io.BytesIO()
    with contextlib.ExitStack() as stack:
        for home in own:
            cloudpickle.register_pickle_by_value(home)
            stack.callback(cloudpickle.unregister_pickle_by_value, home)
        try:
            Pickler(packed).dump((module, call))
        except Exception as error:
            message = f"The module cannot be sent to the trainers' processes: {str(error).rstrip('.')}."
            fix = "Build it in a function, and give `model.py:build` as the program."
            raise cannot_run(message, Location(file), fix=fix) from error
    return packed.getvalue()
