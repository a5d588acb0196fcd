"""Running a program on labels in place of numbers, to see which values two programs have in common.

A label is a random 64-bit integer. Sums and products are taken modulo 2^64, and any other function hashes its
arguments. So two values get one label only if they are the same expression of the same feeds and weights,
however they were concatenated, sliced or padded with zeros on the way. One sample stands for the batch.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psdesc._core.catalog.accessors import COUNTER_COLUMNS
from psdesc._core.catalog.ops import CVM, FUSED_CVM
from psdesc._model.graph import Op
from psdesc._model.wiring import settings

Labels = NDArray[np.uint64]
Inputs = dict[str, list[Labels]]
Shape = Sequence[int]
Kernel = Callable[[Op, Inputs, Shape], Labels | list[Labels]]
"""From an op, its inputs and the declared shape of its result."""


def mix(bits: NDArray[Any]) -> Labels:
    """splitmix64's finalizer."""
    mixed = bits.astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def label_of(*name: object) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.blake2b(repr(name).encode(), digest_size=8).digest(), "little"))


def hashed(values: NDArray[Any], *function: object) -> Labels:
    # Odd, so that no product of labels is zero.
    return mix(values.astype(np.uint64) + label_of(*function)) | np.uint64(1)


def hashed_but_zero(values: Labels, *function: object) -> Labels:
    return np.where(values == 0, values, hashed(values, *function))


def fresh(shape: Shape, *name: object) -> Labels:
    sizes = one_sample(shape)
    return hashed(np.arange(math.prod(sizes)), *name).reshape(sizes)


def constant(value: Any) -> np.uint64:
    return np.uint64(int(value) % 2**64) if float(value).is_integer() else label_of(np.float32(value).item())


def one_sample(shape: Shape) -> tuple[int, ...]:
    return tuple(1 if size < 0 else size for size in shape) or (1,)


def shaped(values: Labels, shape: Shape) -> Labels:
    """The first size that the program leaves open takes up the rest."""
    sizes = list(one_sample(shape))
    if -1 in shape:
        sizes[shape.index(-1)] = -1
    return values.reshape(sizes)


def digest(op: Op, inputs: Inputs) -> list[object]:
    """For an op without a kernel: each of its results depends on all of this."""
    contents = (
        (slot, [int(mix(fresh(x.shape) * x).sum()) for x in values]) for slot, values in inputs.items()
    )
    return [op.type, settings(op), sorted(entry for entry in contents if entry[1])]


def aligned(op: Op, data: NDArray[Any], other: NDArray[Any]) -> NDArray[Any]:
    """`other`, shaped so that numpy broadcasts it against `data` as the op does."""
    axis = op.attrs.get("axis", -1)
    if op.type == "layer_norm":
        return other.reshape(data.shape[op.attrs.get("begin_norm_axis", 1) :])
    if op.type == "prelu" and op.attrs.get("mode") != "channel":
        return other
    if op.type in ("prelu", "batch_norm", "data_norm"):
        last = str(op.attrs.get("data_layout") or op.attrs.get("data_format")).endswith("C")
        other, axis = other.ravel(), -1 if last else 1
    return other.reshape(other.shape + (1,) * (data.ndim - other.ndim - axis)) if axis >= 0 else other


def _operands(op: Op, inputs: Inputs) -> tuple[Labels, Labels]:
    x, y = inputs["X"][0], inputs["Y"][0]
    return (x, aligned(op, x, y)) if x.ndim >= y.ndim else (aligned(op, y, x), y)


def _binary(function: Callable[[Labels, Labels], Labels]) -> Kernel:
    return lambda op, inputs, shape: function(*_operands(op, inputs))


