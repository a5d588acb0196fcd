"""One op as its kernel sees it: attributes now, and inputs through readers that run at each step."""

import zlib
from collections.abc import Callable, Collection, Hashable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from psdesc._core.catalog.differentiation import has_gradient, passes_gradient
from psdesc._core.errors import PsdescError, cannot_run
from psdesc._model.graph import Needed, Op, attribute_variables
from psdesc._model.model import Program
from psdesc._run.networks.scope import Names, Scope

Read = Callable[[Scope], Any]
Step = Callable[[Scope], None]
Kernel = Callable[["OpNode"], Step]

DEVICE, FETCH_ROWS, SEED = "@device", "@fetch_rows", "@seed"
"""What a scope holds beside variables."""
LENGTHS = "@lengths"
"""After a variable's name: the rows of each of its sequences."""
OTHER_ENGINE = "Use `--engine paddle`, which runs the program on Paddle itself."
CPU = torch.device("cpu")
DTYPES = {
    0: torch.bool,
    1: torch.int16,
    2: torch.int32,
    3: torch.int64,
    4: torch.float16,
    5: torch.float32,
    6: torch.float64,
    20: torch.uint8,
    21: torch.int8,
    22: torch.bfloat16,
}
"""By Paddle's `VarType.Type`."""

KERNELS: dict[str, Kernel] = {}


def kernel(*op_types: str) -> Callable[[Kernel], Kernel]:
    def register(function: Kernel) -> Kernel:
        KERNELS.update(dict.fromkeys(op_types, function))
        return function

    return register


class Joint(NamedTuple):
    """How ops of one type run as one, so that a step's torch calls do not grow with its slots."""

    kind: Callable[["OpNode"], Hashable]
    """Ops that do not depend on each other run together if this is equal, and not None."""
    kernel: Callable[[Sequence["OpNode"]], Step]


JOINTS: dict[str, Joint] = {}


def inputs_of(nodes: Sequence["OpNode"], slot: str = "X") -> Names:
    return tuple(node.op.inputs[slot][0] for node in nodes)


def outputs_of(nodes: Sequence["OpNode"], slot: str = "Out") -> Names:
    return tuple(node.op.outputs[slot][0] for node in nodes)


def constant(value: Any) -> Read:
    return lambda scope: value


def mixed_seed(seed: int, name: str) -> int:
    """The CPU generator keeps only 32 bits of a seed."""
    return zlib.crc32(f"{seed}/{name}".encode())


class OpGraph(NamedTuple):
    """What the ops of one program share while their steps are made."""

    program: Program
    needed: Needed
    staged: bool
    """Some ops are pinned to the CPU, so each op moves its inputs to its own device."""
    ragged: dict[str, str]
    """For each ragged variable so far, the key of its lengths in the scope."""
    training: bool = True


