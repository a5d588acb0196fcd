"""The keys of a PSLib strategy's table sections: the field that each feeds, and Paddle's default."""

from typing import Any

from psdesc._core.catalog.accessors import DENSE_ACCESSORS
from psdesc._core.catalog.tables import default_table_class
from psdesc._core.catalog.update_rules import ADAM_DEFAULTS, SUMMARY_DECAY

Keys = dict[str, tuple[str, Any]]

DEFAULT_ACCESSOR = "DownpourCtrAccessor"
UNCHECKED_ACCESSOR = "DownpourCtrDoubleAccessor"
"""Its `embedx_dim` is never derived from the width."""
DEFAULT_EMBEDX_DIM = 8
SKIPPED_OPS = ("lookup_table", "lookup_table_grad")
LABEL = "click"
SAVE_MODES = (1, 2)
CONVERTERS = {
    "converter": "(scripts/xbox_compressor_mf.py | bin/xbox_pb_converter)",
    "deconverter": "(bin/xbox_pb_deconverter | scripts/xbox_decompressor_mf.awk)",
}
SPARSE_TABLE: Keys = {
    "sparse_table_class": ("table_class", default_table_class("pslib", "sparse")),
    "sparse_accessor_class": ("accessor.accessor_class", DEFAULT_ACCESSOR),
    "sparse_shard_num": ("shard_num", 1000),
    "sparse_compress_in_save": ("compress_in_save", True),
    "sparse_enable_cache": ("enable_sparse_table_cache", True),
    "sparse_cache_rate": ("sparse_table_cache_rate", 0.00055),
    "sparse_cache_file_num": ("sparse_table_cache_file_num", 16),
}
STATISTICS: Keys = {
    "sparse_embedx_threshold": ("accessor.embedx_threshold", 10),
    **{
        f"sparse_{name}": (f"accessor.downpour_accessor_param.{name}", default)
        for name, default in {
            "nonclk_coeff": 0.1,
            "click_coeff": 1.0,
            "base_threshold": 1.5,
            "delta_threshold": 0.25,
            "delta_keep_days": 16.0,
            "delete_after_unseen_days": 30.0,
            "show_click_decay_rate": 0.98,
            "delete_threshold": 0.8,
        }.items()
    },
}
SSD_STATISTICS: Keys = {
    "sparse_ssd_unseenday_threshold": ("accessor.downpour_accessor_param.ssd_unseenday_threshold", 1)
}

_EVERY_RULE = {"learning_rate": 0.05, "initial_range": 1e-4, "weight_bounds": [-10.0, 10.0]}
RULE_BLOCKS: dict[str, dict[str, Any]] = {
    "naive": _EVERY_RULE,
    "adagrad": {**_EVERY_RULE, "initial_g2sum": 3.0},
    "adam": {
        **_EVERY_RULE,
        "learning_rate": 0.001,
        "beta1_decay_rate": ADAM_DEFAULTS["beta1"],
        "beta2_decay_rate": ADAM_DEFAULTS["beta2"],
        "ada_epsilon": ADAM_DEFAULTS["epsilon"],
    },
}
"""The one-PS generator fills its AdaGrad block and its bounds with the same values."""
RULE_KEY_PREFIXES = {
    "sparse_sgd_param": "sparse_",
    "sparse_commonsgd_param": "sparse_",
    "embed_sgd_param": "embed_sparse_",
    "embedx_sgd_param": "embedx_sparse_",
}
REFUSED_KEYS = ("embed_sparse_ada_epsilon", "embedx_sparse_ada_epsilon")
"""Paddle reads these, but refuses them first."""


def _dense(prefix: str) -> Keys:
    return {
        f"{prefix}_table_class": ("table_class", default_table_class("pslib", "dense")),
        f"{prefix}_accessor_class": ("accessor.accessor_class", DENSE_ACCESSORS["pslib"]),
        f"{prefix}_compress_in_save": ("compress_in_save", True),
    }


_RULE = "accessor.dense_sgd_param"
DENSE_TABLE: Keys = {
    **_dense("dense"),
    "dense_optimizer": (f"{_RULE}.name", "adam"),
    "dense_learning_rate": (f"{_RULE}.adam.learning_rate", 5e-6),
    "dense_avg_decay": (f"{_RULE}.adam.avg_decay_rate", 0.999993),
    "dense_ada_decay": (f"{_RULE}.adam.ada_decay_rate", 0.9999),
    "dense_ada_epsilon": (f"{_RULE}.adam.ada_epsilon", 1e-8),
    "dense_mom_decay": (f"{_RULE}.adam.mom_decay_rate", 0.99),
    "dense_naive_lr": (f"{_RULE}.naive.learning_rate", 0.0002),
}
DATA_NORM_TABLE: Keys = {
    **_dense("datanorm"),
    "datanorm_operation": (f"{_RULE}.name", "summary"),
    "datanorm_decay_rate": (f"{_RULE}.summary.summary_decay_rate", SUMMARY_DECAY),
}
FILE_SYSTEM: Keys = {
    "fs_uri": ("uri", "hdfs://your_hdfs_uri"),
    "fs_user": ("user", "your_hdfs_user"),
    "fs_passwd": ("passwd", "your_hdfs_passwd"),
    "fs_hadoop_bin": ("hadoop_bin", "$HADOOP_HOME/bin/hadoop"),
}
