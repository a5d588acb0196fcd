"""The trainer factory: `opt_info` to a TrainerDesc."""

from psdesc._base.wording import nearest
from psdesc._catalog import factory
from psdesc._catalog.workers import HOGWILD, MULTI_TRAINER, TRAINER_CLASSES, WORKERS_BY_OPTION
from psdesc._emit.device_workers import fill_device_worker
from psdesc._emit.opt_info import OptInfo
from psdesc._schema.messages import Message, Target, new_message
from psdesc._schema.printer import to_text

_CONFIGS = ("adjust_ins_weight", "copy_table")
_KNOWN = (
    *factory.COPIED,
    *factory.COPIED_UNLESS_EMPTY,
    *factory.PSLIB_COPIED,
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
    for key in factory.COPIED + ("use_gpu_graph",) * (target == "3.3"):
        if values.get(key) is not None:
            info.assign(desc, key, values[key])
    for key in factory.COPIED_UNLESS_EMPTY:
        if values.get(key):
            info.assign(desc, key, values[key])

    fleet = info.fleet_desc()
    if fleet is not None:
        desc.fleet_desc = to_text(fleet)
    given = [key for key in (*factory.COPIED_WITH_FLEET_DESC, *_CONFIGS) if values.get(key) is not None]
    for key in given:
        if fleet is None and not info.as_written:
            if values[key] != factory.PSLIB_COPIED.get(key, {}):
                info.say(
                    key,
                    f"Without a `fleet_desc`, `{key}` is dropped.",
                    "Give a `fleet_desc`, or use `as_written`.",
                )
        elif key == "adjust_ins_weight":
            _fill_config(info, key, desc.adjust_ins_weight_config, factory.ADJUST_INS_WEIGHT)
        elif key == "copy_table":
            _fill_copy_table(info, desc.copy_table_config)
        else:
            info.assign(desc, key, values[key])
    fill_device_worker(info, desc, worker, fleet, program_id, infer=infer, target=target)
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
    lists = [name for pair in factory.COPY_TABLE_PAIRS for name in pair]
    _fill_config(info, key, config, factory.COPY_TABLE, "dependency_map", *lists)
    given = info.values[key]
    for names in factory.COPY_TABLE_PAIRS:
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
