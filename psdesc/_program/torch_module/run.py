"""Running a module once on its example inputs, and asking autograd what each loss trains."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from psdesc._base.findings import Location
from psdesc._program.torch_module.construction import Built, seeded
from psdesc._program.torch_module.inputs import Call, Path, as_call, input_names, map_leaves
from psdesc._program.torch_module.runnable import Stateless, in_mode, placeholder, state_of, unwrapped
from psdesc._program.torch_module.tracer import Step, Tracer, Value, WholeTableError
from psdesc._program.torch_module.user_code import as_users_code, explain, line_of, model_error


@dataclass(kw_only=True)
class Run:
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


def run_once(built: Built, file: str) -> Run:
    module = unwrapped(built.module)
    at, call = line_of(module.forward, file), as_call(module, built.inputs)
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules()):
        message = "This module is compiled by TorchScript, wholly or in part, which hides its lookups."
        raise model_error(message, at, "Give the module as it is before `torch.jit.script` or `trace`.")
    with as_users_code(at), seeded(), in_mode(module, training=True), torch.enable_grad():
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


def _trace(module: nn.Module, call: Call, sparse_names: set[str], at: Location) -> Run:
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
    return Run(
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
