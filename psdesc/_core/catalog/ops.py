"""Paddle's operators, as far as descriptors depend on them. Paddle's own interpreter imports this too."""

from __future__ import annotations

import re

FORWARD, BACKWARD, OPTIMIZE, LOSS = 0, 1, 2, 256
"""Values of `op_role`. The op that yields the loss has FORWARD | LOSS."""

ONE_PS_LOOKUPS = ("lookup_table", "lookup_table_v2")
"""A one-PS sparse table is the `W` of one of these with `remote_prefetch`."""
PULL_SPARSE_OPS = {"pull_sparse": "push_sparse", "pull_sparse_v2": "push_sparse_v2"}
"""PSLib ops that pull rows themselves, each with the op that pushes their gradient."""
GPU_PULLS = ("pull_box_sparse", "pull_gpups_sparse")
"""These pull rows from a table in the GPU's memory, which only special builds have."""
PSLIB_LOOKUPS = ("lookup_table", *PULL_SPARSE_OPS, *GPU_PULLS)
"""A PSLib sparse table is the `W` of one of these with `is_distributed`."""
PSLIB_LOOKUPS_WITH_SLOT_GRADIENTS = ("lookup_table", *PULL_SPARSE_OPS)
LOOKUPS = frozenset(ONE_PS_LOOKUPS + PSLIB_LOOKUPS)

# The ops that fleet puts into a trainer's program.
SERVED_PULL, SERVED_PUSH = "distributed_lookup_table", "distributed_push_sparse"
GPUBOX_PULL, GPUBOX_PUSH = "pull_gpups_sparse", "push_gpups_sparse"
SEND, RECV, PUSH_DENSE = "send", "recv", "push_dense"
PSLIB_PUSHES = (*PULL_SPARSE_OPS.values(), PUSH_DENSE)
SKIPPED_IN_INFERENCE = ("feed", *PSLIB_PUSHES, SERVED_PUSH, SEND)

CVM, FUSED_CVM = "cvm", "fused_seqpool_cvm"
"""The second sums each sequence first, for many slots at once. Paddle runs it on GPUs only."""
COUNTER_READERS = (CVM, FUSED_CVM)
"""These take the first two columns of a row for show and click."""
DATA_NORM_SUFFIXES = (".batch_size", ".batch_sum", ".batch_square_sum")
METRIC_OPS = frozenset({"auc", "accuracy", "precision_recall", "mean_iou", "positive_negative_pair"})

CLIP_SCOPE = "gradient_clip"
"""In the `op_namescope` of the ops of a `grad_clip`. Fleet leaves these on the trainer."""
RENAMING_CLIPS = {"clip": "ClipGradByValue", "clip_by_norm": "ClipGradByNorm"}
"""These ops write the clipped gradient to a new variable. `ClipGradByGlobalNorm` scales it in place."""
AMP_UNSCALE = "check_finite_and_unscale"

GRADIENT_SUFFIX = "@GRAD"
_AGAIN = "grad/"


def gradient_name(variable: str, loss_index: int | None = None) -> str:
    """`loss_index` is for a loss that is not the first to reach `variable`, whose gradient gets a prefix."""
    return ("" if loss_index is None else _AGAIN * (1 + loss_index)) + variable + GRADIENT_SUFFIX


def gradient_of(name: str) -> str:
    """The variable that `name` is a gradient of, or else `name`."""
    variable, suffix, _ = name.partition(GRADIENT_SUFFIX)
    return re.sub(f"^({_AGAIN})+", "", variable) if suffix else name


def show_click_names(entry: str) -> list[str]:
    """The variables that a `ShowClickEntry` names; none for another `entry`."""
    kind, *names = entry.split(":")
    return names if kind == "show_click_entry" else []
