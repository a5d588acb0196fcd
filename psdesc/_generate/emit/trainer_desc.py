"""The trainer factory: `opt_info` to a TrainerDesc, with the part that depends on the device worker."""

from google.protobuf.message import DecodeError

from psdesc._core.catalog import opt_info
from psdesc._core.catalog.accessors import dropped_counters
from psdesc._core.catalog.ops import PSLIB_PUSHES, SKIPPED_IN_INFERENCE
from psdesc._core.catalog.pslib_defaults import LABEL
from psdesc._core.catalog.workers import (
    DOWNPOUR,
    HOGWILD,
    MULTI_TRAINER,
    TRAINER_CLASSES,
    WORKERS_BY_OPTION,
    DeviceWorker,
)
from psdesc._core.schema.messages import Message, Target, new_message
from psdesc._core.schema.printer import to_text
from psdesc._core.wording import nearest
from psdesc._generate.emit.opt_info import OptInfo
from psdesc._generate.emit.rules import TRAINER_BROKEN

_CONFIGS = ("adjust_ins_weight", "copy_table")
_KNOWN = (
    *opt_info.COPIED,
    *opt_info.COPIED_UNLESS_EMPTY,
    *opt_info.PSLIB_COPIED,
    *_CONFIGS,
    *("device_worker", "fleet_desc", "program_configs", "program_id_to_worker", "dense_table_config"),
    *("worker_skipped_ops", "use_gpu_graph"),
)


def build_trainer_desc(
    info: OptInfo, *, program_id: str, thread_num: int, infer: bool, target: Target
) -> Message:
    desc, values = new_message("trainer"), info.values
    desc.class_name = info.choice("trainer", MULTI_TRAINER.name, TRAINER_CLASSES)
    worker = WORKERS_BY_OPTION[info.choice("device_worker", str(HOGWILD.option), WORKERS_BY_OPTION)]
    info.assign(desc, "thread_num", thread_num)
    for key in values:
        if key not in _KNOWN and (likely := nearest(str(key), _KNOWN, cutoff=0.85)):
            info.say(key, f"Nothing reads `{key}`.", f"Did you mean `{likely}`?")
    for key in opt_info.COPIED if target == "2.6" else (*opt_info.COPIED, "use_gpu_graph"):
        if values.get(key) is not None:
            info.assign(desc, key, values[key])
    for key in opt_info.COPIED_UNLESS_EMPTY:
        if values.get(key):
            info.assign(desc, key, values[key])

    fleet = info.fleet_desc()
    if fleet is not None:
        desc.fleet_desc = to_text(fleet)
    given = [key for key in (*opt_info.COPIED_WITH_FLEET_DESC, *_CONFIGS) if values.get(key) is not None]
    for key in given:
        if fleet is None and not info.as_written:
            if values[key] != opt_info.PSLIB_COPIED.get(key, {}):
                info.say(
                    key,
                    f"Without a `fleet_desc`, `{key}` is dropped.",
                    "Give a `fleet_desc`, or use `as_written`.",
                )
        elif key == "adjust_ins_weight":
            _fill_config(info, key, desc.adjust_ins_weight_config, opt_info.ADJUST_INS_WEIGHT)
        elif key == "copy_table":
            _fill_copy_table(info, desc.copy_table_config)
        else:
            info.assign(desc, key, values[key])
    _fill_device_worker(info, desc, worker, fleet, program_id, infer=infer, target=target)
    return desc


def _fill_config(info: OptInfo, key: str, config: Message, defaults: dict[str, object], *others: str) -> None:
    given = info.mapping(key, info.values[key])
    for name, default in defaults.items():
        info.assign(config, name, given.get(name, default), key)
    for name in given:
        if name not in defaults and name not in others:
            likely = nearest(str(name), [*defaults, *others])
            info.say(key, f"Nothing reads `{name}` in `{key}`.", likely and f"Did you mean `{likely}`?")


