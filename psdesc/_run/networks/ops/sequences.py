"""Operators on ragged (LoD) tensors: the rows of all sequences, with the length of each."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from psdesc._run.networks.node import JOINTS, Joint, OpNode, Step, inputs_of, kernel, outputs_of
from psdesc._run.networks.scope import Scope, Stack


def sequence_of_rows(lengths: Tensor, rows: int) -> Tensor:
    """For each row, the index of its sequence. Knowing `rows` spares a GPU a round trip."""
    return torch.repeat_interleave(lengths, output_size=rows)


def _starts(lengths: Tensor) -> Tensor:
    return lengths.cumsum(0) - lengths


def _places(lengths: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """For each row, its sequence and its position there."""
    owner = sequence_of_rows(lengths, rows)
    return owner, torch.arange(rows, device=lengths.device) - _starts(lengths)[owner]


def _per_row(vector: Tensor, like: Tensor) -> Tensor:
    return vector.view(-1, *[1] * (like.dim() - 1))


def _sums(x: Tensor, owner: Tensor, count: int) -> Tensor:
    return x.new_zeros(count, *x.shape[1:]).index_add_(0, owner, x)


class _SequenceSums(torch.autograd.Function):
    """The numbers of `_sums` in a third of its time, for rows that are many enough to repay the call."""

    FROM_VALUES = 2**15

    @staticmethod
    def forward(context: Any, x: Tensor, lengths: Tensor) -> Tensor:
        context.lengths, context.rows = lengths, len(x)
        every_row = torch.arange(len(x), device=x.device)
        return torch.embedding_bag(x.detach().contiguous(), every_row, _starts(lengths))[0]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.index_select(0, sequence_of_rows(context.lengths, context.rows)), None


def _sequence_sums(x: Tensor, lengths: Tensor) -> Tensor:
    if x.dim() == 2 and x.dtype == torch.float32 and x.numel() >= _SequenceSums.FROM_VALUES:
        sums: Tensor = _SequenceSums.apply(x, lengths)  # type: ignore[no-untyped-call]
        return sums
    return _sums(x, sequence_of_rows(lengths, x.shape[0]), lengths.shape[0])


def _extremes(x: Tensor, owner: Tensor, count: int, which: str) -> Tensor:
    index = _per_row(owner, x).expand_as(x)
    return x.new_zeros(count, *x.shape[1:]).scatter_reduce(0, index, x, which, include_self=False)


def pool(x: Tensor, lengths: Tensor, kind: str, pad: float = 0.0) -> Tensor:
    """One row per sequence, with `pad` for an empty one. `kind` is Paddle's `pooltype`."""
    count, rows = lengths.shape[0], x.shape[0]
    if not rows:
        return x.sum(0, keepdim=True).expand(count, *x.shape[1:]) + pad
    if kind in ("SUM", "AVERAGE", "SQRT"):
        pooled = _sequence_sums(x, lengths)
        if kind != "SUM":
            sizes = _per_row(lengths.clamp(min=1).to(x.dtype), x)
            pooled = pooled / (sizes if kind == "AVERAGE" else sizes.sqrt())
        if not pad:
            return pooled
    elif kind == "MAX":
        # The first of several equal rows takes the gradient.
        owner = sequence_of_rows(lengths, rows)
        is_largest = x == _extremes(x.detach(), owner, count, "amax")[owner]
        row = torch.where(is_largest, _per_row(torch.arange(rows, device=x.device), x), rows - 1)
        pooled = x.gather(0, _extremes(row, owner, count, "amin"))
    else:
        pooled = x[(_starts(lengths) + (lengths - 1 if kind == "LAST" else 0)).clamp(0, rows - 1)]
    return torch.where(_per_row(lengths > 0, x), pooled, pad)


@kernel("sequence_pool")
def _pool(node: OpNode) -> Step:
    kind, pad = node.attr("pooltype", "AVERAGE"), node.attr("pad_value", 0.0)
    if kind not in ("SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"):
        raise node.unsupported(f"the `pooltype` {kind}")
    return node.call(lambda x, lengths: pool(x, lengths, kind, pad), "X", node.lengths("X"), like="")


def _pool_kind(node: OpNode) -> Hashable:
    rows = node.row_type("X")
    return rows and (rows, node.attr("pooltype"), node.attr("pad_value"))


def _pool_together(nodes: Sequence[OpNode]) -> Step:
    kind, pad = nodes[0].attr("pooltype", "AVERAGE"), nodes[0].attr("pad_value", 0.0)
    inputs, outputs, lengths = inputs_of(nodes), outputs_of(nodes), [node.lengths("X") for node in nodes]

    def step(scope: Scope) -> None:
        each = [read(scope) for read in lengths]
        pooled = pool(scope.stacked(inputs).rows, torch.cat(each), kind, pad)
        scope.put(Stack(outputs, pooled, [own.shape[0] for own in each]))

    return step


JOINTS["sequence_pool"] = Joint(_pool_kind, _pool_together)


