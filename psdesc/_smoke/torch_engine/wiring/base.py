"""What both dialects read from a TrainerDesc in the same way."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from psdesc._base.findings import NOWHERE, Location
from psdesc._base.suggest import suggest
from psdesc._catalog import classes
from psdesc._descriptors.document import Node
from psdesc._descriptors.job import Descriptors
from psdesc._program.model import Model, Program
from psdesc._smoke.processes.roles import RoleError
from psdesc._smoke.torch_engine.tables.base import require_known_fields

HOGWILD, LITE, OPT = "HogwildWorker", "DownpourLiteWorker", "DownpourWorkerOpt"
DISTRIBUTED = "DistMultiTrainer"
_NEVER_MS = 10_000
"""A pulling thread that sleeps so long would not wake during a smoke run."""


class DenseUse(NamedTuple):
    table_id: int | None
    """None for the variables that only trainers hold (gpubox)."""
    names: tuple[str, ...]
    """The variables, in the order in which they form the table's vector."""


@dataclass(kw_only=True)
class SparseUse:
    table_id: int
    slots: dict[str, float]
    """By the output of each lookup whose gradient is pushed, its slot's number."""
    at: Location = NOWHERE
    """Where the TrainerDesc describes the table, if it does."""
    local: bool = False
    """Geo: the trainer holds the rows and runs the optimizer."""
    dropped: int = 0
    """The leading columns of a pulled row that the program does not get."""
    counters: int = 0
    """The leading columns of the program's row that stand for show and click."""
    hides_counters: bool = False
    """Those columns read as zeros."""
    counts_by_gradient: bool = False
    """Their gradient is the show and click to push."""
    sends_slot: bool = True
    sends_counts: bool = True
    show: str | None = None
    """The variable with each sample's shows; without one, 1."""
    click: str | None = None
    skips_id_zero: bool = False
    scaled: bool = True
    """Gradients are multiplied by the batch size."""
    withheld: str | None = None
    """Why nothing is pushed."""


@dataclass(kw_only=True)
class Wiring:
    homes: list[DenseUse]
    """Where the first trainer puts the dense variables at the start."""
    sparse: dict[str, SparseUse]
    """By parameter."""
    pushes: list[DenseUse] = field(default_factory=list)
    first_pulls: list[DenseUse] = field(default_factory=list)
    """At the start of a pass."""
    pulls: list[DenseUse] = field(default_factory=list)
    pull_period: int = 1
    withheld: str | None = None
    """Why no dense gradient is pushed."""
    tags: dict[int, int] = field(default_factory=dict)
    """The dense table that each `cond_tag` selects."""
    scale_datanorm: float = -1.0
    barrier: int = 0
    """The barrier table's id."""
    skip_ops: Sequence[str] = ()
    assumptions: list[str] = field(default_factory=list)

    def withhold(self, cause: str) -> None:
        self.pushes, self.withheld = [], cause
        for use in self.sparse.values():
            use.withheld = cause


def has_cvm(program: Program) -> bool:
    return any(op.type == "cvm" for op in program.forward_ops)


def trainer_of(descriptors: Descriptors, index: int) -> Node | None:
    documents = descriptors.trainer_descs
    if not documents:
        return None
    if index >= len(documents):
        cause = f"there are {len(documents)} TrainerDesc(s), and none for program {index}"
        raise RoleError(cause, Location(documents[-1].file), fix=f"Add trainer.{index}.prototxt.")
    require_known_fields(documents[index])
    trainer = documents[index].root
    _check_classes(trainer, descriptors.mode)
    if trainer.message.thread_num < 1:
        cause = f"it divides the data among {trainer.message.thread_num} threads"
        raise RoleError(cause, trainer.at("thread_num"), fix="Set `thread_num` to at least 1.")
    fetch = trainer.child("fetch_config")
    if fetch.message.fetch_var_names and not fetch.message.print_period:
        raise RoleError(
            "it divides by a `print_period` of 0", fetch.at("print_period"), fix="Make it positive."
        )
    return trainer


def _check_classes(trainer: Node, mode: classes.Mode) -> None:
    trainers, workers = [*classes.TRAINER_CLASSES], [*classes.DEVICE_WORKERS]
    if mode in ("gpubox", "heter"):
        trainers += classes.GPU_BUILD_TRAINER_CLASSES
        workers += classes.GPU_BUILD_DEVICE_WORKERS
    for name, known in (("class_name", trainers), ("device_worker_name", workers)):
        if (given := getattr(trainer.message, name)) not in known:
            raise RoleError(
                f"the class `{given}` is not registered", trainer.at(name), fix=suggest(given, known)
            )
        if given.startswith("Heter") and mode != "heter":
            raise RoleError(f"`{given}` waits for heter trainers, and the job has none", trainer.at(name))
    class_name, worker = trainer.message.class_name, trainer.message.device_worker_name
    if worker.startswith("Downpour") and class_name == "MultiTrainer":
        cause = f"`{worker}` reports to a thread that pulls dense tables, which `{class_name}` does not start"
        raise RoleError(cause, trainer.at("class_name"), fix=f"Use `{DISTRIBUTED}`.")