def _fill_copy_table(info: OptInfo, config: Message) -> None:
    def as_list(value: object) -> list[object]:
        return list(value) if isinstance(value, list | tuple) else [value]

    key = "copy_table"
    lists = [name for pair in opt_info.COPY_TABLE_PAIRS for name in pair]
    _fill_config(info, key, config, opt_info.COPY_TABLE, "dependency_map", *lists)
    given = info.values[key]
    for names in opt_info.COPY_TABLE_PAIRS:
        sources, destinations = (as_list(given.get(name, [])) for name in names)
        if len(sources) != len(destinations):
            message = (
                f"Paddle refuses `{names[0]}` of length {len(sources)} with `{names[1]}` of length "
                f"{len(destinations)}."
            )
            raise info.refusal(key, message, "Give one destination for each source.")
        info.assign(config, names[0], sources, key)
        info.assign(config, names[1], destinations, key)
    for table, needed in info.mapping(key, given.get("dependency_map")).items():
        if len(as_list(needed)) != 1:
            raise info.refusal(
                key, f"Paddle refuses `dependency_map`: table {table} must depend on exactly one table."
            )
        entry = config.table_denpendency_map.add()
        info.assign(entry, "key", table, key)
        info.assign(entry, "values", as_list(needed), key)


_TABLE_LISTS = ("push_sparse", "push_dense", "pull_sparse", "pull_dense")


def _fill_device_worker(
    info: OptInfo,
    desc: Message,
    kind: DeviceWorker,
    fleet: Message,
    program_id: str,
    *,
    infer: bool,
    target: Target,
) -> None:
    values = info.values
    desc.device_worker_name = kind.name
    if kind.is_section:
        _fill_section(info, desc, kind)
        return
    # A worker that does not push by itself runs push ops, which inference skips.
    pushes, skipping = kind.exchanges_tables, getattr(desc, kind.block)
    if infer and not pushes:
        fewer = not kind.is_downpour and target != "2.6"
        skipping.skip_ops.extend(op for op in SKIPPED_IN_INFERENCE if not (fewer and op == "push_sparse"))
    if names := values.get("stat_var_names"):
        info.assign(desc.downpour_param, "stat_var_names", names)
        if not kind.is_downpour:
            desc.hogwild_param.stat_var_names.extend(desc.downpour_param.stat_var_names)
    _choose_class(info, desc, kind)
    if pushes or fleet is not None or "program_configs" in values:
        desc.pull_dense_param.device_num = desc.thread_num
        dense_ids = _fill_program_config(info, desc, kind, program_id)
        if pushes or values.get("program_id_to_worker") is not None:
            worker = _worker(info, fleet, program_id)
            _fill_sparse_tables(info, desc, kind, worker, fleet)
            _fill_dense_tables(desc, worker, dense_ids)
            if worker.skip_op:
                skipping.skip_ops.extend(worker.skip_op)
        else:
            _fill_pulled_tables(info, desc)
        _add_skipped_ops(info, skipping)
        if infer and pushes:
            desc.downpour_param.push_dense = desc.downpour_param.push_sparse = False
        elif infer:
            skipping.skip_ops.extend(PSLIB_PUSHES)
    else:
        _add_skipped_ops(info, skipping)
    _mark_tables(info, desc, kind)
    if kind.needs_loss_names and not desc.loss_names:
        message = (
            f"{kind.option} runs only the ops that lead to `loss_names`, and there are none: it runs no ops."
        )
        info.say("loss_names", message, "List the losses in `loss_names`.", TRAINER_BROKEN)


def _choose_class(info: OptInfo, desc: Message, kind: DeviceWorker) -> None:
    asked = info.values.get("worker_class")
    if asked is None or asked == desc.device_worker_name:
        return
    if kind is DOWNPOUR:
        info.assign(desc, "device_worker_name", asked, "worker_class")
    elif asked != DOWNPOUR.name or "worker_class" in info.lines:
        message = f"{kind.option} ignores `worker_class` and starts {desc.device_worker_name}."
        info.say("worker_class", message, "Remove it, or use DownpourSGD.")


