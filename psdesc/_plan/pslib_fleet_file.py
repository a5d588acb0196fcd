"""`fleet_desc_file`, and each program's `trainer_param`, which starts from the file's."""

from psdesc._base.errors import InputError
from psdesc._base.files import read_text
from psdesc._base.findings import Location
from psdesc._base.limits import DESCRIPTOR_BYTES
from psdesc._base.rules import SYNTAX
from psdesc._base.wording import counted, listed, suggest
from psdesc._catalog.pslib_defaults import SKIPPED_OPS
from psdesc._plan import rules
from psdesc._plan.plan import Request
from psdesc._program.tables import ProgramTables
from psdesc._schema.messages import Message, new_message
from psdesc._schema.parser import parse_text

FLEET_FILE = "pslib.fleet_desc_file"


def read_fleet_file(request: Request) -> Message:
    """None where the strategy names no file."""
    setting = request.strategy.values.get(FLEET_FILE)
    if setting.value is None:
        return None
    path = request.strategy.folder / setting.value
    base, unknown, _ = parse_text(
        read_text(path, limit=DESCRIPTOR_BYTES), new_message("pslib"), file=str(path), merge=True
    )
    if unknown:
        names = [field.path.rpartition(".")[2] for field in unknown]
        raise InputError(
            *(
                SYNTAX.finding(
                    f"There is no field `{name}` here.",
                    Location(str(path), f.line, f.path),
                    fix=suggest(name, f.known),
                )
                for name, f in zip(names, unknown, strict=True)
            )
        )
    programs, given = len(request.model.programs), len(base.trainer_param)
    if given not in (1, programs):
        message = (
            f"Paddle refuses a file with {given} `trainer_param` blocks for {counted(programs, 'program')}."
        )
        request.remarks.refuse(
            rules.REFUSED_FLEET_FILE, setting.at, message, "Give it one; an empty one will do."
        )
        request.remarks.stop_if_refused()
    if not base.server_param.downpour_server_param.HasField("service_param"):
        message = (
            "The file has no `service_param`, so the descriptor gets none and runs on the schema's defaults."
        )
        request.remarks.say(rules.KEY_DROPPED, setting.at, message, severity="note")
    return base


def worker_of(request: Request, layout: ProgramTables, index: int, base: Message) -> Message:
    """The tables of one program, as the TrainerDesc will list them."""
    worker = new_message("pslib", "DownpourTrainerParameter")
    written = base.trainer_param[min(index, len(base.trainer_param) - 1)] if base else None
    if written:
        worker.CopyFrom(written)
    at = request.strategy.values.where(FLEET_FILE)

    def refuse(message: str) -> None:
        request.remarks.refuse(
            rules.REFUSED_FLEET_FILE, at, message, "Remove the table from its `trainer_param`."
        )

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
        request.remarks.say(rules.KEY_DROPPED, at, message, "Leave the tables out of its `trainer_param`.")
    return worker
