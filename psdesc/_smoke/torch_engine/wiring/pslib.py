"""A Downpour worker pulls and pushes by itself, by the names that its TrainerDesc lists."""

from collections.abc import Iterable, Iterator

from psdesc._base.errors import cannot_run
from psdesc._base.findings import Location
from psdesc._base.suggest import suggest
from psdesc._catalog.accessors import COUNTER_COLUMNS, downpour_emb_dim
from psdesc._catalog.ops import GRADIENT_SUFFIX, PULL_SPARSE_OPS
from psdesc._catalog.pslib_defaults import LABEL
from psdesc._descriptors.document import Document, Node
from psdesc._descriptors.job import Descriptors
from psdesc._descriptors.tables import Table
from psdesc._program.model import Lookup, Model, Program
from psdesc._program.pslib_layout import pslib_sparse_ids
from psdesc._schema.messages import new_message
from psdesc._smoke.processes.roles import RoleError
from psdesc._smoke.torch_engine.tables.base import DOUBLE_TABLE
from psdesc._smoke.torch_engine.wiring import base
from psdesc._smoke.torch_engine.wiring.base import DenseUse, SparseUse, Wiring

TAG = "cond_tag"
_GENERATE_AGAIN = "Generate the descriptors again from this program."


def pslib_wiring(descriptors: Descriptors, model: Model, index: int) -> Wiring:
    program = model.programs[index]
    trainer = base.trainer_of(descriptors, index) or _implied_trainer(descriptors, program, index)
    config, block = base.program_config(trainer), base.skip_ops_of(trainer)
    tables = {table.id: table for table in descriptors.tables}
    names = [name for name in pslib_sparse_ids(model) if name in program.lookups_by_table]
    wiring = Wiring(
        homes=_homes(descriptors, trainer, model),
        sparse={name: _sparse_use(trainer, program, name, tables) for name in names},
        skip_ops=list(block.message.skip_ops),
        scale_datanorm=trainer.message.scale_datanorm,
        tags={entry.key: entry.value for entry in config.message.partial_pushdense_condtable_map},
    )
    wiring.assumptions += _not_imitated(trainer, tables.values())
    if wiring.tags:
        _require_integers(program, TAG, config.at("partial_pushdense_condtable_map", 0))
    by_op = any(lookup.op.type in PULL_SPARSE_OPS for lookup in program.lookups)
    if by_op:
        wiring.withheld = base.skipping(block, "push_dense")
    elif not _pushes_by_itself(trainer):
        wiring.withheld = (
            f"`{trainer.message.device_worker_name}` leaves that to operators that are not there"
        )
    elif not trainer.message.downpour_param.push_dense:
        wiring.withheld = "`push_dense` is false"
    if not wiring.withheld:
        wiring.pushes = wiring.homes if by_op else _pushes(trainer, model)
    base.withhold_if_idle(wiring, trainer, model, index)
    base.wire_pulls(wiring, trainer, model, reports_pushes=not wiring.withheld)
    return wiring


def _not_imitated(trainer: Node, tables: Iterable[Table]) -> Iterator[str]:
    if trainer.message.copy_table_config.need_copy:
        yield "`copy_table_config` was not carried out."
    if trainer.message.adjust_ins_weight_config.need_adjust:
        yield "`adjust_ins_weight_config` was not carried out: the samples kept their weights."
    for table in tables:
        if table.table_class == DOUBLE_TABLE:
            yield f"The `{DOUBLE_TABLE}` with id {table.id} ran in float32."


def _pushes_by_itself(trainer: Node) -> bool:
    return trainer.message.device_worker_name in ("DownpourWorker", base.OPT)


def _homes(descriptors: Descriptors, trainer: Node, model: Model) -> list[DenseUse]:
    """`init_worker` fills the tables from the lists in the fleet's `trainer_param`."""
    assert descriptors.fleet
    listed = {
        t.message.table_id: (t, "dense_value_name") for t in trainer.children("downpour_param.dense_table")
    }
    for parameter in descriptors.fleet.root.children("trainer_param"):
        listed |= {t.message.table_id: (t, "dense_variable_name") for t in parameter.children("dense_table")}
    config, known = base.program_config(trainer).message, base.persistables(model)
    used = {*config.pull_dense_table_id, *config.push_dense_table_id}
    homes = (
        base.listed_variables(table, field, getattr(table.message, field), known)
        for table_id, (table, field) in sorted(listed.items())
        if table_id in used
    )
    return [home for home in homes if home.names]


