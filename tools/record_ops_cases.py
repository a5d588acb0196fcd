"""The small programs that record_ops.py runs on Paddle. Each takes its feeds and returns its outputs."""

from typing import NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.base.layer_helper import LayerHelper
from paddle.nn import initializer as init
from paddle.static import nn as snn


class Input(NamedTuple):
    values: np.ndarray
    lengths: list | None = None


class Case(NamedTuple):
    build: object
    inputs: tuple
    random: bool
    """Its outputs are compared by their distribution."""


CASES = {}
_rng = np.random.RandomState(0)


def case(name, build, *inputs, random=False):
    assert name not in CASES, name
    CASES[name] = Case(build, inputs, random)


def real(*shape, low=-2.0, high=2.0, lengths=None):
    return Input(_rng.uniform(low, high, shape).round(2).astype("float32"), lengths)


def positive(*shape, lengths=None):
    return real(*shape, low=0.2, high=3.0, lengths=lengths)


def chance(*shape):
    return real(*shape, low=0.05, high=0.95)


def whole(*shape, low=0, high=4, lengths=None):
    return Input(_rng.randint(low, high, shape).astype("int64"), lengths)


def given(values, dtype="float32", lengths=None):
    return Input(np.array(values, dtype), lengths)


def raw(op_type, outputs="Out", attrs=None, dtype="float32", **inputs):
    """An operator that Paddle still runs but no longer has a Python function for."""
    helper = LayerHelper(op_type)
    made = {slot: helper.create_variable_for_type_inference(dtype) for slot in outputs.split()}
    helper.append_op(type=op_type, inputs=inputs, outputs=made, attrs=attrs or {})
    return next(iter(made.values()))


def number(value, dtype="int32"):
    return paddle.full([1], value, dtype)


# Functions of one tensor

SIGNED = given([[-7.0, -2.5, -0.5, 0.0], [0.3, 1.5, 2.5, 7.0]])
for name in "abs ceil cos erf exp expm1 floor round sign sin square tanh".split():  # noqa: SIM905
    case(name, getattr(paddle, name), SIGNED)
for name in "elu gelu hardsigmoid hardswish hardtanh leaky_relu log_sigmoid log_softmax mish".split():  # noqa: SIM905
    case(name, getattr(F, name), SIGNED)
for name in "relu relu6 selu sigmoid silu softmax softplus softsign swish".split():  # noqa: SIM905
    case(name, getattr(F, name), SIGNED)
for name in "log log10 log1p log2 reciprocal rsqrt sqrt".split():  # noqa: SIM905
    case(name, getattr(paddle, name), positive(2, 3))
case(
    "is_finite",
    lambda x: [f(1 / x * x / x) for f in (paddle.isfinite, paddle.isnan)] + [paddle.isinf(1 / x)],
    SIGNED,
)
case("gelu_tanh", lambda x: F.gelu(x, approximate=True), SIGNED)
case("stanh", lambda x: paddle.stanh(x, 0.5, 1.5), SIGNED)
case("softmax_axis", lambda x: F.softmax(x, axis=1), real(2, 3, 2))
case("pow", lambda x: [paddle.pow(x, 2.5), x**2], positive(2, 3))
case("scale", lambda x: [paddle.scale(x, 2.0, 0.5), paddle.scale(x, 2.0, 0.5, False), 1 - x], real(2, 3))
case("scale_whole", lambda x: [paddle.scale(x, 2.5, 1.5), x + 3], whole(2, 3))
case("scale_by_tensor", lambda x: paddle.scale(x, number(3.0, "float32")), real(2, 3))
case("clip", lambda x: [paddle.clip(x, -0.5, 2.5), paddle.clip(x, min=0.0)], SIGNED)
case(
    "clip_by_norm",
    lambda x: [paddle.nn.clip.clip_by_norm(x.detach(), most) for most in (0.5, 100.0)],
    SIGNED,
)
case("clip_whole", lambda x: [paddle.clip(x, 1, 2), paddle.clip(x, min=1)], whole(2, 4))
case("clip_to_a_point", lambda x: paddle.clip(x, 1.0, 1.0), real(2, 3))
case(
    "cast",
    lambda x: [x.astype(t) for t in ("int64", "bool", "int32")] + [x.astype("float64").astype("float32")],
    SIGNED,
)
case("increment", lambda x: paddle.increment(x * 1, 2.0), whole(1))
case("prelu_all", lambda x: snn.prelu(x, "all"), real(2, 3))
case("prelu_channel", lambda x: nn.PReLU(3)(x), real(2, 3, 2))
case("prelu_element", lambda x: snn.prelu(x, "element"), real(2, 3, 2))

