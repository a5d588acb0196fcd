"""Operators that pick or replace some of the values."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from psdesc._program.graph import spelt_out_values
from psdesc._smoke.networks.node import Node, Read, Step, kernel


def _bounds(node: Node, stride: str, stride_slot: str) -> list[Read]:
    names = {"starts": "Starts", "ends": "Ends", stride: stride_slot}
    return [node.integers(name, f"{slot}Tensor", f"{slot}TensorList") for name, slot in names.items()]


def _sliced(x: Tensor, axes: Sequence[int], starts: list[int], ends: list[int], strides: list[int]) -> Tensor:
    for axis, start, end, stride in zip(axes, starts, ends, strides or [1] * len(axes), strict=True):
        # Going backwards, an end of -1 lies before the first element.
        picked = range(x.shape[axis])[start : None if stride < 0 and end == -1 else end : stride]
        if stride == 1:
            x = x.narrow(axis, picked.start, len(picked))
        else:
            x = x.index_select(axis, torch.tensor(picked, dtype=torch.int64, device=x.device))
    return x


@kernel("slice", "strided_slice")
def _slice(node: Node) -> Step:
    axes, dropped = node.op.attrs["axes"], node.attr("decrease_axis") or []

    def pick(x: Any, starts: list[int], ends: list[int], strides: list[int]) -> Any:
        # An index of -1 is written as the range from -1 to 0.
        ends = [
            2**62 if axis in dropped and (start, end) == (-1, 0) else end
            for axis, start, end in zip(axes, starts, ends, strict=True)
        ]
        if isinstance(x, list):
            return x[starts[0]] if dropped else x[starts[0] : ends[0]]
        picked = _sliced(x, axes, starts, ends, strides)
        return picked.squeeze(dropped) if dropped else picked

    return node.call(pick, "Input", *_bounds(node, "strides", "Strides"))


@kernel("set_value")
def _set_value(node: Node) -> Step:
    axes, dropped = node.op.attrs["axes"], node.attr("decrease_axes") or []
    given, shape = spelt_out_values(node.op), node.attr("shape")

    def replaced(x: Tensor, value: Tensor | None, *bounds: list[int]) -> Tensor:
        if value is None:
            value = torch.tensor(given, dtype=x.dtype, device=x.device).reshape(shape or ())
        cells = _sliced(torch.arange(x.numel(), device=x.device).view(x.shape), axes, *bounds)
        if value.numel() != cells.numel():
            value = value.expand(cells.squeeze(dropped).shape if value.dim() < x.dim() else cells.shape)
        return x.reshape(-1).index_put((cells.reshape(-1),), value.reshape(-1)).view(x.shape)

    return node.call(replaced, "Input", "ValueTensor?", *_bounds(node, "steps", "Steps"))


@kernel("gather", "index_select")
def _gather(node: Node) -> Step:
    def gather(x: Tensor, index: Tensor, axis: int) -> Tensor:
        picked = x.index_select(axis, index.reshape(-1))
        return picked if index.dim() else picked.squeeze(axis)

    axis = node.number("axis" if node.op.type == "gather" else "dim", "Axis", 0)
    return node.call(gather, "X", "Index", axis, like="Index")


@kernel("gather_nd")
def _gather_nd(node: Node) -> Step:
    return node.call(lambda x, index: x[index.long().unbind(-1)], "X", "Index", like="Index")


@kernel("index_sample")
def _index_sample(node: Node) -> Step:
    return node.call(lambda x, index: x.gather(1, index.long()), "X", "Index")


@kernel("take_along_axis")
def _take_along_axis(node: Node) -> Step:
    axis = node.op.attrs["Axis"]
    return node.call(lambda x, index: x.gather(axis, index.long()), "Input", "Index", out="Result")


@kernel("scatter")
def _scatter(node: Node) -> Step:
    overwrite = node.attr("overwrite", True)

    def scatter(x: Tensor, ids: Tensor, updates: Tensor) -> Tensor:
        rows = ids.reshape(-1).long()
        return (
            x.index_copy(0, rows, updates)
            if overwrite
            else x.index_fill(0, rows, 0).index_add(0, rows, updates)
        )

    return node.call(scatter, "X", "Ids", "Updates")


@kernel("masked_select")
def _masked_select(node: Node) -> Step:
    return node.call(torch.masked_select, "X", "Mask", out="Y", like="")


@kernel("where_index")
def _nonzero(node: Node) -> Step:
    return node.call(torch.nonzero, "Condition", like="")


@kernel("one_hot_v2")
def _one_hot(node: Node) -> Step:
    return node.call(
        lambda x, depth: functional.one_hot(x.long(), depth).float(),
        "X",
        node.number("depth", "depth_tensor"),
    )
