"""Constants and random numbers. Startup programs consist of these."""

import math
from typing import Any

import torch
from torch import Tensor

from psdesc._model.graph import spelt_out_values
from psdesc._run.networks.node import OpNode, Read, Step, kernel


def _shape(node: OpNode) -> Read:
    return node.integers("shape", "ShapeTensor", "ShapeTensorList")


def _fill_value(node: OpNode) -> Any:
    """`str_value` holds what the float32 `value` cannot."""
    text = node.attr("str_value") or node.attr("value", 0.0)
    return int(text) if isinstance(text, str) and text.lstrip("-").isdecimal() else float(text)


@kernel("fill_constant")
def _fill_constant(node: OpNode) -> Step:
    dtype = node.dtype()
    if node.has("ValueTensor"):
        return node.call(
            lambda x, shape: x.detach().to(dtype).reshape(()).expand(shape), "ValueTensor", _shape(node)
        )
    value = _fill_value(node)
    return node.call(
        lambda shape, device: torch.full(shape, value, dtype=dtype, device=device), _shape(node), node.device
    )


@kernel("fill_constant_batch_size_like")
def _fill_batch(node: OpNode) -> Step:
    value, dtype, declared = _fill_value(node), node.dtype(), node.op.attrs["shape"]
    source, target = node.attr("input_dim_idx", 0), node.attr("output_dim_idx", 0)
    counts_sequences = node.is_ragged("Input") and source == 0

    def fill(like: Tensor) -> Tensor:
        shape = [like.shape[source] if axis == target else size for axis, size in enumerate(declared)]
        return torch.full(shape, value, dtype=dtype, device=like.device)

    return node.call(fill, node.lengths("Input") if counts_sequences else "Input", like="")


@kernel("fill_any_like", "fill_zeros_like")
def _fill_like(node: OpNode) -> Step:
    value, dtype = node.attr("value", 0.0), node.dtype()
    return node.call(lambda x: torch.full_like(x, value, dtype=dtype), "X")


@kernel("assign_value")
def _assign_value(node: OpNode) -> Step:
    value = torch.tensor(spelt_out_values(node.op), dtype=node.dtype()).reshape(node.op.attrs["shape"])
    return node.call(value.to, node.device)


@kernel("range")
def _range(node: OpNode) -> Step:
    def arange(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
        return torch.arange(start.item(), end.item(), step.item(), dtype=start.dtype, device=start.device)

    return node.call(arange, "Start", "End", "Step")


@kernel("eye")
def _eye(node: OpNode) -> Step:
    rows, columns, dtype = node.op.attrs["num_rows"], node.attr("num_columns", -1), node.dtype()
    shape = (rows, rows if columns < 0 else columns)
    return node.call(lambda device: torch.eye(*shape, dtype=dtype, device=device), node.device)


def normal_from_uniform(uniform: Tensor, bound: float) -> Tensor:
    """Standard normal values within ±`bound`."""
    mass = min(math.erf(bound / math.sqrt(2)), 1 - 1e-7)
    return torch.erfinv((2 * uniform - 1) * mass) * math.sqrt(2)


@kernel("uniform_random", "gaussian_random", "truncated_gaussian_random", "randint")
def _random(node: OpNode) -> Step:
    kind, dtype, mean, std = node.op.type, node.dtype(), node.attr("mean", 0.0), node.attr("std", 1.0)
    low, high = ("low", "high") if kind == "randint" else ("min", "max")

    def draw(shape: list[int], low: Any, high: Any, generator: torch.Generator, to: torch.device) -> Tensor:
        if kind == "randint":
            drawn = torch.randint(low, high, shape, generator=generator)
        elif kind == "uniform_random":
            drawn = torch.empty(shape).uniform_(low, high, generator=generator)
        elif kind == "gaussian_random":
            drawn = torch.empty(shape).normal_(mean, std, generator=generator)
        else:
            drawn = normal_from_uniform(torch.rand(shape, generator=generator), 2.0) * std + mean
        return drawn.to(to, dtype)

    bounds = node.number(low, default=-1.0), node.number(high, default=1.0)
    return node.call(draw, _shape(node), *bounds, node.generator(), node.device)


@kernel("multinomial")
def _multinomial(node: OpNode) -> Step:
    count, replacement = node.attr("num_samples", 1), bool(node.attr("replacement"))

    def draw(weights: Tensor, generator: torch.Generator) -> Tensor:
        return torch.multinomial(weights.cpu(), count, replacement, generator=generator).to(weights.device)

    return node.call(draw, "X", node.generator())


@kernel("bernoulli")
def _bernoulli(node: OpNode) -> Step:
    def draw(chance: Tensor, generator: torch.Generator) -> Tensor:
        return (torch.rand(chance.shape, generator=generator).to(chance.device) < chance).to(chance.dtype)

    return node.call(draw, "X", node.generator())


@kernel("dropout")
def _dropout(node: OpNode) -> Step:
    upscale = node.attr("dropout_implementation") == "upscale_in_train"

    def dropout(x: Tensor, rate: float, training: bool, generator: torch.Generator) -> Tensor:
        if not training:
            return x if upscale else x * (1 - rate)
        kept = x * (torch.rand(x.shape, generator=generator) >= rate).to(x.device)
        return kept / (1 - rate) if upscale and rate < 1 else kept

    return node.call(dropout, "X", node.number("dropout_prob", default=0.5), node.training, node.generator())


@kernel("qr")
def _qr(node: OpNode) -> Step:
    """With `diag_v2`, for the orthogonal initializer."""
    mode = node.attr("mode", "reduced")
    return node.call(lambda x: torch.linalg.qr(x, mode), "X", out="Q R")


@kernel("diag_v2")
def _diag(node: OpNode) -> Step:
    if node.attr("padding_value"):
        raise node.unsupported("a `padding_value`")
    return node.call(torch.diag, "X", node.number("offset", default=0))
