"""Operators that rearrange values."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from psdesc._smoke.networks.node import Node, Step, kernel


@kernel("assign")
def _assign(node: Node) -> Step:
    return node.call(lambda x: x, "X")


@kernel("share_data")
def _detach(node: Node) -> Step:
    return node.call(Tensor.detach, "X")


@kernel("print")
def _print(node: Node) -> Step:
    return node.call(lambda x: x, "In")


@kernel("coalesce_tensor")
def _coalesce(node: Node) -> Step:
    """A recurrent layer's startup program moves its weights into one buffer."""
    return node.call(lambda weights: weights, "Input*", out="Output*")


@kernel("reshape", "reshape2")
def _reshape(node: Node) -> Step:
    def reshape(x: Tensor, shape: list[int]) -> Tensor:
        return x.reshape([size or x.shape[i] for i, size in enumerate(shape)] if 0 in shape else shape)

    return node.call(reshape, "X", node.integers("shape", "ShapeTensor", "Shape"))


@kernel("flatten_contiguous_range")
def _flatten_range(node: Node) -> Step:
    first, last = node.attr("start_axis", 1), node.attr("stop_axis", 1)
    return node.call(lambda x: x.flatten(first, last), "X")


@kernel("flatten2")
def _flatten(node: Node) -> Step:
    axis = node.attr("axis", 1)
    return node.call(lambda x: x.reshape(math.prod(x.shape[:axis]), -1), "X")


@kernel("squeeze2")
def _squeeze(node: Node) -> Step:
    return node.call(lambda x, axes: x.squeeze(axes) if axes else x.squeeze(), "X", node.integers("axes"))


@kernel("unsqueeze2")
def _unsqueeze(node: Node) -> Step:
    def unsqueeze(x: Tensor, axes: list[int]) -> Tensor:
        for axis in axes:
            x = x.unsqueeze(axis)
        return x

    return node.call(unsqueeze, "X", node.integers("axes", "AxesTensorList", "AxesTensor"))


@kernel("transpose", "transpose2")
def _transpose(node: Node) -> Step:
    return node.call(torch.permute, "X", node.integers("axis"))


@kernel("concat")
def _concat(node: Node) -> Step:
    return node.call(torch.cat, "X*", node.number("axis", "AxisTensor", 0))


@kernel("stack")
def _stack(node: Node) -> Step:
    return node.call(torch.stack, "X*", node.number("axis", default=0), out="Y")


@kernel("unstack", "unbind")
def _unstack(node: Node) -> Step:
    out = "Y*" if node.op.type == "unstack" else "Out*"
    return node.call(torch.unbind, "X", node.number("axis", default=0), out=out)


@kernel("split")
def _split(node: Node) -> Step:
    parts = len(node.op.outputs["Out"])

    def split(x: Tensor, sections: list[int], axis: int) -> Sequence[Tensor]:
        rest = x.shape[axis] - sum(size for size in sections if size >= 0)
        sizes = [rest if size < 0 else size for size in sections] or [rest // parts] * parts
        return x.split_with_sizes(sizes, axis)

    sections = node.integers("sections", "SectionsTensorList")
    return node.call(split, "X", sections, node.number("axis", "AxisTensor", 0), out="Out*")


@kernel("tile")
def _tile(node: Node) -> Step:
    return node.call(torch.tile, "X", node.integers("repeat_times", "RepeatTimes", "repeat_times_tensor"))


@kernel("expand")
def _expand_times(node: Node) -> Step:
    return node.call(torch.tile, "X", node.integers("expand_times", "ExpandTimes", "expand_times_tensor"))


@kernel("expand_v2")
def _expand(node: Node) -> Step:
    return node.call(Tensor.expand, "X", node.integers("shape", "Shape", "expand_shapes_tensor"))


@kernel("expand_as_v2")
def _expand_as(node: Node) -> Step:
    if node.has("Y"):
        return node.call(Tensor.expand_as, "X", "Y")
    return node.call(Tensor.expand, "X", node.integers("target_shape"))


@kernel("flip", "reverse")
def _flip(node: Node) -> Step:
    return node.call(torch.flip, "X", node.integers("axis"))


@kernel("roll")
def _roll(node: Node) -> Step:
    return node.call(torch.roll, "X", node.integers("shifts", "ShiftsTensor"), node.integers("axis"))


@kernel("tril_triu")
def _triangle(node: Node) -> Step:
    return node.call(
        torch.tril if node.attr("lower") else torch.triu, "X", node.number("diagonal", default=0)
    )


@kernel("pad")
def _pad(node: Node) -> Step:
    given, value = node.op.attrs["paddings"], node.attr("pad_value", 0.0)
    last_axis_first = [size for i in reversed(range(0, len(given), 2)) for size in given[i : i + 2]]
    return node.call(lambda x: functional.pad(x, last_axis_first, value=value), "X")


@kernel("pad3d")
def _pad3d(node: Node) -> Step:
    mode, channels_last = node.attr("mode", "constant"), node.attr("data_format") == "NDHWC"
    value = node.attr("value", 0.0) if mode == "constant" else None

    def pad(x: Tensor, sizes: list[int]) -> Tensor:
        if channels_last:
            return functional.pad(x.movedim(-1, 1), sizes, mode, value).movedim(1, -1)
        return functional.pad(x, sizes, mode, value)

    return node.call(pad, "X", node.integers("paddings", "Paddings"))


@kernel("shape")
def _shape(node: Node) -> Step:
    return node.call(lambda x: torch.tensor(x.shape, dtype=torch.int32, device=x.device), "Input", like="")


@kernel("size")
def _size(node: Node) -> Step:
    return node.call(lambda x: torch.tensor(x.numel(), device=x.device), "Input", like="")
