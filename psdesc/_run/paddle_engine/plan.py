"""A smoke job as the plain data that Paddle's interpreter reads: ops, start values and batches."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from psdesc._core.catalog.accessors import CTR_ACCESSOR, PLAIN_ACCESSOR, CounterMisfit
from psdesc._core.catalog.initializers import CONSTANT
from psdesc._core.catalog.ops import DATA_NORM_SUFFIXES, FORWARD, show_click_names
from psdesc._core.catalog.optimizers import OPTIMIZER_CLASSES
from psdesc._core.catalog.tables import dense_block, sparse_shards
from psdesc._core.errors import cannot_run
from psdesc._core.schema.messages import Message, new_message
from psdesc._core.schema.printer import to_text
from psdesc._guest.plan import LOCK_STEPS, ClusterPlan, FeedPlan, ProgramPart, ProgramPlan, TablePlan
from psdesc._job.descriptors.descriptors import Descriptors, for_rank
from psdesc._job.descriptors.document import Document
from psdesc._job.descriptors.tables import Table
from psdesc._job.trainer import Trainer
from psdesc._job.trainer_setup import ASSUMED_OPTIMIZER
from psdesc._model.graph import Op, Variable, forward_ops, reads
from psdesc._model.model import Program
from psdesc._model.multislot import SLOT_TYPES
from psdesc._run.data.batches import FeedValues, batch_size, feed_shape, row_width
from psdesc._run.job import DEFAULT_PROCESSES, SmokeJob
from psdesc._run.length import SHORT_STEPS, long_run_batches, pass_ends
from psdesc._run.observations import CLICKED, ONLY_SHOWN, Part, pinning_bounds

_MOST_VALUES = 500_000
"""In the batches of one trainer's long run."""
_FIRST_PROBE_KEY = 2**62 + 2**61 + 12_345
_PARTS: tuple[Part, ...] = ("embed", "embedx")
_COUNTER_MISFITS: dict[CounterMisfit, tuple[str, str]] = {
    "not in the row": (
        "with a `cvm` op, a push to `{}` is two floats shorter than its accessor reads",
        f"Use `{CTR_ACCESSOR}` for every table.",
    ),
    "not read": (
        "a `cvm` op on another table makes two gradient columns of `{}` count as show and click",
        f"Pass the rows of every table through `cvm`, with `{CTR_ACCESSOR}`.",
    ),
    "not pushed": (
        "rows of `{}` begin with show and click, so without a `cvm` op gradients miss by two",
        f"Use `{PLAIN_ACCESSOR}`, or pass rows through `cvm`.",
    ),
}
_FEW_SHARDS, _SHARDS_PER_SERVER = 16, 2
_SHARD_NUM = re.compile(r"\bshard_num\s*:\s*([1-9][0-9]{0,9})\b")
_WIDEST_PULL = 2**20
_PLACEHOLDER = Variable("psdesc.sample", (-1, 1), "int64", stop_gradient=True)
"""A dataset needs at least one slot."""


def trainer_processes(job: SmokeJob) -> int:
    """Async servers do not count their trainers; geo's barrier waits for every one."""
    trainers = job.cluster.trainers
    return trainers if job.descriptors.mode == "geo" else min(trainers, DEFAULT_PROCESSES)


def fewer_shards(job: SmokeJob) -> dict[int, int]:
    """For each `shard_num` that the run replaces, its stand-in.

    Paddle starts several processes for each shard that it saves or loads. A count is replaced only where
    it can be no fault: both files agree on every table's, and each server has some of the shards.
    """
    descriptors, servers = job.descriptors, job.cluster.servers
    served, believed = (
        {table.id: table.shard_num for table in tables if table.kind == "sparse"}
        for tables in (descriptors.server_tables, descriptors.client_tables)
    )
    if job.save or job.load or served != believed:
        return {}
    texts = [_text_of(document) for document in (descriptors.server, descriptors.worker) if document]
    written = [Counter(map(int, _SHARD_NUM.findall(text))) for text in texts]
    return {
        count: _SHARDS_PER_SERVER * servers
        for count, tables in Counter(served.values()).items()
        if count > max(_FEW_SHARDS, _SHARDS_PER_SERVER * servers)
        and sparse_shards(count, servers, servers - 1)
        and all(found[count] >= tables for found in written)
    }


