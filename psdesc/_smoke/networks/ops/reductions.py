"""Sums, extremes and norms."""

from collections.abc import Callable

import torch
from torch import Tensor

from psdesc._smoke.networks.node import Node, Step, kernel

Reduction = Callable[[Tensor, list[int], bool], Tensor]


def _extreme(pick: Reduction) -> Reduction:
    def reduction(x: Tensor, axes: list[int], keep: bool) -> Tensor:
        extreme = pick(x.detach(), axes, True)
        if x.requires_grad:
            # Every tied element gets the whole gradient, where torch would share it out.
            extreme = extreme + torch.where(x == extreme, x - extreme, 0).sum(axes, keepdim=True)
        return extreme if keep else extreme.squeeze(axes)

    return reduction


def _product(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x if keep else x.squeeze(axes)


_REDUCTIONS: dict[str, Reduction] = {
    "reduce_sum": torch.sum,
    "reduce_mean": torch.mean,
    "reduce_max": _extreme(torch.amax),
    "reduce_min": _extreme(torch.amin),
    "reduce_amax": torch.amax,
    "reduce_amin": torch.amin,
    "reduce_prod": _product,
    "reduce_all": torch.all,
    "reduce_any": torch.any,
    "frobenius_norm": lambda x, axes, keep: x.square().sum(axes, keep).sqrt(),
    "logsumexp": torch.logsumexp,
}


@kernel(*_REDUCTIONS)
def _reduce(node: Node) -> Step:
    function, whole, dtype = _REDUCTIONS[node.op.type], node.attr("reduce_all"), node.dtype("out_dtype")
    axes_name, keep_name = ("axis", "keepdim") if node.op.type == "logsumexp" else ("dim", "keep_dim")
    keep = bool(node.attr(keep_name))

    def reduction(x: Tensor, axes: list[int]) -> Tensor:
        if dtype is not None:
            x = x.to(dtype)
        return function(x, list(range(x.dim())) if whole or not axes else axes, keep) if x.dim() else x

    return node.call(reduction, "X", node.integers(axes_name))


_TO_ONE_NUMBER: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": torch.mean,
    "l1_norm": lambda x: x.abs().sum(),
    "squared_l2_norm": lambda x: x.square().sum().reshape(1),
}


@kernel(*_TO_ONE_NUMBER)
def _to_one_number(node: Node) -> Step:
    return node.call(_TO_ONE_NUMBER[node.op.type], "X", like="")


@kernel("p_norm")
def _p_norm(node: Node) -> Step:
    order, keep = node.attr("porder", 2.0), bool(node.attr("keepdim"))
    axis = None if node.attr("asvector") else node.attr("axis", -1)
    return node.call(lambda x: torch.linalg.vector_norm(x, order, axis, keep), "X")


@kernel("norm")
def _l2_normalize(node: Node) -> Step:
    axis, epsilon = node.attr("axis", 1), node.attr("epsilon", 1e-10)
    return node.call(lambda x: x / (x.square().sum(axis, keepdim=True) + epsilon).sqrt(), "X")


@kernel("cumsum")
def _cumsum(node: Node) -> Step:
    flatten, exclusive, reverse = node.attr("flatten"), node.attr("exclusive"), node.attr("reverse")

    def cumsum(x: Tensor, axis: int) -> Tensor:
        x = x.reshape(-1) if flatten else x
        sums = x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)
        return (sums - x if exclusive else sums).to(x.dtype)

    return node.call(cumsum, "X", node.number("axis", default=-1))


@kernel("arg_max", "arg_min")
def _arg_extreme(node: Node) -> Step:
    pick = torch.argmax if node.op.type == "arg_max" else torch.argmin
    flatten, keep, dtype = node.attr("flatten"), bool(node.attr("keepdims")), node.dtype() or torch.int64
    return node.call(
        lambda x, axis: pick(x, None if flatten else axis, keep).to(dtype),
        "X",
        node.number("axis", default=0),
    )


@kernel("top_k", "top_k_v2")
def _top_k(node: Node) -> Step:
    axis, largest = node.attr("axis", -1), node.attr("largest", True)
    return node.call(lambda x, k: x.topk(k, axis, largest), "X", node.number("k", "K"), out="Out Indices")


@kernel("argsort")
def _argsort(node: Node) -> Step:
    axis, descending = node.attr("axis", -1), bool(node.attr("descending"))
    return node.call(lambda x: x.sort(dim=axis, descending=descending, stable=True), "X", out="Out Indices")