# Elementwise functions of several, and products

TIED = given([[1.0, -2.0, 0.5], [0.0, 3.0, 2.0]]), given([1.0, 3.0, -1.0])
for name in "add subtract multiply divide maximum minimum".split():  # noqa: SIM905
    case(name, getattr(paddle, name), *TIED)
for name in "equal not_equal less_than less_equal greater_than greater_equal".split():  # noqa: SIM905
    case(name, getattr(paddle, name), *TIED)
for name in "divide floor_divide remainder".split():  # noqa: SIM905
    case(f"{name}_whole", getattr(paddle, name), given([7, -7, 7, 6], "int64"), given([2, 2, -2, 3], "int64"))
for name in "logical_and logical_or logical_xor".split():  # noqa: SIM905
    case(name, lambda x, y, name=name: getattr(paddle, name)(x > 0, y > 0), real(2, 4), real(2, 4))
for name in "bitwise_and bitwise_or bitwise_xor".split():  # noqa: SIM905
    case(name, getattr(paddle, name), whole(2, 3, high=16), whole(2, 3, high=16))
case("not", lambda x: [paddle.logical_not(x > 1), paddle.bitwise_not(x)], whole(2, 3))
case("elementwise_pow", paddle.pow, positive(2, 3), real(3))
case("add_at_axis", lambda x, y: raw("elementwise_add", X=x, Y=y, attrs={"axis": 1}), real(2, 3, 2), real(3))
case("mul_at_axis", lambda x, y: raw("elementwise_mul", X=x, Y=y, attrs={"axis": 0}), real(2), real(2, 3))
case("add_n", lambda x, y: paddle.add_n([x, y, x]), real(2, 3), real(2, 3))
case("where", lambda x, y: paddle.where(x > y, x, y * 2), real(2, 3), real(2, 3))
case("where_broadcast", lambda x, y: paddle.where(y > 0, x, y), real(2, 3), real(2, 1))
case("fc", lambda x: [snn.fc(x, 2), snn.fc(x, 2, num_flatten_dims=2)], real(2, 3, 2))
case("linear", lambda x: nn.Linear(3, 2)(x), real(2, 2, 3))
case("matmul_flipped", lambda x, y: paddle.matmul(x, y, True, True), real(2, 3, 2), real(4, 3))
case("matmul_vector", lambda x, y: paddle.matmul(x, y), real(2, 3), real(3))
case(
    "matmul_legacy",
    lambda x, y: raw("matmul", X=x, Y=y, attrs={"transpose_Y": True, "alpha": 0.5}),
    real(2, 3),
    real(4, 3),
)
case("bmm", paddle.bmm, real(2, 2, 3), real(2, 3, 2))
case("addmm", lambda b, x, y: paddle.addmm(b, x, y, 0.5, 2.0), real(2, 2), real(2, 3), real(3, 2))
case("dot", paddle.dot, real(2, 3), real(2, 3))
case("einsum", lambda x, y: paddle.einsum("bij,jk->bik", x, y), real(2, 2, 3), real(3, 2))
case("bilinear", lambda x, y: nn.Bilinear(3, 2, 2)(x, y), real(2, 3), real(2, 2))
case("cosine_similarity", F.cosine_similarity, real(2, 3), real(2, 3))