def _with_shards(text: str, counts: Mapping[int, int]) -> str:
    """The rest of the text stays as it is, for Paddle's own parser to judge."""
    return _SHARD_NUM.sub(lambda x: f"shard_num: {counts[int(x[1])]}" if int(x[1]) in counts else x[0], text)


def plan_for(job: SmokeJob, fewer: Mapping[int, int], *, saves: bool) -> ClusterPlan:
    """`fewer` is from `fewer_shards`."""
    descriptors, servers, steps = job.descriptors, job.cluster.servers, job.steps or LOCK_STEPS
    assert descriptors.worker
    geo, minimized = descriptors.mode == "geo", is_minimized(job)
    optimizer_class, optimizer_arguments = _optimizer(job, geo and not minimized)
    programs = [_program_plan(job, index, steps) for index in range(len(job.model.programs))]
    uses = {name: use for trainer in job.trainers for name, use in trainer.sparse.items()}
    remote = [name for name, use in uses.items() if geo and not use.local]
    # Feeds that are set by hand allow only single steps.
    free = all(list(each.batches[0][0]) == each.slots for each in programs)
    return ClusterPlan(
        server_texts=[_with_shards(_server_text(descriptors, rank), fewer) for rank in range(servers)],
        worker_text=_with_shards(_text_of(descriptors.worker), fewer),
        tables={table.id: _table_plan(table, servers, fewer) for table in descriptors.client_tables},
        programs=programs,
        trainers=trainer_processes(job),
        geo_step=job.geo_step,
        local_sparse=[name for name, use in uses.items() if use.local and remote],
        remote_sparse=remote,
        minimized=minimized,
        optimizer_class=optimizer_class,
        optimizer_arguments=optimizer_arguments,
        seed=job.seed % 2**31,
        steps=steps,
        pass_ends=[end for end in pass_ends(job) if end >= SHORT_STEPS]
        if free and not job.steps
        else pass_ends(job)[:1],
        start_values=dict(job.start_values),
        loads=job.load is not None,
        saves=saves,
    )


def is_minimized(job: SmokeJob) -> bool:
    """Whether the programs hold all that the user's optimizer added, and the start values of its state."""
    return all(each.optimizer_ops and each.serialized and each.startup for each in job.model.programs)


def _optimizer(job: SmokeJob, geo: bool) -> tuple[str, dict[str, float]]:
    """In async mode `minimize` removes the optimizer's ops again, so any will do."""
    optimizer = (job.optimizer if geo else None) or ASSUMED_OPTIMIZER
    classes = {name.lower(): name for name in OPTIMIZER_CLASSES}
    if optimizer.kind not in classes:
        known = ", ".join(OPTIMIZER_CLASSES)
        raise cannot_run(f"Geo trainers apply `{optimizer.kind}`, and the Paddle engine knows only {known}.")
    arguments = {"learning_rate": optimizer.learning_rate}
    if optimizer.kind in ("adam", "adamw", "adamax", "lamb"):
        arguments |= {"beta1": optimizer.beta1, "beta2": optimizer.beta2, "epsilon": optimizer.epsilon}
    return classes[optimizer.kind], {key: float(value) for key, value in arguments.items()}


def _table_plan(table: Table, servers: int, fewer: Mapping[int, int]) -> TablePlan:
    shards, common = max(1, fewer.get(table.shard_num, table.shard_num)), table.node.message.common
    first = _FIRST_PROBE_KEY - _FIRST_PROBE_KEY % shards
    owned = (sparse_shards(shards, servers, rank) for rank in range(servers))
    return TablePlan(
        key=table.key,
        counters=table.accessor.counters if table.accessor else 0,
        pull_width=min(
            _WIDEST_PULL, table.accessor.pull_width(table.embedx_dim) if table.accessor else table.fea_dim
        ),
        width_at=tuple(table.accessor_node.at("embedx_dim")),
        dense_block=dense_block(table.fea_dim, servers),
        probe_keys=[first + own[0] + twin * shards for own in owned if own for twin in range(2)],
        bounds={part: sorted(pinning_bounds(table, part)) for part in _PARTS},
        geo_shape=(common.table_num, common.table_dim),
    )


