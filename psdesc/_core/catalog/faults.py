"""Calls that fail in Paddle 2.6.2 through no slip of the user's, and the names that have moved.

tests/rehearse/faults.yaml runs each fault and its way round on real Paddle.
"""

import re
from collections.abc import Collection
from typing import NamedTuple


class KnownFault(NamedTuple):
    pattern: str
    """Of the exception, or of what a process logged as it died."""
    calls: tuple[str, ...]
    """One of these functions of Paddle's was running. Empty if the pattern is enough."""
    why: str
    way_round: str


_FACTORY = '`paddle.base.DatasetFactory().create_dataset("InMemoryDataset")`'
_SETTERS = "`set_use_var`, `set_batch_size`, `set_thread` and `set_pipe_command`"
_ON_THE_SERVERS = "This call cannot work on a trainer, since the sparse tables are on the servers."
_ON_EVERY_TRAINER = "On every trainer, call `fleet.save_persistables(executor, folder)` instead."
_SAVE_FOR_INFERENCE = "`fleet.save_inference_model(executor, folder, [feed.name for feed in feeds], targets)`"

KNOWN_FAULTS = {
    "global_shuffle": KnownFault(
        r"_role_maker|barrier_worker",
        ("global_shuffle",),
        "This is Paddle's own fault: `paddle.distributed.InMemoryDataset` cannot shuffle across trainers.",
        f"Make the dataset with {_FACTORY}, and call {_SETTERS} in place of `init`.",
    ),
    "data_size": KnownFault(
        r"_role_maker|all_reduce_worker",
        ("get_memory_data_size", "get_shuffle_data_size"),
        "This is Paddle's own fault: the dataset cannot add up its size over the trainers.",
        "Call it without `fleet`, and pass the result to `fleet.util.all_reduce`.",
    ),
    "hdfs_listing": KnownFault(
        r"'list' object has no attribute 'split'",
        ("_ls_dir",),
        "This is Paddle's own fault: `HDFSClient` raises in `ls_dir`, `list_dirs` and a folder's `download`.",
        'List with `[entry["path"] for entry in client.list_files_info([folder])]`, which gives whole '
        "paths, and download file by file.",
    ),
    "static_save": KnownFault(r"SelectedRows", ("save", "state_dict"), _ON_THE_SERVERS, _ON_EVERY_TRAINER),
    "io_save_persistables": KnownFault(r"", ("save_vars",), _ON_THE_SERVERS, _ON_EVERY_TRAINER),
    "static_save_inference_model": KnownFault(
        r"segmentation fault",
        ("paddle.static.save_inference_model",),
        _ON_THE_SERVERS,
        f"On every trainer, call {_SAVE_FOR_INFERENCE} instead.",
    ),
    "inference_arguments": KnownFault(
        r"var require string|fetch_vars type must be",
        ("_save_inference_model",),
        "Fleet takes the feeds by name, and the targets as variables.",
        f"Call {_SAVE_FOR_INFERENCE}.",
    ),
    "unused_feeds": KnownFault(
        r"do not depend on the feeds",
        ("prepend_feed_ops",),
        "An inference model takes only the feeds that its targets need.",
        "Leave these out of the list of feeds that this call is given.",
    ),
    "path_object": KnownFault(
        r"^TypeError: (save|load)_\w+\(\): incompatible function arguments",
        (),
        "Fleet takes a folder only as text, and a mode or a table only as a whole number.",
        "Pass `str(folder)`.",
    ),
    "other_format": KnownFault(
        r"dnn_plugin.* to load model not exists",
        ("load_inference_model",),
        "Only `fleet.save_inference_model` writes the `dnn_plugin` folder that this call reads.",
        "Load what `fleet.save_persistables` wrote with `fleet.load_model(folder, 0)`.",
    ),
    "queue_dataset": KnownFault(
        r"QueueDataset does not support \w+ shuffle|'QueueDataset' .* '(\w+_shuffle|\w+_memory)'",
        (),
        "A `QueueDataset` streams its files, and holds nothing to load or to shuffle.",
        "Use an `InMemoryDataset`, and call `load_into_memory()` after `set_filelist`.",
    ),
    "dataset_setters": KnownFault(
        r"'\w+Dataset' object has no attribute 'set_(use_var|batch_size|thread|pipe_command)'",
        (),
        "The datasets of `paddle.distributed` have lost these setters.",
        "Call `dataset.init(use_var=feeds, batch_size=32, thread_num=1, pipe_command=command)`, with your "
        "values.",
    ),
    "dataset_init": KnownFault(
        r"'\w+Dataset' object has no attribute 'init'",
        (),
        "Only the datasets of `paddle.distributed` have `init`.",
        f"Call {_SETTERS}.",
    ),
    "dataset_class": KnownFault(
        r"datafeed class \w+ does not exist",
        ("create_dataset",),
        "The name is compared letter for letter.",
        "Write `InMemoryDataset` or `QueueDataset`.",
    ),
    "no_gpu": KnownFault(
        r"Cannot use GPU because|[Nn]ot compiled with CUDA",
        (),
        "This build of Paddle has no GPU support.",
        'Use `paddle.CPUPlace()` and the device "cpu", or an interpreter that has paddlepaddle-gpu.',
    ),
}


