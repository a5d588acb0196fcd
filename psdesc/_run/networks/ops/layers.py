"""Normalization, convolution, pooling, the fused `rnn` behind LSTM and GRU, and loss functions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from psdesc._run.networks.node import OpNode, Step, kernel


@kernel("layer_norm")
def _layer_norm(node: OpNode) -> Step:
    first, epsilon = node.attr("begin_norm_axis", 1), node.attr("epsilon", 1e-5)

    def layer_norm(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
        flat = x.flatten(first)
        scale, bias = (None if term is None else term.reshape(-1) for term in (scale, bias))
        return functional.layer_norm(flat, flat.shape[-1:], scale, bias, epsilon).view(x.shape)

    return node.call(layer_norm, "X", "Scale?", "Bias?", out="Y")


@kernel("batch_norm")
def _batch_norm(node: OpNode) -> Step:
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
def _group_norm(node: OpNode) -> Step:
    groups, epsilon = node.op.attrs["groups"], node.attr("epsilon", 1e-5)
    channel = -1 if node.attr("data_layout") == "NHWC" else 1

    def group_norm(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
        return torch.group_norm(x.movedim(channel, 1), groups, scale, bias, epsilon).movedim(1, channel)

    return node.call(group_norm, "X", "Scale?", "Bias?", out="Y")


@kernel("spectral_norm")
def _spectral_norm(node: OpNode) -> Step:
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

    def __init__(self, node: OpNode) -> None:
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
def _conv2d(node: OpNode) -> Step:
    window, groups = _Window(node), node.attr("groups", 1)
    dilations = [1, 1] if window.algorithm == "SAME" else node.attr("dilations") or [1, 1]

    def convolve(x: Tensor, weight: Tensor) -> Tensor:
        x = x.movedim(-1, 1) if window.channels_last else x
        x = functional.pad(x, window.padding(x, weight.shape[2:]))
        y = functional.conv2d(x, weight, None, window.strides, 0, dilations, groups)
        return y.movedim(1, -1) if window.channels_last else y

    return node.call(convolve, "Input", "Filter", out="Output")


@kernel("pool2d")
def _pool2d(node: OpNode) -> Step:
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


Cell = Callable[[Tensor, Tensor, list[Tensor]], list[Tensor]]
"""From the projected input, the projected hidden state and the states, to the next states."""


def _lstm(x: Tensor, hidden: Tensor, states: list[Tensor]) -> list[Tensor]:
    enter, forget, candidate, leave = (x + hidden).chunk(4, -1)
    memory = forget.sigmoid() * states[1] + enter.sigmoid() * candidate.tanh()
    return [leave.sigmoid() * memory.tanh(), memory]


def _gru(x: Tensor, hidden: Tensor, states: list[Tensor]) -> list[Tensor]:
    reset, update, _ = (x + hidden).sigmoid().chunk(3, -1)
    candidate = (x.chunk(3, -1)[2] + reset * hidden.chunk(3, -1)[2]).tanh()
    return [torch.lerp(candidate, states[0], update)]


_CELLS: dict[str, Cell] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN_TANH": lambda x, hidden, states: [(x + hidden).tanh()],
    "RNN_RELU": lambda x, hidden, states: [(x + hidden).relu()],
}


def _unrolled(
    cell: Cell, x: Tensor, states: list[Tensor], weights: list[Tensor], live: Tensor | None, backwards: bool
) -> tuple[Tensor, list[Tensor]]:
    """One direction of one layer. Past a sequence's end the states stand still and the output is zero."""
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    projected = functional.linear(x, input_weight, input_bias).unbind()
    outputs = list(projected)
    for time in reversed(range(len(x))) if backwards else range(len(x)):
        following = cell(projected[time], functional.linear(states[0], hidden_weight, hidden_bias), states)
        if live is not None:
            following = [torch.where(live[time], *pair) for pair in zip(following, states, strict=True)]
        states = following
        outputs[time] = states[0]
    return torch.stack(outputs) if live is None else torch.stack(outputs) * live, states