def _program_plan(job: SmokeJob, index: int, steps: int) -> ProgramPlan:
    program = job.model.programs[index]
    size, trainers = batch_size(program, job.batch_size), trainer_processes(job)
    minimized = is_minimized(job)
    ops = kept_ops(program, minimized=minimized)
    used = names_in_use(program)
    feeds = [var for var in program.fed_variables if var.name in used]

    def batch(step: int, rank: int) -> dict[str, FeedPlan]:
        return _feeds(feeds, job.data[index].batch(size, step * trainers + rank))

    count = min(steps, LOCK_STEPS)
    if pass_ends(job)[-1] > SHORT_STEPS:
        values = sum(len(feed.values) for feed in batch(0, 0).values())
        count = max(count, min(long_run_batches(size), _MOST_VALUES // max(1, values)))
    batches = [[batch(step, rank) for step in range(count)] for rank in range(trainers)]
    main = _main_part(program, ops)
    slots = [var.name for var in feeds if _fits_a_dataset(var, batches[0][0][var.name], size)]
    if not slots:
        main.variables.append(_PLACEHOLDER._asdict())
        slots = [_PLACEHOLDER.name]
        for each in (each for own in batches for each in own):
            each[_PLACEHOLDER.name] = FeedPlan([1] * size, "int64", [size, 1], [])
    written = {name for op in ops for name in op.output_names}
    trainer = job.trainer_of(index) or Trainer(job, None, index)
    counts_clicks = any(use.counts_by_gradient or use.click for use in trainer.sparse_uses)
    branch = next((op for op in ops if "sub_block" in op.attrs), None)
    return ProgramPlan(
        main=main,
        startup=_startup_part(program, ops),
        losses=list(program.losses),
        trained=program.trained,
        frozen=_frozen(program, used - written),
        at_rate_zero=_at_rate_zero(program) if minimized and job.mode == "geo" else [],
        statistics=[name for name in program.trained if name.endswith(DATA_NORM_SUFFIXES)],
        pushed_counters={use.table_id: use.counters for use in trainer.sparse_uses},
        counter_misfits=dict(_counter_misfits(job, trainer)),
        popularity=CLICKED if counts_clicks else ONLY_SHOWN,
        batch_size=size,
        slots=slots,
        batches=batches,
        trainer_desc=_text_of(trainer.document) if trainer.document else None,
        sub_block_at=tuple(program.source(branch)) if branch else None,
    )


def _counter_misfits(job: SmokeJob, trainer: Trainer) -> Iterator[tuple[int, tuple[str, str]]]:
    """Such a push corrupts memory or the counts, and what follows is a matter of luck."""
    accessors = {table.id: table.accessor for table in job.client_tables}
    for name, use in trainer.sparse.items():
        if (
            (accessor := accessors.get(use.table_id))
            and not use.local
            and (misfit := use.counter_misfit(accessor))
        ):
            cause, fix = _COUNTER_MISFITS[misfit]
            yield use.table_id, (cause.format(name), fix)


def _frozen(program: Program, only_read: set[str]) -> list[str]:
    names = only_read.difference(program.trained).intersection(program.variables)
    return sorted(name for name in names if program.variables[name].is_parameter)


def _feeds(variables: list[Variable], batch: Mapping[str, FeedValues]) -> dict[str, FeedPlan]:
    feeds = {}
    for var in variables:
        given = batch[var.name]
        innermost = [length // row_width(var) for length in given.lengths]
        lod = [*[[1] * len(innermost)] * (var.lod_level - 1), innermost] if var.lod_level else []
        feeds[var.name] = FeedPlan(given.values, var.dtype, feed_shape(var, given), lod)
    return feeds


def _fits_a_dataset(var: Variable, feed: FeedPlan, size: int) -> bool:
    if var.dtype not in SLOT_TYPES or not feed.values or -1 in var.shape[1:]:
        return False
    return var.lod_level == 1 and feed.shape[1:] == [1] if var.lod_level else feed.shape[:1] == [size]


_FILE_OPS = frozenset({"feed", "fetch", "save", "save_combine", "load", "load_combine"})
"""A smoke run touches no file that a program names, and a dataset takes the place of `feed`."""


def kept_ops(program: Program, *, minimized: bool = False) -> list[Op]:
    ops = (op for block in program.blocks for op in block.ops) if minimized else forward_ops(program.blocks)
    return [op for op in ops if op.type not in _FILE_OPS]


def _at_rate_zero(program: Program) -> list[str]:
    """`ParamAttr(learning_rate=0)` scales the optimizer's rate by 0."""
    zeros = {
        op.output("Out") for op in program.blocks[0].ops if op.type == "scale" and not op.attrs.get("scale")
    }
    return [name for name, op in program.optimizer_ops.items() if op.input("LearningRate") in zeros]


def _counted_feeds(program: Program) -> set[str]:
    """The show and click variables, which a ShowClickEntry names in a string."""
    return {name for lookup in program.lookups for name in show_click_names(lookup.op.attrs.get("entry", ""))}


def names_in_use(program: Program) -> set[str]:
    return _names_of(kept_ops(program)) | _counted_feeds(program)


def _names_of(ops: Iterable[Op]) -> set[str]:
    return {name for op in ops for name in (*reads(op), *op.output_names)}


def _main_part(program: Program, ops: list[Op]) -> ProgramPart:
    kept, used = set(ops), _names_of(ops) | _counted_feeds(program)
    if program.serialized is None:
        variables = [var._asdict() for name, var in program.variables.items() if name in used]
        return ProgramPart(None, variables, [_described(op) for op in ops])
    desc = _parsed(program.serialized.main)
    if not any("sub_block" in op.attrs for op in ops):
        del desc.blocks[1:]
    for block, read in zip(desc.blocks, program.blocks, strict=False):
        _keep(block, [op in kept for op in read.ops], used)
        for var in block.vars:
            # Paddle before 2.2 saved neither.
            var.is_parameter = read.variables[var.name].is_parameter
            var.stop_gradient = read.variables[var.name].stop_gradient
    if all(op.is_forward for op in ops):
        for attr in (a for block in desc.blocks for op in block.ops for a in op.attrs if a.name == "op_role"):
            attr.i = FORWARD
    return ProgramPart(desc.SerializeToString(), [], [])


def _startup_part(program: Program, main: list[Op]) -> ProgramPart:
    wanted = {name for name in _names_of(main) if _needs_start(program.variables.get(name))}
    started = program.startup.ops if program.startup else []
    needed, names = set(), set(wanted)
    for op in reversed(started):
        if op.type not in _FILE_OPS and not names.isdisjoint(op.output_names):
            needed.add(op)
            names.update(reads(op), op.output_names)
    written = {name for op in needed for name in op.output_names}
    assumed = [program.variables[name] for name in sorted(wanted - written)]
    bare = replace(program, startup=None)
    variables, ops = [var._asdict() for var in assumed], [_default_op(bare, var) for var in assumed]
    if program.serialized is None or program.serialized.startup is None:
        variables += [program.variables[name]._asdict() for name in sorted(written)]
        return ProgramPart(None, variables, [*ops, *(_described(op) for op in started if op in needed)])
    desc = _parsed(program.serialized.startup)
    _keep(desc.blocks[0], [op in needed for op in started], _names_of(needed))
    return ProgramPart(desc.SerializeToString(), variables, ops)


def _needs_start(var: Variable | None) -> bool:
    return bool(var and var.persistable and var.dtype and not var.is_feed)


def _parsed(data: bytes) -> Message:
    desc = new_message("program")
    desc.ParseFromString(data)
    return desc


def _keep(block: Message, ops: list[bool], names: set[str]) -> None:
    for items, kept in ((block.ops, ops), (block.vars, [var.name in names for var in block.vars])):
        for index in reversed(range(len(kept))):
            if not kept[index]:
                del items[index]


def _described(op: Op) -> dict[str, Any]:
    return {"type": op.type, "inputs": dict(op.inputs), "outputs": dict(op.outputs), "attrs": dict(op.attrs)}


def _default_op(program: Program, var: Variable) -> dict[str, Any]:
    defaults = program.layer_defaults
    initializer = program.initializer(var.name)
    values = initializer.values if initializer and var.is_parameter else None
    if initializer is None or values is None or var.name in defaults:
        op_type, values = CONSTANT, {"value": defaults.get(var.name, 0.0)}
    else:
        op_type = initializer.op
    attrs = {key: value for key, value in values.items() if key != "seed"}
    return _described(Op(op_type, {}, {"Out": (var.name,)}, {**attrs, "shape": [abs(n) for n in var.shape]}))


def _text_of(document: Document) -> str:
    """The file as it is. Paddle takes only text, so a binary one is printed."""
    return to_text(document.message) if document.text is None else document.text


def _server_text(descriptors: Descriptors, rank: int) -> str:
    """The given text, unless this rank's dense slices have another length."""
    given, derived = descriptors.server, for_rank(descriptors, rank).server
    assert given and derived
    return _text_of(given) if derived.message == given.message else to_text(derived.message)
