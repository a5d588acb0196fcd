"""What PSLib's generator makes of the model itself, and the flags that it decides for the user."""

from psdesc._base.settings import Setting
from psdesc._catalog.accessors import Accessor
from psdesc._catalog.ops import GRADIENT_SUFFIX, PULL_SPARSE_OPS
from psdesc._plan import rules
from psdesc._plan.model_quirks import note_dense_embedding
from psdesc._plan.plan import Fields, Request, TablePlan, derived
from psdesc._plan.remarks import TABLES
from psdesc._program.model import Program
from psdesc._program.tables import ProgramTables, TableGroup


def check_model(request: Request, layouts: list[ProgramTables]) -> None:
    last = {use.id for use in layouts[-1].sparse}
    for program, layout in zip(request.model.programs, layouts, strict=True):
        sparse = {use.name for use in layout.sparse}
        for table, lookups in program.lookups_by_table.items():
            if table not in sparse and lookups[0].op.attrs.get("is_distributed"):
                note_dense_embedding(request, program, lookups[0])
        for use in layout.sparse:
            name = use.name
            _check_slots(request, program, use)
            if use.id not in last:
                message = f"The last program does not use `{name}`, so Paddle stops with a KeyError."
                fix = "Put a program that uses every table last."
                request.remarks.say(
                    rules.GENERATOR_CRASH, program.source(name), message, fix, table=str(use.id)
                )


def _check_slots(request: Request, program: Program, use: TableGroup) -> None:
    name, pushed = use.name, set(use.gradients)
    later = [program.reached_by(loss) for loss in program.losses[1:]]
    for slot in use.slots:
        if slot.output + GRADIENT_SUFFIX not in pushed and any(
            {slot.output, name} <= reached for reached in later
        ):
            message = (
                f"Only a later loss reads the slot `{slot.ids}`, so its rows of `{name}` are never trained."
            )
            fix = "Add the losses up into one."
            request.remarks.say(
                rules.SLOT_NEVER_PUSHED, program.source(slot.op), message, fix, table=str(use.id)
            )
    if use.parameters[0].stop_gradient:
        message = f"`{name}` is frozen, but it is still listed for push; without gradients nothing is sent."
        request.remarks.say(rules.PARAMETER_OPTION_LOST, program.source(name), message, severity="note")
    op, section = use.slots[0].op, request.strategy.tables.get(name)
    chosen = section.get("sparse_accessor_class") if section else Setting(None)
    if op.type in PULL_SPARSE_OPS and chosen.value not in (None, op.attrs.get("AccessorClass")):
        message = (
            f"{chosen.value} reaches the pull ops of {TABLES}, but its push ops keep "
            f"{op.attrs.get('AccessorClass')}."
        )
        request.remarks.say(
            rules.KEY_DROPPED, chosen.at, message, "Leave the accessor at its default.", table=name
        )


def first_table_flags(request: Request, first: Accessor | None, tables: list[TablePlan]) -> Fields:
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
            request.remarks.say(rules.KEY_DROPPED, asked.at, message, "Remove it.")
    return flags
