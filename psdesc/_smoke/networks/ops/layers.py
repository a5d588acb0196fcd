"""Normalization, convolution and pooling."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from psdesc._smoke.networks.node import Node, Step, kernel


@kernel("layer_norm")
def _layer_norm(node: Node) -> Step:
    first, epsilon = node.attr("begin_norm_axis", 1), node.attr("epsilon", 1e-5)

    def layer_norm(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
        flat = x.flatten(first)
        scale, bias = (None if term is None else term.reshape(-1) for term in (scale, bias))
        return functional.layer_norm(flat, flat.shape[-1:], scale, bias, epsilon).view(x.shape)

    return node.call(layer_norm, "X", "Scale?", "Bias?", out="Y")


@kernel("batch_norm")
def _batch_norm(node: Node) -> Step:
    momentum, epsilon = node.attr("momentum", 0.9), node.attr("epsilon", 1e-5)
    channel, frozen = -1 if node.attr("data_layout") == "NHWC" else 1, node.attr("use_global_stats")

    def batch_norm(
        x: Tensor, scale: Tensor | None, bias: Tensor | None, mean: Tensor, variance: Tensor, training: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        x = x.movedim(channel, -1)
        used_mean, used_variance = mean, variance
        if training and not frozen:
            # The running variance is the biased one, unlike torch's.
            used_variance, used_mean = torch.var_mean(x.reshape(-1, x.shape[-1]), 0, correction=0)
            mean = torch.lerp(used_mean.detach(), mean, momentum)
            variance = torch.lerp(used_variance.detach(), variance, momentum)
        y = (x - used_mean) * torch.rsqrt(used_variance + epsilon)
        y = y if scale is None else y * scale
        return (y if bias is None else y + bias).movedim(-1, channel), mean, variance

    inputs = "X", "Scale?", "Bias?", "Mean", "Variance"
    return node.call(batch_norm, *inputs, node.training, out="Y MeanOut VarianceOut")


@kernel("group_norm")
def _group_norm(node: Node) -> Step:
    groups, epsilon = node.op.attrs["groups"], node.attr("epsilon", 1e-5)
    channel = -1 if node.attr("data_layout") == "NHWC" else 1

    def group_norm(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
        return torch.group_norm(x.movedim(channel, 1), groups, scale, bias, epsilon).movedim(1, channel)

    return node.call(group_norm, "X", "Scale?", "Bias?", out="Y")


@kernel("spectral_norm")
def _spectral_norm(node: Node) -> Step:
    axis, rounds, epsilon = node.attr("dim", 0), node.attr("power_iters", 1), node.attr("eps", 1e-12)

    def spectral_norm(weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
        matrix = weight.movedim(axis, 0).flatten(1)
        with torch.no_grad():
            for _ in range(rounds):
                v = functional.normalize(matrix.T @ u, dim=0, eps=epsilon)
                u = functional.normalize(matrix @ v, dim=0, eps=epsilon)
        # The true gradient; Paddle's is an approximation of it.
        return weight / (u @ matrix @ v)

    return node.call(spectral_norm, "Weight", "U", "V")


class _Window:
    """The strides and padding of a convolution or a pooling, over the last two axes."""

    def __init__(self, node: Node) -> None:
        self.channels_last = node.attr("data_format") == "NHWC"
        self.strides = node.attr("strides") or [1, 1]
        self.algorithm = node.attr("padding_algorithm", "EXPLICIT")
        given = [0, 0] if self.algorithm == "VALID" else node.attr("paddings") or [0, 0]
        self.given = [(size, size) for size in given] if len(given) == 2 else [given[:2], given[2:]]

    def padding(self, x: Tensor, window: Sequence[int], *, ceil: bool = False) -> list[int]:
        """As `functional.pad` takes it."""
        sides: list[int] = []
        for size, extent, stride, (before, after) in zip(
            x.shape[2:], window, self.strides, self.given, strict=True
        ):
            if self.algorithm == "SAME":
                total = max((-(-size // stride) - 1) * stride + extent - size, 0)
                before, after = total // 2, total - total // 2
            sides[:0] = before, after + (-(size + before + after - extent) % stride if ceil else 0)
        return sides


@kernel("conv2d", "depthwise_conv2d")
def _conv2d(node: Node) -> Step:
    window, groups = _Window(node), node.attr("groups", 1)
    dilations = [1, 1] if window.algorithm == "SAME" else node.attr("dilations") or [1, 1]

    def convolve(x: Tensor, weight: Tensor) -> Tensor:
        x = x.movedim(-1, 1) if window.channels_last else x
        x = functional.pad(x, window.padding(x, weight.shape[2:]))
        y = functional.conv2d(x, weight, None, window.strides, 0, dilations, groups)
        return y.movedim(1, -1) if window.channels_last else y

    return node.call(convolve, "Input", "Filter", out="Output")


@kernel("pool2d")
def _pool2d(node: Node) -> Step:
    window, largest, whole = _Window(node), node.attr("pooling_type") == "max", node.attr("global_pooling")
    size: Any = [1, 1] if whole else node.op.attrs["ksize"]
    adaptive = whole or node.attr("adaptive")
    ceil, exclusive = bool(node.attr("ceil_mode")), node.attr("exclusive", True)

    def pooled(x: Tensor) -> Tensor:
        if adaptive:
            return (functional.adaptive_max_pool2d if largest else functional.adaptive_avg_pool2d)(x, size)
        padding = window.padding(x, size, ceil=ceil)
        if largest:
            return functional.max_pool2d(functional.pad(x, padding, value=-torch.inf), size, window.strides)
        means = functional.avg_pool2d(functional.pad(x, padding), size, window.strides)
        if not exclusive:
            return means
        return means / functional.avg_pool2d(
            functional.pad(torch.ones_like(x), padding), size, window.strides
        )

    return node.call(
        lambda x: pooled(x.movedim(-1, 1)).movedim(1, -1) if window.channels_last else pooled(x), "X"
    )
