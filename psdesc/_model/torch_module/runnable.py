"""Running a module: once on its example inputs, to learn what each loss trains, and later for smoke."""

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

from psdesc._core.errors import cannot_run
from psdesc._core.extras import install_command
from psdesc._core.findings import Location
from psdesc._model.torch_module.construction import Built, construct, seeded
from psdesc._model.torch_module.feeds import Argument, Call, Path, as_call, input_names, map_leaves
from psdesc._model.torch_module.tracer import Step, Tracer, Value, WholeTableError
from psdesc._model.torch_module.user_code import (
    ModelFile,
    as_users_code,
    explain,
    is_users,
    line_of,
    model_error,
)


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
def in_training_mode(module: nn.Module) -> Iterator[None]:
    """A layer that the user has put in evaluation mode, within a module that trains, stays so."""
    modes = {layer: layer.training for layer in module.modules()}
    if not module.training:
        module.train()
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
        raise cannot_run(message, Location(file), fix=f"Run {install_command('smoke')}.") from None
    modules = {sys.modules.get(base.__module__) for layer in module.modules() for base in type(layer).__mro__}
    own = {source for source in modules if source and is_users(getattr(source, "__file__", None) or "<")}
    own -= {sys.modules.get(name) for name in cloudpickle.list_registry_pickle_by_value()}

    class Pickler(cloudpickle.Pickler):  # type: ignore[name-defined,misc]
        def reducer_override(self, value: object) -> Any:
            # The values travel once, in `state`, and the tables not at all.
            if type(value) is nn.Parameter:
                return copy.copy, (torch.empty(value.shape, dtype=value.dtype, device="meta"),)
            if isinstance(value, Tensor) and value.device.type not in ("cpu", "meta"):
                # The trainer may have another device, or none.
                return copy.copy, (value.detach().cpu(),)
            return super().reducer_override(value)

    packed = io.BytesIO()
    with contextlib.ExitStack() as stack:
        for source in own:
            cloudpickle.register_pickle_by_value(source)
            stack.callback(cloudpickle.unregister_pickle_by_value, source)
        try:
            Pickler(packed).dump((module, call))
        except Exception as error:
            message = f"The module cannot be sent to the trainers' processes: {str(error).rstrip('.')}."
            fix = "Build it in a function, and give `model.py:build` as the program."
            raise cannot_run(message, Location(file), fix=fix) from error
    return packed.getvalue()


@dataclass(kw_only=True)
class ExampleRun:
    module: nn.Module
    call: Call
    at: Location
    """Of `forward`."""
    steps: list[Step]
    inputs: dict[Value, str]
    state: dict[Value, str]
    """The parameters and buffers, with torch's names."""
    sparse: list[Value]
    updated: list[Value]
    """The buffers that the run changed."""
    losses: dict[Path, tuple[Value, list[Value]]]
    """Each scalar in the result, with the parameters and looked-up rows that get a gradient from it."""


def run_once(built: Built, file: str) -> ExampleRun:
    module = unwrapped(built.module)
    at, call = line_of(module.forward, file), as_call(module, built.inputs)
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules()):
        message = "This module is compiled by TorchScript, wholly or in part, which hides its lookups."
        raise model_error(message, at, "Give the module as it is before `torch.jit.script` or `trace`.")
    with as_users_code(at), seeded(), in_training_mode(module), torch.enable_grad():
        try:
            lazy, declared = any(map(nn.parameter.is_lazy, state_of(module).values())), _sparse_layers(module)
            run = _trace(module, call, declared, at)
            # Only a run gives lazy layers their weights, and shows an `F.embedding` to be sparse.
            found = {run.state[value] for value in run.sparse}
            return _trace(module, call, found, at) if lazy or found != declared else run
        except WholeTableError as error:
            function, table = error.args
            raise model_error(
                f"`{function}` reads the whole of the sparse table `{table}`, of which a trainer gets only "
                "the rows that it looks up.",
                explain(error, at)[1],
                "Use the rows that the embedding returns, or make it dense with `sparse=False`.",
            ) from None


