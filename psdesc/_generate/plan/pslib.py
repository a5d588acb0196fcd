"""The plan of a PSLib (Downpour) job, which may start from a `fleet_desc_file`."""

from collections.abc import Collection
from typing import Any

from psdesc._core.catalog import opt_info
from psdesc._core.catalog import pslib_defaults as defaults
from psdesc._core.catalog.accessors import ACCESSORS, Accessor
from psdesc._core.catalog.ops import PULL_SPARSE_OPS
from psdesc._core.catalog.pslib_defaults import SKIPPED_OPS
from psdesc._core.catalog.tables import PSLIB_SERVICE, TABLE_TYPES
from psdesc._core.catalog.workers import DOWNPOUR, HOGWILD, WORKERS_BY_OPTION
from psdesc._core.errors import InputError
from psdesc._core.files import decoded, editor_mark, read_bytes
from psdesc._core.findings import Location
from psdesc._core.limits import DESCRIPTOR_BYTES
from psdesc._core.rules import SYNTAX
from psdesc._core.schema.messages import Message, new_message
from psdesc._core.schema.parser import parse_text
from psdesc._core.settings import Setting
from psdesc._core.wording import counted, listed
from psdesc._generate.plan import rules
from psdesc._generate.plan.model_checks import check_pslib_model, make_it_sparse
from psdesc._generate.plan.optimizer import OPTIMIZER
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
from psdesc._generate.plan.pslib_sparse import PslibSparseTable
from psdesc._generate.strategy.reader import unknown_key
from psdesc._job.descriptors.reader import refused_mark
from psdesc._model.tables import ProgramTables, TableGroup, pslib_tables

_NAME_LISTS = ("dump_fields", "dump_param", "stat_var_names", "check_nan_var_names", "loss_names")
_DENSE_SECTIONS = {
    "dense": ("pslib.dense_table", defaults.DENSE_TABLE),
    "data_norm": ("pslib.datanorm_table", defaults.DATA_NORM_TABLE),
}


def plan_pslib(request: PlanRequest) -> DescriptorPlan:
    values = request.strategy.values
    layouts = pslib_tables(request.model)
    pulled_by_ops = any(
        x.op.type in PULL_SPARSE_OPS for program in request.model.programs for x in program.lookups
    )
    worker = _device_worker(request, pulled_by_ops=pulled_by_ops)
    at = worker.at if worker.at.line else values.where("runner.dialect")
    base = _read_fleet_file(request)
    check_pslib_model(request, layouts)

    uses = {use.name: use for layout in layouts for use in layout.sparse}
    drop_unmatched_sections(
        request, uses, ("dense_table", "datanorm_table", "copy_table", "adjust_ins_weight")
    )
    listed = base.server_param.downpour_server_param.downpour_table_param if base else ()
    in_file = {table.table_id for table in listed}
    tables = []
    for use in uses.values():
        table = PslibSparseTable(request, use.parameters[0], pulled_by_ops=pulled_by_ops)
        tables.append(
            PlannedTable(
                use.id,
                "sparse",
                use.parameters,
                table.fill(use.id, in_file=use.id in in_file),
                table.section.at if table.section else at,
            )
        )
    tables += [
        _dense_table(request, group, at) for layout in layouts for group in _on_servers(request, layout)
    ]
    _refuse_dense_keys(request, {table.kind for table in tables if table.id not in in_file})
    if base:
        tables = _keep_from_file(request, tables, base)
    if not tables:
        request.refuse(
            rules.REFUSED_MODEL, Location(request.model.programs[0].file), "The model trains nothing."
        )
        request.stop_if_refused()

    first = listed[0].accessor.accessor_class if listed else tables[0].fields["accessor.accessor_class"].value
    options = _options(request, worker) | _first_table_flags(request, ACCESSORS.get(first), tables)
    trainers = []
    for index, layout in enumerate(layouts):
        own = dict(options)
        if (
            request.as_written
            and WORKERS_BY_OPTION[worker.value].needs_loss_names
            and not options["loss_names"].value
        ):
            own["loss_names"] = derived(list(request.model.programs[index].losses), "the program's losses")
        trainers.append(
            TrainerPlan(own, _program_config(layout), worker=_worker_of(request, layout, index, base))
        )
    shared = _file_system(request, base) | ({} if base else service_fields(PSLIB_SERVICE))
    return DescriptorPlan(
        request=request,
        dialect="pslib",
        mode="async",
        tables=tables,
        shared=shared,
        trainers=trainers,
        at=at,
        base=base,
    )


