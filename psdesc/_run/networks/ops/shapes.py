"""Operators that rearrange, pick or replace values."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from psdesc._model.graph import attribute_variables, spelt_out_values
from psdesc._run.networks.node import JOINTS, Joint, OpNode, Read, Step, inputs_of, kernel, outputs_of
from psdesc._run.networks.scope import Scope, Stack, joined


@kernel("assign")
def _assign(node: OpNode) -> Step:
    return node.call(lambda x: x, "X")


@kernel("share_data")
def _detach(node: OpNode) -> Step:
    return node.call(Tensor.detach, "X")


@kernel("print")
def _print(node: OpNode) -> Step:
    return node.call(lambda x: x, "In")


@kernel("coalesce_tensor")
def _coalesce(node: OpNode) -> Step:
    """A recurrent layer's startup program moves its weights into one buffer."""
    return node.call(lambda weights: weights, "Input*", out="Output*")


@kernel("reshape", "reshape2")
def _reshape(node: OpNode) -> Step:
    def reshape(x: Tensor, shape: list[int]) -> Tensor:
        return x.reshape([size or x.shape[i] for i, size in enumerate(shape)] if 0 in shape else shape)

    return node.call(reshape, "X", node.integers("shape", "ShapeTensor", "Shape"))


def _reshape_kind(node: OpNode) -> Hashable:
    """Of one that reshapes each row."""
    rows, shape = node.row_type("X"), node.attr("shape") or [0]
    if not rows or node.has("ShapeTensor") or node.has("Shape") or attribute_variables(node.op, "shape"):
        return None
    by_row = shape[0] == -1 and min(shape[1:], default=1) > 0 and math.prod(shape[1:]) == math.prod(rows[1])
    return (rows, tuple(shape)) if by_row else None


def _reshape_together(nodes: Sequence[OpNode]) -> Step:
    inputs, outputs, row = inputs_of(nodes), outputs_of(nodes), nodes[0].op.attrs["shape"][1:]

    def step(scope: Scope) -> None:
        _, rows, sizes = scope.stacked(inputs)
        scope.put(Stack(outputs, rows.reshape(len(rows), *row), sizes))

    return step


JOINTS["reshape"] = JOINTS["reshape2"] = Joint(_reshape_kind, _reshape_together)


@kernel("flatten_contiguous_range")
def _flatten_range(node: OpNode) -> Step:
    first, last = node.attr("start_axis", 1), node.attr("stop_axis", 1)
    return node.call(lambda x: x.flatten(first, last), "X")


@kernel("flatten2")
def _flatten(node: OpNode) -> Step:
    axis = node.attr("axis", 1)
    return node.call(lambda x: x.reshape(math.prod(x.shape[:axis]), -1), "X")


@kernel("squeeze2")
def _squeeze(node: OpNode) -> Step:
    return node.call(lambda x, axes: x.squeeze(axes) if axes else x.squeeze(), "X", node.integers("axes"))


@kernel("unsqueeze2")
def _unsqueeze(node: OpNode) -> Step:
    def unsqueeze(x: Tensor, axes: list[int]) -> Tensor:
        for axis in axes:
            x = x.unsqueeze(axis)
        return x

    return node.call(unsqueeze, "X", node.integers("axes", "AxesTensorList", "AxesTensor"))


@kernel("transpose", "transpose2")
def _transpose(node: OpNode) -> Step:
    return node.call(torch.permute, "X", node.integers("axis"))


@kernel("concat")
def _concat(node: OpNode) -> Step:
    axis, names = node.number("axis", "AxisTensor", 0), tuple(node.op.inputs["X"])
    if node.graph.staged:
        return node.call(torch.cat, "X*", axis)

    def parts(scope: Scope) -> list[Tensor]:
        along, found = axis(scope), []
        for own, rows, sizes in scope.runs(names):
            if len(own) > 1 and along in (1, 1 - rows.dim()) and rows.dim() > 1 and len(set(sizes)) == 1:
                found.append(rows.unflatten(0, (len(own), sizes[0])).transpose(0, 1).flatten(1, 2))
            else:
                found += [scope[name] for name in own]
        return found

    return node.call(lambda own, along: joined(own, along).contiguous(), parts, axis, like="X")


@kernel("stack")
def _stack(node: OpNode) -> Step:
    return node.call(torch.stack, "X*", node.number("axis", default=0), out="Y")


@kernel("unstack", "unbind")
def _unstack(node: OpNode) -> Step:
    out = "Y*" if node.op.type == "unstack" else "Out*"
    return node.call(torch.unbind, "X", node.number("axis", default=0), out=out)


