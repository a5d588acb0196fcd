"""torch's functions under the names of Paddle's operators, where the name tells what a feed must hold."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Spelling(NamedTuple):
    op: str
    slots: Mapping[str, str] = {}
    """The op's input slot for each of torch's arguments, in order. Other tensors go to `X`."""
    attrs: Mapping[str, Any] = {}


def _each(
    names: str, op: str, attrs: Mapping[str, Any] | None = None, /, **slots: str
) -> dict[str, Spelling]:
    return dict.fromkeys(names.split(), Spelling(op, slots, attrs or {}))


KEEP_ORDER = frozenset(
    "view reshape squeeze unsqueeze flatten unflatten ravel contiguous clone detach to long int cpu".split()  # noqa: SIM905
)
"""Their result has the first argument's values, in the same order."""
TAKE_PARTS = frozenset("getitem unbind split chunk tensor_split select narrow".split())  # noqa: SIM905
READ_NO_VALUES = frozenset(
    """zeros_like ones_like empty_like full_like rand_like randn_like new_zeros new_ones new_empty new_full
    new_tensor""".split()  # noqa: SIM905
)
LIKE_ANOTHER = frozenset("to type_as view_as reshape_as expand_as".split())  # noqa: SIM905
"""They read the values of the first argument only."""

_BINARY = {"input": "X", "other": "Y"}
_SPELLINGS = {
    **_each(" ".join(KEEP_ORDER | TAKE_PARTS), "assign"),
    **_each("expand expand_as repeat tile t T transpose permute view_as reshape_as flip roll data", "assign"),
    **_each("float double half bool type type_as", "cast"),
    **_each("cat concat concatenate stack hstack column_stack", "concat"),
    **_each("where", "where", condition="Condition", input="X", other="Y"),
    **_each("clamp clip clamp_min clamp_max", "clip"),
    **_each("add radd iadd", "elementwise_add", **_BINARY),
    **_each("sub rsub isub", "elementwise_sub", **_BINARY),
    **_each("mul rmul imul", "elementwise_mul", **_BINARY),
    **_each("div truediv itruediv", "elementwise_div", **_BINARY),
    **_each("remainder mod fmod", "elementwise_mod", **_BINARY),
    **_each("gather", "gather", input="X", dim="", index="Index"),
    **_each("index_select", "gather", input="X", dim="", index="Index"),
    **_each("one_hot", "one_hot_v2", tensor="X", num_classes=""),
    **_each("log_sigmoid", "logsigmoid"),
    **{name: Spelling(name) for name in ("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal")},
    **{name: Spelling(name) for name in ("sigmoid", "softmax", "log_softmax")},
    **_each("binary_cross_entropy", "bce_loss", input="X", target="Label", weight="pos_weight"),
    **_each(
        "binary_cross_entropy_with_logits",
        "sigmoid_cross_entropy_with_logits",
        input="X",
        target="Label",
        weight="pos_weight",
    ),
    **_each(
        "cross_entropy",
        "softmax_with_cross_entropy",
        {"axis": 1, "soft_label": True},
        input="Logits",
        target="Label",
    ),
    **_each("nll_loss", "nll_loss", input="X", target="Label"),
    **_each("kl_div", "kldiv_loss", input="X", target="Target"),
    **_each("mse_loss l1_loss smooth_l1_loss huber_loss", "huber_loss", input="X", target="Y"),
    **_each("continuous_value_model", "cvm", rows="X", show_click="CVM", use_cvm=""),
    **_each(
        "normalize_by_sums",
        "data_norm",
        x="X",
        size="BatchSize",
        total="BatchSum",
        squares="BatchSquareSum",
        epsilon="",
        summary_decay_rate="",
    ),
}
ATTRIBUTES = {"dim": "axis", "num_classes": "depth"}
"""Of the arguments without a slot, those that Paddle calls something else."""


def spelling(name: str) -> Spelling:
    """Any other function keeps its own name, set apart so that no rule takes it for Paddle's."""
    return _SPELLINGS.get(name) or Spelling(f"torch.{name}")