def _pushes(trainer: Node, model: Model) -> list[DenseUse]:
    pushed, pushes = base.program_config(trainer).message.push_dense_table_id, []
    known = base.persistables(model) - set(pslib_sparse_ids(model))
    for table in trainer.children("downpour_param.dense_table"):
        gradients = table.message.dense_grad_name
        if table.message.table_id in pushed and gradients:
            # A later loss's gradient of a shared variable is named `grad/grad/...`.
            names = [name.removesuffix(GRADIENT_SUFFIX).rpartition("grad/")[2] for name in gradients]
            pushes.append(base.listed_variables(table, "dense_grad_name", names, known))
    return pushes


def _require_integers(program: Program, name: str, at: Location) -> None:
    var = program.variables.get(name)
    if var is None or var.dtype != "int64":
        problem = f"it is {var.dtype}" if var else "the program has no such variable"
        raise RoleError(
            f"it reads `{name}` as int64, and {problem}", at, fix=f"Feed an int64 named `{name}`."
        )


def _sparse_use(trainer: Node, program: Program, name: str, tables: dict[int, Table]) -> SparseUse:
    lookups = program.lookups_by_table[name]
    listed = trainer.children("downpour_param.sparse_table")
    node = next((t for t in listed if lookups[0].output in t.message.sparse_value_name), None)
    if node is None:
        cause = f"no `sparse_table` lists `{lookups[0].output}`, so nothing looks up the rows of `{name}`"
        raise RoleError(cause, trainer.at("downpour_param.sparse_table"), fix=_GENERATE_AGAIN)
    table = tables.get(node.message.table_id)
    if lookups[0].op.type in PULL_SPARSE_OPS:
        return _use_by_op(trainer, node, program, name, table)
    desc, listing, config = trainer.message, node.message, base.program_config(trainer)
    if not _pushes_by_itself(trainer):
        cause = f"`{desc.device_worker_name}` does not pull the rows of `{name}`, and no operator does"
        raise RoleError(cause, trainer.at("device_worker_name"), fix="Use `DownpourWorker`.")
    if listing.table_id not in config.message.pull_sparse_table_id:
        cause = f"nothing pulls sparse table {listing.table_id}, whose rows the loss needs"
        raise RoleError(cause, config.at("pull_sparse_table_id"), fix=f"List {listing.table_id} here.")
    _check_widths(trainer, node, program.variables[name].shape[-1], table)
    use = SparseUse(
        table_id=listing.table_id,
        slots=_slots(node, lookups, numbered=desc.dump_slot),
        at=node.at(),
        sends_slot=desc.dump_slot,
        sends_counts=not desc.no_cvm,
        skips_id_zero=True,
        scaled=desc.scale_sparse_gradient_with_batch_size,
    )
    if not desc.no_cvm:
        _require_integers(program, listing.label_var_name, node.at("label_var_name"))
        if desc.use_cvm:
            use.counters, use.counts_by_gradient = COUNTER_COLUMNS, True
        else:
            use.dropped, use.click = COUNTER_COLUMNS, listing.label_var_name
    if not desc.downpour_param.push_sparse:
        use.withheld = "`push_sparse` is false"
    elif listing.table_id not in config.message.push_sparse_table_id:
        use.withheld = "`push_sparse_table_id` does not list it"
    elif not use.slots:
        use.withheld = "it has no `sparse_grad_name`"
    return use


def _check_widths(trainer: Node, node: Node, width: int, table: Table | None) -> None:
    desc, listing = trainer.message, node.message
    key = str(listing.table_id)
    if (
        table
        and table.accessor
        and (pulled := table.accessor.pull_width(table.embedx_dim)) != listing.fea_dim
    ):
        cause = f"it reads {listing.fea_dim} floats a key from {table.label}, whose rows have {pulled}"
        raise RoleError(cause, node.at("fea_dim"), table=key, fix="Make `fea_dim` and `embedx_dim` agree.")
    handed = downpour_emb_dim(listing.fea_dim, use_cvm=desc.use_cvm, no_cvm=desc.no_cvm)
    if not listing.emb_dim == handed == width:
        cause = (
            f"the program reads {width} floats a key from table {key}, `emb_dim` is {listing.emb_dim}, and "
            f"`use_cvm` and `no_cvm` leave {handed} of the pulled {listing.fea_dim}"
        )
        raise RoleError(cause, node.at("emb_dim"), table=key, fix="Set `use_cvm` and `embedx_dim` to fit.")


