"""A TrainerDesc: first its classes, which decide what else is read, and then the ops that it skips."""

from collections.abc import Iterator, Sequence

from psdesc._check.validation import rules
from psdesc._check.validation.misfits import misfit_findings
from psdesc._check.validation.trainer_options import check_options
from psdesc._check.validation.trainer_tables import check_exchange
from psdesc._check.validation.worker_and_server import first_difference
from psdesc._core.catalog.differentiation import has_gradient
from psdesc._core.catalog.ops import BACKWARD, GPU_PULLS, PULL_SPARSE_OPS, SKIPPED_IN_INFERENCE
from psdesc._core.catalog.tables import TRAINER_SIDE_MODES
from psdesc._core.catalog.workers import (
    HOGWILD,
    MULTI_TRAINER,
    skipped_by,
    usual_classes,
)
from psdesc._core.findings import Finding, has_error
from psdesc._core.wording import listed, sentence
from psdesc._job.descriptors.document import Document, Node
from psdesc._job.descriptors.tables import SERVER_TABLES
from psdesc._job.job import Job
from psdesc._job.misfits import class_pair
from psdesc._job.trainer import Purpose, Trainer
from psdesc._model.graph import Op, needed_for
from psdesc._model.model import Program


def check_trainers(job: Job, embedded: Sequence[Document]) -> Iterator[Finding]:
    """`embedded` are the `fleet_desc` strings of the TrainerDescs."""
    for trainer in job.trainers if job.descriptors.trainer_descs else ():
        yield from _check_trainer(trainer)
    if fleet := job.descriptors.fleet:
        yield from _stale_fleet_desc(fleet, embedded)
        if not job.descriptors.trainer_descs:
            yield from _trainer_params(job, fleet)


def _check_trainer(trainer: Trainer) -> Iterator[Finding]:
    classes = misfit_findings(trainer, "unknown class", "accelerator class", "half a pipeline", "no puller")
    classes = classes or list(_unfit_for_the_mode(trainer))
    yield from classes
    yield from misfit_findings(trainer, "no threads", "print period", "unknown loss")
    yield from check_options(trainer)
    if has_error(classes):
        return
    if inference := _inference_only(trainer):
        yield inference
        return
    yield from _skipped_ops(trainer)
    if trainer.trainer_class.pulls_dense:
        yield from misfit_findings(trainer, "no config") or check_exchange(trainer)


def _unfit_for_the_mode(trainer: Trainer) -> Iterator[Finding]:
    """Such a pair starts, and trains badly."""
    job, (classes, unusual, fix) = trainer.job, class_pair(trainer)
    mode = job.mode if job.tables or job.descriptors.manifest else None
    # PSLib's `push_dense` ops do what a Downpour worker would.
    refreshed = trainer.worker.is_downpour or (job.pslib and trainer.trainer_class.pulls_dense)
    if trainer.worker.heter_pipeline:
        return
    if mode == "sync" and unusual:
        outcome = "Those are for async jobs, but the tables have `sync: true`, so dense weights never move"
        fix = f"Set `sync` to false in every table. For a sync job: {fix}"
    elif mode in TRAINER_SIDE_MODES and unusual:
        outcome = (
            f"In a job of mode {mode} they look for dense tables to pull, and crash or undo the training"
        )
    elif mode == "async" and not refreshed and any(table.family == "dense" for table in job.tables):
        outcome = "They never refresh the trainer's dense weights, so it trains on those that it started with"
    elif trainer.idle:
        unusual = trainer.root.at("device_worker_name")
        outcome = "It runs only the ops that lead to `loss_names`, which is empty"
        fix = f"Give `loss_names`, or use {usual_classes(job.descriptors.dialect, job.mode)[1].name}."
    else:
        return
    # PSLib programs may exchange their weights through ops of their own.
    unconfirmed = job.pslib and (trainer.trainer_class, trainer.worker) == (MULTI_TRAINER, HOGWILD)
    at, severity = unusual or trainer.root.at("class_name"), rules.warning_if(unconfirmed)
    yield rules.WORKER_UNFIT.finding(f"{sentence(classes)}. {outcome}.", at, fix=fix, severity=severity)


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
    for worker in fleet.root.children("trainer_param") if job.tables else ():
        for family in ("sparse", "dense"):
            for entry in worker.children(f"{family}_table"):
                table = job.by_id.get(table_id := entry.message.table_id)
                if table.family != family if table else not job.model:
                    message = (
                        f"`trainer_param` uses the `table_id` {table_id}, which is no {family} table here."
                    )
                    fix = "Add the table to `server_param`, or correct the id."
                    yield rules.TABLE_REFERENCE.finding(
                        message, entry.at("table_id"), fix=fix, table=str(table_id)
                    )


_CRASH = "Later ops lack their inputs, and the trainer crashes"
_SPARSE_FROZEN = "The sparse tables are never trained, although the loss may fall"
_DENSE_FROZEN = "The dense tables are never trained, although the loss may fall"
_WITHOUT: dict[Purpose, str] = {
    "pull": _CRASH,
    "push sparse": _SPARSE_FROZEN,
    "push dense": _DENSE_FROZEN,
    "optimize": "Trainers apply the updates in this mode, so nothing is trained",
    "exchange": "Nothing reaches the servers, so each trainer learns on its own",
}