def _device_worker(request: PlanRequest, *, pulled_by_ops: bool) -> Setting:
    values = request.strategy.values
    inner = values.get("pslib.device_worker", DOWNPOUR.option)
    worker = values.settings.get("runner.device_worker", inner)
    if inner.origin == "written" and inner.value != worker.value:
        message = f"`runner.device_worker`, {worker.value}, wins over this."
        request.say(rules.KEY_DROPPED, inner.at, message, "Keep one of the two.")
    if not pulled_by_ops or worker.value == HOGWILD.option:
        return worker
    if worker.origin == "written":
        message = f"The model has `pull_sparse` ops, so Paddle runs Hogwild, not {worker.value}."
        request.say(rules.KEY_DROPPED, worker.at, message, "Write `Hogwild`.")
    return derived(HOGWILD.option, "the `pull_sparse` ops", worker.at)


def _on_servers(request: PlanRequest, layout: ProgramTables) -> list[TableGroup]:
    """Without a `dense_table` section, servers get one table for a loss, however many its branches have."""
    if "pslib.dense_table" in request.strategy.values.sections or request.as_written:
        return layout.dense
    merged: dict[tuple[str, str], TableGroup] = {}
    for group in layout.dense:
        whole = merged.setdefault((group.loss, group.kind), group._replace(parameters=()))
        merged[group.loss, group.kind] = whole._replace(parameters=whole.parameters + group.parameters)
    return list(merged.values())


def _refuse_dense_keys(request: PlanRequest, kinds: Collection[str]) -> None:
    """Paddle checks the keys of a section only as it builds a table of that kind from it."""
    values = request.strategy.values
    read = tuple(f"{section}." for kind, (section, _) in _DENSE_SECTIONS.items() if kind in kinds)
    for key in values.unknown:
        if (key.at.field or "").startswith(read) and (finding := unknown_key(key, values, refused=True)):
            request.withdraw(key.at.field)
            request.add_refusal(finding)


def _dense_table(request: PlanRequest, group: TableGroup, at: Location) -> PlannedTable:
    values = request.strategy.values
    dense = group.kind == "dense"
    section, keys = _DENSE_SECTIONS[group.kind]
    given = {key: values.get(f"{section}.{key}", default) for key, (_, default) in keys.items()}
    rule = given["dense_optimizer" if dense else "datanorm_operation"]
    rate = given.get("dense_learning_rate", Setting(None))
    if (
        request.as_written
        and rule.value == "naive"
        and rate.at.field
        and not given["dense_naive_lr"].at.field
    ):
        given["dense_naive_lr"] = given.pop("dense_learning_rate")
    blocks = {key: path.split(".")[2] for key, (path, _) in keys.items() if path.count(".") == 3}
    if rule.value in blocks.values():
        for key, block in blocks.items():
            if block != rule.value and key in given and given[key].origin == "written":
                rate_key = next((k for k, b in blocks.items() if b == rule.value), "")
                message = f"`{key}` feeds only the `{block}` rule, and this table runs `{rule.value}`."
                request.say(rules.KEY_DROPPED, given[key].at, message, f"Its learning rate is `{rate_key}`.")
    elif rule.value in ("adam", "naive", "summary", "moving_average"):
        message = (
            f"Paddle writes no values for `{rule.value}` on this table, so it runs on the schema's defaults."
        )
        request.say(rules.RULE_UNFILLED, rule.at, message, "Give the table in a `fleet_desc_file`.")
    if group.size >= 2**32:
        message = (
            f"Dense table {group.id} would hold {group.size:,} values, and a descriptor holds less than 2^32."
        )
        request.refuse(rules.REFUSED_MODEL, at, message, make_it_sparse(request.model.programs[0]))
    fields = {path: given.get(key, Setting(default)) for key, (path, default) in keys.items()}
    fields |= {"table_id": derived(group.id, "the order of losses"), "type": Setting(TABLE_TYPES["dense"])}
    fields["accessor.fea_dim"] = derived(group.size, "the shapes")
    return PlannedTable(group.id, group.kind, group.parameters, fields, values.sections.get(section, at))


