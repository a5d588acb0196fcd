"""Elementwise functions of several tensors, and matrix products."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor

from psdesc._smoke.networks.node import Node, Step, kernel

_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "elementwise_add": torch.add,
    "elementwise_sub": torch.sub,
    "elementwise_mul": torch.mul,
    "elementwise_div": lambda x, y: torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc"),
    "elementwise_floordiv": torch.floor_divide,
    "elementwise_mod": torch.remainder,
    "elementwise_pow": torch.pow,
    # On a tie the whole gradient goes to Y, where torch would halve it.
    "elementwise_max": lambda x, y: torch.where(x <= y, y, x),
    "elementwise_min": lambda x, y: torch.where(x >= y, y, x),
    "equal": torch.eq,
    "not_equal": torch.ne,
    "less_than": torch.lt,
    "less_equal": torch.le,
    "greater_than": torch.gt,
    "greater_equal": torch.ge,
    "logical_and": torch.logical_and,
    "logical_or": torch.logical_or,
    "logical_xor": torch.logical_xor,
    "bitwise_and": torch.bitwise_and,
    "bitwise_or": torch.bitwise_or,
    "bitwise_xor": torch.bitwise_xor,
}


@kernel(*_BINARY)
def _binary(node: Node) -> Step:
    function, axis = _BINARY[node.op.type], node.attr("axis", -1)

    def aligned(x: Tensor, y: Tensor) -> Tensor:
        """The tensor of lower rank starts at `axis` of the other."""
        missing = abs(x.dim() - y.dim()) - axis
        if missing <= 0:
            return function(x, y)
        pad = (..., *[None] * missing)
        return function(x, y[pad]) if x.dim() > y.dim() else function(x[pad], y)

    return node.call(function if axis < 0 else aligned, "X", "Y")


@kernel("sum")
def _sum(node: Node) -> Step:
    return node.call(lambda terms: reduce(operator.add, terms), "X*")


@kernel("where")
def _where(node: Node) -> Step:
    return node.call(torch.where, "Condition", "X", "Y")


@kernel("mul")
def _mul(node: Node) -> Step:
    x_split, y_split = node.attr("x_num_col_dims", 1), node.attr("y_num_col_dims", 1)

    def mul(x: Tensor, y: Tensor) -> Tensor:
        if x.dim() == 2 == y.dim():
            return x @ y
        inner = math.prod(y.shape[:y_split])
        product = x.reshape(math.prod(x.shape[:x_split]), inner) @ y.reshape(inner, -1)
        return product.reshape(*x.shape[:x_split], *y.shape[y_split:])

    return node.call(mul, "X", "Y")


@kernel("matmul", "matmul_v2", "bmm")
def _matmul(node: Node) -> Step:
    flip_x = node.attr("trans_x") or node.attr("transpose_X")
    flip_y = node.attr("trans_y") or node.attr("transpose_Y")
    alpha = node.attr("alpha", 1.0)

    def matmul(x: Tensor, y: Tensor) -> Tensor:
        product = (x.mT if flip_x and x.dim() > 1 else x) @ (y.mT if flip_y and y.dim() > 1 else y)
        return product if alpha == 1 else product * alpha

    return node.call(matmul if flip_x or flip_y or alpha != 1 else torch.matmul, "X", "Y")


@kernel("addmm")
def _addmm(node: Node) -> Step:
    alpha, beta = node.attr("Alpha", 1.0), node.attr("Beta", 1.0)
    return node.call(lambda base, x, y: torch.addmm(base, x, y, alpha=alpha, beta=beta), "Input", "X", "Y")


@kernel("dot")
def _dot(node: Node) -> Step:
    return node.call(lambda x, y: (x * y).sum(-1), "X", "Y")


@kernel("einsum")
def _einsum(node: Node) -> Step:
    equation = node.op.attrs["equation"]
    return node.call(lambda operands: torch.einsum(equation, *operands), "Operands*")


@kernel("bilinear_tensor_product")
def _bilinear(node: Node) -> Step:
    def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        product = torch.einsum("bi,oij,bj->bo", x, weight, y)
        return product if bias is None else product + bias

    return node.call(bilinear, "X", "Y", "Weight", "Bias?")
