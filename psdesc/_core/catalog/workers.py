"""The trainer classes and device workers that a TrainerDesc can name."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from psdesc._core.catalog.tables import Dialect, Mode


class TrainerClass(NamedTuple):
    name: str
    pulls_dense: bool = False
    """It starts a thread that refreshes the dense tables of the first `program_config`."""
    heter_pipeline: bool = False
    on_cpu_wheel: bool = True
    """The others are in Paddle's source, and only its builds for accelerators register them."""


MULTI_TRAINER = TrainerClass("MultiTrainer")
DIST_MULTI_TRAINER = TrainerClass("DistMultiTrainer", pulls_dense=True)
TRAINER_CLASSES = {
    entry.name: entry
    for entry in (
        MULTI_TRAINER,
        DIST_MULTI_TRAINER,
        TrainerClass("HeterPipelineTrainer", heter_pipeline=True),
        TrainerClass("PSGPUTrainer", on_cpu_wheel=False),
        TrainerClass("HeterXpuTrainer", on_cpu_wheel=False),
        TrainerClass("PipelineTrainer", on_cpu_wheel=False),
    )
}


class DeviceWorker(NamedTuple):
    name: str
    option: str | None = None
    """Its name as the `device_worker` of `opt_info`."""
    block: Literal["downpour_param", "hogwild_param", "section_param", "heter_section_param"] = (
        "hogwild_param"
    )
    """The part of a TrainerDesc that holds its settings."""
    exchanges_tables: bool = False
    """It pulls rows and pushes gradients itself. Under the others, the program's ops do."""
    needs_loss_names: bool = False
    """It runs only the ops that lead to `loss_names`."""
    marks_tables: bool = False
    """It reads `is_local` and `is_async`."""
    on_cpu_wheel: bool = True

    @property
    def is_downpour(self) -> bool:
        """It reports each push to the thread that pulls dense tables, and so needs that thread."""
        return self.block == "downpour_param"

    @property
    def is_section(self) -> bool:
        return self.block in ("section_param", "heter_section_param")

    @property
    def heter_pipeline(self) -> bool:
        return self.block == "heter_section_param"


DOWNPOUR = DeviceWorker("DownpourWorker", "DownpourSGD", "downpour_param", exchanges_tables=True)
DOWNPOUR_OPT = DeviceWorker(
    "DownpourWorkerOpt",
    "DownpourSGDOPT",
    "downpour_param",
    exchanges_tables=True,
    needs_loss_names=True,
    marks_tables=True,
)
DOWNPOUR_LITE = DeviceWorker("DownpourLiteWorker", "DownpourLite", "downpour_param")
HOGWILD = DeviceWorker("HogwildWorker", "Hogwild")
DEVICE_WORKERS = {
    entry.name: entry
    for entry in (
        DOWNPOUR,
        DOWNPOUR_OPT,
        DOWNPOUR_LITE,
        HOGWILD,
        DeviceWorker("SectionWorker", "Section", "section_param", on_cpu_wheel=False),
        DeviceWorker("HeterSectionWorker", "HeterSection", "heter_section_param"),
        DeviceWorker("PSGPUWorker", on_cpu_wheel=False),
        DeviceWorker("HeterCpuWorker", on_cpu_wheel=False),
    )
}
WORKERS_BY_OPTION = {entry.option: entry for entry in DEVICE_WORKERS.values() if entry.option}
TABLE_WORKER_OPTIONS = tuple(option for option, entry in WORKERS_BY_OPTION.items() if not entry.is_section)

TAG_VARIABLE = "cond_tag"
"""Its first value in a batch chooses the dense table of a multi-task branch."""


def usual_classes(dialect: Dialect, mode: Mode) -> tuple[TrainerClass, DeviceWorker]:
    """What Paddle chooses for such a job."""
    if mode != "async":
        return MULTI_TRAINER, HOGWILD
    return DIST_MULTI_TRAINER, DOWNPOUR if dialect == "pslib" else DOWNPOUR_LITE


def skipped_by(op_type: str, skip_ops: Iterable[str]) -> str | None:
    """The entry of `skip_ops` that removes an op. Workers match by substring, so it may be empty."""
    return next((entry for entry in skip_ops if entry in op_type), None)
