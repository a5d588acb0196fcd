"""Paddle's `cvm` and `data_norm` in torch, for saved programs and for `psdesc.nn` alike.

What they send back as "gradients" is no derivative: it is how counts and sums reach the servers.
"""

from typing import Any

import torch
from torch import Tensor


class _Cvm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, show_click: Tensor, keep: bool) -> Tensor:
        ctx.show_click, ctx.keep = show_click, keep
        if not keep:
            return rows[:, 2:].clone()
        result = rows.clone()
        result[:, :2].log1p_()
        result[:, 1] -= result[:, 0]
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        weights = gradient[:, 2:] if ctx.keep else gradient
        return torch.cat([ctx.show_click.to(gradient.dtype), weights], 1), None, None


def cvm(rows: Tensor, show_click: Tensor, keep: bool) -> Tensor:
    """`rows` start with show and click, which become logarithms if `keep` and are dropped if not."""
    if rows.dim() != 2 or rows.shape[1] < 2 or show_click.shape != (len(rows), 2):
        raise ValueError(
            "CVM needs rows of shape [batch, 2 or more] and [batch, 2] for show and click, not "
            f"{list(rows.shape)} and {list(show_click.shape)}"
        )
    result: Tensor = _Cvm.apply(rows, show_click.detach(), keep)  # type: ignore[no-untyped-call]
    return result


class _DataNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        size: Tensor,
        total: Tensor,
        squares: Tensor,
        shown: Tensor | None,
        epsilon: float,
    ) -> Tensor:
        centred, scale = x - total / size, (size / squares).sqrt()
        ctx.save_for_backward(x, centred, scale, shown)
        ctx.epsilon = epsilon
        return centred * scale

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, centred, scale, shown = ctx.saved_tensors
        if shown is None:
            size = torch.full_like(scale, len(x))
            total, squares = x.sum(0), centred.square().sum(0) + len(x) * ctx.epsilon
        else:
            # Means over the samples that were shown, which then count as one.
            count = shown.sum(0).to(x.dtype)
            size, total = count.clamp(max=1), (x * shown).sum(0) / count.clamp(min=1)
            squares = (centred.square() * shown).sum(0) / count.clamp(min=1) + count * ctx.epsilon
        return gradient * scale, size, total, squares, None, None


def data_norm(
    x: Tensor,
    size: Tensor,
    total: Tensor,
    squares: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float,
    slot_width: int = -1,
) -> Tensor:
    """`x` normalized by running sums. With `slot_width`, a slot whose first column is 0 yields zeros."""
    if x.dim() != 2 or x.shape[1:] != size.shape:
        raise ValueError(f"data_norm needs an input of shape [batch, {len(size)}], not {list(x.shape)}")
    shown = None
    if slot_width > 0:
        shown = (x[:, ::slot_width].abs() >= 1e-7).repeat_interleave(slot_width, 1)[:, : x.shape[1]]
    result: Tensor = _DataNorm.apply(x, size, total, squares, shown, epsilon)  # type: ignore[no-untyped-call]
    if scale is not None and bias is not None:
        return result * scale + bias if shown is None else (result * scale + bias) * shown
    if shown is None:
        return result
    # Without a scale, Paddle's gradient ignores the zeroing.
    return result - (result * ~shown).detach()