@kernel("sequence_softmax")
def _softmax(node: OpNode) -> Step:
    def softmax(x: Tensor, lengths: Tensor) -> Tensor:
        owner = sequence_of_rows(lengths, len(x))
        weights = (x - _extremes(x.detach(), owner, len(lengths), "amax")[owner]).exp()
        return weights / _sums(weights, owner, len(lengths))[owner]

    return node.call(softmax, "X", node.lengths("X"))


@kernel("sequence_expand_as")
def _expand_as(node: OpNode) -> Step:
    return node.call(
        lambda x, y, lengths: x[sequence_of_rows(lengths, len(y))], "X", "Y", node.lengths("Y"), like="Y"
    )


@kernel("sequence_expand")
def _expand(node: OpNode) -> Step:
    if not node.is_ragged("X"):
        return _expand_as(node)

    def expand(x: Tensor, lengths: Tensor, y: Tensor, repeats: Tensor) -> tuple[Tensor, Tensor]:
        source = sequence_of_rows(repeats, len(y))
        repeated = lengths[source]
        owner, position = _places(repeated, int(repeated.sum()))
        return x[_starts(lengths)[source][owner] + position], repeated

    return node.call(expand, "X", node.lengths("X"), "Y", node.lengths("Y"), out="Out Out@lengths")


@kernel("sequence_reverse")
def _reverse(node: OpNode) -> Step:
    def reverse(x: Tensor, lengths: Tensor) -> Tensor:
        owner, position = _places(lengths, len(x))
        return x[(lengths.cumsum(0) - 1)[owner] - position]

    return node.call(reverse, "X", node.lengths("X"), out="Y")


@kernel("sequence_concat")
def _concat(node: OpNode) -> Step:
    def concat(parts: list[Tensor], *lengths: Tensor) -> tuple[Tensor, Tensor]:
        owners = [sequence_of_rows(own, len(part)) for part, own in zip(parts, lengths, strict=True)]
        return torch.cat(parts)[torch.cat(owners).argsort(stable=True)], torch.stack(lengths).sum(0)

    lengths = [node.lengths("X", position) for position in range(len(node.op.inputs["X"]))]
    return node.call(concat, "X*", *lengths, out="Out Out@lengths")


@kernel("sequence_reshape")
def _reshape(node: OpNode) -> Step:
    width = node.op.attrs["new_dim"]
    return node.call(
        lambda x, lengths: (x.reshape(-1, width), lengths * x.shape[1] // width),
        "X",
        node.lengths("X"),
        out="Out Out@lengths",
    )


@kernel("sequence_pad")
def _pad(node: OpNode) -> Step:
    fixed = node.attr("padded_length", -1)

    def pad(x: Tensor, value: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        longest = fixed if fixed > 0 else int(lengths.max())
        blank = value.detach().to(x.dtype).expand(len(lengths), longest, *x.shape[1:])
        return blank.index_put(_places(lengths, len(x)), x), lengths

    return node.call(pad, "X", "PadValue", node.lengths("X"), out="Out Length", like="")


@kernel("sequence_unpad")
def _unpad(node: OpNode) -> Step:
    def unpad(x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        lengths = lengths.reshape(-1)
        rows = x[_places(lengths, int(lengths.sum()))]
        return rows if rows.dim() > 1 else rows.unsqueeze(1), lengths

    return node.call(unpad, "X", "Length", out="Out Out@lengths")


@kernel("sequence_mask")
def _mask(node: OpNode) -> Step:
    dtype = node.dtype("out_dtype")

    def mask(lengths: Tensor, longest: int) -> Tensor:
        positions = torch.arange(longest if longest >= 0 else int(lengths.max()), device=lengths.device)
        return (positions < lengths.unsqueeze(-1)).to(dtype)

    return node.call(mask, "X", node.number("maxlen", "MaxLenTensor", -1), out="Y")


@kernel("sequence_conv")
def _convolve(node: OpNode) -> Step:
    if node.attr("paddingTrainable"):
        raise node.unsupported("trainable padding")
    first, size = node.attr("contextStart", 0), node.op.attrs["contextLength"]

    def convolve(x: Tensor, weight: Tensor, lengths: Tensor) -> Tensor:
        owner, position = _places(lengths, len(x))
        wanted = position.unsqueeze(1) + torch.arange(first, first + size, device=x.device)
        inside = (wanted >= 0) & (wanted < lengths[owner].unsqueeze(1))
        context = x[(wanted + _starts(lengths)[owner].unsqueeze(1)) * inside] * inside.unsqueeze(2)
        return context.flatten(1) @ weight

    return node.call(convolve, "X", "Filter", node.lengths("X"))


@kernel("lod_reset")
def _lod_reset(node: OpNode) -> Step:
    if node.is_ragged("Y"):
        return node.call(lambda x: x, "X", like="Y")
    return node.call(
        lambda x, offsets: (x, torch.tensor(offsets, device=x.device).diff()),
        "X",
        node.integers("target_lod", "Y"),
        out="Out Out@lengths",
    )