def _fill_program_config(info: OptInfo, desc: Message, kind: DeviceWorker, program_id: str) -> set[int]:
    """Returns the ids of the dense tables that the program pulls or pushes."""
    key = "program_configs"
    configs = {str(name): config for name, config in info.mapping(key, info.values.get(key)).items()}
    if program_id not in configs:
        message = (
            f"Program {program_id} is not in `{key}`, so the worker gets no `program_config` and "
            "no dense tables."
        )
        info.say(key, message, f"Its keys are {', '.join(configs) or 'none'}.", TRAINER_BROKEN)
        return set()
    given = info.mapping(key, configs[program_id])
    config = desc.downpour_param.program_config.add(program_id=program_id)
    for name in _TABLE_LISTS:
        info.assign(config, f"{name}_table_id", given.get(name, ()), key)
    tags = info.mapping(key, given.get("cond2denseid"))
    if tags and kind is not DOWNPOUR and not (info.as_written and kind.exchanges_tables):
        message = (
            f"{kind.option} gets no map from `cond_tag` to tables, so it pushes the tables of branches "
            "that did not run."
        )
        info.say(key, message, "Use DownpourSGD.")
        tags = {}
    for tag, table_id in tags.items():
        entry = config.partial_pushdense_condtable_map.add()
        info.assign(entry, "key", tag, key)
        info.assign(entry, "value", table_id, key)
    return {*config.push_dense_table_id, *config.pull_dense_table_id}


def _worker(info: OptInfo, fleet: Message, program_id: str) -> Message:
    key = "program_id_to_worker"
    workers = {str(name): worker for name, worker in info.mapping(key, info.values.get(key)).items()}
    worker = workers.get(program_id)
    if worker is None:
        fix = f"Give `{key}`: {{{program_id!r}: 0}}, an index into `fleet_desc.trainer_param`."
        raise info.refusal(key, f"`{key}` has no entry for program {program_id}.", fix)
    if not isinstance(worker, int):
        return info.own_copy(
            key, worker.get_desc() if hasattr(worker, "get_desc") else worker, "DownpourTrainerParameter"
        )
    count = len(fleet.trainer_param) if fleet is not None else 0
    if not 0 <= worker < count:
        raise info.refusal(key, f"`{key}` names `trainer_param` {worker}, but `fleet_desc` has {count}.")
    return fleet.trainer_param[worker]


def _fill_sparse_tables(
    info: OptInfo, desc: Message, kind: DeviceWorker, worker: Message, fleet: Message
) -> None:
    servers = fleet.server_param.downpour_server_param.downpour_table_param if fleet is not None else ()
    if len(servers) < len(worker.sparse_table):
        message = (
            f"The worker has {len(worker.sparse_table)} sparse tables, but `fleet_desc` has "
            f"{len(servers)} tables."
        )
        raise info.refusal("fleet_desc", message)
    by_id = {table.table_id: table.accessor.fea_dim for table in reversed(servers)}
    for source, at_position in zip(worker.sparse_table, servers, strict=False):
        fea_dim = at_position.accessor.fea_dim
        if (right := by_id.get(source.table_id, fea_dim)) != fea_dim and not info.as_written:
            message = (
                f"Sparse table {source.table_id} gets `fea_dim` {fea_dim} from table {at_position.table_id}, "
                f"which stands at its position; its own is {right}."
            )
            info.say(
                "fleet_desc",
                message,
                "List the tables in the same order, or use `as_written`.",
                TRAINER_BROKEN,
            )
        fea_dim = right if info.as_written else fea_dim
        table = desc.downpour_param.sparse_table.add(
            sparse_key_name=source.slot_key, emb_dim=-1, label_var_name=""
        )
        info.assign(table, "table_id", source.table_id, "fleet_desc")
        info.assign(table, "fea_dim", fea_dim, "fleet_desc")
        table.sparse_value_name.extend(source.slot_value)
        table.sparse_grad_name.extend(source.slot_gradient)
        if kind.exchanges_tables:
            table.emb_dim = fea_dim - dropped_counters(use_cvm=desc.use_cvm, no_cvm=desc.no_cvm)
            table.label_var_name = LABEL


