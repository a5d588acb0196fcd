"""Which ops a worker skips, against those that it runs once Paddle has rewritten the program."""

from collections.abc import Iterator

from psdesc._base.findings import Finding
from psdesc._base.wording import listed
from psdesc._catalog.classes import is_skipped
from psdesc._catalog.differentiation import has_gradient
from psdesc._catalog.factory import SKIPPED_IN_INFERENCE
from psdesc._catalog.ops import BACKWARD, PULL_SPARSE_OPS
from psdesc._descriptors.document import Node
from psdesc._program.dataflow import needed_for
from psdesc._program.graph import Op
from psdesc._program.model import Program
from psdesc._program.one_ps_layout import remote_lookups
from psdesc._validate import rules, trainer_rules
from psdesc._validate.job import DOWNPOUR_WORKERS, SLOT_WORKERS, Trainer
from psdesc._validate.placement import family_of

_CRASH = "Later ops lack their inputs, and the trainer crashes"
_SPARSE_FROZEN = "The sparse tables are never trained, although the loss may fall"
_DENSE_FROZEN = "The dense tables are never trained, although the loss may fall"


def _blocks(trainer: Trainer) -> tuple[Node, Node]:
    """The block that the worker reads, and the one that it does not."""
    downpour, hogwild = trainer.root.child("downpour_param"), trainer.root.child("hogwild_param")
    return (downpour, hogwild) if trainer.worker in DOWNPOUR_WORKERS else (hogwild, downpour)


def inference_only(trainer: Trainer) -> Finding | None:
    block = _blocks(trainer)[0]
    if set(SKIPPED_IN_INFERENCE) <= set(block.message.skip_ops):
        field, message = "skip_ops", "`skip_ops` has every op that pushes"
    elif trainer.worker in DOWNPOUR_WORKERS and not (block.message.push_sparse or block.message.push_dense):
        field, message = "push_sparse", "`push_sparse` and `push_dense` are false"
    else:
        return None
    message += ", as Paddle writes it for inference. Nothing is trained."
    return trainer_rules.INFERENCE_ONLY.finding(
        message, block.at(field), fix="Use the TrainerDesc for training."
    )


def check_skipped_ops(trainer: Trainer) -> Iterator[Finding]:
    block, unread = _blocks(trainer)
    patterns = list(block.message.skip_ops)
    if trainer.worker in DOWNPOUR_WORKERS:
        yield from _switches(trainer, block)
    if unread.message.skip_ops and not patterns:
        message = (
            f"{trainer.worker} reads `skip_ops` from `{block.path}`, so those in `{unread.path}` "
            "have no effect."
        )
        yield rules.UNREAD_VALUE.finding(message, unread.at("skip_ops"), fix="Move them, or remove them.")
    served = _served_lookups(trainer)
    if trainer.job.pslib and trainer.worker in SLOT_WORKERS:
        # The worker has filled their outputs already.
        if running := sorted({op.type for op in served if not is_skipped(op.type, patterns)}):
            message = (
                f"`skip_ops` lacks {listed(running)}, so it runs on a table that only the servers "
                "have, and crashes."
            )
            yield trainer_rules.OP_SKIPPED.finding(
                message, block.at("skip_ops"), fix=f"Add {listed(running)}."
            )
    elif trainer.job.pslib and (
        unfilled := sorted({op.type for op in served if is_skipped(op.type, patterns)})
    ):
        message = f"`skip_ops` matches {listed(unfilled)}, but {trainer.worker} pulls no rows in its place."
        fix = "Use DownpourWorker, or look rows up with `pull_sparse` ops."
        yield trainer_rules.OP_SKIPPED.finding(message, block.at("skip_ops"), fix=fix)
    needed = _needed_ops(trainer, served) if patterns else {}
    for index, pattern in enumerate(patterns):
        if hit := [name for name in needed if pattern in name]:
            message = (
                f"`skip_ops` has `{pattern or '(empty)'}`, and so skips every op whose type contains that: "
                f"{listed(hit)}. {needed[hit[0]]}."
            )
            fix = "Remove that entry."
            if trainer.job.pslib and pattern == "lookup_table":
                fix = "PSLib always skips it: make each embedding a `sparse_embedding`."
            yield trainer_rules.OP_SKIPPED.finding(message, block.at("skip_ops", index), fix=fix)
            needed = {name: outcome for name, outcome in needed.items() if pattern not in name}


def _switches(trainer: Trainer, block: Node) -> Iterator[Finding]:
    configs = block.message.program_config[:1]
    if not block.message.push_dense and any(config.push_dense_table_id for config in configs):
        outcome = _DENSE_FROZEN if trainer.job.pslib else "The trainer's dense weights are never refreshed"
        message = f"`push_dense` is false. {outcome}."
        yield trainer_rules.TABLE_NOT_EXCHANGED.finding(message, block.at("push_dense"), fix="Remove it.")
    if not block.message.push_sparse:
        read = trainer.worker in SLOT_WORKERS and any(config.push_sparse_table_id for config in configs)
        rule = trainer_rules.TABLE_NOT_EXCHANGED if read else rules.UNREAD_VALUE
        message = (
            "`push_sparse` is false. "
            f"{_SPARSE_FROZEN if read else 'Ops push the rows here, whatever it says'}."
        )
        yield rule.finding(message, block.at("push_sparse"), fix="Remove it.")


def _served_lookups(trainer: Trainer) -> set[Op]:
    """The lookups that Paddle replaces, or does for the program."""
    job, program = trainer.job, trainer.program
    if trainer.layout:
        ops = (slot.op for use in trainer.layout.sparse for slot in use.slots)
        return {op for op in ops if op.type not in PULL_SPARSE_OPS}
    local = {placed.table.name for placed in job.placed if placed.table.kind == "geo"}
    if not program or (job.mode == "geo" and not local):
        return set()
    return {lookup.op for lookup in remote_lookups(program) if lookup.table not in local}


def _needed_ops(trainer: Trainer, served: set[Op]) -> dict[str, str]:
    """By op type, what follows from skipping it."""
    job, program = trainer.job, trainer.program
    needed = dict.fromkeys(_own_ops(program, served), _CRASH) if program else {}
    if job.pslib:
        if any(name in needed for name in PULL_SPARSE_OPS):
            needed |= {
                "push_sparse": _SPARSE_FROZEN,
                "push_sparse_v2": _SPARSE_FROZEN,
                "push_dense": _DENSE_FROZEN,
            }
        return needed
    families = {family_of(placed.table) for placed in job.placed} | {entry.family for entry in job.wanted}
    if job.mode in ("geo", "gpubox"):
        manifest = job.descriptors.manifest
        optimizers = [op.type for op in program.optimizer_ops.values()] if program else []
        optimizers += [manifest.optimizer.kind] if manifest and manifest.optimizer else []
        needed |= dict.fromkeys(optimizers, "Trainers apply the updates in this mode, so nothing is trained")
    if job.mode == "geo":
        needed["send"] = "Nothing reaches the servers, so each trainer learns on its own"
    elif job.mode != "gpubox" and (not families or "dense" in families):
        needed["send"] = _DENSE_FROZEN
    if job.mode != "gpubox" and (
        served if program else job.mode != "geo" and (not families or "sparse" in families)
    ):
        needed |= {"distributed_lookup_table": _CRASH, "distributed_push_sparse": _SPARSE_FROZEN}
    return needed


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
