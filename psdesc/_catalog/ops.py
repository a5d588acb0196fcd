"""Paddle's operators, as far as descriptors depend on them."""

FORWARD, BACKWARD, OPTIMIZE, LOSS = 0, 1, 2, 256
"""Values of `op_role`. The op that yields the loss has FORWARD | LOSS."""

ONE_PS_LOOKUPS = ("lookup_table", "lookup_table_v2")
"""A one-PS sparse table is the `W` of one of these with `remote_prefetch`."""
PULL_SPARSE_OPS = ("pull_sparse", "pull_sparse_v2")
PSLIB_LOOKUPS = ("lookup_table", *PULL_SPARSE_OPS, "pull_box_sparse", "pull_gpups_sparse")
"""A PSLib sparse table is the `W` of one of these with `is_distributed`."""
PSLIB_LOOKUPS_WITH_SLOT_GRADIENTS = ("lookup_table", *PULL_SPARSE_OPS)
LOOKUPS = frozenset(ONE_PS_LOOKUPS + PSLIB_LOOKUPS)

DATA_NORM_SUFFIXES = (".batch_size", ".batch_sum", ".batch_square_sum")
METRIC_OPS = frozenset({"auc", "accuracy", "precision_recall", "mean_iou", "positive_negative_pair"})
GRADIENT_SUFFIX = "@GRAD"