# Reductions

for name in "sum mean max min amax amin prod logsumexp".split():  # noqa: SIM905
    reduce = getattr(paddle, name)
    case(
        f"reduce_{name}",
        lambda x, f=reduce: [f(x), f(x, 1), f(x, [0, -1], keepdim=True)],
        given([[[1.0, 2.0], [2.0, 0.5]], [[-1.0, -1.0], [2.0, -1.0]]]),
    )
case("reduce_by_tensor", lambda x: paddle.sum(x, number(1, "int64")), real(2, 3))
case("reduce_truth", lambda x: [paddle.all(x > 0, 1), paddle.any(x > 0), paddle.sum(x > 0, 0)], real(3, 2))
case("mean_legacy", lambda x: raw("mean", X=x), real(2, 3))
case("norms", lambda x: [paddle.norm(x, 2, 1), paddle.norm(x, 1), paddle.norm(x, "fro", [0, 1])], real(2, 3))
case("norms_legacy", lambda x: [raw("l1_norm", X=x), raw("squared_l2_norm", X=x)], real(2, 3))
case("normalize", lambda x: [F.normalize(x), raw("norm", "Out Norm", {"axis": 1}, X=x)], real(2, 3))
case("cumsum", lambda x: [paddle.cumsum(x, 1), paddle.cumsum(x)], real(2, 3))
case("cumsum_legacy", lambda x: raw("cumsum", X=x, attrs={"exclusive": True, "reverse": True}), real(2, 3))
case("arg_extremes", lambda x: [paddle.argmax(x, 1), paddle.argmin(x, 0, True), paddle.argmax(x)], real(2, 3))
case("top_k", lambda x: [*paddle.topk(x, 2), *paddle.topk(x, 1, 0, False)], real(2, 4))
case("top_k_legacy", lambda x: raw("top_k", "Out Indices", {"k": 2}, X=x), real(2, 4))
case("sort", lambda x: [paddle.sort(x), paddle.argsort(x, 0, True)], real(3, 3))

# Shapes

case(
    "assign",
    lambda x: [paddle.assign(x), x.detach() * x, paddle.static.Print(x, summarize=0, print_phase="forward")],
    real(2, 3),
)
case("reshape", lambda x: [x.reshape([0, -1]), x.reshape([-1, 2, 3])], real(2, 3, 2))
case(
    "reshape_by_tensor",
    lambda x: [x.reshape([paddle.shape(x)[0], -1]), x.reshape(paddle.shape(x))],
    real(2, 3, 2),
)
case(
    "flatten",
    lambda x: [x.flatten(1), x.flatten(0, 1), raw("flatten2", "Out XShape", {"axis": 2}, X=x)],
    real(2, 3, 2),
)
case("squeeze", lambda x: [x.squeeze(1), x.squeeze(), x.squeeze([2, -1])], real(2, 1, 3, 1))
case("unsqueeze", lambda x: [x.unsqueeze([0, 2]), x.unsqueeze(-1), x.unsqueeze(number(1))], real(2, 3))
case("transpose", lambda x: x.transpose([2, 0, 1]), real(2, 3, 2))
case(
    "shapes_legacy",
    lambda x: [
        raw("reshape", X=x, attrs={"shape": [3, -1]}),
        raw("transpose", X=x, attrs={"axis": [2, 1, 0]}),
    ],
    real(2, 1, 3),
)
case("expand_legacy", lambda x: raw("expand", X=x, attrs={"expand_times": [2, 2]}), real(2, 3))
case("reverse_legacy", lambda x: raw("reverse", X=x, attrs={"axis": [1]}), real(2, 3))
case(
    "concat",
    lambda x, y: [paddle.concat([x, y], -1), paddle.concat([x, x], number(0))],
    real(2, 3),
    real(2, 1),
)
case("stack", lambda x, y: paddle.stack([x, y], -1), real(2, 3), real(2, 3))
case("unstack", lambda x: [*paddle.unstack(x, 1), *paddle.unbind(x, 0)], real(2, 3))
case("split", lambda x: [*paddle.split(x, 2, 1), *paddle.split(x, [1, -1, 2], -1)], real(2, 6))
case("tile", lambda x: [paddle.tile(x, [2]), paddle.tile(x, [2, 1, number(2)])], real(2, 2))
case(
    "expand",
    lambda x: [paddle.expand(x, [-1, 3]), paddle.expand(x, [2, 2, 3]), paddle.expand(x, [number(2), 2])],
    real(2, 1),
)
case("expand_as", paddle.expand_as, real(2, 1), real(2, 3))
case("flip_roll", lambda x: [paddle.flip(x, [0, 1]), paddle.roll(x, 1, 1), paddle.roll(x, 2)], real(2, 3))
case("triangles", lambda x: [paddle.tril(x), paddle.triu(x, 1)], real(2, 3, 3))
case("pad", lambda x: F.pad(x, [0, 1, 2, 0], value=0.5), real(2, 2))
case("pad3d", lambda x: [F.pad(x, [1, 0], data_format=f) for f in ("NCL", "NLC")], real(2, 2, 3))
case("pad3d_reflect", lambda x: F.pad(x, [1, 0, 0, 1], "reflect"), real(1, 1, 3, 3))
case("shape_size", lambda x: [paddle.shape(x), paddle.numel(x)], real(2, 3))