def known_fault(cause: str, running: Collection[str]) -> KnownFault | None:
    """`running` names the functions of Paddle's that the failing line had called."""
    for fault in KNOWN_FAULTS.values():
        if re.search(fault.pattern, cause) and (not fault.calls or set(fault.calls) & set(running)):
            return fault
    return None


REMOVED_PACKAGES = ("paddle.fluid",)
_NOW_IN = {
    ("paddle.fluid", "paddle.static"): "data Executor Program program_guard default_main_program "
    "default_startup_program global_scope scope_guard CompiledProgram cpu_places name_scope",
    ("paddle.fluid", "paddle"): "CPUPlace CUDAPlace ParamAttr regularizer",
    ("paddle.fluid", "paddle.base"): "DatasetFactory core unique_name",
    ("paddle.fluid.layers", "paddle.static"): "auc accuracy Print",
    ("paddle.fluid.layers", "paddle.static.nn"): "fc embedding batch_norm data_norm sequence_pool "
    "continuous_value_model",
    ("paddle.fluid.layers", "paddle"): "concat cast reshape mean matmul clip split stack transpose",
    ("paddle.fluid.layers", "paddle.nn.functional"): "relu sigmoid softmax log_loss square_error_cost "
    "softmax_with_cross_entropy",
    ("paddle.fluid.contrib.layers", "paddle.static.nn"): "sparse_embedding",
    ("paddle.fluid.contrib", "paddle.static.nn"): "sparse_embedding",
    ("paddle.fluid.optimizer", "paddle.optimizer"): "Adam SGD Adagrad",
    ("paddle.fluid.initializer", "paddle.nn.initializer"): "Constant Uniform Normal TruncatedNormal",
    ("paddle.fluid.incubate.data_generator", "paddle.distributed.fleet"): "MultiSlotDataGenerator "
    "MultiSlotStringDataGenerator",
}
MOVED = {
    **{f"{old}.{name}": f"{new}.{name}" for (old, new), names in _NOW_IN.items() for name in names.split()},
    **{f"paddle.fluid.layers.reduce_{name}": f"paddle.{name}" for name in ("sum", "mean", "max")},
    "paddle.fluid.layers.elementwise_add": "paddle.add",
    "paddle.fluid.layers.elementwise_mul": "paddle.multiply",
    "paddle.fluid.embedding": "paddle.static.nn.embedding",
    "paddle.fluid.incubate.fleet.base.role_maker": "paddle.distributed.fleet.base.role_maker",
    "paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler.fleet": "paddle.distributed.fleet",
    "paddle.initializer": "paddle.nn.initializer",
    "paddle.static.exponential_decay": "paddle.optimizer.lr.exponential_decay",
}
"""Names that Paddle 2.6.2 lacks, each with the one that does its work."""
RENAMED_ARGUMENTS = {
    **{
        f"paddle.{name}": {"input": "x", "dim": "axis", "keep_dim": "keepdim"}
        for name in ("sum", "mean", "max")
    },
    **{f"paddle.{name}": {"input": "x"} for name in ("concat", "nn.functional.softmax")},
    "paddle.split": {"input": "x", "dim": "axis"},
    "paddle.static.nn.fc": {"input": "x", "act": "activation", "param_attr": "weight_attr"},
}
"""By the function's present name."""
