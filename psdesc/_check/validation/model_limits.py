"""Programs that Paddle generates descriptors for, and then cannot train whatever those say."""

import math
from collections.abc import Iterator

from psdesc._check.validation import rules
from psdesc._core.catalog.ops import (
    AMP_UNSCALE,
    CLIP_SCOPE,
    FUSED_CVM,
    GPU_PULLS,
    LOOKUPS,
    RENAMING_CLIPS,
    gradient_name,
)
from psdesc._core.catalog.optimizers import DENSE_ONLY_OPTIMIZERS
from psdesc._core.findings import Finding, Location
from psdesc._core.wording import listed
from psdesc._job.job import Job
from psdesc._model.graph import Op, forward_ops, needed_for
from psdesc._model.model import Program
from psdesc._model.multislot import SLOT_TYPES
from psdesc._model.tables import remote_lookups

_VALUE_BY_VALUE = ("cast", "scale", "assign", "log", "log1p", "abs", "clip", "dropout")


def check_model_limits(job: Job) -> Iterator[Finding]:
    sparse = {entry.name for entry in job.program_tables if entry.name}
    geo = sparse & {table.name for table in job.tables if table.kind == "geo"}
    manifest = job.descriptors.manifest
    if job.mode == "geo" and job.programs[1:] and not (manifest and manifest.global_scope):
        yield rules.GEO_SCOPES.finding(
            "Geo trainers exchange only what lies in the global scope. If the script gives a later program a "
            "scope of its own, `init_worker` aborts.",
            Location(job.programs[1].file),
            fix="Use async mode. Or run every program in the global scope, and show that with `psdesc "
            "rehearse --out`, or ignore this rule.",
        )
    for program in job.programs:
        if job.mode == "geo":
            yield from _geo_limits(job, program, geo, has_sparse_table=bool(sparse))
            yield from _optimizer_for_rows(job, program, geo)
        else:
            yield from _read_in_trainer(job, program, sparse)
        yield from _fixed_width_of_ragged_slots(program)
        if job.mode == "async" and not program.module:
            yield from _feeds_without_dataset(job, program)
        if not job.pslib:
            yield from _clipping(job, program, sparse, geo)
            yield from _loss_scaling(job, program, sparse)
        if job.mode not in ("gpubox", "heter"):
            yield from _only_on_gpus(job, program)
        # Where psdesc generated the files, the generator has named such an embedding.
        if not job.pslib and job.mode != "geo" and not job.descriptors.manifest:
            yield from _never_initialised(program)


def _geo_limits(job: Job, program: Program, geo: set[str], *, has_sparse_table: bool) -> Iterator[Finding]:
    if not has_sparse_table and program.trained:
        message = (
            "This geo job has no sparse table, so Paddle adds no `send` op. The servers' dense values never "
            "change: each trainer learns on its own, starts every `train_from_dataset` from the first values "
            "again, and fleet saves those."
        )
        at = program.source(program.trained[0])
        yield rules.MODEL_UNFIT.finding(message, at, fix="Use async mode.")
    if has_sparse_table and len(program.losses) > 1:
        message = (
            f"Each of the {len(program.losses)} losses gets a dense table with the same variables, and a geo "
            "trainer exchanges with all at once. Its weights jump between them, updates are lost, and it can "
            "segfault."
        )
        fix = "Add the losses up, and minimize the sum."
        yield rules.MODEL_UNFIT.finding(message, program.source(program.losses[1]), fix=fix)
    # A frozen one gets no table at all.
    frozen = {lookup.table for lookup in remote_lookups(program)} - {*program.trained}
    for table, (lookup, *_) in program.lookups_by_table.items():
        if (table in geo or table in frozen) and lookup.op.attrs.get("is_distributed"):
            message = (
                f"`{table}` is a `sparse_embedding`, of which a trainer holds no rows. Geo trainers need all "
                "of them, and Paddle raises before it trains."
            )
            fix = "Use `paddle.nn.Embedding(sparse=True)`, or async mode."
            yield rules.MODEL_UNFIT.finding(message, program.source(lookup.op), fix=fix, table=table)