@kernel("rnn")
def _rnn(node: OpNode) -> Step:
    cell, layers = _CELLS[node.op.attrs["mode"]], node.attr("num_layers", 1)
    directions, rate = 2 if node.attr("is_bidirec") else 1, node.attr("dropout_prob", 0.0)

    def rnn(
        x: Tensor,
        start: list[Tensor],
        weights: list[Tensor],
        lengths: Tensor | None,
        training: bool,
        generator: torch.Generator,
    ) -> tuple[Tensor, list[Tensor]]:
        """`x` is time-major. `weights` has two matrices per layer and direction, then as many biases."""
        live = (
            None
            if lengths is None
            else torch.arange(len(x), device=x.device).view(-1, 1, 1) < lengths.view(-1, 1)
        )
        biases, ends = weights[len(weights) // 2 :], []
        for layer in range(layers):
            if layer and rate and training:
                x = x * (torch.rand(x.shape, generator=generator) >= rate).to(x.device) / max(1 - rate, 1e-12)
            outputs = []
            for direction in range(directions):
                unit = layer * directions + direction
                own = weights[2 * unit : 2 * unit + 2] + biases[2 * unit : 2 * unit + 2]
                output, end = _unrolled(cell, x, [state[unit] for state in start], own, live, direction == 1)
                outputs.append(output)
                ends.append(end)
            x = torch.cat(outputs, -1)
        return x, [torch.stack(states) for states in zip(*ends, strict=True)]

    inputs = "Input", "PreState*", "WeightList*", "SequenceLength?"
    return node.call(rnn, *inputs, node.training, node.generator(), out="Out State*")


@kernel("log_loss")
def _log_loss(node: OpNode) -> Step:
    epsilon = node.attr("epsilon", 1e-4)

    def log_loss(p: Tensor, label: Tensor) -> Tensor:
        label = label.reshape(p.shape)
        return (label - 1) * torch.log((1 + epsilon) - p) - label * torch.log(p + epsilon)

    return node.call(log_loss, "Predicted", "Labels", out="Loss")


class _BinaryCrossEntropy(torch.autograd.Function):
    """torch's own raises on NaN, and a run that diverges has to get as far as its verdict."""

    @staticmethod
    def forward(ctx: Any, p: Tensor, label: Tensor) -> Tensor:
        ctx.save_for_backward(p, label)
        return (label - 1) * torch.log1p(-p).clamp(min=-100) - label * torch.log(p).clamp(min=-100)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        p, label = ctx.saved_tensors
        return gradient * (p - label) / (p * (1 - p)).clamp(min=1e-12), None


@kernel("bce_loss")
def _bce(node: OpNode) -> Step:
    return node.call(_BinaryCrossEntropy.apply, "X", "Label")


@kernel("sigmoid_cross_entropy_with_logits")
def _sigmoid_cross_entropy(node: OpNode) -> Step:
    ignored, normalize = node.attr("ignore_index", -100), node.attr("normalize")

    def cross_entropy(x: Tensor, label: Tensor, weight: Tensor | None) -> Tensor:
        counted: Tensor = label != ignored
        loss = functional.binary_cross_entropy_with_logits(x, label, reduction="none")
        if weight is not None:
            # As Paddle 2.6 has it: `weight` scales the smooth term of the loss, but all of the sigmoid in
            # the gradient.
            lift = functional.softplus(x)
            loss = loss + (weight.detach() - 1) * (lift - (lift - functional.softplus(-x.abs())).detach())
        loss = loss * counted
        return loss / counted.sum().clamp(min=1e-5) if normalize else loss

    return node.call(cross_entropy, "X", "Label", "pos_weight?")


def _picked_loss(log_p: Tensor, label: Tensor, axis: int, soft: bool, ignored: int) -> Tensor:
    if soft:
        return -(label * log_p).sum(axis, keepdim=True)
    label = label.long() if label.dim() == log_p.dim() else label.long().unsqueeze(axis)
    counted = label != ignored
    return torch.where(counted, -log_p.gather(axis, label * counted), 0)


@kernel("softmax_with_cross_entropy")
def _softmax_cross_entropy(node: OpNode) -> Step:
    options = node.attr("axis", -1), bool(node.attr("soft_label")), node.attr("ignore_index", -100)
    from_logits = node.attr("use_softmax", True)

    def cross_entropy(x: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        log_p = torch.log_softmax(x, options[0]) if from_logits else torch.log(x.clamp(min=1e-30))
        # The backward op takes no gradient from the probabilities.
        return _picked_loss(log_p, label, *options), log_p.detach().exp()

    return node.call(cross_entropy, "Logits", "Label", out="Loss Softmax")


@kernel("cross_entropy", "cross_entropy2")
def _cross_entropy(node: OpNode) -> Step:
    options = -1, bool(node.attr("soft_label")), node.attr("ignore_index", -100)
    return node.call(
        lambda p, label: _picked_loss(torch.log(p.clamp(min=1e-30)), label, *options), "X", "Label", out="Y"
    )


@kernel("nll_loss")
def _nll(node: OpNode) -> Step:
    ignored, reduction = node.attr("ignore_index", -100), node.attr("reduction", "mean")

    def nll(x: Tensor, label: Tensor, weight: Tensor | None) -> Tensor:
        return functional.nll_loss(x, label, weight, ignore_index=ignored, reduction=reduction)

    return node.call(nll, "X", "Label", "Weight?")


@kernel("huber_loss")
def _huber(node: OpNode) -> Step:
    delta = node.attr("delta", 1.0)
    return node.call(lambda x, y: functional.huber_loss(x, y, reduction="none", delta=delta), "X", "Y")


@kernel("kldiv_loss")
def _kl_divergence(node: OpNode) -> Step:
    reduction = node.attr("reduction", "mean")

    def divergence(x: Tensor, target: Tensor) -> Tensor:
        target = target.detach().clamp(min=0)
        terms = torch.xlogy(target, target) - target * x
        divisor = {"mean": x.numel(), "batchmean": len(x)}.get(reduction, 1)
        return terms if reduction == "none" else terms.sum() / divisor

    return node.call(divergence, "X", "Target", out="Loss")


@kernel("label_smooth")
def _label_smooth(node: OpNode) -> Step:
    epsilon = node.attr("epsilon", 0.0)
    return node.call(
        lambda x, prior: (1 - epsilon) * x + epsilon * (1 / x.shape[-1] if prior is None else prior),
        "X",
        "PriorDist?",
    )
