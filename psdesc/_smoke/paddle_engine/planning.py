"""A smoke job, turned into the plain data that Paddle's interpreter can read."""

from collections.abc import Iterator, Mapping

from psdesc._base.errors import cannot_run
from psdesc._catalog.accessors import CTR_ACCESSOR, PLAIN_ACCESSOR, CounterMisfit
from psdesc._catalog.ops import DATA_NORM_SUFFIXES
from psdesc._catalog.optimizers import OPTIMIZER_CLASSES
from psdesc._catalog.tables import dense_block, sparse_shards
from psdesc._descriptors.tables import Table
from psdesc._job.trainer import ASSUMED_OPTIMIZER, Trainer
from psdesc._paddle.guest.plan import LOCK_STEPS, Feed, Plan, ProgramPlan, TablePlan
from psdesc._program.graph import Variable
from psdesc._program.model import Program
from psdesc._program.multislot import SLOT_TYPES
from psdesc._smoke.data.sizes import batch_size
from psdesc._smoke.job import DEFAULT_PROCESSES, SmokeJob
from psdesc._smoke.network import FeedValues
from psdesc._smoke.observations import Part
from psdesc._smoke.paddle_engine.programs import (
    kept_ops,
    main_part,
    names_in_use,
    startup_part,
)
from psdesc._smoke.paddle_engine.texts import server_text, text_of
from psdesc._smoke.probes import CLICKED, ONLY_SHOWN, pinning_bounds
from psdesc._smoke.variables import feed_shape, row_width

_MOST_STEPS = 3 * LOCK_STEPS
_ASSUMED_GEO_STEP = 4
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
_WIDEST_PULL = 2**20
_PLACEHOLDER = Variable("psdesc.sample", (-1, 1), "int64", stop_gradient=True)
"""A dataset needs at least one slot."""


def trainer_processes(job: SmokeJob) -> int:
    """Async servers do not count their trainers; geo's barrier waits for every one."""
    trainers = job.cluster.trainers
    return trainers if job.descriptors.mode == "geo" else min(trainers, DEFAULT_PROCESSES)


def plan_for(job: SmokeJob, *, saves: bool) -> Plan:
    descriptors, servers, steps = job.descriptors, job.cluster.servers, job.steps or LOCK_STEPS
    assert descriptors.worker
    geo = descriptors.mode == "geo"
    geo_step = descriptors.manifest.geo_step if descriptors.manifest else 0
    optimizer_class, optimizer_arguments = _optimizer(job, geo)
    return Plan(
        server_texts=[server_text(descriptors, rank) for rank in range(servers)],
        worker_text=text_of(descriptors.worker),
        tables={table.id: _table_plan(table, servers) for table in descriptors.client_tables},
        programs=[_program_plan(job, index, steps) for index in range(len(job.model.programs))],
        trainers=trainer_processes(job),
        geo_step=(geo_step or _ASSUMED_GEO_STEP) if geo else 0,
        optimizer_class=optimizer_class,
        optimizer_arguments=optimizer_arguments,
        seed=job.seed % 2**31,
        steps=steps,
        most_steps=job.steps or _MOST_STEPS,
        start_values=dict(job.start_values),
        loads=job.load is not None,
        saves=saves,
    )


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


def _table_plan(table: Table, servers: int) -> TablePlan:
    shards, common = max(1, table.shard_num), table.node.message.common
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
    used, ops = names_in_use(program), kept_ops(program)
    feeds = [var for var in program.fed_variables if var.name in used]
    batches = [
        [
            _feeds(feeds, job.data[index].batch(size, step * trainers + rank))
            for step in range(min(steps, LOCK_STEPS))
        ]
        for rank in range(trainers)
    ]
    main = main_part(program)
    slots = [var.name for var in feeds if _fits_a_dataset(var, batches[0][0][var.name], size)]
    if not slots:
        main.variables.append(_PLACEHOLDER._asdict())
        slots = [_PLACEHOLDER.name]
        for batch in (batch for own in batches for batch in own):
            batch[_PLACEHOLDER.name] = Feed([1] * size, "int64", [size, 1], [])
    written = {name for op in ops for name in op.output_names}
    trainer = job.trainer_of(index) or Trainer(job, None, index)
    counts_clicks = any(use.counts_by_gradient or use.click for use in trainer.sparse_uses)
    branch = next((op for op in ops if "sub_block" in op.attrs), None)
    return ProgramPlan(
        main=main,
        startup=startup_part(program),
        losses=list(program.losses),
        trained=program.trained,
        frozen=_frozen(program, used - written),
        statistics=[name for name in program.trained if name.endswith(DATA_NORM_SUFFIXES)],
        pushed_counters={use.table_id: use.counters for use in trainer.sparse_uses},
        counter_misfits=dict(_counter_misfits(job, trainer)),
        popularity=CLICKED if counts_clicks else ONLY_SHOWN,
        batch_size=size,
        slots=slots,
        batches=batches,
        trainer_desc=text_of(trainer.document) if trainer.document else None,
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


def _feeds(variables: list[Variable], batch: Mapping[str, FeedValues]) -> dict[str, Feed]:
    feeds = {}
    for var in variables:
        given = batch[var.name]
        innermost = [length // row_width(var) for length in given.lengths]
        lod = [*[[1] * len(innermost)] * (var.lod_level - 1), innermost] if var.lod_level else []
        feeds[var.name] = Feed(given.values, var.dtype, feed_shape(var, given), lod)
    return feeds


def _fits_a_dataset(var: Variable, feed: Feed, size: int) -> bool:
    if var.dtype not in SLOT_TYPES or not feed.values or -1 in var.shape[1:]:
        return False
    return var.lod_level == 1 and feed.shape[1:] == [1] if var.lod_level else feed.shape[:1] == [size]