@kernel("split")
def _split(node: OpNode) -> Step:
    parts = len(node.op.outputs["Out"])

    def split(x: Tensor, sections: list[int], axis: int) -> Sequence[Tensor]:
        rest = x.shape[axis] - sum(size for size in sections if size >= 0)
        sizes = [rest if size < 0 else size for size in sections] or [rest // parts] * parts
        return x.split_with_sizes(sizes, axis)

    sections = node.integers("sections", "SectionsTensorList")
    return node.call(split, "X", sections, node.number("axis", "AxisTensor", 0), out="Out*")


@kernel("tile")
def _tile(node: OpNode) -> Step:
    return node.call(torch.tile, "X", node.integers("repeat_times", "RepeatTimes", "repeat_times_tensor"))


@kernel("expand")
def _expand_times(node: OpNode) -> Step:
    return node.call(torch.tile, "X", node.integers("expand_times", "ExpandTimes", "expand_times_tensor"))


@kernel("expand_v2")
def _expand(node: OpNode) -> Step:
    return node.call(Tensor.expand, "X", node.integers("shape", "Shape", "expand_shapes_tensor"))


@kernel("expand_as_v2")
def _expand_as(node: OpNode) -> Step:
    if node.has("Y"):
        return node.call(Tensor.expand_as, "X", "Y")
    return node.call(Tensor.expand, "X", node.integers("target_shape"))


@kernel("flip", "reverse")
def _flip(node: OpNode) -> Step:
    return node.call(torch.flip, "X", node.integers("axis"))


@kernel("roll")
def _roll(node: OpNode) -> Step:
    return node.call(torch.roll, "X", node.integers("shifts", "ShiftsTensor"), node.integers("axis"))


@kernel("tril_triu")
def _triangle(node: OpNode) -> Step:
    return node.call(
        torch.tril if node.attr("lower") else torch.triu, "X", node.number("diagonal", default=0)
    )


@kernel("pad")
def _pad(node: OpNode) -> Step:
    given, value = node.op.attrs["paddings"], node.attr("pad_value", 0.0)
    last_axis_first = [size for i in reversed(range(0, len(given), 2)) for size in given[i : i + 2]]
    return node.call(lambda x: functional.pad(x, last_axis_first, value=value), "X")


@kernel("pad3d")
def _pad3d(node: OpNode) -> Step:
    mode, channels_last = node.attr("mode", "constant"), node.attr("data_format") == "NDHWC"
    value = node.attr("value", 0.0) if mode == "constant" else None

    def pad(x: Tensor, sizes: list[int]) -> Tensor:
        if channels_last:
            return functional.pad(x.movedim(-1, 1), sizes, mode, value).movedim(1, -1)
        return functional.pad(x, sizes, mode, value)

    return node.call(pad, "X", node.integers("paddings", "Paddings"))


@kernel("shape")
def _shape(node: OpNode) -> Step:
    return node.call(lambda x: torch.tensor(x.shape, dtype=torch.int32, device=x.device), "Input", like="")


@kernel("size")
def _size(node: OpNode) -> Step:
    return node.call(lambda x: torch.tensor(x.numel(), device=x.device), "Input", like="")


def _bounds(node: OpNode, stride: str, stride_slot: str) -> list[Read]:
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
def _slice(node: OpNode) -> Step:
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
def _set_value(node: OpNode) -> Step:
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
def _gather(node: OpNode) -> Step:
    def gather(x: Tensor, index: Tensor, axis: int) -> Tensor:
        picked = x.index_select(axis, index.reshape(-1))
        return picked if index.dim() else picked.squeeze(axis)

    axis = node.number("axis" if node.op.type == "gather" else "dim", "Axis", 0)
    return node.call(gather, "X", "Index", axis, like="Index")


@kernel("gather_nd")
def _gather_nd(node: OpNode) -> Step:
    return node.call(lambda x, index: x[index.long().unbind(-1)], "X", "Index", like="Index")


@kernel("index_sample")
def _index_sample(node: OpNode) -> Step:
    return node.call(lambda x, index: x.gather(1, index.long()), "X", "Index")


@kernel("take_along_axis")
def _take_along_axis(node: OpNode) -> Step:
    axis = node.op.attrs["Axis"]
    return node.call(lambda x, index: x.gather(axis, index.long()), "Input", "Index", out="Result")


@kernel("scatter")
def _scatter(node: OpNode) -> Step:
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
def _masked_select(node: OpNode) -> Step:
    return node.call(torch.masked_select, "X", "Mask", out="Y", like="")


@kernel("where_index")
def _nonzero(node: OpNode) -> Step:
    return node.call(torch.nonzero, "Condition", like="")


@kernel("one_hot_v2")
def _one_hot(node: OpNode) -> Step:
    return node.call(
        lambda x, depth: functional.one_hot(x.long(), depth).float(),
        "X",
        node.number("depth", "depth_tensor"),
    )