# Indexing

case(
    "slice",
    lambda x: [x[:, 1:], x[0], x[:, -1], x[:, -2:-1, 1], paddle.slice(x, [1], [-9], [9])],
    real(2, 3, 2),
)
case(
    "slice_by_tensor",
    lambda x: [paddle.slice(x, [1], [number(1)], [3]), x[paddle.full([], -1, "int32")]],
    real(2, 4),
)
case("strided_slice", lambda x: [x[:, ::2], x[:, ::-1], x[:1, 3:0:-2]], real(2, 5))
case("set_value", lambda x: paddle.static.setitem(x * 1, (slice(None), 1), 0.5), real(2, 3))
case(
    "set_value_tensor",
    lambda x, y: paddle.static.setitem(x * 1, (slice(None), slice(0, 2)), y),
    real(2, 3),
    real(2, 2),
)
# Paddle 2.6.2's CPU gradient of `gather` along a later axis is wrong, so only the output is recorded.
case(
    "gather",
    lambda x, i: [
        paddle.gather(x, i),
        paddle.gather(x.detach(), i, 1).detach(),
        paddle.index_select(x, i, 1),
    ],
    real(4, 4),
    whole(3),
)
case("gather_column", paddle.gather, real(4, 2), whole(3, 1))
case("gather_nd", paddle.gather_nd, real(4, 4, 2), whole(3, 2))
case("index_sample", paddle.index_sample, real(2, 4), whole(2, 3))
case("take_along_axis", lambda x, i: paddle.take_along_axis(x, i, 1), real(2, 4), whole(2, 3))
case("scatter", paddle.scatter, real(4, 2), given([2, 0], "int64"), real(2, 2))
case(
    "scatter_add", lambda *args: paddle.scatter(*args, False), real(4, 2), given([2, 2], "int64"), real(2, 2)
)
case("masked_select", lambda x: [paddle.masked_select(x, x > 0), paddle.nonzero(x > 0)], real(3, 3))
case("one_hot", lambda x: F.one_hot(x, 4), whole(3, 1))

# Constants