def _fill_dense_tables(desc: Message, worker: Message, ids: set[int]) -> None:
    for source in worker.dense_table:
        if source.table_id in ids and source.table_id >= 0:
            names = {"table_id": source.table_id, "dense_value_name": source.dense_variable_name}
            desc.pull_dense_param.dense_table.add(**names)
            desc.downpour_param.dense_table.add(**names, dense_grad_name=source.dense_gradient_variable_name)


def _fill_pulled_tables(info: OptInfo, desc: Message) -> None:
    key = "dense_table_config"
    if info.values.get(key) is None:
        raise info.refusal(key, f"The worker needs its tables, from `program_id_to_worker` or `{key}`.")
    for table_id, names in info.mapping(key, info.values[key]).items():
        table = desc.pull_dense_param.dense_table.add()
        info.assign(table, "table_id", table_id, key)
        info.assign(table, "dense_value_name", names, key)


def _add_skipped_ops(info: OptInfo, skipping: Message) -> None:
    key = "worker_skipped_ops"
    asked = info.values.get(key) or ()
    extra = info.convert(
        key,
        lambda: [op for op in ([asked] if isinstance(asked, str) else asked) if op not in skipping.skip_ops],
    )
    if extra and info.as_written:
        info.assign(skipping, "skip_ops", extra, key)
    elif extra:
        info.say(
            key, f"Paddle never reads `{key}`, so {', '.join(map(str, extra))} will run.", "Use `as_written`."
        )


def _mark_tables(info: OptInfo, desc: Message, kind: DeviceWorker) -> None:
    tables = list(desc.downpour_param.sparse_table) if kind.marks_tables else []
    markable = {table.table_id: table for table in (tables if info.as_written else tables[-1:])}
    for key, flag in (("local_tables", "is_local"), ("async_tables", "is_async")):
        for table_id in info.convert(key, lambda key=key: list(map(int, info.values.get(key) or ()))):  # type: ignore[misc]
            if table_id in markable:
                setattr(markable[table_id], flag, True)
            elif not kind.marks_tables:
                info.say(
                    key, f"Table {table_id} in `{key}` is ignored by {kind.option}.", "Use DownpourSGDOPT."
                )
            else:
                message = (
                    f"Table {table_id} in `{key}` is ignored: Paddle marks only the program's "
                    "last sparse table."
                )
                info.say(key, message, "Use `as_written`.")


def _fill_section(info: OptInfo, desc: Message, kind: DeviceWorker) -> None:
    """For a pipeline, Paddle passes the program's pipeline options as `opt_info`."""
    values, heter = info.values, kind.heter_pipeline
    section = getattr(desc, kind.block)
    fields = ["num_microbatches", "pipeline_stage", "num_pipeline_stages"]
    if not heter:
        fields.append("start_cpu_core_id")
    for key in (*fields, "section_program", *(() if heter else ("schedule_mode", "place_id"))):
        if values.get(key) is None:
            raise info.refusal(key, f"The {kind.option} worker needs `{key}`.")
    for key in fields:
        info.assign(section, key, values[key])
    program = values["section_program"]
    data = program.desc.serialize_to_string() if hasattr(program, "desc") else program
    try:
        section.section_config.program_desc.MergeFromString(data)
    except (TypeError, DecodeError):
        raise info.refusal(
            "section_program", "`section_program` takes a Paddle program or its bytes."
        ) from None
    if not heter:
        modes = ["F-then-B", "1F1B"]
        section.schedule_mode = modes.index(info.choice("schedule_mode", modes[0], modes))
        section.section_config.place = "CUDAPlace"
        info.assign(section.section_config, "place_id", values["place_id"])
