"""The plan of a one-PS job: its mode, its tables with their `common` blocks, and its trainers."""

from collections.abc import Mapping
from typing import Any

from psdesc._core.catalog.accessors import DENSE_ACCESSORS
from psdesc._core.catalog.initializers import CONSTANT, pack_attr
from psdesc._core.catalog.optimizers import SERVER_OPTIMIZERS
from psdesc._core.catalog.tables import (
    BARRIER_TABLE_NAME,
    BRPC_SERVICE,
    DENSE_TABLE_NAME,
    LOCAL_SERVICE,
    TABLE_TYPES,
    TRAINER_SIDE_MODES,
    Mode,
    TableKind,
    default_table_class,
    dense_slice,
)
from psdesc._core.catalog.update_rules import ADAM_DEFAULTS, DENSE_RULES, SUMMARY_DECAY
from psdesc._core.catalog.workers import usual_classes
from psdesc._core.findings import Location
from psdesc._core.rules import WRONG_VALUE
from psdesc._core.schema.printer import shortest_float32
from psdesc._core.settings import Setting
from psdesc._generate.plan import rules
from psdesc._generate.plan.model_checks import check_one_ps_model, make_it_sparse
from psdesc._generate.plan.one_ps_sparse import OnePsSparseTable
from psdesc._generate.plan.optimizer import OptimizerChoice, choose_optimizer
from psdesc._generate.plan.plan import (
    DescriptorPlan,
    Fields,
    PlannedTable,
    PlanRequest,
    TrainerPlan,
    derived,
    drop_unmatched_sections,
    name_list,
    service_fields,
)
from psdesc._generate.plan.sparse_lists import geo_tables
from psdesc._model.model import Program
from psdesc._model.tables import TableGroup, one_ps_tables

MODE = "runner.sync_mode"
_ASSUMED_GEO_STEP = 100
_FS_CLIENT = {"uri": "", "user": "", "passwd": "", "hadoop_bin": "hadoop"}


def plan_one_ps(request: PlanRequest) -> DescriptorPlan:
    mode, geo_step = _mode(request)
    groups = one_ps_tables(request.model, mode, request.cluster.heter_trainers)
    sparse = dict.fromkeys(group.name for group in groups if group.kind == "sparse")
    served = set(sparse) - geo_tables(request, mode, sparse)
    on_servers = mode != "geo" or bool(served)
    choices = [
        choose_optimizer(request, program, on_servers=on_servers) for program in request.model.programs
    ]
    check_one_ps_model(request, mode, served, choices[0])
    drop_unmatched_sections(request, sparse)
    at = request.strategy.values.where(MODE)

    tables = []
    for group in groups:
        if group.kind == "sparse" and group.name in served:
            tables.append(_sparse_table(request, mode, group, choices[group.program]))
        else:
            tables.append(_merged_table(request, mode, group, choices[group.program], at))
    tables.append(_barrier_table(request, mode, len(tables), at))
    if request.rank >= request.cluster.servers and any(group.kind != "sparse" for group in groups):
        message = (
            f"Rank {request.rank} is past the last of {request.cluster.servers} servers, so "
            "dense `dims` are 0."
        )
        request.say(
            rules.RANK_PAST_SERVERS, at, message, "Use only the worker and trainer files of this rank."
        )
    return DescriptorPlan(
        request=request,
        dialect="one_ps",
        mode=mode,
        tables=tables,
        shared=service_fields(LOCAL_SERVICE if mode == "gpubox" else BRPC_SERVICE) | _file_system(request),
        trainers=[_trainer(request, mode, groups, index) for index in range(len(choices))],
        at=at,
        geo_step=geo_step,
        optimizer=choices[0].optimizer,
    )


def _mode(request: PlanRequest) -> tuple[Mode, int]:
    values = request.strategy.values
    mode: Mode = values.value(MODE, "async")
    at, heter_trainers = values.where(MODE), request.cluster.heter_trainers
    if MODE not in values.settings:
        request.refuse(WRONG_VALUE, at, f"`{MODE}` is missing.", "Add `sync_mode: async` under `runner`.")
    step = values.get("runner.geo_step", _ASSUMED_GEO_STEP)
    if mode == "geo" and step.origin == "default":
        message = (
            f"Geo mode has no `geo_step`, so {step.value} is assumed. Paddle needs one: with 0 it runs async."
        )
        request.say(rules.MODE_CHANGED, at, message, f"Add `geo_step: {step.value}`.")
    if mode == "geo" and step.value == 0:
        request.say(
            rules.MODE_CHANGED, step.at, "With `geo_step` 0 Paddle runs async, not geo.", "Use 1 or more."
        )
        mode = "async"
    elif mode == "heter" and not heter_trainers:
        message = "Without heter trainers Paddle runs async, not heter."
        request.say(rules.MODE_CHANGED, at, message, "Give `--heter-trainers` (in a job, `heter_trainers`).")
        mode = "async"
    if mode == "async" and heter_trainers:
        request.say(
            rules.MODE_CHANGED, at, "With heter trainers Paddle runs heter, not async.", "Write `heter`."
        )
        mode = "heter"
    return mode, step.value if mode == "geo" else 0


