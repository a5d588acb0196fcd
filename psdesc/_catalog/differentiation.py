"""Which inputs of an operator receive a gradient."""

from psdesc._catalog.ops import METRIC_OPS

WITHOUT_GRADIENT = METRIC_OPS | frozenset(
    """equal not_equal less_than less_equal greater_than greater_equal logical_and logical_or logical_not
    logical_xor arg_max arg_min shape size fill_any_like fill_zeros_like fill_constant
    fill_constant_batch_size_like one_hot one_hot_v2 sequence_mask range""".split()  # noqa: SIM905
)
SLOTS_WITHOUT_GRADIENT = frozenset(
    {"Label", "Labels", "CVM", "Ids", "Mean", "Variance", "Cond", "Condition", "Mask"}
)


def passes_gradient(op_type: str, input_slot: str) -> bool:
    return op_type not in WITHOUT_GRADIENT and input_slot not in SLOTS_WITHOUT_GRADIENT
