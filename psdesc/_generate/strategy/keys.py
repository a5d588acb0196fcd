"""Every key of a strategy file that psdesc reads."""

import functools
from typing import Any, get_args

from psdesc._core.catalog import opt_info, pslib_defaults
from psdesc._core.catalog.accessors import sparse_accessors
from psdesc._core.catalog.optimizers import FIRST_STEP_ONLY, NEEDS_CODE, OPTIMIZER_CLASSES, SCHEDULERS
from psdesc._core.catalog.tables import TABLE_CLASSES, Dialect, Mode
from psdesc._core.catalog.update_rules import SPARSE_RULES
from psdesc._core.catalog.workers import TABLE_WORKER_OPTIONS, TRAINER_CLASSES
from psdesc._core.schema.messages import is_repeated, message_class
from psdesc._core.schema.parser import integer_range
from psdesc._core.settings import Key, Section

SAVE_PARAMS = "accessor.table_accessor_save_param"
_COUNT = range(1, 2**31)
_PASSWORD = "The password, or ${NAME} to take it from an environment variable."


def _key_of(message: Any, path: str, about: str = "") -> Key:
    """The key whose values fit the field at a dotted `path` of a message type."""
    for step in path.split("."):
        field = message.fields_by_name[step]
        message = field.message_type
    if bounds := integer_range(field):
        return Key("integer", about, is_repeated(field), bounds=bounds)
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return Key("number", about, is_repeated(field))
    return Key("boolean" if field.type == field.TYPE_BOOL else "string", about, is_repeated(field))


def _keys_of(message: Any) -> dict[str, Key | Section]:
    return {
        field.name: Section(_keys_of(field.message_type))
        if field.message_type
        else _key_of(message, field.name)
        for field in message.fields
    }


def _sparse_classes(dialect: Dialect) -> tuple[str, ...]:
    return tuple(name for name, entry in TABLE_CLASSES.items() if entry[:2] == (dialect, "sparse"))


def _one_ps_table() -> Section:
    table = message_class("one_ps", "TableParameter").DESCRIPTOR
    accessor = _keys_of(table.fields_by_name["accessor"].message_type)
    accessor["accessor_class"] = Key(
        "string", "What a row holds.", examples=tuple(sparse_accessors("one_ps"))
    )
    rule = _keys_of(message_class("one_ps", "SparseCommonSGDRuleParameter").DESCRIPTOR)
    rule["name"] = Key("string", "The update rule.", examples=tuple(SPARSE_RULES["one_ps"]))
    accessor["embed_sgd_param"] = Section(rule, "The rule for the first weight of a row.")
    accessor["embedx_sgd_param"] = Section(rule, "The rule for the other weights.")
    accessor["table_accessor_save_param"] = Section(
        {
            "num": Key("integer", "How many entries to make.", bounds=range(1000)),
            "param": Key("integer", "The save mode of each.", many=True, bounds=range(2**32)),
            "converter": Key("string", "The command that each pipes its output through.", many=True),
            "deconverter": Key("string", "The command that undoes it.", many=True),
        }
    )
    plain = (field.name for field in table.fields if not field.message_type)
    return Section(
        {
            **{name: _key_of(table, name) for name in plain},
            "table_class": Key("string", "Where rows are kept.", examples=_sparse_classes("one_ps")),
            "accessor": Section(accessor),
        },
        "The settings of the sparse table whose parameter has this name.",
    )


def _pslib_keys(keys: pslib_defaults.Keys) -> dict[str, Key | Section]:
    table = message_class("pslib", "TableParameter").DESCRIPTOR
    return {
        name: _key_of(table, path, f"`{path}`; {default} by default.")
        for name, (path, default) in keys.items()
    }


def _pslib_table() -> Section:
    keys = _pslib_keys(
        pslib_defaults.SPARSE_TABLE | pslib_defaults.STATISTICS | pslib_defaults.SSD_STATISTICS
    )
    keys["sparse_table_class"] = Key("string", "Where rows are kept.", choices=_sparse_classes("pslib"))
    keys["sparse_accessor_class"] = Key(
        "string", "What a row holds.", choices=tuple(sparse_accessors("pslib"))
    )
    keys["sparse_embedx_dim"] = Key("integer", "Derived from the width where it can be.", bounds=range(2**31))
    keys |= {f"sparse_{name}": Key("string", "A command for saves.") for name in pslib_defaults.CONVERTERS}
    values = {
        name: default for block in pslib_defaults.RULE_BLOCKS.values() for name, default in block.items()
    }
    for prefix in dict.fromkeys(pslib_defaults.RULE_KEY_PREFIXES.values()):
        keys[f"{prefix}optimizer"] = Key("string", "The update rule.", examples=tuple(SPARSE_RULES["pslib"]))
        keys |= {
            prefix + name: Key("number", many=isinstance(default, list)) for name, default in values.items()
        }
    return Section(keys, "The settings of the sparse table whose parameter has this name.")