def _sparse_table(
    request: PlanRequest, mode: Mode, group: TableGroup, choice: OptimizerChoice
) -> PlannedTable:
    section = request.strategy.tables.get(group.name)
    if section and "." in group.name and not (request.as_written or request.strategy.live):
        message = f"Paddle cuts table names at the first dot, so the section of `{group.name}` is dropped."
        fix = "Give the parameter a name without a dot, or use `--as-written`."
        request.say(rules.SECTION_DROPPED, section.at, message, fix, table=group.name)
        section = None
    common = _common_fields(request, mode, group, choice)
    own = OnePsSparseTable(request, mode, group, section).fill(common, choice)
    fields = {
        "table_id": derived(group.id, "the order of parameters"),
        "type": Setting(TABLE_TYPES["sparse"]),
    }
    at = section.at if section else request.strategy.values.where(MODE)
    return PlannedTable(group.id, "sparse", group.parameters, fields | own | common, at)


def _fixed_fields(table_id: int, kind: TableKind, fea_dim: int, embedx_dim: int) -> Fields:
    return {
        "table_id": derived(table_id, "the order of parameters"),
        "table_class": Setting(default_table_class("one_ps", kind)),
        "type": Setting(TABLE_TYPES[kind]),
        "shard_num": Setting(256),
        "accessor.accessor_class": Setting(DENSE_ACCESSORS["one_ps"]),
        "accessor.fea_dim": derived(fea_dim, "the shapes"),
        "accessor.embedx_dim": derived(embedx_dim, "the shapes"),
    }


def _merged_table(
    request: PlanRequest, mode: Mode, group: TableGroup, choice: OptimizerChoice, at: Location
) -> PlannedTable:
    """A dense or a geo table, neither of which the strategy can configure."""
    if not group.parameters:
        # With data_norm statistics as the only dense parameters, Paddle leaves this table blank.
        return PlannedTable(group.id, "dense", (), {}, at)
    common = _common_fields(request, mode, group, choice)
    rows, width = common["common.table_num"].value, common["common.table_dim"].value
    if rows >= 2**32:
        program = request.model.programs[group.program]
        message = (
            f"Table {group.id} would hold {rows:,} rows or values, and a descriptor holds less than 2^32."
        )
        fix = make_it_sparse(program)
        request.refuse(rules.REFUSED_MODEL, program.source(group.name), message, fix)
    geo = group.kind == "sparse"
    if geo and (section := request.strategy.tables.get(group.name)) and section.settings:
        message = f"`{group.name}` is a geo table, which has no settings, so this section is dropped."
        request.say(
            rules.SECTION_DROPPED, section.at, message, "Remove it, or use async mode.", table=group.name
        )
    fields = _fixed_fields(group.id, "geo" if geo else "dense", rows, width) | common
    return PlannedTable(group.id, "geo" if geo else group.kind, group.parameters, fields, at)


def _barrier_table(request: PlanRequest, mode: Mode, table_id: int, at: Location) -> PlannedTable:
    cluster = request.cluster
    fields = _fixed_fields(table_id, "barrier", 0, 0) | {
        "common.name": Setting(""),
        "common.table_name": Setting(BARRIER_TABLE_NAME),
        "common.entry": Setting("none"),
        "common.trainer_num": derived(cluster.trainers + cluster.heter_trainers, "the cluster"),
        "common.sync": derived(mode == "sync", "the mode"),
    }
    return PlannedTable(table_id, "barrier", (), fields, at)


def _file_system(request: PlanRequest) -> Fields:
    values = request.strategy.values
    given = {key: values.get(f"runner.fs_client.{key}", default) for key, default in _FS_CLIENT.items()}
    if all(setting.origin == "default" for setting in given.values()):
        return {}
    if given["uri"].origin == "default" and not request.as_written:
        at = values.where("runner.fs_client")
        request.say(rules.KEY_DROPPED, at, "Without a `uri`, `fs_client` is dropped.", "Add `uri`.")
        return {}
    return {f"fs_client_param.{key}": setting for key, setting in given.items()}