def _keep_from_file(request: PlanRequest, tables: list[PlannedTable], base: Message) -> list[PlannedTable]:
    """A table that the file has stays as it is, but for a dense `fea_dim`."""
    at = request.strategy.values.where(FLEET_FILE)
    written = {
        table.table_id: table
        for table in reversed(base.server_param.downpour_server_param.downpour_table_param)
    }
    kept = []
    for table in tables:
        if table.id in written:
            wanted = table.fields["type"].value
            if (
                written[table.id].DESCRIPTOR.fields_by_name["type"].enum_type.values_by_name[wanted].number
                != written[table.id].type
            ):
                message = (
                    f"Paddle refuses the file's table {table.id}: for this program it must be a {wanted}."
                )
                request.refuse(rules.REFUSED_FLEET_FILE, at, message, "Sparse tables take the first ids.")
            if any(setting.origin == "written" for setting in table.fields.values()):
                message = (
                    f"Table {table.id} is in `fleet_desc_file`, which wins, so this section is "
                    "dropped for it."
                )
                request.say(rules.SECTION_DROPPED, table.at, message, "Change the file instead.")
            fields = {} if table.kind == "sparse" else {"accessor.fea_dim": table.fields["accessor.fea_dim"]}
            table = table._replace(fields=fields, at=at)
        kept.append(table)
    return kept


def _file_system(request: PlanRequest, base: Message) -> Fields:
    fields = {}
    for key, (field, placeholder) in defaults.FILE_SYSTEM.items():
        setting = request.strategy.values.get(f"pslib.{key}", placeholder)
        if setting.origin == "written" or not (base and getattr(base.fs_client_param, field)):
            fields[f"fs_client_param.{field}"] = setting
    return fields


def _options(request: PlanRequest, worker: Setting) -> Fields:
    values = request.strategy.values
    options = {key: values.get(f"pslib.{key}", default) for key, default in opt_info.PSLIB_COPIED.items()}
    options |= {key: Setting(None) for key in options if f"pslib.{key}" in values.nulls and key != "trainer"}
    options |= {key: name_list(request, f"pslib.{key}") for key in _NAME_LISTS}
    options |= {"device_worker": worker, "dump_converter": Setting(""), "worker_places": Setting([0])}
    options |= {
        "mpi_rank": derived(request.rank, "the rank"),
        "mpi_size": derived(request.cluster.trainers, "the cluster"),
    }
    for section in ("adjust_ins_weight", "copy_table"):
        prefix = f"pslib.{section}."
        given = {
            key.removeprefix(prefix): s.value for key, s in values.settings.items() if key.startswith(prefix)
        }
        options[section] = Setting(given, "written" if given else "default", values.where(prefix[:-1]))
    for key in opt_info.PSLIB_IGNORED:
        setting = values.settings.get(f"pslib.{key}")
        if setting and request.as_written:
            options[key] = setting
        elif setting and key != "dump_slot":
            request.say(
                rules.KEY_DROPPED,
                setting.at,
                f"Paddle never reads `{key}` from a strategy.",
                "Use `--as-written`.",
            )
    if options["use_ps_gpu"].value and request.target == "2.6":
        message = "With `use_ps_gpu`, Paddle 2.6 stops in `minimize` with an AttributeError."
        request.say(
            rules.GENERATOR_CRASH, options["use_ps_gpu"].at, message, "Use the one-PS dialect's gpubox mode."
        )
    if rate := values.settings.get(f"{OPTIMIZER}.learning_rate"):
        message = "In the PSLib dialect the optimizer and its learning rate reach no table."
        request.say(
            rules.KEY_DROPPED,
            rate.at,
            message,
            "Write `dense_learning_rate` and `sparse_learning_rate` under `pslib`.",
        )
    return options


def _program_config(layout: ProgramTables) -> dict[str, Any]:
    sparse, dense = [use.id for use in layout.sparse], [group.id for group in layout.dense]
    config: dict[str, Any] = {
        "pull_sparse": sparse,
        "push_sparse": sparse,
        "pull_dense": dense,
        "push_dense": dense,
    }
    if tags := {group.tag: group.id for group in layout.dense if group.tag is not None}:
        config["cond2denseid"] = tags
    return config