def _slots(node: Node, lookups: list[Lookup], *, numbered: bool) -> dict[str, float]:
    """Keys, values and gradients pair up by position."""
    listing, slots = node.message, {}
    ids_of = {lookup.output: lookup.ids for lookup in lookups}
    if missing := [output for output in ids_of if output not in listing.sparse_value_name]:
        cause = f"nothing writes the rows of `{ids_of[missing[0]]}` to `{missing[0]}`"
        raise RoleError(cause, node.at("sparse_value_name", 0), fix=_GENERATE_AGAIN)
    for position, output in enumerate(listing.sparse_value_name):
        if output not in ids_of:
            cause = f"`{output}` is not the output of a lookup in this table"
            raise RoleError(cause, node.at("sparse_value_name", position), fix=suggest(output, ids_of))
        ids, gradient = ids_of[output], output + GRADIENT_SUFFIX
        if listing.sparse_key_name[position : position + 1] != [ids]:
            cause = f"it fills `{output}` with the rows of other ids than `{ids}`"
            raise RoleError(cause, node.at("sparse_key_name", position), fix=f"Put `{ids}` at this place.")
        if position >= len(listing.sparse_grad_name):
            continue
        if listing.sparse_grad_name[position] != gradient:
            cause = f"it pushes `{listing.sparse_grad_name[position]}` for the ids of `{ids}`"
            raise RoleError(
                cause, node.at("sparse_grad_name", position), fix=f"Put `{gradient}` at this place."
            )
        if numbered and not ids.isdecimal():
            cause = f"`dump_slot` makes it parse the slot's name `{ids}` as a number"
            raise RoleError(cause, node.at("sparse_key_name", position), fix="Name the slots by number.")
        slots[output] = float(ids) if numbered else 0.0
    return slots


def _use_by_op(trainer: Node, node: Node, program: Program, name: str, table: Table | None) -> SparseUse:
    """A `pull_sparse` op hands over whole rows, and its `push_sparse` op lays them out for the accessor."""
    lookups = program.lookups_by_table[name]
    op, block = lookups[0].op, base.skip_ops_of(trainer)
    base.require_op(block, op.type)
    accessor = table.accessor if table else None
    label = op.attrs.get("CtrLabelName") or None
    return SparseUse(
        table_id=node.message.table_id,
        slots={lookup.output: float(lookup.ids) if lookup.ids.isdecimal() else 0.0 for lookup in lookups},
        at=node.at(),
        counters=accessor.counters if accessor else 0,
        hides_counters=not base.has_cvm(program),
        counts_by_gradient=bool(accessor and accessor.counters and not label),
        sends_slot=bool(accessor and accessor.pushes_slot),
        sends_counts=bool(accessor and accessor.has_embed_w),
        click=label,
        scaled=op.attrs.get("ScaleSparseGrad", True),
        withheld=base.skipping(block, op.type.replace("pull", "push")),
    )


def _implied_trainer(descriptors: Descriptors, program: Program, index: int) -> Node:
    """The TrainerDesc that fits a fleet descriptor's `trainer_param` and the program."""
    assert descriptors.fleet
    parameters = descriptors.fleet.message.trainer_param
    if index >= len(parameters):
        message = f"There is neither a TrainerDesc nor a `trainer_param` for program {index}."
        raise cannot_run(message, Location(descriptors.fleet.file), fix="Put trainer.prototxt beside it.")
    desc = new_message("trainer")
    desc.class_name, desc.device_worker_name = base.DISTRIBUTED, "DownpourWorker"
    desc.thread_num = desc.pull_dense_param.device_num = 1
    config, tables = desc.downpour_param.program_config.add(), {t.id: t for t in descriptors.tables}
    for listed in parameters[index].sparse_table:
        table = tables.get(listed.table_id)
        if table is None or table.accessor is None:
            raise RoleError(
                f"there is no sparse table {listed.table_id}", descriptors.fleet.locate("trainer_param")
            )
        outputs = (program.variables[name] for name in listed.slot_value if name in program.variables)
        width = next((var.shape[-1] for var in outputs if var.shape), table.fea_dim)
        desc.no_cvm, desc.dump_slot = not table.accessor.counters, table.accessor.pushes_slot
        desc.use_cvm = width == table.fea_dim and not desc.no_cvm
        desc.downpour_param.sparse_table.add(
            table_id=table.id,
            sparse_key_name=listed.slot_key,
            sparse_value_name=listed.slot_value,
            sparse_grad_name=listed.slot_gradient,
            fea_dim=table.fea_dim,
            emb_dim=width,
            label_var_name=LABEL,
        )
        config.pull_sparse_table_id.append(table.id)
        config.push_sparse_table_id.append(table.id)
    for listed in (listed for listed in parameters[index].dense_table if listed.table_id >= 0):
        names = {"table_id": listed.table_id, "dense_value_name": listed.dense_variable_name}
        desc.pull_dense_param.dense_table.add(**names)
        desc.downpour_param.dense_table.add(**names, dense_grad_name=listed.dense_gradient_variable_name)
        config.pull_dense_table_id.append(listed.table_id)
        config.push_dense_table_id.append(listed.table_id)
    at = descriptors.fleet.locate(f"trainer_param[{index}]")
    return Document(role="trainer", file=descriptors.fleet.file, message=desc, container=at).root
