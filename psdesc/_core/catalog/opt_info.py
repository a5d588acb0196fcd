"""The keys of `opt_info`, the dict from which Paddle's trainer factory builds a TrainerDesc."""

from typing import Any

from psdesc._core.catalog.workers import DIST_MULTI_TRAINER, DOWNPOUR

COPIED = (
    "trainers",
    "trainer_id",
    "dump_slot",
    "mpi_rank",
    "mpi_size",
    "dump_fields_mode",
    "dump_file_num",
    "dump_converter",
    "worker_places",
    "use_ps_gpu",
    "is_dump_in_simple_mode",
    "dump_num_decimals",
    "enable_random_dump",
    "dump_interval",
    "random_with_lineid",
)
"""Each goes to the field of the same name, unless it is None."""
COPIED_UNLESS_EMPTY = ("dump_fields", "dump_fields_path", "dump_param", "user_define_dump_filename")
COPIED_WITH_FLEET_DESC = (
    "use_cvm",
    "no_cvm",
    "scale_sparse_gradient_with_batch_size",
    "scale_datanorm",
    "check_nan_var_names",
    "loss_names",
)
ADJUST_INS_WEIGHT: dict[str, Any] = {
    "need_adjust": False,
    "nid_slot": "",
    "nid_adjw_threshold": 0.0,
    "nid_adjw_ratio": 0.0,
    "ins_weight_slot": "",
}
COPY_TABLE: dict[str, Any] = {
    "need_copy": False,
    "batch_num": 100,
    "dense_pull_after_copy": True,
    "enable_dependency": False,
    "sparse_copy_by_feasign": True,
}
COPY_TABLE_PAIRS = (
    ("src_sparse_tables", "dest_sparse_tables"),
    ("src_dense_tables", "dest_dense_tables"),
    ("src_var_list", "dest_var_list"),
)

PSLIB_COPIED: dict[str, Any] = {
    "trainer": DIST_MULTI_TRAINER.name,
    "worker_class": DOWNPOUR.name,
    "use_cvm": False,
    "no_cvm": False,
    "use_ps_gpu": False,
    "scale_sparse_gradient_with_batch_size": True,
    "scale_datanorm": -1.0,
    "dump_file_num": 16,
    "dump_fields": [],
    "dump_fields_path": "",
    "dump_param": [],
    "user_define_dump_filename": "",
    "stat_var_names": [],
    "local_tables": [],
    "async_tables": [],
    "check_nan_var_names": [],
    "loss_names": [],
}
"""The keys of a PSLib strategy that reach `opt_info`, with their defaults."""
PSLIB_IGNORED = (
    "dump_slot",
    "dump_converter",
    "dump_interval",
    "dump_fields_mode",
    "dump_num_decimals",
    "enable_random_dump",
    "is_dump_in_simple_mode",
    "random_with_lineid",
    "worker_skipped_ops",
)
"""Keys of `opt_info` that a PSLib strategy cannot set."""
