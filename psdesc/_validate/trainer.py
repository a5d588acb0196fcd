"""A TrainerDesc: its classes first, since they decide which of its fields are read."""

from collections.abc import Iterator, Sequence

from psdesc._base.findings import Finding
from psdesc._catalog.classes import (
    DEVICE_WORKERS,
    GPU_BUILD_DEVICE_WORKERS,
    GPU_BUILD_TRAINER_CLASSES,
    TRAINER_CLASSES,
)
from psdesc._catalog.factory import WORKER_NAMES
from psdesc._descriptors.document import Document
from psdesc._descriptors.tables import SERVER_TABLES
from psdesc._validate import rules, trainer_rules
from psdesc._validate.copies import first_difference
from psdesc._validate.job import DOWNPOUR_WORKERS, Job, Trainer
from psdesc._validate.placement import family_of
from psdesc._validate.trainer_dense import check_dense_exchange
from psdesc._validate.trainer_ops import check_skipped_ops, inference_only
from psdesc._validate.trainer_options import check_options
from psdesc._validate.trainer_sparse import check_sparse_exchange
from psdesc._validate.wording import unknown_class

_DISTRIBUTED, _LOCAL, _HOGWILD = "DistMultiTrainer", "MultiTrainer", "HogwildWorker"
_PIPELINE = ("HeterPipelineTrainer", "HeterSectionWorker")


def check_trainers(job: Job, embedded: Sequence[Document]) -> Iterator[Finding]:
    """`embedded` are the `fleet_desc` strings of the TrainerDescs."""
    documents = job.descriptors.trainer_descs
    for position, document in enumerate(documents):
        yield from _check_trainer(Trainer(job, document.root, _program_index(job, document, position)))
    if fleet := job.descriptors.fleet:
        yield from _stale_fleet_desc(fleet, embedded)
        if not documents:
            yield from _trainer_params(job, fleet)


def _program_index(job: Job, document: Document, position: int) -> int | None:
    if len(job.descriptors.trainer_descs) == len(job.programs):
        return position
    ids = [config.program_id for config in document.message.downpour_param.program_config[:1]]
    return next((index for index in range(len(job.programs)) if [str(index)] == ids), None)


def _check_trainer(trainer: Trainer) -> Iterator[Finding]:
    desc = trainer.root.message
    classes = list(_unknown_classes(trainer)) or list(_unfit_classes(trainer))
    yield from classes
    if desc.thread_num < 1:
        message = f"`thread_num` is {desc.thread_num}. Paddle divides an InMemoryDataset by it, and crashes."
        fix = (
            f"Set it to the dataset's number of threads, such as {max(desc.pull_dense_param.device_num, 1)}."
        )
        yield trainer_rules.THREAD_COUNT.finding(message, trainer.root.at("thread_num"), fix=fix)
    yield from check_options(trainer)
    if any(finding.severity == "error" for finding in classes):
        return
    if inference := inference_only(trainer):
        yield inference
        return
    yield from check_skipped_ops(trainer)
    if desc.class_name != _DISTRIBUTED:
        return
    if not desc.downpour_param.program_config:
        message = "`downpour_param` has no `program_config`. The trainer reads the first one, and crashes."
        fix = "Add one, with the ids of the tables to pull and to push."
        yield rules.MISSING_FIELD.finding(message, trainer.root.at("downpour_param.program_config"), fix=fix)
        return
    yield from check_dense_exchange(trainer)
    yield from check_sparse_exchange(trainer)


def _unknown_classes(trainer: Trainer) -> Iterator[Finding]:
    job, root = trainer.job, trainer.root
    for field, valid, of_other_builds in (
        ("class_name", TRAINER_CLASSES, GPU_BUILD_TRAINER_CLASSES),
        ("device_worker_name", DEVICE_WORKERS, GPU_BUILD_DEVICE_WORKERS),
    ):
        name = getattr(root.message, field)
        if name in of_other_builds:
            plausible = job.pslib or job.mode in ("gpubox", "heter") or not job.placed
            message = (
                f"The `{field}` {name} is only in Paddle's builds for accelerators. The CPU wheel exits."
            )
            fix = f"On CPUs, use {_right_classes(trainer)[field]}."
            severity = rules.warning_if(plausible)
            yield rules.UNKNOWN_CLASS.finding(message, root.at(field), fix=fix, severity=severity)
        elif name not in valid:
            message, fix_ = unknown_class(
                f"`{field}`", name, [WORKER_NAMES[name]] if name in WORKER_NAMES else valid
            )
            yield rules.UNKNOWN_CLASS.finding(message, root.at(field), fix=fix_)