case("full", lambda x: [paddle.full([2], 2**40 + 1, "int64"), paddle.full(paddle.shape(x), -1.5)], real(2, 3))
case("full_special", lambda x: [paddle.full([2], True, "bool"), x > paddle.full([1], -np.inf)], real(2))
case("full_by_tensor", lambda x: paddle.full([2, 2], number(1.5, "float32")) * x, real(2, 2))
case(
    "full_like",
    lambda x: [paddle.full_like(x, 3, "int64"), paddle.ones_like(x), raw("fill_zeros_like", X=x)],
    real(2, 3),
)
for name, like in (("full_batch", real(3, 2)), ("full_batch_ragged", real(3, 2, lengths=[1, 2]))):
    attrs = {"shape": [-1, 2], "value": 0.5, "dtype": 5}
    case(name, lambda x, attrs=attrs: raw("fill_constant_batch_size_like", Input=x, attrs=attrs), like)
case(
    "assign_value",
    lambda _: [paddle.assign(np.array([[1, 2]], t)) * 1 for t in ("float32", "int32", "int64")],
    given([0]),
)
case(
    "range", lambda x: [paddle.arange(paddle.shape(x)[1]), paddle.arange(0.5, 2, 0.5, "float32")], real(2, 3)
)
case("eye_diag", lambda x: [paddle.eye(2, 3), paddle.diag(x)], real(3, 3))

# Losses

LABELS = given([[1.0], [0.0], [1.0], [0.0]])
case("log_loss", F.log_loss, given([[0.2], [0.7], [1.0], [0.0]]), LABELS)
case("bce", F.binary_cross_entropy, given([[0.2], [0.7], [1.0], [0.0]]), LABELS)
case("bce_with_logits", F.binary_cross_entropy_with_logits, given([[0.0], [0.7], [-30], [30]]), LABELS)
case(
    "bce_positive_weight",
    lambda x, y: F.binary_cross_entropy_with_logits(x, y, pos_weight=paddle.full([1], 3.0)),
    real(4, 1),
    LABELS,
)
case(
    "bce_ignoring",
    lambda x, y: raw(
        "sigmoid_cross_entropy_with_logits", X=x, Label=y, attrs={"ignore_index": -1, "normalize": True}
    ),
    real(3, 1),
    given([[1], [-1], [0]]),
)
case("cross_entropy", F.cross_entropy, real(3, 4), whole(3, 1))
case(
    "cross_entropy_ignoring",
    lambda x, y: F.cross_entropy(x, y, ignore_index=1),
    real(3, 4),
    given([0, 1, 3], "int64"),
)
case(
    "cross_entropy_soft",
    lambda x, y: F.cross_entropy(x, F.softmax(y), soft_label=True),
    real(3, 4),
    real(3, 4),
)
case(
    "cross_entropy_axis",
    lambda x, y: F.cross_entropy(x, y, axis=1, reduction="none"),
    real(2, 4, 2),
    whole(2, 1, 2),
)
case(
    "cross_entropy_of_chances",
    lambda x, y: F.cross_entropy(F.softmax(x), y, use_softmax=False),
    real(3, 4),
    whole(3, 1),
)
case(
    "softmax_with_cross_entropy",
    lambda x, y: F.softmax_with_cross_entropy(x, y, return_softmax=True),
    real(3, 4),
    whole(3, 1),
)
case("cross_entropy_legacy", lambda x, y: raw("cross_entropy", "Y", X=x, Label=y), chance(3, 4), whole(3, 1))
case(
    "cross_entropy2",
    lambda x, y: raw("cross_entropy2", "Y XShape MatchX", X=x, Label=y),
    chance(3, 4),
    whole(3, 1),
)
case("nll", F.nll_loss, real(3, 4), whole(3))
case("smooth_l1", F.smooth_l1_loss, real(4, 2), real(4, 2))
case(
    "kl_divergence",
    lambda x, y: [F.kl_div(x, y, r) for r in ("mean", "batchmean", "none")],
    real(2, 3),
    chance(2, 3),
)
case("label_smooth", F.label_smooth, chance(2, 3))
case(
    "margin_ranking",
    lambda x, y: F.margin_ranking_loss(x, y, paddle.ones_like(x), 0.5),
    real(4, 1),
    real(4, 1),
)