def skip_ops_of(trainer: Node) -> Node:
    """The block whose `skip_ops` this worker reads."""
    downpour = trainer.message.device_worker_name.startswith("Downpour")
    return trainer.child("downpour_param" if downpour else "hogwild_param")


def skipping(block: Node, op_type: str) -> str | None:
    """A clause that names the entry of `skip_ops` that removes `op_type`, if one does."""
    entry = next((entry for entry in block.message.skip_ops if classes.is_skipped(op_type, [entry])), None)
    return None if entry is None else f"the `skip_ops` entry `{entry}` removes the `{op_type}` operator"


def require_op(block: Node, op_type: str) -> None:
    if cause := skipping(block, op_type):
        raise RoleError(
            f"{cause}, whose output the loss needs", block.at("skip_ops", 0), fix="Remove the entry."
        )


def withhold_if_idle(wiring: Wiring, trainer: Node, model: Model, index: int) -> None:
    if trainer.message.device_worker_name != OPT:
        return
    for position, name in enumerate(trainer.message.loss_names):
        if name not in model.programs[index].variables and len(model.programs) == 1:
            fix = suggest(name, model.programs[index].losses)
            raise RoleError(f"the program has no loss `{name}`", trainer.at("loss_names", position), fix=fix)
    if not trainer.message.loss_names:
        wiring.withhold(f"`{OPT}` runs only the operators that lead to `loss_names`, which is empty")


def program_config(trainer: Node) -> Node:
    """Workers read the first one only."""
    configs = trainer.children("downpour_param.program_config")
    if not configs:
        fix = "Add one that lists the tables to pull and to push."
        cause = f"`{trainer.message.class_name}` reads a `program_config`, and there is none"
        raise RoleError(cause, trainer.at("downpour_param.program_config"), fix=fix)
    return configs[0]


def listed_variables(table: Node, field: str, names: Sequence[str], known: Collection[str]) -> DenseUse:
    for position, name in enumerate(names):
        if name not in known:
            cause = f"there is no dense variable `{name}`, which table {table.message.table_id} lists"
            raise RoleError(cause, table.at(field, position), fix=suggest(name, known))
    return DenseUse(table.message.table_id, tuple(names))


def persistables(model: Model) -> set[str]:
    return {name for program in model.programs for name, var in program.variables.items() if var.persistable}


def wire_pulls(wiring: Wiring, trainer: Node, model: Model, *, reports_pushes: bool) -> None:
    """A thread of `DistMultiTrainer` pulls a table once every worker thread has reported a push of it."""
    if trainer.message.class_name != DISTRIBUTED:
        return
    config, puller = program_config(trainer), trainer.child("pull_dense_param")
    pulled, pushed = list(config.message.pull_dense_table_id), list(config.message.push_dense_table_id)
    tables = {table.message.table_id: table for table in reversed(puller.children("dense_table"))}
    known = persistables(model)
    for table in (tables[table_id] for table_id in pulled if table_id in tables):
        names = table.message.dense_value_name
        wiring.first_pulls.append(listed_variables(table, "dense_value_name", names, known))
    threads, counted = trainer.message.thread_num, puller.message.device_num
    if pulled and counted < 1:
        cause = f"it counts the pushes of {threads} thread(s) in a list of {counted}"
        raise RoleError(cause, puller.at("device_num"), fix=f"Set `device_num` to {threads}.")
    for position, table_id in enumerate(pushed if reports_pushes else ()):
        if table_id not in pulled:
            cause = f"it counts the pushes of dense table {table_id}, and has counters only for pulled tables"
            fix = "Give `pull_dense_table_id` and `push_dense_table_id` the ids of the dense tables."
            raise RoleError(cause, config.at("push_dense_table_id", position), fix=fix)
    if pulled and reports_pushes and counted < threads:
        wiring.assumptions.append(
            f"Only `device_num` {counted} of the {threads} threads were taken to run. More would write past "
            "the counters of the thread that pulls dense tables."
        )
    wiring.pull_period = max(1, puller.message.threshold)
    if puller.message.threshold < 1:
        wiring.pulls = wiring.first_pulls
    elif reports_pushes and counted <= threads and puller.message.sleep_time_ms < _NEVER_MS:
        wiring.pulls = [use for use in wiring.first_pulls if use.table_id in pushed]
