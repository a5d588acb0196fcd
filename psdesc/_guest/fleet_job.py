"""What a training script does up to `minimize`, with saved programs in place of model code."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import paddle
from paddle.distributed import fleet
from paddle.distributed.ps.utils.public import get_the_one_recv_context

from psdesc._guest.plan import ClusterPlan, ProgramPart, ProgramPlan

LOOPBACK = "127.0.0.1"
_FOR_BACKWARD = ("XShape", "ReserveSpace")
"""Outputs that are called dispensable, and are not in training."""


class MinimizedProgram(NamedTuple):
    """One program, as fleet rewrote it for this role."""

    plan: ProgramPlan
    main: Any
    startup: Any
    origin: Any
    """With backward and optimizer ops, before the rewriting."""


def server_hosts(plan: ClusterPlan) -> list[str]:
    host = paddle.framework.core.PSHost
    return [host(LOOPBACK, port, rank).serialize_to_string() for rank, port in enumerate(plan.ports)]


def minimize(plan: ClusterPlan, role: str, rank: int) -> list[MinimizedProgram]:
    """`role` is PSERVER or TRAINER."""
    os.environ.update(
        TRAINING_ROLE=role,
        POD_IP=LOOPBACK,
        PADDLE_PORT=str(plan.ports[rank] if role == "PSERVER" else 0),
        PADDLE_PSERVERS_IP_PORT_LIST=",".join(f"{LOOPBACK}:{port}" for port in plan.ports),
        PADDLE_TRAINER_ID=str(rank),
        PADDLE_TRAINERS_NUM=str(plan.trainers),
        # Only names: nothing listens there.
        PADDLE_TRAINER_ENDPOINTS=",".join(f"{LOOPBACK}:{1 + other}" for other in range(plan.trainers)),
    )
    paddle.seed(plan.seed)
    fleet.init()
    mains = [_program(each.main) for each in plan.programs]
    startups = [_program(each.startup, main) for each, main in zip(plan.programs, mains)]
    paddle.base.framework.switch_main_program(mains[0])
    paddle.base.framework.switch_startup_program(startups[0])

    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    strategy.a_sync_configs = {"launch_barrier": False, "k_steps": plan.geo_step}
    if plan.remote_sparse:
        strategy.trainer_desc_configs = {
            "local_sparse": plan.local_sparse,
            "remote_sparse": plan.remote_sparse,
        }
    optimizer = fleet.distributed_optimizer(_Done() if plan.minimized else _optimizer(plan, mains), strategy)
    blocks = [main.global_block() for main in mains]
    owners = [index for index, each in enumerate(plan.programs) for _ in each.losses]
    losses = [blocks[index].var(name) for index, each in enumerate(plan.programs) for name in each.losses]
    for index, each in enumerate(plan.programs):
        for parameter in blocks[index].all_parameters():
            parameter.trainable = parameter.name in each.trained
    with paddle.utils.unique_name.guard(_Names(mains)):
        if len(losses) == 1:
            optimizer.minimize(losses[0])
            started = [paddle.static.default_startup_program()]
        else:
            started = [startups[index] for index in owners]
            optimizer.minimize(losses, started)
    # `minimize` points each loss's block at the rewritten program.
    return [
        MinimizedProgram(each, blocks[index].program, started[owners.index(index)], mains[index])
        for index, each in enumerate(plan.programs)
    ]


class _Done(paddle.optimizer.SGD):  # type: ignore[misc]
    """Fleet calls the user's optimizer and then rewrites the result, which a saved program already is."""

    def minimize(self, *_: Any, **__: Any) -> tuple[list[Any], list[Any]]:
        return [], []


def _optimizer(plan: ClusterPlan, mains: list[Any]) -> Any:
    """Tables follow the order of the optimizer ops, which regularizers change."""
    order = {
        (id(main), name): place
        for main, each in zip(mains, plan.programs)
        for place, name in enumerate(each.trained)
    }

    class InSavedOrder(getattr(paddle.optimizer, plan.optimizer_class)):  # type: ignore[misc]
        def _create_optimization_pass(self, pairs: list[Any], *rest: Any, **options: Any) -> Any:
            pairs = sorted(pairs, key=lambda pair: order.get((id(pair[0].block.program), pair[0].name), 0))
            return super()._create_optimization_pass(pairs, *rest, **options)

    return InSavedOrder(**plan.optimizer_arguments)