# Layers

case("layer_norm", lambda x: [nn.LayerNorm([3, 2])(x), snn.layer_norm(x, False, False, 2)], real(2, 3, 2))
case("batch_norm", snn.batch_norm, real(4, 3))
case("batch_norm_image", lambda x: nn.BatchNorm2D(2)(x), real(2, 2, 2, 3))
case("batch_norm_channels_last", lambda x: nn.BatchNorm1D(2, data_format="NLC")(x), real(2, 3, 2))
case("batch_norm_test", lambda x: snn.batch_norm(x, is_test=True, use_global_stats=True), real(4, 3))
case("group_norm", lambda x: nn.GroupNorm(2, 4)(x), real(2, 4, 2, 2))
case("spectral_norm", lambda x: snn.spectral_norm(x, 1, 2).detach(), real(3, 2))
case("conv2d", lambda x: nn.Conv2D(2, 2, (2, 3), (1, 2), [1, 0, 0, 2], (2, 1))(x), real(1, 2, 4, 4))
case("conv2d_same", lambda x: nn.Conv2D(2, 2, 2, 2, "SAME", data_format="NHWC")(x), real(1, 3, 3, 2))
case("conv2d_depthwise", lambda x: nn.Conv2D(2, 4, 2, groups=2)(x), real(1, 2, 3, 3))
case("conv1d", lambda x: nn.Conv1D(2, 2, 3, padding=1)(x), real(2, 2, 4))
case(
    "max_pool", lambda x: [F.max_pool2d(x, 2, 2, ceil_mode=True), F.max_pool2d(x, 3, 1, 1)], real(1, 2, 3, 3)
)
case("avg_pool", lambda x: [F.avg_pool2d(x, 2, 2, 1, exclusive=e) for e in (True, False)], real(1, 2, 3, 3))
case("avg_pool_same", lambda x: F.avg_pool2d(x, 2, 2, "SAME", data_format="NHWC"), real(1, 3, 3, 2))
case("adaptive_pool", lambda x: F.adaptive_avg_pool2d(x, [1, 2]), real(1, 2, 3, 3))
case(
    "dropout_test",
    lambda x: [
        F.dropout(x, 0.25, training=False, mode=m) for m in ("upscale_in_train", "downscale_in_infer")
    ],
    real(2, 3),
)
case("attention", lambda x: nn.TransformerEncoderLayer(4, 2, 3, 0.0)(x), real(2, 2, 4))


def flat(outputs):
    return paddle.utils.flatten(outputs)


LENGTHS = given([3, 1], "int64")
case("lstm", lambda x: flat(nn.LSTM(2, 2, 2)(x)), real(2, 3, 2))
case(
    "lstm_both_ways",
    lambda x, n: flat(nn.LSTM(2, 2, direction="bidirect")(x, sequence_length=n)),
    real(2, 3, 2),
    LENGTHS,
)
case("gru", lambda x, n: flat(nn.GRU(2, 2)(x, sequence_length=n)), real(2, 3, 2), LENGTHS)
case("gru_deep_both_ways", lambda x: flat(nn.GRU(2, 2, 2, "bidirect")(x)), real(2, 3, 2))
case(
    "simple_rnn",
    lambda x: flat([nn.SimpleRNN(2, 2, activation=a)(x) for a in ("tanh", "relu")]),
    real(2, 3, 2),
)
case("rnn_of_cells", lambda x: flat(nn.RNN(nn.GRUCell(2, 2))(x)), real(2, 3, 2))

# Embeddings and click statistics