def _optimizer_for_rows(job: Job, program: Program, geo: set[str]) -> Iterator[Finding]:
    manifest = job.descriptors.manifest
    optimizer = program.optimizer or (manifest and manifest.optimizer)
    # A regularizer makes the gradient dense.
    tables = sorted(geo.intersection(program.trained).difference(program.regularized))
    if optimizer and optimizer.kind in DENSE_ONLY_OPTIMIZERS and tables:
        message = (
            f"Geo trainers apply `{optimizer.kind}` to {listed(tables)}, and Paddle 2.6.2 raises because it "
            "cannot take a sparse gradient."
        )
        op = program.optimizer_ops.get(tables[0])
        at = program.source(op) if op else job.manifest_at("optimizer.kind")
        fix = "Use Adam, SGD, Adagrad, Momentum, RMSProp or Lamb."
        yield rules.MODEL_UNFIT.finding(message, at, fix=fix)


def _clipping(job: Job, program: Program, sparse: set[str], geo: set[str]) -> Iterator[Finding]:
    later = (op for op in program.blocks[0].ops if not op.is_forward and not op.type.endswith("_grad"))
    clips = [op for op in later if CLIP_SCOPE in op.attrs.get("op_namescope", "")]
    renaming = next((op for op in clips if op.type in RENAMING_CLIPS), None)
    # Without a sparse table, geo trainers send nothing and so look for no name.
    if job.mode == "geo" and sparse and renaming:
        message = (
            f"`{RENAMING_CLIPS[renaming.type]}` renames the gradients. Geo trainers find their parameters by "
            "those names, and crash."
        )
        yield rules.OPTIMIZER_UNFIT.finding(
            message, program.source(renaming), fix="Use `ClipGradByGlobalNorm`."
        )
        return
    readers = {name: op for op in reversed(clips) for name in op.input_names}
    if tables := sorted(table for table in sparse - geo if gradient_name(table) in readers):
        inferred = " In this mode that is inferred." if job.mode in ("gpubox", "heter") else ""
        message = (
            f"`grad_clip` reads the gradient of {listed(tables)}, which fleet pushes slot by slot and never "
            f"builds. The trainer raises on its first batch.{inferred}"
        )
        yield rules.OPTIMIZER_UNFIT.finding(
            message,
            program.source(readers[gradient_name(tables[0])]),
            fix=f"Give {listed(tables)} `ParamAttr(need_clip=False)`. `weight_bounds` limits the rows.",
            table=None if tables[1:] else tables[0],
            severity=rules.warning_if(inferred),
        )


def _loss_scaling(job: Job, program: Program, sparse: set[str]) -> Iterator[Finding]:
    op = next((op for op in program.blocks[0].ops if op.type == AMP_UNSCALE), None)
    if op is None or job.mode == "gpubox":
        return
    cause = "Fleet removes the loss scale together with the optimizer's ops"
    if job.mode == "geo":
        if {*op.input_names}.isdisjoint(map(gradient_name, sparse)):
            return
        cause = f"Its `{AMP_UNSCALE}` cannot take the gradient of a sparse table"
    message = f"The optimizer is decorated for AMP. {cause}, so the trainer raises on its first batch."
    yield rules.OPTIMIZER_UNFIT.finding(
        message, program.source(op), fix="Leave `paddle.static.amp.decorate` out."
    )


def _read_in_trainer(job: Job, program: Program, served: set[str]) -> Iterator[Finding]:
    """Paddle turns the lookups of block 0 into pulls. Any other op finds no rows."""
    pulls = {lookup.op for lookup in program.lookups}
    ops = (op for op in forward_ops(program.blocks) if op not in pulls and "sub_block" not in op.attrs)
    readers = {table: op for op in ops for table in op.input_names if table in served}
    for table, op in readers.items():
        branch = op.type in LOOKUPS
        where = " in a branch" if branch else ""
        message = (
            f"The rows of `{table}` are on the servers, but this `{op.type}`{where} reads "
            "the trainer's own variable, which does not hold them."
        )
        fix = "Look the rows up before the branch." if branch else "Give that op a parameter of its own."
        severity = rules.warning_if(job.pslib)
        yield rules.MODEL_UNFIT.finding(message, program.source(op), fix=fix, table=table, severity=severity)