def _pslib() -> Section:
    trainer = message_class("trainer").DESCRIPTOR
    names = (
        name for name in (*opt_info.PSLIB_COPIED, *opt_info.PSLIB_IGNORED) if name in trainer.fields_by_name
    )
    copy_table = _keys_of(message_class("trainer", "CopyTableConfig").DESCRIPTOR)
    del copy_table["table_denpendency_map"]
    return Section(
        {
            **{name: _key_of(trainer, name) for name in names},
            **{name: Key("string", "The file system of checkpoints.") for name in pslib_defaults.FILE_SYSTEM},
            "fs_passwd": Key("string", _PASSWORD),
            "trainer": Key("string", "The trainer class.", choices=tuple(TRAINER_CLASSES)),
            "device_worker": Key("string", "As `runner.device_worker`.", choices=TABLE_WORKER_OPTIONS),
            "worker_class": Key("string", "The worker that DownpourSGD starts."),
            "stat_var_names": Key("string", "Statistics that threads merge.", many=True),
            "worker_skipped_ops": Key("string", "More ops to skip; read only with --as-written.", many=True),
            "local_tables": Key("integer", "DownpourSGDOPT: ids of tables to keep local.", many=True),
            "async_tables": Key("integer", "DownpourSGDOPT: ids of tables to pull ahead.", many=True),
            "fleet_desc_file": Key("string", "A fleet descriptor to start from, relative to this file."),
            "adjust_ins_weight": Section(
                _keys_of(message_class("trainer", "AdjustInsWeightConfig").DESCRIPTOR)
            ),
            "copy_table": Section({**copy_table, "dependency_map": Key("id_map")}),
            "dense_table": Section(_pslib_keys(pslib_defaults.DENSE_TABLE), "Every dense table."),
            "datanorm_table": Section(_pslib_keys(pslib_defaults.DATA_NORM_TABLE), "Every data_norm table."),
        },
        "The strategy dict of the PSLib dialect.",
        named=_pslib_table(),
    )


def _scheduler() -> Section:
    numbers = (
        "d_model warmup_steps gamma decay_steps end_lr power start_lr step_size T_max T_0 eta_min "
        "total_steps T_mult start_factor max_learning_rate divide_factor base_learning_rate"
    )
    return Section(
        {
            "class": Key("string", choices=(*SCHEDULERS, *FIRST_STEP_ONLY, *NEEDS_CODE)),
            "last_epoch": Key(
                "integer", "Training starts from the step after this.", bounds=range(-1, 2**31)
            ),
            "cycle": Key("boolean"),
            **dict.fromkeys(numbers.split(), Key("number")),
            **dict.fromkeys(("boundaries", "values", "milestones"), Key("number", many=True)),
        },
        "A class of paddle.optimizer.lr, and its arguments.",
        open=True,
    )


_RUNNER = Section(
    {
        "dialect": Key("string", "one_ps (the default), or pslib for Downpour.", choices=get_args(Dialect)),
        "sync_mode": Key("string", "How trainers and servers exchange updates.", choices=get_args(Mode)),
        "geo_step": Key("integer", "Geo: the most batches between two exchanges.", bounds=range(2**31)),
        "thread_num": Key("integer", "Reader and worker threads per trainer.", bounds=_COUNT),
        "train_thread_num": Key("integer", "Stands in for `thread_num`.", bounds=_COUNT),
        "device_worker": Key("string", "PSLib: the worker.", choices=TABLE_WORKER_OPTIONS),
        "local_sparse": Key("string", "Geo: the only sparse tables that trainers hold.", many=True),
        "remote_sparse": Key("string", "Geo: the sparse tables that stay on the servers.", many=True),
        "dump_fields": Key("string", "Variables to dump for each sample.", many=True),
        "dump_param": Key("string", "Parameters to dump for each batch.", many=True),
        "dump_fields_path": Key("string", "Where dumps go."),
        "use_gpu_graph": Key("boolean", "gpubox on Paddle 3: graph training."),
        "train_batch_size": Key("integer", "For the DataFeedDesc and for smoke runs.", bounds=_COUNT),
        "parse_ins_id": Key("boolean", "Each line of data starts with an instance id."),
        "parse_content": Key("boolean", "Each line of data has a content before its slots."),
        "pipe_command": Key("string", "For the DataFeedDesc. Only `--run-reader` runs it."),
        "fs_client": Section(
            {
                **dict.fromkeys(("uri", "user", "hadoop_bin"), Key("string")),
                "passwd": Key("string", _PASSWORD),
            },
            "The file system of checkpoints.",
        ),
    },
    open=True,
)


@functools.cache
def strategy_keys(*, pslib: bool = True) -> Section:
    """Without `pslib`, that section is left empty: most files lack it, and it takes time to build."""
    optimizer = Section(
        {
            "class": Key("string", "A class of paddle.optimizer.", choices=OPTIMIZER_CLASSES),
            **dict.fromkeys(("learning_rate", "beta1", "beta2", "epsilon"), Key("number")),
            "lr_scheduler": _scheduler(),
        },
        "Optimizer ops in the program win over these.",
        open=True,
    )
    d2sum = Key("boolean", "With Adam, dense tables use the adam_d2sum rule. True by default.")
    return Section(
        {
            "runner": _RUNNER,
            "hyper_parameters": Section({"optimizer": optimizer, "adam_d2sum": d2sum}, open=True),
            "table_parameters": Section(
                {}, "One-PS sparse tables, by parameter name.", named=_one_ps_table()
            ),
            "stat_var_names": Key("string", "Statistics that threads merge.", many=True),
            "pslib": _pslib() if pslib else Section({}),
        },
        "A psdesc strategy, in PaddleRec's shape.",
        open=True,
    )