case("embedding", lambda x: nn.Embedding(4, 2, padding_idx=1)(x), given([[0, 1], [3, 3]], "int64"))
case("embedding_column", lambda x: snn.embedding(x, [4, 2]), whole(3, 1))
# What `sparse_embedding` emits, on a weight that a lone process can hold.
case(
    "lookup_table",
    lambda x: raw(
        "lookup_table", Ids=x, W=paddle.create_parameter([4, 2], "float32"), attrs={"padding_idx": 0}
    ),
    given([[0], [2], [2]], "int64"),
)
case(
    "embedding_ragged",
    lambda x: snn.sequence_pool(snn.embedding(x, [4, 2]), "sum"),
    whole(4, 1, lengths=[1, 3]),
)
for name, keep in (("cvm_kept", True), ("cvm_dropped", False)):
    case(
        name,
        lambda x, pair, keep=keep: snn.continuous_value_model(x, pair, keep),
        positive(3, 4),
        positive(3, 2),
    )
case("cvm_ragged", snn.continuous_value_model, positive(3, 4, lengths=[2, 1]), positive(2, 2))
SLOTS = given([[1.0, 0.5, 0.0, 2.0], [0.0, 1.5, 0.0, -1.0], [2.0, -0.5, 0.0, 1.0]])
case("data_norm", lambda x: snn.data_norm(x, epsilon=0.001), real(3, 2))
case("data_norm_scaled", lambda x: snn.data_norm(x, param_attr={}, enable_scale_and_shift=True), real(3, 2))
case("data_norm_slots", lambda x: snn.data_norm(x, epsilon=0.001, slot_dim=2), SLOTS)
case(
    "data_norm_slots_scaled",
    lambda x: snn.data_norm(x, param_attr={}, slot_dim=2, enable_scale_and_shift=True),
    SLOTS,
)

# Sequences

RAGGED = given([[1.0, 2.0], [1.0, -1.0], [0.5, 3.0], [2.0, 0.0], [-1.0, 1.0], [0.0, 0.5]], lengths=[2, 1, 3])
GAPPED = RAGGED._replace(lengths=[2, 0, 4])
for name in "sum average sqrt max first last".split():  # noqa: SIM905
    case(f"sequence_pool_{name}", lambda x, name=name: snn.sequence_pool(x, name), RAGGED)
for name in "sum average max".split():  # noqa: SIM905
    case(
        f"sequence_pool_{name}_empty", lambda x, name=name: snn.sequence_pool(x, name, pad_value=0.5), GAPPED
    )
case("sequence_after_fc", lambda x: snn.sequence_pool(snn.fc(x, 2, activation="tanh") * 2, "sum"), RAGGED)
case("sequence_softmax", snn.sequence_softmax, real(6, 1, lengths=[2, 1, 3]))
case(
    "sequence_expand",
    lambda x, y: [snn.sequence_expand(x, y), snn.sequence_expand_as(x, y)],
    real(3, 2),
    RAGGED,
)
case(
    "sequence_expand_ragged",
    lambda x, y: snn.sequence_pool(snn.sequence_expand(x, y), "sum"),
    real(4, 1, lengths=[1, 2, 1]),
    RAGGED,
)
case("sequence_reverse", snn.sequence_reverse, RAGGED)
case(
    "sequence_concat",
    lambda x, y: snn.sequence_last_step(snn.sequence_concat([x, y])),
    RAGGED,
    real(4, 2, lengths=[1, 2, 1]),
)
case("sequence_reshape", lambda x: snn.sequence_pool(snn.sequence_reshape(x, 1), "average"), RAGGED)
case(
    "sequence_pad",
    lambda x: [
        *snn.sequence_pad(x, number(0.5, "float32")),
        snn.sequence_pad(x, number(0.0, "float32"), 4)[0],
    ],
    RAGGED,
)
case(
    "sequence_unpad", lambda x, n: snn.sequence_pool(snn.sequence_unpad(x, n), "sum"), real(2, 3, 2), LENGTHS
)
case("sequence_mask", lambda n: [F.sequence_mask(n), F.sequence_mask(n, 4, "float32")], LENGTHS)
case("sequence_conv", lambda x: snn.sequence_conv(x, 2, 3), RAGGED)
case("lod_reset", lambda x: snn.sequence_pool(reset(x, attrs={"target_lod": [0, 4, 6]}), "sum"), RAGGED)
case("lod_reset_like", lambda x, y: snn.sequence_pool(reset(x, Y=y), "sum"), real(6, 2, lengths=[6]), RAGGED)


