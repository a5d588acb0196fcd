"""Branches, loops and tensor arrays. Inner blocks share the scope, since names are unique."""

import torch
from torch import Tensor

from psdesc._run.networks.node import OpNode, Step, kernel
from psdesc._run.networks.scope import Scope

LOOP_LIMIT = 100_000


@kernel("conditional_block")
def _conditional_block(node: OpNode) -> Step:
    body, conditions = node.body, node.read("Cond*")
    scalar, inputs = node.attr("is_scalar_condition"), node.read("Input*")

    def step(scope: Scope) -> None:
        if bool(conditions(scope)[0]) if scalar else all(x.numel() for x in inputs(scope)):
            body(scope)

    return step


@kernel("select_input")
def _select_input(node: OpNode) -> Step:
    # Only the branch that ran has written its variable.
    names, mask = node.op.inputs["X"], node.read("Mask")
    choices = [node.variable(name) for name in names]
    return node.call(lambda x: x, lambda scope: choices[int(mask(scope))](scope), like="X")


@kernel("while")
def _while(node: OpNode) -> Step:
    body, condition = node.body, node.read("Condition")

    def step(scope: Scope) -> None:
        for _ in range(LOOP_LIMIT):
            if not condition(scope):
                return
            body(scope)
        raise RuntimeError(f"the loop had not ended after {LOOP_LIMIT:,} rounds")

    return step


@kernel("write_to_array")
def _write_to_array(node: OpNode) -> Step:
    name = node.op.outputs["Out"][0]

    def write(x: Tensor, index: Tensor, items: list[Tensor]) -> list[Tensor]:
        at = int(index)
        return [*items[:at], *[x.new_empty(0)] * (at - len(items)), x, *items[at + 1 :]]

    return node.call(write, "X", "I", lambda scope: scope.get(name, []))


@kernel("read_from_array")
def _read_from_array(node: OpNode) -> Step:
    return node.call(lambda items, index: items[int(index)], "X", "I")


@kernel("lod_array_length")
def _array_length(node: OpNode) -> Step:
    name = node.op.inputs["X"][0]
    return node.call(
        lambda count, device: torch.tensor([count], device=device),
        lambda scope: len(scope.get(name, ())),
        node.device,
    )


@kernel("tensor_array_to_tensor")
def _array_to_tensor(node: OpNode) -> Step:
    axis, join = node.attr("axis", 0), torch.stack if node.attr("use_stack") else torch.cat

    def joined(items: list[Tensor]) -> tuple[Tensor, Tensor]:
        sizes = [item.shape[axis] if axis < item.dim() else 1 for item in items]
        return join(items, axis), torch.tensor(sizes, dtype=torch.int32, device=items[0].device)

    return node.call(joined, "X", out="Out OutIndex")