def _stand_in(tensor: Tensor, *, is_table: bool = False) -> Tensor:
    """On the CPU, and a copy of whatever the run might change."""
    if nn.parameter.is_lazy(tensor):
        return tensor
    values = placeholder(tensor) if tensor.is_meta or is_table else tensor.detach().cpu()
    if isinstance(tensor, nn.Parameter):
        return values.detach().requires_grad_(tensor.requires_grad)
    return values.clone(memory_format=torch.contiguous_format) if values.layout == torch.strided else values


def _sparse_layers(module: nn.Module) -> set[str]:
    """The names of their weights."""
    layers = (layer for layer in module.modules() if isinstance(layer, nn.Embedding | nn.EmbeddingBag))
    weights = {id(layer.weight) for layer in layers if layer.sparse}
    return {name for name, parameter in module.named_parameters() if id(parameter) in weights}


def _trace(module: nn.Module, call: Call, sparse_names: set[str], at: Location) -> ExampleRun:
    own = state_of(module)
    state = {name: _stand_in(tensor, is_table=name in sparse_names) for name, tensor in own.items()}
    tables = {id(state[name]): name.removesuffix(".weight") for name in sparse_names}
    tracer = Tracer([state[name] for name, _ in module.named_parameters()], tables)
    values = {tracer.value(tensor): name for name, tensor in state.items()}
    examples: dict[Value, Path] = {}

    def example(path: Path, tensor: Tensor) -> Tensor:
        copy = _stand_in(tensor.detach())
        examples[tracer.value(copy)] = path
        return copy

    copies, stateless = map_leaves(call, example), Stateless(module)
    if not examples:
        raise model_error("The example inputs hold no tensor.", at, "Give a few samples, as torch tensors.")
    with tracer:
        result = stateless(state, copies)

    lookups = [step for step in tracer.steps if step.embedding]
    sparse = {
        step.inputs["W"][0] for step in lookups if step.embedding and step.embedding.options.get("sparse")
    }
    leaves = [
        value for value in (*values, *(step.outputs[0] for step in lookups)) if value.tensor.requires_grad
    ]
    slots = {examples[ids] for step in lookups if (ids := step.inputs["Ids"][0].origin) in examples}
    return ExampleRun(
        module=module,
        call=call,
        at=at,
        steps=tracer.steps,
        inputs=dict(zip(examples, input_names(module, list(examples.values()), slots), strict=True)),
        state=values,
        sparse=[value for value in values if value in sparse or id(value.tensor) in tables],
        updated=[v for v, name in values.items() if _changed(own[name], state[name])],
        losses={
            path: (tracer.value(loss), _reached(loss, leaves)) for path, loss in _losses(result, at).items()
        },
    )


def _changed(before: Tensor, after: Tensor) -> bool:
    if isinstance(before, nn.Parameter) or nn.parameter.is_lazy(before) or before.layout != torch.strided:
        return False
    return not after.equal(_stand_in(before))


def scalars_in(result: object) -> Mapping[Path, Tensor]:
    found: dict[Path, Tensor] = {}
    map_leaves(result, lambda path, tensor: found.setdefault(path, tensor))
    return {path: tensor for path, tensor in found.items() if tensor.numel() == 1}


def _losses(result: object, at: Location) -> dict[Path, Tensor]:
    scalars = scalars_in(result)
    if not scalars:
        given = (
            f"a tensor of shape {list(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
        )
        fix = "Take the labels as an input too, and return the mean loss over the batch, as a tensor."
        raise model_error(f"The module returns {given}, where its loss was expected.", at, fix)
    losses = {path: tensor for path, tensor in scalars.items() if tensor.requires_grad}
    if not losses:
        fix = "Look for `detach`, `item`, `no_grad` or `requires_grad=False` on the way to it."
        raise model_error("The loss depends on no trainable parameter.", at, fix)
    return losses


def _reached(loss: Tensor, leaves: list[Value]) -> list[Value]:
    tensors = [leaf.tensor for leaf in leaves]
    gradients = (
        torch.autograd.grad(loss.sum(), tensors, retain_graph=True, allow_unused=True) if leaves else ()
    )
    return [leaf for leaf, gradient in zip(leaves, gradients, strict=True) if gradient is not None]