def reset(x, **options):
    return raw("lod_reset", X=x, **options)


# Control flow


def branches(x, tag):
    def is_tag(value):
        return paddle.max(tag) == paddle.full([], value, "int64")

    return snn.case(
        [(is_tag(1), lambda: snn.fc(x, 2)), (is_tag(2), lambda: x * 3)], lambda: paddle.tanh(snn.fc(x, 2))
    )


def loop(x):
    layer, array = nn.Linear(2, 2), paddle.tensor.create_array("float32")
    array.stop_gradient = False

    def body(index, state):
        state = paddle.tanh(layer(state))
        paddle.tensor.array_write(state, index, array)
        return index + 1, state

    _, state = snn.while_loop(lambda index, state: index < 3, body, [number(0, "int64"), x * 1])
    stacked, _ = paddle.tensor.manipulation.tensor_array_to_tensor(array, 0, use_stack=True)
    return [state, stacked, paddle.tensor.array_length(array)]


def arrays(x):
    first, second = number(0, "int64"), number(1, "int64")
    array = paddle.tensor.array_write(x * 2, second, paddle.tensor.array_write(x, first))
    array.stop_gradient = False
    return paddle.tensor.array_read(array, second) * paddle.tensor.array_read(array, first)


def stopped(x):
    hidden = snn.fc(x, 2)
    hidden.stop_gradient = True
    return snn.fc(hidden + x, 1, weight_attr=paddle.ParamAttr(trainable=False))


for tag in (1, 2, 3):
    case(f"case_{tag}", branches, real(2, 2), given([tag], "int64"))
case("while", loop, real(2, 2))
case("arrays", arrays, real(2, 2))
case("stop_gradient", stopped, real(2, 2))

# Random numbers, and the startup ops of each initializer

MANY = [64, 64]
RANDOM = {
    "uniform": lambda: paddle.uniform(MANY, min=-1, max=3),
    "normal": lambda: paddle.normal(1, 2, MANY),
    "randint": lambda: paddle.randint(2, 6, MANY),
    "bernoulli": lambda: paddle.bernoulli(paddle.full(MANY, 0.3)),
    "multinomial": lambda: paddle.multinomial(paddle.arange(4, dtype="float32"), 4096, True),
    "dropout": lambda: F.dropout(paddle.ones(MANY), 0.25),
    "dropout_unscaled": lambda: F.dropout(paddle.ones(MANY), 0.25, mode="downscale_in_infer"),
}
INITIALIZERS = {
    "constant": init.Constant(0.3),
    "uniform": init.Uniform(-0.2, 0.1),
    "normal": init.Normal(0.5, 0.1),
    "truncated": init.TruncatedNormal(0.5, 0.1),
    "xavier": init.XavierUniform(),
    "kaiming": init.KaimingNormal(),
    "orthogonal": init.Orthogonal(),
}
for name, build in RANDOM.items():
    case(f"random_{name}", build, random=True)
for name, way in INITIALIZERS.items():
    case(
        f"start_{name}",
        lambda way=way: paddle.create_parameter(MANY, "float32", default_initializer=way) * 1,
        random=True,
    )


# The CPU wheel cannot run `fused_seqpool_cvm`, so the tests compare it with the two operators that it joins.
for name, keep in (("pooled_cvm_kept", True), ("pooled_cvm_dropped", False)):
    case(
        name,
        lambda x, y, pair, keep=keep: [
            snn.continuous_value_model(snn.sequence_pool(z, "sum"), pair, keep) for z in (x, y)
        ],
        positive(3, 4, lengths=[2, 1]),
        positive(5, 4, lengths=[1, 4]),
        positive(2, 2),
    )
