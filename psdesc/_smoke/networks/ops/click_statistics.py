"""`cvm` and `data_norm`, whose backward passes carry statistics to the servers."""

from torch import Tensor

from psdesc._program.statistics_ops import cvm, data_norm
from psdesc._smoke.networks.node import Node, Step, kernel
from psdesc._smoke.networks.ops.sequences import sequence_of_rows


@kernel("cvm")
def _cvm(node: Node) -> Step:
    keep = bool(node.attr("use_cvm", True))

    def per_sequence(x: Tensor, show_click: Tensor, lengths: Tensor) -> Tensor:
        same = len(show_click) == len(x)
        return cvm(x, show_click if same else show_click[sequence_of_rows(lengths, len(x))], keep)

    if node.is_ragged("X"):
        return node.call(per_sequence, "X", "CVM", node.lengths("X"), out="Y", like="X")
    return node.call(lambda x, show_click: cvm(x, show_click, keep), "X", "CVM", out="Y", like="X")


@kernel("data_norm")
def _data_norm(node: Node) -> Step:
    epsilon, slot_width = node.attr("epsilon", 1e-4), node.attr("slot_dim", -1)
    inputs = ["X", "BatchSize", "BatchSum", "BatchSquareSum"]
    if node.attr("enable_scale_and_shift"):
        inputs += ["scale_w", "bias"]
    return node.call(
        lambda *tensors: data_norm(*tensors, epsilon=epsilon, slot_width=slot_width), *inputs, out="Y"
    )
