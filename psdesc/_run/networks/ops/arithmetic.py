"""Functions of one tensor or several, matrix products, and sums, extremes and norms."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from psdesc._run.networks.node import OpNode, Step, kernel

_PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "abs": torch.abs,
    "ceil": torch.ceil,
    "cos": torch.cos,
    "erf": torch.erf,
    "exp": torch.exp,
    "expm1": torch.expm1,
    "floor": torch.floor,
    "hard_swish": functional.hardswish,
    "isfinite_v2": torch.isfinite,
    "isinf_v2": torch.isinf,
    "isnan_v2": torch.isnan,
    "log": torch.log,
    "log10": torch.log10,
    "log1p": torch.log1p,
    "log2": torch.log2,
    "logical_not": torch.logical_not,
    "bitwise_not": torch.bitwise_not,
    "logsigmoid": functional.logsigmoid,
    "mish": functional.mish,
    "reciprocal": torch.reciprocal,
    "relu": torch.relu,
    "relu6": functional.relu6,
    # Halves go away from zero, where torch rounds them to even.
    "round": lambda x: torch.sign(x) * torch.floor(x.abs() + 0.5),
    "rsqrt": torch.rsqrt,
    "sigmoid": torch.sigmoid,
    "sign": torch.sign,
    "silu": functional.silu,
    "sin": torch.sin,
    "softsign": functional.softsign,
    "sqrt": torch.sqrt,
    "square": torch.square,
    "swish": functional.silu,
    "tanh": torch.tanh,
}
_WITH_ATTRIBUTES: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "brelu": (functional.hardtanh, {"t_min": 0.0, "t_max": 24.0}),
    "elu": (functional.elu, {"alpha": 1.0}),
    "gelu": (lambda x, tanh: functional.gelu(x, approximate="tanh" if tanh else "none"), {"approximate": 0}),
    "hard_sigmoid": (lambda x, a, b: functional.hardtanh(x * a + b, 0, 1), {"slope": 0.2, "offset": 0.5}),
    "leaky_relu": (lambda x, slope: torch.where(x < 0, x * slope, x), {"alpha": 0.02}),
    "log_softmax": (torch.log_softmax, {"axis": -1}),
    "selu": (lambda x, scale, alpha: scale * functional.elu(x, alpha), {"scale": 1.0507, "alpha": 1.67326}),
    "softmax": (torch.softmax, {"axis": -1}),
    "softplus": (functional.softplus, {"beta": 1.0, "threshold": 20.0}),
    "stanh": (lambda x, a, b: b * torch.tanh(a * x), {"scale_a": 0.67, "scale_b": 1.7159}),
}
"""Each with the attributes that follow the tensor, and their defaults."""


@kernel(*_PLAIN)
def _plain(node: OpNode) -> Step:
    return node.call(_PLAIN[node.op.type], "X")


@kernel(*_WITH_ATTRIBUTES)
def _with_attributes(node: OpNode) -> Step:
    function, defaults = _WITH_ATTRIBUTES[node.op.type]
    values = [node.attr(name, default) for name, default in defaults.items()]
    return node.call(lambda x: function(x, *values), "X")


@kernel("pow")
def _pow(node: OpNode) -> Step:
    return node.call(lambda x, power: (x**power).to(x.dtype), "X", node.number("factor", "FactorTensor", 1.0))


@kernel("scale")
def _scale(node: OpNode) -> Step:
    bias, bias_after = node.attr("bias", 0.0), node.attr("bias_after_scale", True)

    def scale(x: Tensor, factor: float) -> Tensor:
        # Both numbers are cast to the tensor's type first.
        times, plus = (factor, bias) if x.is_floating_point() else (int(factor), int(bias))
        if not plus:
            return x * times
        return x * times + plus if bias_after else (x + plus) * times

    return node.call(scale, "X", node.number("scale", "ScaleTensor", 1.0))


@kernel("increment")
def _increment(node: OpNode) -> Step:
    step = node.attr("step", 1.0)
    return node.call(lambda x: x + (step if x.is_floating_point() else int(step)), "X")


@kernel("clip")
def _clip(node: OpNode) -> Step:
    def clip(x: Tensor, low: float, high: float) -> Tensor:
        if not x.is_floating_point():
            limits = torch.iinfo(x.dtype)
            return x.clamp(max(int(low), limits.min), min(int(high), limits.max))
        if low >= high:
            return x.detach().clamp(low, high)
        # Unlike `clamp`, and like Paddle, this gives a value on a bound no gradient.
        return functional.hardtanh(x, low, high)

    return node.call(clip, "X", node.number("min", "Min"), node.number("max", "Max"))


@kernel("clip_by_norm")
def _clip_by_norm(node: OpNode) -> Step:
    most = node.attr("max_norm")
    return node.call(lambda x: x * (most / x.square().sum().sqrt().clamp(min=most)), "X")


@kernel("cast")
def _cast(node: OpNode) -> Step:
    dtype = node.dtype("out_dtype")
    if dtype is None:
        raise node.unsupported(f"the type {node.attr('out_dtype')}")
    return node.call(lambda x: x.to(dtype), "X")


@kernel("prelu")
def _prelu(node: OpNode) -> Step:
    mode, channels_last = node.attr("mode", "all"), node.attr("data_format", "NCHW").endswith("C")

    def prelu(x: Tensor, alpha: Tensor) -> Tensor:
        if mode == "element":
            alpha = alpha.reshape(x.shape[1:])
        else:
            alpha = alpha.reshape(-1, *[1] * (0 if channels_last else x.dim() - 2))
        return torch.where(x > 0, x, x * alpha)

    return node.call(prelu, "X", "Alpha")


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
def _binary(node: OpNode) -> Step:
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
def _sum(node: OpNode) -> Step:
    return node.call(lambda terms: reduce(operator.add, terms), "X*")


@kernel("where")
def _where(node: OpNode) -> Step:
    return node.call(torch.where, "Condition", "X", "Y")


@kernel("mul")
def _mul(node: OpNode) -> Step:
    x_split, y_split = node.attr("x_num_col_dims", 1), node.attr("y_num_col_dims", 1)

    def mul(x: Tensor, y: Tensor) -> Tensor:
        if x.dim() == 2 == y.dim():
            return x @ y
        inner = math.prod(y.shape[:y_split])
        product = x.reshape(math.prod(x.shape[:x_split]), inner) @ y.reshape(inner, -1)
        return product.reshape(*x.shape[:x_split], *y.shape[y_split:])

    return node.call(mul, "X", "Y")


@kernel("matmul", "matmul_v2", "bmm")
def _matmul(node: OpNode) -> Step:
    flip_x = node.attr("trans_x") or node.attr("transpose_X")
    flip_y = node.attr("trans_y") or node.attr("transpose_Y")
    alpha = node.attr("alpha", 1.0)

    def matmul(x: Tensor, y: Tensor) -> Tensor:
        product = (x.mT if flip_x and x.dim() > 1 else x) @ (y.mT if flip_y and y.dim() > 1 else y)
        return product if alpha == 1 else product * alpha

    return node.call(matmul if flip_x or flip_y or alpha != 1 else torch.matmul, "X", "Y")


@kernel("addmm")
def _addmm(node: OpNode) -> Step:
    alpha, beta = node.attr("Alpha", 1.0), node.attr("Beta", 1.0)
    return node.call(lambda base, x, y: torch.addmm(base, x, y, alpha=alpha, beta=beta), "Input", "X", "Y")


@kernel("dot")
def _dot(node: OpNode) -> Step:
    return node.call(lambda x, y: (x * y).sum(-1), "X", "Y")


@kernel("einsum")
def _einsum(node: OpNode) -> Step:
    equation = node.op.attrs["equation"]
    return node.call(lambda operands: torch.einsum(equation, *operands), "Operands*")


@kernel("bilinear_tensor_product")
def _bilinear(node: OpNode) -> Step:
    def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        product = torch.einsum("bi,oij,bj->bo", x, weight, y)
        return product if bias is None else product + bias

    return node.call(bilinear, "X", "Y", "Weight", "Bias?")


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
def _reduce(node: OpNode) -> Step:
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
def _to_one_number(node: OpNode) -> Step:
    return node.call(_TO_ONE_NUMBER[node.op.type], "X", like="")


@kernel("p_norm")
def _p_norm(node: OpNode) -> Step:
    order, keep = node.attr("porder", 2.0), bool(node.attr("keepdim"))
    axis = None if node.attr("asvector") else node.attr("axis", -1)
    return node.call(lambda x: torch.linalg.vector_norm(x, order, axis, keep), "X")


@kernel("norm")
def _l2_normalize(node: OpNode) -> Step:
    axis, epsilon = node.attr("axis", 1), node.attr("epsilon", 1e-10)
    return node.call(lambda x: x / (x.square().sum(axis, keepdim=True) + epsilon).sqrt(), "X")


@kernel("cumsum")
def _cumsum(node: OpNode) -> Step:
    flatten, exclusive, reverse = node.attr("flatten"), node.attr("exclusive"), node.attr("reverse")

    def cumsum(x: Tensor, axis: int) -> Tensor:
        x = x.reshape(-1) if flatten else x
        sums = x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)
        return (sums - x if exclusive else sums).to(x.dtype)

    return node.call(cumsum, "X", node.number("axis", default=-1))


@kernel("arg_max", "arg_min")
def _arg_extreme(node: OpNode) -> Step:
    pick = torch.argmax if node.op.type == "arg_max" else torch.argmin
    flatten, keep, dtype = node.attr("flatten"), bool(node.attr("keepdims")), node.dtype() or torch.int64
    return node.call(
        lambda x, axis: pick(x, None if flatten else axis, keep).to(dtype),
        "X",
        node.number("axis", default=0),
    )


@kernel("top_k", "top_k_v2")
def _top_k(node: OpNode) -> Step:
    axis, largest = node.attr("axis", -1), node.attr("largest", True)
    return node.call(lambda x, k: x.topk(k, axis, largest), "X", node.number("k", "K"), out="Out Indices")


@kernel("argsort")
def _argsort(node: OpNode) -> Step:
    axis, descending = node.attr("axis", -1), bool(node.attr("descending"))
    return node.call(lambda x: x.sort(dim=axis, descending=descending, stable=True), "X", out="Out Indices")