def _first_table_flags(request: PlanRequest, first: Accessor | None, tables: list[PlannedTable]) -> Fields:
    """The first table's accessor decides `dump_slot` and `no_cvm` for all of them."""
    values = request.strategy.values
    at = tables[0].fields.get("accessor.accessor_class", Setting(None)).at
    flags = {"dump_slot": derived(bool(first and first.pushes_slot), "the first table's accessor", at)}
    if first and not first.counters:
        flags["no_cvm"] = derived(True, "the first table's accessor", at)
    for key, decided in list(flags.items()):
        asked = values.settings.get(f"pslib.{key}")
        if asked and request.as_written:
            flags[key] = asked
        elif asked and asked.value != decided.value:
            message = (
                f"Paddle sets `{key}` to {str(decided.value).lower()}, as the first table's accessor needs."
            )
            request.say(rules.KEY_DROPPED, asked.at, message, "Remove it.")
    return flags


FLEET_FILE = "pslib.fleet_desc_file"


def _read_fleet_file(request: PlanRequest) -> Message:
    """None where the strategy names no file."""
    setting = request.strategy.values.get(FLEET_FILE)
    if setting.value is None:
        return None
    path = request.strategy.folder / setting.value
    data = read_bytes(path, limit=DESCRIPTOR_BYTES)
    base, unknown, _ = parse_text(decoded(data, path), new_message("pslib"), file=str(path), merge=True)
    if mark := editor_mark(data):
        request.add(refused_mark(mark, str(path)))
    if unknown:
        raise InputError(*(field.finding(SYNTAX, str(path)) for field in unknown))
    programs, given = len(request.model.programs), len(base.trainer_param)
    if given not in (1, programs):
        message = (
            f"Paddle refuses a file with {given} `trainer_param` blocks for {counted(programs, 'program')}."
        )
        request.refuse(rules.REFUSED_FLEET_FILE, setting.at, message, "Give it one; an empty one will do.")
        request.stop_if_refused()
    if not base.server_param.downpour_server_param.HasField("service_param"):
        message = (
            "The file has no `service_param`, so the descriptor gets none and runs on the schema's defaults."
        )
        request.say(rules.KEY_DROPPED, setting.at, message, severity="note")
    return base


def _worker_of(request: PlanRequest, layout: ProgramTables, index: int, base: Message) -> Message:
    """The tables of one program, as the TrainerDesc will list them."""
    worker = new_message("pslib", "DownpourTrainerParameter")
    written = base.trainer_param[min(index, len(base.trainer_param) - 1)] if base else None
    if written:
        worker.CopyFrom(written)
    at = request.strategy.values.where(FLEET_FILE)

    def refuse(message: str) -> None:
        request.refuse(rules.REFUSED_FLEET_FILE, at, message, "Remove the table from its `trainer_param`.")

    for use in layout.sparse:
        keys = [slot.ids for slot in use.slots]
        for old in (
            [table for table in worker.sparse_table if table.table_id == use.id][:1] if written else ()
        ):
            if missing := [key for key in keys if key not in old.slot_key]:
                refuse(
                    f"Paddle refuses the file's sparse table {use.id}: it lacks the slots {listed(missing)}."
                )
            worker.sparse_table.remove(old)
        outputs = [slot.output for slot in use.slots]
        worker.sparse_table.add(
            table_id=use.id, slot_key=keys, slot_value=outputs, slot_gradient=use.gradients
        )
    for group in layout.dense:
        names = [parameter.name for parameter in group.parameters]
        old = next((table for table in worker.dense_table if table.table_id == group.id), None)
        if old is None:
            table = worker.dense_table.add(table_id=group.id, dense_variable_name=names)
            table.dense_gradient_variable_name.extend(group.gradients)
        elif (sorted(old.dense_variable_name), sorted(old.dense_gradient_variable_name)) != (
            names,
            list(group.gradients),
        ):
            refuse(
                f"Paddle refuses the file's dense table {group.id}: it must list the program's "
                "variables and gradients."
            )
    if not worker.skip_op:
        worker.skip_op.extend(SKIPPED_OPS)
    if written and (written.sparse_table or written.dense_table) and written != worker:
        message = (
            "The file's `trainer_param` is written out as it is, but the TrainerDesc uses the "
            "program's tables."
        )
        request.say(rules.KEY_DROPPED, at, message, "Leave the tables out of its `trainer_param`.")
    return worker