def _trainer(request: PlanRequest, mode: Mode, groups: list[TableGroup], index: int) -> TrainerPlan:
    values = request.strategy.values
    asked = {
        "dump_fields_path": values.get("runner.dump_fields_path", ""),
        "dump_fields": name_list(request, "runner.dump_fields"),
        "dump_param": name_list(request, "runner.dump_param"),
        "stat_var_names": name_list(request, "stat_var_names"),
    }
    if request.cluster.heter_trainers and mode not in TRAINER_SIDE_MODES:
        for key, setting in asked.items():
            if setting.value:
                message = (
                    f"With heter trainers `{key}` goes to a copy of the program, not to this TrainerDesc."
                )
                request.say(rules.KEY_DROPPED, setting.at, message, severity="note")
        return TrainerPlan({})
    options = asked | {
        "mpi_rank": derived(request.rank, "the rank"),
        "mpi_size": derived(request.cluster.trainers, "the cluster"),
    }
    # Paddle 2.6 marks only the first program.
    if mode == "gpubox" and (index == 0 or request.target != "2.6"):
        options |= {"use_ps_gpu": derived(True, "gpubox mode"), "worker_places": Setting([0])}
    graph = values.get("runner.use_gpu_graph")
    if graph.value and request.target != "2.6":
        options["use_gpu_graph"] = graph
    elif graph.value:
        message = "`use_gpu_graph` is dropped: Paddle 2.6 has no such field."
        request.say(rules.KEY_DROPPED, graph.at, message, "Use `--target 3.0`.")
    if mode != "async":
        return TrainerPlan(options)
    trainer, worker = usual_classes("one_ps", mode)
    options |= {
        "trainer": derived(trainer.name, "async mode"),
        "device_worker": derived(worker.option, "async mode"),
    }
    dense = {
        g.id: [p.name for p in g.parameters] for g in groups if g.kind != "sparse" and g.program == index
    }
    if len(request.model.programs[index].losses) > 1:
        # Paddle rewrites the program once per loss, and the last copy no longer finds its tables.
        dense = {}
    tables = {"pull_dense": list(dense), "push_dense": list(dense), "pull_sparse": [], "push_sparse": []}
    return TrainerPlan(options, tables, dense)


D2SUM = "hyper_parameters.adam_d2sum"
_STARTS = {
    "Moment1": "0.0",
    "Moment2": "0.0",
    "D2Sum": "0",
    "G2Sum": "0",
    "Moment": "0",
    "MomentDecayRate": "0.99",
    "AdaDecayRate": "0.9999",
    "AdaEpsilon": "1.0e-8",
    "SummaryDecayRate": str(SUMMARY_DECAY),
}
"""Spelt as Paddle spells them, since they are compared as text."""
_D2SUM_COUNTERPARTS = {"beta1": "MomentDecayRate", "beta2": "AdaDecayRate", "epsilon": "AdaEpsilon"}


def _common_fields(request: PlanRequest, mode: Mode, group: TableGroup, choice: OptimizerChoice) -> Fields:
    program, optimizer = request.model.programs[group.program], choice.optimizer
    sparse, first = group.kind == "sparse", group.parameters[0]
    name = _rule_name(request, mode, group, choice)
    kind = DENSE_RULES["one_ps"][name.value]
    params = ("Param", "G2Sum", "LearningRate") if mode == "gpubox" else kind.params
    length = group.width if sparse else len(dense_slice(group.size, request.cluster.servers, request.rank))

    starts = {**_STARTS, "Beta1Pow": optimizer.beta1, "Beta2Pow": optimizer.beta2}
    starts["LearningRate"] = optimizer.learning_rate
    if not sparse and name.value.startswith("adam"):
        starts |= _dense_moments(request, choice, d2sum=name.value == "adam_d2sum")
    initializer = program.initializer(first.name)
    initializers = [
        initializer.pack() if initializer else "",
        *(f"{CONSTANT}&{starts[p]}" for p in params[1:]),
    ]

    attr = {key: getattr(optimizer, key) for key in ADAM_DEFAULTS} if name.value.startswith("adam") else {}
    if name.value == "summary":
        attr = {"summary_decay_rate": _summary_decay(request, program, group)}
    uses = program.lookups_by_table.get(first.name, []) if sparse else []
    lookups = [x.op for x in uses if _is_sparse_op(x.op.attrs)]
    distributed = sparse and any(
        lookup.op.attrs.get("is_distributed")
        for other in request.model.programs
        for lookup in other.lookups_by_table.get(first.name, ())
    )
    entry = lookups[0].attrs.get("entry", "none") if lookups and lookups[0].type == "lookup_table" else "none"
    rows = (0 if distributed else first.shape[0]) if sparse else group.size
    return {
        "common.name": name,
        "common.table_name": derived(first.name if sparse else DENSE_TABLE_NAME, "the program"),
        "common.params": derived(params, "the rule"),
        "common.dims": derived(
            [length if p in kind.vectors else 1 for p in params], "the shapes and the rank"
        ),
        "common.initializers": derived(initializers, "the optimizer", choice.lines["learning_rate"]),
        "common.entry": derived(entry, "the lookup"),
        "common.trainer_num": derived(request.cluster.trainers, "the cluster"),
        "common.sync": derived(mode == "sync", "the mode"),
        "common.table_num": derived(rows, "the shapes"),
        "common.table_dim": derived(group.width if sparse else 1, "the shapes"),
        "common.attr": derived(pack_attr(attr), "the optimizer"),
    }