def _inference_only(trainer: Trainer) -> Finding | None:
    block = trainer.block
    if set(SKIPPED_IN_INFERENCE) <= set(block.message.skip_ops):
        field, message = "skip_ops", "`skip_ops` has every op that pushes"
    elif trainer.worker.is_downpour and not (block.message.push_sparse or block.message.push_dense):
        field, message = "push_sparse", "`push_sparse` and `push_dense` are false"
    else:
        return None
    message += ", as Paddle writes it for inference. Nothing is trained."
    return rules.INFERENCE_ONLY.finding(message, block.at(field), fix="Use the TrainerDesc for training.")


def _skipped_ops(trainer: Trainer) -> Iterator[Finding]:
    block = trainer.block
    unread = trainer.root.child("hogwild_param" if trainer.worker.is_downpour else "downpour_param")
    patterns = list(block.message.skip_ops)
    if trainer.worker.is_downpour:
        yield from _switches(trainer, block)
    if unread.message.skip_ops and not patterns:
        message = (
            f"{trainer.worker.name} reads `skip_ops` from `{block.path}`, so those in `{unread.path}` "
            "have no effect."
        )
        yield rules.UNREAD_VALUE.finding(message, unread.at("skip_ops"), fix="Move them, or remove them.")
    served = _served_lookups(trainer)
    if trainer.job.pslib and trainer.worker.exchanges_tables:
        # The worker has filled their outputs already.
        if running := sorted({op.type for op in served if not trainer.skipping(op.type)}):
            message = (
                f"`skip_ops` lacks {listed(running)}, so it runs on a table that only the servers "
                "have, and crashes."
            )
            yield rules.OP_SKIPPED.finding(message, block.at("skip_ops"), fix=f"Add {listed(running)}.")
    elif trainer.job.pslib and (unfilled := sorted({op.type for op in served if trainer.skipping(op.type)})):
        message = (
            f"`skip_ops` matches {listed(unfilled)}, but {trainer.worker.name} pulls no rows in its place."
        )
        fix = "Use DownpourWorker, or look rows up with `pull_sparse` ops."
        yield rules.OP_SKIPPED.finding(message, block.at("skip_ops"), fix=fix)
    needed = _needed_ops(trainer, served) if patterns else {}
    for index, pattern in enumerate(patterns):
        if hit := [name for name in needed if skipped_by(name, [pattern]) is not None]:
            message = (
                f"`skip_ops` has `{pattern or '(empty)'}`, and so skips every op whose type contains that: "
                f"{listed(hit)}. {needed[hit[0]]}."
            )
            fix = "Remove that entry."
            if trainer.job.pslib and pattern == "lookup_table":
                fix = "PSLib always skips it: make each embedding a `sparse_embedding`."
            yield rules.OP_SKIPPED.finding(message, block.at("skip_ops", index), fix=fix)
            needed = {name: outcome for name, outcome in needed.items() if name not in hit}


def _switches(trainer: Trainer, block: Node) -> Iterator[Finding]:
    configs = block.message.program_config[:1]
    if not block.message.push_dense and any(config.push_dense_table_id for config in configs):
        outcome = _DENSE_FROZEN if trainer.job.pslib else "The trainer's dense weights are never refreshed"
        message = f"`push_dense` is false. {outcome}."
        yield rules.TABLE_NOT_EXCHANGED.finding(message, block.at("push_dense"), fix="Remove it.")
    if not block.message.push_sparse:
        read = trainer.worker.exchanges_tables and any(config.push_sparse_table_id for config in configs)
        rule = rules.TABLE_NOT_EXCHANGED if read else rules.UNREAD_VALUE
        message = (
            "`push_sparse` is false. "
            f"{_SPARSE_FROZEN if read else 'Ops push the rows here, whatever it says'}."
        )
        yield rule.finding(message, block.at("push_sparse"), fix="Remove it.")


def _served_lookups(trainer: Trainer) -> set[Op]:
    """The lookups that Paddle replaces, or does for the program."""
    lookups = trainer.program.lookups_by_table if trainer.program else {}
    ops = (x.op for name, use in trainer.sparse.items() if not use.local for x in lookups[name])
    return {op for op in ops if op.type not in PULL_SPARSE_OPS and op.type not in GPU_PULLS}


def _needed_ops(trainer: Trainer, served: set[Op]) -> dict[str, str]:
    """By op type, what follows from skipping it."""
    own = dict.fromkeys(_own_ops(trainer.program, served), _CRASH) if trainer.program else {}
    return own | {op: _WITHOUT[purpose] for op, purpose in trainer.added_ops.items()}


def _own_ops(program: Program, served: set[Op]) -> Iterator[str]:
    """The types of the ops that the losses depend on, and of their gradient ops."""
    # Workers skip only ops of block 0.
    needed = needed_for(program.blocks, program.losses).ops.intersection(program.forward_ops)
    forward = sorted({op.type for op in needed - served})
    yield from forward
    replaced = {f"{op.type}_grad" for op in served if op.type not in forward}
    backward = [op.type for op in program.blocks[0].ops if op.role & BACKWARD]
    gradients = backward or ["fill_constant", *(f"{name}_grad" for name in forward if has_gradient(name))]
    yield from (name for name in gradients if name not in replaced)