def _unary(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    return (hashed_but_zero if op.type in KEEP_ZERO else hashed)(inputs["X"][0], op.type, settings(op))


def _scale(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    x, bias = inputs["X"][0], constant(op.attrs["bias"])
    factor = inputs["ScaleTensor"][0] if inputs.get("ScaleTensor") else constant(op.attrs["scale"])
    return x * factor + bias if op.attrs.get("bias_after_scale", True) else (x + bias) * factor


def _dropout(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    upscaled = op.attrs.get("dropout_implementation") == "upscale_in_train"
    return inputs["X"][0] * constant(1 if upscaled else 1 - op.attrs["dropout_prob"])


def _cast(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    floats = (4, 5, 6, 22)
    rounds = op.attrs["in_dtype"] in floats and op.attrs["out_dtype"] not in floats
    return _unary(op, inputs, shape) if rounds or op.attrs["out_dtype"] == 0 else inputs["X"][0]


def _slice(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    if any(values for slot, values in inputs.items() if slot != "Input"):
        raise ValueError("the bounds are computed")
    x, attrs = inputs["Input"][0], op.attrs
    index = [slice(None)] * x.ndim
    steps = attrs.get("strides") or [1] * len(attrs["axes"])
    for axis, *bounds in zip(attrs["axes"], attrs["starts"], attrs["ends"], steps, strict=True):
        index[axis] = slice(*bounds)
    return shaped(x[tuple(index)], shape)


def _split(op: Op, inputs: Inputs, shape: Shape) -> list[Labels]:
    x, axis, sections = inputs["X"][0], op.attrs["axis"], op.attrs.get("sections") or []
    sizes = [x.shape[axis] - sum(sections) - 1 if size < 0 else size for size in sections]
    return np.split(x, np.cumsum(sizes)[:-1] if sizes else op.attrs["num"], axis)


def _reduce(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    x = inputs["X"][0]
    axes = None if op.attrs.get("reduce_all") else tuple(op.attrs.get("dim") or ()) or None
    if op.type in ("reduce_max", "reduce_min", "reduce_prod"):
        # Each value counts, a zero too. Only zeros give zero.
        total = hashed(hashed(x, op.type).sum(axes, keepdims=True), op.type)
        return shaped(np.where(x.any(axes, keepdims=True), total, np.uint64(0)), shape)
    total = x.sum(axes, keepdims=True)
    if op.type != "reduce_sum":
        total = total * label_of("mean", x.size // total.size)
    return shaped(total, shape)


def _length(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    """A norm of a vector, to which zeros add nothing."""
    order, axis = op.attrs["porder"], None if op.attrs.get("asvector") else op.attrs["axis"]
    if order < 0:
        raise ValueError("zeros count")
    total = hashed_but_zero(inputs["X"][0], op.type, order).sum(axis, keepdims=True)
    return shaped(hashed_but_zero(total, op.type, order), shape)


def _extreme(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    x, y = _operands(op, inputs)
    return np.where(x == y, x, hashed(hashed(x, op.type) + hashed(y, op.type), op.type))


def _each_pair(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    x, y = _operands(op, inputs)
    return hashed(x + hashed(y, "second"), op.type)


def _where(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    x, y = inputs["X"][0], inputs["Y"][0]
    return y + hashed(inputs["Condition"][0], op.type) * (x - y)


def _pool(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    pad = op.attrs.get("pad_value", 0)
    return (hashed if pad else hashed_but_zero)(inputs["X"][0], op.attrs["pooltype"], pad or None)


def _matmul(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    x, y = inputs["X"][0], inputs["Y"][0]
    if op.type == "mul":
        return shaped(x.reshape(-1, len(y)) @ y, shape)
    x, y = (v.swapaxes(-1, -2) if is_transposed(op, slot) else v for slot, v in (("X", x), ("Y", y)))
    return np.atleast_1d(x @ y) * constant(op.attrs.get("alpha", 1))


def is_transposed(op: Op, slot: str) -> bool:
    return bool(op.attrs.get(f"trans_{slot.lower()}") or op.attrs.get(f"transpose_{slot}"))


def _counters(op: Op, rows: Labels) -> Labels:
    weights = rows[..., COUNTER_COLUMNS:]
    logarithms = hashed_but_zero(rows[..., :COUNTER_COLUMNS], CVM)
    return np.concatenate([logarithms, weights], -1) if op.attrs.get("use_cvm", True) else weights


def _per_channel(op: Op, inputs: Inputs, slot: str, default: int) -> Labels:
    x = inputs["X"][0]
    return aligned(op, x, inputs[slot][0]) if inputs.get(slot) else np.full_like(x, default)


def _data_norm(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    x = inputs["X"][0]
    size, total, squares = (
        _per_channel(op, inputs, s, 0) for s in ("BatchSize", "BatchSum", "BatchSquareSum")
    )
    spread = np.where(size == squares, np.uint64(1), hashed(size + mix(squares), op.type))
    normalized = (x - total * hashed(size, "inverse")) * spread
    result: Labels = normalized * _per_channel(op, inputs, "scale_w", 1)
    return result + _per_channel(op, inputs, "bias", 0)


def _among(x: Labels, axes: tuple[int, ...], name: str) -> Labels:
    """A function of each value and of the set of values along `axes`."""
    return hashed(x + hashed(x, "among").sum(axes, keepdims=True), name)


def _norm(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    x = inputs["X"][0]
    if op.type == "layer_norm":
        x = _among(x, tuple(range(op.attrs.get("begin_norm_axis", 1), x.ndim)), op.type)
    return scaled(op, inputs, hashed_but_zero(x, op.type, op.attrs.get("epsilon")))


def scaled(op: Op, inputs: Inputs, x: Labels) -> Labels:
    """What a norm makes of `x`, once that is normalized."""
    return x * _per_channel(op, inputs, "Scale", 1) + _per_channel(op, inputs, "Bias", 0)


def _prelu(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    x = inputs["X"][0]
    return hashed_but_zero(x * hashed(_per_channel(op, inputs, "Alpha", 0)), op.type)


def _filled(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    if inputs.get("ValueTensor"):
        raise ValueError("the value is computed")
    like = inputs["X"][0].shape if inputs.get("X") else one_sample(shape)
    return np.full(like, constant(op.attrs.get("value", 0)))


def _expand(op: Op, inputs: Inputs, shape: Shape) -> Labels:
    x = inputs["X"][0]
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, one_sample(shape)))


KEEP_ZERO = {"relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "swish", "silu", "hard_swish", "tanh"}
KEEP_ZERO |= {"softsign", "abs", "sqrt", "sign", "log1p", "mish", "celu", "sin", "tanh_shrink"}
ACTIVATIONS = KEEP_ZERO | {"sigmoid", "hard_sigmoid", "logsigmoid", "softplus", "exp", "log", "cos"}
MATMULS = ("matmul_v2", "matmul", "mul")
REDUCTIONS = ("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_prod")
_COMPARISONS = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
RESHAPES = ("reshape2", "reshape", "squeeze2", "unsqueeze2", "flatten2", "flatten_contiguous_range")
_FILLS = ("fill_constant", "fill_any_like", "fill_zeros_like", "fill_constant_batch_size_like")
KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(ACTIVATIONS, _unary),
    **dict.fromkeys(MATMULS, _matmul),
    **dict.fromkeys(_FILLS, _filled),
    **dict.fromkeys(RESHAPES, lambda op, inputs, shape: shaped(inputs["X"][0], shape)),
    **dict.fromkeys((*REDUCTIONS, "mean"), _reduce),
    **dict.fromkeys(("elementwise_max", "elementwise_min"), _extreme),
    **dict.fromkeys(
        ("elementwise_pow", "elementwise_mod", "elementwise_floordiv", *_COMPARISONS), _each_pair
    ),
    **dict.fromkeys(("slice", "strided_slice"), _slice),
    **dict.fromkeys(("batch_norm", "layer_norm"), _norm),
    **dict.fromkeys(("expand_v2", "expand_as_v2"), _expand),
    "assign": lambda op, inputs, shape: inputs["X"][0],
    "cast": _cast,
    "clip": lambda op, inputs, shape: hashed(inputs["X"][0], op.type, settings(op)),
    "concat": lambda op, inputs, shape: np.concatenate(inputs["X"], op.attrs["axis"]),
    CVM: lambda op, inputs, shape: _counters(op, inputs["X"][0]),
    "data_norm": _data_norm,
    "dropout": _dropout,
    "elementwise_add": _binary(lambda x, y: x + y),
    "elementwise_div": _binary(lambda x, y: x * np.where(y == 1, y, hashed(y, "inverse"))),
    "elementwise_mul": _binary(lambda x, y: x * y),
    "elementwise_sub": _binary(lambda x, y: x - y),
    FUSED_CVM: lambda op, inputs, shape: [_counters(op, rows) for rows in inputs["X"]],
    "p_norm": _length,
    "pow": lambda op, inputs, shape: hashed_but_zero(inputs["X"][0], op.type, settings(op)),
    "prelu": _prelu,
    "scale": _scale,
    "sequence_pool": _pool,
    "shape": lambda op, inputs, shape: np.array(inputs["Input"][0].shape, np.uint64),
    "softmax": lambda op, inputs, shape: _among(inputs["X"][0], (op.attrs.get("axis", -1),), op.type),
    "split": _split,
    "square": lambda op, inputs, shape: inputs["X"][0] * inputs["X"][0],
    "stack": lambda op, inputs, shape: np.stack(inputs["X"], op.attrs["axis"]),
    "sum": lambda op, inputs, shape: np.add.reduce(inputs["X"]),
    "tile": lambda op, inputs, shape: np.tile(inputs["X"][0], [abs(n) for n in op.attrs["repeat_times"]]),
    "transpose2": lambda op, inputs, shape: inputs["X"][0].transpose(op.attrs["axis"]),
    "unstack": lambda op, inputs, shape: list(np.moveaxis(inputs["X"][0], op.attrs["axis"], 0)),
    "where": _where,
}