def _never_initialised(program: Program) -> Iterator[Finding]:
    remote = {lookup.table for lookup in remote_lookups(program)}
    for table, (lookup, *_) in program.lookups_by_table.items():
        if table not in remote and lookup.op.attrs.get("is_distributed"):
            message = (
                f"`{table}` is marked `is_distributed`, so trainers do not initialise it, yet it is in a "
                "dense table. Paddle 2.6.2 raises in `init_worker`."
            )
            fix = "Use `paddle.static.nn.sparse_embedding`."
            at = program.source(lookup.op)
            yield rules.MODEL_UNFIT.finding(message, at, fix=fix, table=table)


def _fixed_width_of_ragged_slots(program: Program) -> Iterator[Finding]:
    wide = [var for var in program.feeds if var.lod_level == 1 and math.prod(var.shape[1:]) > 1]
    for var in wide if not program.module else ():
        if op := _relies_on_shape(program, var.name):
            message = (
                f"The slot `{var.name}` has `lod_level=1` and the shape {list(var.shape)}, but a dataset "
                f"feeds a ragged slot as [-1, 1]. So `{op.type}` gets other shapes, and the trainer aborts."
            )
            fix = "Use `lod_level=0` for a fixed number of values, or the shape [-1, 1] and `sequence_pool`."
            yield rules.SLOT_WIDTH.finding(message, program.source(var.name), fix=fix)


def _feeds_without_dataset(job: Job, program: Program) -> Iterator[Finding]:
    read = {name for op in forward_ops(program.blocks) for name in op.input_names}
    feeds = [var for var in program.feeds if var.name in read]
    other_type = [var.name for var in feeds if var.dtype not in SLOT_TYPES]
    open_axis = [x.name for x in feeds if not x.lod_level and x.shape[:1] == (-1,) and -1 in x.shape[1:]]
    for names, cause, fix in (
        (other_type, "is neither int64 nor float32", "Feed one of those, and cast it in the model."),
        (
            open_axis,
            "has -1 on a second axis",
            "Pad the samples to a fixed length, or use `lod_level=1` and the shape [-1, 1].",
        ),
    ):
        if names:
            message = (
                f"No dataset can fill {listed(names)}: it raises on a feed that {cause}. Async trainers pull "
                "the dense weights only in `train_from_dataset`."
            )
            if job.pslib:
                message += " For PSLib that is inferred."
            at = program.source(names[0])
            yield rules.SLOT_UNFIT.finding(message, at, fix=fix, severity=rules.warning_if(job.pslib))


def _relies_on_shape(program: Program, slot: str) -> Op | None:
    """The first op between `slot` and a loss that does more than map values, before any reshape."""
    carried, needed = {slot}, needed_for(program.blocks, program.losses).ops
    for op in program.forward_ops:
        if op not in needed or carried.isdisjoint(op.input_names) or op.type.startswith("reshape"):
            continue
        if op.type not in LOOKUPS and op.type not in _VALUE_BY_VALUE:
            return op
        carried.update(op.output_names)
    return None


def _only_on_gpus(job: Job, program: Program) -> Iterator[Finding]:
    if lookup := next((lookup for lookup in program.lookups if lookup.op.type in GPU_PULLS), None):
        message = (
            f"`{lookup.op.type}` takes its rows from a table on the GPU, which only a special build of "
            "Paddle has, and not from these servers. That is inferred."
        )
        fix = "Use `paddle.static.nn.sparse_embedding`, or ignore this rule if you have such a build."
        yield rules.MODEL_UNFIT.finding(message, program.source(lookup.op), fix=fix, severity="warning")
    if op := next((op for op in forward_ops(program.blocks) if op.type == FUSED_CVM), None):
        message = f"`{FUSED_CVM}` runs only on a GPU, so a CPU trainer raises at its first batch."
        fix = "Use `sequence_pool` and `continuous_value_model`, or gpubox mode."
        yield rules.MODEL_UNFIT.finding(
            message, program.source(op), fix=fix, severity=rules.warning_if(job.pslib)
        )