def _right_classes(trainer: Trainer) -> dict[str, str]:
    job = trainer.job
    worker = "DownpourWorker" if job.pslib else "DownpourLiteWorker"
    pair = (_DISTRIBUTED, worker) if job.mode == "async" else (_LOCAL, _HOGWILD)
    return dict(zip(("class_name", "device_worker_name"), pair, strict=True))


def _unfit_classes(trainer: Trainer) -> Iterator[Finding]:
    job, desc = trainer.job, trainer.root.message
    pair, right = (desc.class_name, desc.device_worker_name), _right_classes(trainer)
    wrong = [field for field, name in right.items() if getattr(desc, field) != name]
    downpour = desc.device_worker_name in DOWNPOUR_WORKERS
    known_mode = bool(job.placed or job.descriptors.manifest) and job.mode != "heter"
    fix = f"Use {' with '.join(right.values())}."
    if pair == _PIPELINE and desc.HasField("heter_section_param"):
        return
    if set(pair) & set(_PIPELINE):
        outcome = "Those of a heter pipeline need each other and a `heter_section_param`, or Paddle crashes"
    elif downpour and desc.class_name != _DISTRIBUTED:
        outcome = "That trainer does not start the dense puller that the worker uses, and Paddle crashes"
    elif known_mode and job.mode == "sync" and wrong:
        outcome = "Those are for async jobs, but the tables have `sync: true`, so dense weights never move"
        fix = f"Set `sync` to false in every table. For a sync job: {fix}"
    elif known_mode and job.mode != "async" and wrong:
        outcome = (
            f"In a job of mode {job.mode} they look for dense tables to pull, and crash or undo the training"
        )
    elif known_mode and job.mode == "async" and not downpour and _has_stale_weights(trainer):
        outcome = "They never refresh the trainer's dense weights, so it trains on those that it started with"
    elif desc.device_worker_name == "DownpourWorkerOpt" and not desc.loss_names:
        wrong, outcome = (
            ["device_worker_name"],
            "It runs only the ops that lead to `loss_names`, which is empty",
        )
        fix = f"Give `loss_names`, or use {right['device_worker_name']}."
    else:
        return
    # PSLib programs may exchange their weights through ops of their own.
    unconfirmed = job.pslib and pair == (_LOCAL, _HOGWILD)
    message = f"The `class_name` is {pair[0]} and the `device_worker_name` {pair[1]}. {outcome}."
    yield trainer_rules.WORKER_UNFIT.finding(
        message,
        trainer.root.at((wrong or ["class_name"])[0]),
        fix=fix,
        severity=rules.warning_if(unconfirmed),
    )


def _has_stale_weights(trainer: Trainer) -> bool:
    """Under Hogwild. PSLib's `push_dense` ops do what a Downpour worker would."""
    if trainer.job.pslib and trainer.root.message.class_name == _DISTRIBUTED:
        return False
    return any(family_of(placed.table) == "dense" for placed in trainer.job.placed)


def _stale_fleet_desc(fleet: Document, embedded: Sequence[Document]) -> Iterator[Finding]:
    tables = fleet.root.child(SERVER_TABLES).message
    for copy in embedded:
        copies = copy.root.children(SERVER_TABLES)
        fields = (
            (node, first_difference(node.message, table)) for node, table in zip(copies, tables, strict=False)
        )
        at = next((node.at(field) for node, field in fields if field), None)
        if at or len(copies) != len(tables):
            message = (
                "The tables in `fleet_desc` are not those of the fleet descriptor, which servers run on."
            )
            fix = "Generate the TrainerDesc again."
            yield rules.COPIES_DIFFER.finding(message, at or copy.locate(""), fix=fix, severity="warning")
            return


def _trainer_params(job: Job, fleet: Document) -> Iterator[Finding]:
    """Without a TrainerDesc, what one would be built from."""
    for worker in fleet.root.children("trainer_param") if job.placed else ():
        for family in ("sparse", "dense"):
            for entry in worker.children(f"{family}_table"):
                placed = job.by_id.get(table_id := entry.message.table_id)
                if family_of(placed.table) != family if placed else not job.model:
                    message = (
                        f"`trainer_param` uses the `table_id` {table_id}, which is no {family} table here."
                    )
                    fix = "Add the table to `server_param`, or correct the id."
                    yield trainer_rules.TABLE_REFERENCE.finding(
                        message, entry.at("table_id"), fix=fix, table=str(table_id)
                    )