def _is_sparse_op(attrs: Mapping[str, Any]) -> bool:
    return bool(attrs.get("is_sparse") or attrs.get("is_distributed"))


def _rule_name(request: PlanRequest, mode: Mode, group: TableGroup, choice: OptimizerChoice) -> Setting:
    kind, at = choice.optimizer.kind, choice.lines["class"]
    if mode in TRAINER_SIDE_MODES:
        return derived("sum" if mode == "geo" else "sgd", f"{mode} mode")
    if group.kind == "data_norm":
        return derived("summary", "data_norm")
    if kind not in SERVER_OPTIMIZERS:
        message = (
            f"Paddle refuses the optimizer `{kind}` in {mode} mode: servers can apply only SGD and Adam."
        )
        request.refuse(rules.REFUSED_OPTIMIZER, at, message, "Use `class: Adam` or `SGD`, or geo mode.")
        return derived("sgd", "")
    d2sum = request.strategy.values.get(D2SUM, True)
    if kind == "sgd" and d2sum.value and d2sum.origin == "written":
        message = "`adam_d2sum` is dropped, since the optimizer is SGD: dense tables get `sgd`."
        request.say(rules.KEY_DROPPED, d2sum.at, message, "Remove it, or use `class: Adam`.")
    if kind == "adam" and d2sum.value and group.kind != "sparse":
        return derived("adam_d2sum", "Adam, with `adam_d2sum` on", at)
    return derived(kind, "the optimizer", at)


def _dense_moments(request: PlanRequest, choice: OptimizerChoice, *, d2sum: bool) -> dict[str, float]:
    """The start values that `--as-written` changes."""
    if d2sum and request.as_written:
        return {_D2SUM_COUNTERPARTS[key]: getattr(choice.optimizer, key) for key in choice.changed_moments}
    for key in choice.changed_moments:
        counterpart = _D2SUM_COUNTERPARTS[key]
        instead = f"`adam_d2sum` keeps {counterpart} at {_STARTS[counterpart]}"
        request.say(
            rules.BETAS_LOST,
            choice.lines[key],
            f"`{key}` {shortest_float32(getattr(choice.optimizer, key))} does not reach the dense "
            f"parameters: {instead if d2sum else f'the servers have {ADAM_DEFAULTS[key]} built in'}.",
            "Use `--as-written`." if d2sum else "Turn `adam_d2sum` on and use `--as-written`.",
        )
    return {}


def _summary_decay(request: PlanRequest, program: Program, group: TableGroup) -> float:
    ops = [op for op in program.forward_ops if op.type == "data_norm"]
    rates = {op: rate for op in ops if isinstance(rate := op.attrs.get("summary_decay_rate"), float)}
    for op, rate in rates.items():
        # Paddle's own default for the op is 0.9999999, which nobody wrote.
        if abs(rate - SUMMARY_DECAY) > 1e-6:
            message = (
                f"`summary_decay_rate` {shortest_float32(rate)} is lost: servers decay by {SUMMARY_DECAY}."
            )
            request.say(rules.PARAMETER_OPTION_LOST, program.source(op), message, "Leave it out.")
    return next((rate for op, rate in rates.items() if op.input("BatchSize") == group.name), SUMMARY_DECAY)
