"""Loss functions."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from psdesc._smoke.networks.node import Node, Step, kernel


@kernel("log_loss")
def _log_loss(node: Node) -> Step:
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
def _bce(node: Node) -> Step:
    return node.call(_BinaryCrossEntropy.apply, "X", "Label")


@kernel("sigmoid_cross_entropy_with_logits")
def _sigmoid_cross_entropy(node: Node) -> Step:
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
def _softmax_cross_entropy(node: Node) -> Step:
    options = node.attr("axis", -1), bool(node.attr("soft_label")), node.attr("ignore_index", -100)
    from_logits = node.attr("use_softmax", True)

    def cross_entropy(x: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        log_p = torch.log_softmax(x, options[0]) if from_logits else torch.log(x.clamp(min=1e-30))
        # The backward op takes no gradient from the probabilities.
        return _picked_loss(log_p, label, *options), log_p.detach().exp()

    return node.call(cross_entropy, "Logits", "Label", out="Loss Softmax")


@kernel("cross_entropy", "cross_entropy2")
def _cross_entropy(node: Node) -> Step:
    options = -1, bool(node.attr("soft_label")), node.attr("ignore_index", -100)
    return node.call(
        lambda p, label: _picked_loss(torch.log(p.clamp(min=1e-30)), label, *options), "X", "Label", out="Y"
    )


@kernel("nll_loss")
def _nll(node: Node) -> Step:
    ignored, reduction = node.attr("ignore_index", -100), node.attr("reduction", "mean")

    def nll(x: Tensor, label: Tensor, weight: Tensor | None) -> Tensor:
        return functional.nll_loss(x, label, weight, ignore_index=ignored, reduction=reduction)

    return node.call(nll, "X", "Label", "Weight?")


@kernel("huber_loss")
def _huber(node: Node) -> Step:
    delta = node.attr("delta", 1.0)
    return node.call(lambda x, y: functional.huber_loss(x, y, reduction="none", delta=delta), "X", "Y")


@kernel("kldiv_loss")
def _kl_divergence(node: Node) -> Step:
    reduction = node.attr("reduction", "mean")

    def divergence(x: Tensor, target: Tensor) -> Tensor:
        target = target.detach().clamp(min=0)
        terms = torch.xlogy(target, target) - target * x
        divisor = {"mean": x.numel(), "batchmean": len(x)}.get(reduction, 1)
        return terms if reduction == "none" else terms.sum() / divisor

    return node.call(divergence, "X", "Target", out="Loss")


@kernel("label_smooth")
def _label_smooth(node: Node) -> Step:
    epsilon = node.attr("epsilon", 0.0)
    return node.call(
        lambda x, prior: (1 - epsilon) * x + epsilon * (1 / x.shape[-1] if prior is None else prior),
        "X",
        "PriorDist?",
    )