class _Names(paddle.base.unique_name.UniqueNameGenerator):  # type: ignore[misc]
    """A parsed program's names were never counted, so `minimize` could give one out again."""

    def __init__(self, programs: list[Any]) -> None:
        super().__init__()
        self._taken = {var.name for program in programs for var in program.list_vars()}

    def __call__(self, key: str) -> str:
        name: str = super().__call__(key)
        return self(key) if name in self._taken else name


def _program(part: ProgramPart, main: Any = None) -> Any:
    program = paddle.static.Program.parse_from_string(part.desc) if part.desc else paddle.static.Program()
    block = program.global_block()
    described = paddle.base.framework.OpProtoHolder.instance().op_proto_map  # gradient ops are not
    added: dict[str, dict[str, Any]] = {}
    for op in block.ops:
        if op._has_kernel(op.type) and op.type in described:
            had = set(op.attr_names)
            _complete(block, op)
            added[f"{op.type}_grad"] = {name: op.attr(name) for name in op.attr_names if name not in had}
        # A gradient op has the attributes of its forward op.
        for name, default in added.get(op.type, {}).items():
            if not op.has_attr(name):
                op._set_attr(name, default)
    for var in part.variables:
        common = {key: var[key] for key in ("name", "shape", "dtype", "stop_gradient")}
        if main is not None and main.global_block().has_var(var["name"]):
            common["type"] = main.global_block().var(var["name"]).type
        if var["is_parameter"]:
            block.create_parameter(**common)
        else:
            block.create_var(**common, persistable=var["persistable"], lod_level=var["lod_level"])
    for op in part.ops:
        _append(block, **op)
    return program


def _complete(block: Any, op: Any) -> None:
    """A program from another release, or one saved for inference, lacks things that `minimize` reads."""
    op.desc.check_attrs()
    for name, default in paddle.framework.core.get_op_extra_attrs(op.type).items():
        if not op.has_attr(name):
            op._set_attr(name, default)
    present = {slot: op.output(slot) for slot in op.output_names}
    for slot, var in _unread_outputs(block, op.type, present).items():
        op.desc.set_output(slot, [var.name])


def _unread_outputs(block: Any, op_type: str, present: dict[str, Any]) -> dict[str, Any]:
    """New variables for the outputs that only the backward pass needs."""
    first = next((name for names in present.values() for name in names), op_type)
    return {
        output.name: block.create_var(name=f"{first}.{output.name}", dtype="float32", stop_gradient=True)
        for output in paddle.base.framework.OpProtoHolder.instance().get_op_proto(op_type).outputs
        if not present.get(output.name) and (output.name in _FOR_BACKWARD or not output.dispensable)
    }


def _append(
    block: Any, type: str, inputs: dict[str, Any], outputs: dict[str, Any], attrs: dict[str, Any]
) -> None:
    reads, writes = (
        {slot: [block.var(name) for name in names] for slot, names in slots.items()}
        for slots in (inputs, outputs)
    )
    if type == "cast":
        attrs = {"in_dtype": int(reads["X"][0].dtype), **attrs}
    if not inputs:
        attrs = {"dtype": int(writes["Out"][0].dtype), **attrs}
    writes.update(_unread_outputs(block, type, outputs))
    block.append_op(type=type, inputs=reads, outputs=writes, attrs=attrs)


class TableLayout(NamedTuple):
    """The tables that Paddle gave a program. It numbers them itself, whatever the descriptors say."""

    dense: dict[int, dict[str, tuple[int, ...]]]
    """For each table, its variables' shapes, in order."""
    sparse: dict[int, tuple[str, tuple[int, ...]]]
    """For each table, its variable's name and shape."""


def layout_of(built: MinimizedProgram, runtime: Any) -> TableLayout:
    """Only after `init_worker`."""
    layout, block = TableLayout({}, {}), built.origin.global_block()
    dense_names = get_the_one_recv_context(runtime.context)
    for context in runtime._send_ctx.values():
        table_id = context.table_id()
        if context.is_sparse():
            name = runtime.context["grad_name_to_param_name"][context.origin_varnames()[0]]
            if name in built.plan.trained:
                layout.sparse[table_id] = name, block.var(name).shape
        elif context.program_id() == id(built.origin) and dense_names.get(table_id):
            layout.dense[table_id] = {name: block.var(name).shape for name in dense_names[table_id]}
    return layout