class OpNode:
    """An op, from which its kernel makes a step."""

    body: Step
    """Of a branch or a loop: its inner block, compiled before the kernel is called."""

    def __init__(self, op: Op, graph: OpGraph, stackable: Collection[str]) -> None:
        self.op = op
        self.graph = graph
        self.stackable = stackable
        """The outputs that may share a tensor with those of other ops."""
        self.attr = op.attrs.get
        self.training: Read = constant(graph.training and not self.attr("is_test"))
        on_cpu = graph.staged and self.attr("op_device") == "cpu"
        self.device: Read = constant(CPU) if on_cpu else itemgetter(DEVICE)

    def has(self, slot: str) -> bool:
        return bool(self.op.inputs.get(slot))

    def dtype(self, attribute: str = "dtype") -> torch.dtype | None:
        return DTYPES.get(self.attr(attribute, -1))

    def unsupported(self, what: str = "") -> PsdescError:
        return cannot_run(
            f"The torch engine has no `{self.op.type}` operator{' with ' if what else ''}{what}.",
            self.graph.program.source(self.op),
            fix=OTHER_ENGINE,
        )

    def variable(self, name: str) -> Read:
        if not self.graph.staged:
            return itemgetter(name)
        device = self.device
        return lambda scope: _moved(scope[name], device(scope))

    def read(self, slot: str) -> Read:
        """`X` is one tensor, `X?` one or None, and `X*` a list."""
        bare = slot.rstrip("?*")
        names = self.op.inputs.get(bare, ())
        if slot.endswith("*"):
            readers = [self.variable(name) for name in names]
            return lambda scope: [reader(scope) for reader in readers]
        if not names:
            if slot.endswith("?"):
                return constant(None)
            raise ValueError(f"it has no input `{slot}`")
        reader = self.variable(names[0])
        var = self.graph.program.variables.get(names[0])
        blocked = has_gradient(self.op.type) and not passes_gradient(self.op.type, bare)
        if blocked and var and "float" in var.dtype:
            return lambda scope: reader(scope).detach()
        return reader

    def integers(self, attribute: str, *slots: str) -> Read:
        """A list of integers: from the first of `slots` that is given, or else from the attribute."""
        given = filter(None, map(self.op.inputs.get, slots))
        names: Sequence[str] = next(given, ()) or attribute_variables(self.op, attribute)
        if names:
            return lambda scope: [int(x) for name in names for x in scope[name].reshape(-1).tolist()]
        value = self.attr(attribute, [])
        return constant(list(value) if isinstance(value, list | tuple) else [value])

    def number(self, attribute: str, slot: str = "", default: Any = None) -> Read:
        if names := self.op.inputs.get(slot) or attribute_variables(self.op, attribute):
            return lambda scope: scope[names[0]].item()
        return constant(self.attr(attribute, default))

    def row_type(self, slot: str) -> tuple[str, tuple[int, ...]] | None:
        """Equal for inputs whose rows can be put under each other. None unless the program fixes it."""
        var = self.graph.program.variables.get(self.op.input(slot) or "")
        return (var.dtype, var.shape[1:]) if var and var.shape and -1 not in var.shape[1:] else None

    def is_ragged(self, slot: str) -> bool:
        return self.op.input(slot) in self.graph.ragged

    def lengths(self, slot: str, position: int = 0) -> Read:
        """The rows of each sequence of an input. One that is not ragged has a row per sequence."""
        name, device = self.op.inputs[slot][position], self.device
        if name in self.graph.ragged:
            return self.variable(self.graph.ragged[name])
        return lambda scope: torch.ones(len(scope[name]), dtype=torch.int64, device=device(scope))

    def generator(self) -> Read:
        """On the CPU whatever the device, so that a GPU run draws the same numbers."""
        name = next(self.op.output_names)
        return lambda scope: torch.Generator().manual_seed(mixed_seed(scope[SEED], name))

    def share_lengths(self, outputs: Sequence[str], inputs: Sequence[str]) -> None:
        ragged = self.graph.ragged
        key = next((ragged[name] for name in inputs if name in ragged), None)
        for name in outputs:
            if key:
                ragged[name] = key
            else:
                ragged.pop(name, None)

    def call(
        self, function: Callable[..., Any], *arguments: str | Read, out: str = "Out", like: str | None = None
    ) -> Step:
        """The step that stores `function(*arguments)` in the output slots named in `out`.

        An argument is a slot, as `read` takes it, or a reader. With several outputs the function returns a
        tuple; `Out*` takes a list, and `Out@lengths` the new lengths of a ragged output. Other outputs are
        ragged like the input slot `like`: by default like the first ragged input, and with "" not at all.
        """
        readers = [self.read(argument) if isinstance(argument, str) else argument for argument in arguments]
        slots = out.split()
        targets = [self._target(slot) for slot in slots]
        stored = {slot.rstrip("*") for slot in slots}
        for slot, names in self.op.outputs.items():
            unread = self.graph.needed.names.isdisjoint(set(names).difference(self.op.input_names))
            if slot not in stored and not unread:
                raise self.unsupported(f"the output `{slot}`")
        sources = [a.rstrip("?*") for a in arguments if isinstance(a, str)] if like is None else [like]
        self.share_lengths(
            list(self.op.output_names), [name for slot in sources for name in self.op.inputs.get(slot, ())]
        )
        for slot, target in zip(slots, targets, strict=True):
            if slot.endswith(LENGTHS) and isinstance(target, str):
                self.graph.ragged[target.removesuffix(LENGTHS)] = target
        return _step(function, readers, targets)

    def _target(self, slot: str) -> str | tuple[str, ...]:
        if slot.endswith("*"):
            return self.op.outputs.get(slot[:-1], ())
        name = self.op.output(slot.removesuffix(LENGTHS)) or "@unused"
        return name + LENGTHS if slot.endswith(LENGTHS) else name


def _moved(value: Any, device: torch.device) -> Any:
    return value.to(device) if isinstance(value, Tensor) else [_moved(item, device) for item in value]


def _step(function: Callable[..., Any], readers: list[Read], targets: list[str | tuple[str, ...]]) -> Step:
    only = targets[0] if len(targets) == 1 else None
    if isinstance(only, str) and len(readers) == 1:
        (first,) = readers

        def unary(scope: Scope) -> None:
            scope[only] = function(first(scope))

        return unary
    if isinstance(only, str) and len(readers) == 2:
        first, second = readers

        def binary(scope: Scope) -> None:
            scope[only] = function(first(scope), second(scope))

        return binary

    def general(scope: Scope) -> None:
        results = function(*[reader(scope) for reader in readers])
        for target, result in zip(targets, results if only is None else [results], strict=True):
            if isinstance(target, str):
                scope[target] = result
            else:
                scope.update(zip(target, result, strict=False))

    return general
