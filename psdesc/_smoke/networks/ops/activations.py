"""Functions of one tensor."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from psdesc._smoke.networks.node import Node, Step, kernel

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
def _plain(node: Node) -> Step:
    return node.call(_PLAIN[node.op.type], "X")


@kernel(*_WITH_ATTRIBUTES)
def _with_attributes(node: Node) -> Step:
    function, defaults = _WITH_ATTRIBUTES[node.op.type]
    values = [node.attr(name, default) for name, default in defaults.items()]
    return node.call(lambda x: function(x, *values), "X")


@kernel("pow")
def _pow(node: Node) -> Step:
    return node.call(lambda x, power: (x**power).to(x.dtype), "X", node.number("factor", "FactorTensor", 1.0))


@kernel("scale")
def _scale(node: Node) -> Step:
    bias, bias_after = node.attr("bias", 0.0), node.attr("bias_after_scale", True)

    def scale(x: Tensor, factor: float) -> Tensor:
        # Both numbers are cast to the tensor's type first.
        times, plus = (factor, bias) if x.is_floating_point() else (int(factor), int(bias))
        if not plus:
            return x * times
        return x * times + plus if bias_after else (x + plus) * times

    return node.call(scale, "X", node.number("scale", "ScaleTensor", 1.0))


@kernel("increment")
def _increment(node: Node) -> Step:
    step = node.attr("step", 1.0)
    return node.call(lambda x: x + (step if x.is_floating_point() else int(step)), "X")


@kernel("clip")
def _clip(node: Node) -> Step:
    def clip(x: Tensor, low: float, high: float) -> Tensor:
        if not x.is_floating_point():
            limits = torch.iinfo(x.dtype)
            return x.clamp(max(int(low), limits.min), min(int(high), limits.max))
        if low >= high:
            return x.detach().clamp(low, high)
        # Unlike `clamp`, and like Paddle, this gives a value on a bound no gradient.
        return functional.hardtanh(x, low, high)

    return node.call(clip, "X", node.number("min", "Min"), node.number("max", "Max"))


@kernel("cast")
def _cast(node: Node) -> Step:
    dtype = node.dtype("out_dtype")
    if dtype is None:
        raise node.unsupported(f"the type {node.attr('out_dtype')}")
    return node.call(lambda x: x.to(dtype), "X")


@kernel("prelu")
def _prelu(node: Node) -> Step:
    mode, channels_last = node.attr("mode", "all"), node.attr("data_format", "NCHW").endswith("C")

    def prelu(x: Tensor, alpha: Tensor) -> Tensor:
        if mode == "element":
            alpha = alpha.reshape(x.shape[1:])
        else:
            alpha = alpha.reshape(-1, *[1] * (0 if channels_last else x.dim() - 2))
        return torch.where(x > 0, x, x * alpha)

    return node.call(prelu, "X", "Alpha")
