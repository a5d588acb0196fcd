"""The `PSParameter` of either dialect, from its planned values."""

from psdesc._base.errors import InputError
from psdesc._base.findings import Location
from psdesc._base.rules import WRONG_VALUE
from psdesc._descriptors.tables import SERVER_TABLES
from psdesc._plan.plan import Fields, Plan
from psdesc._schema.messages import Message, new_message

Origins = dict[str, Location]
"""By field path within one document; the empty path stands for all the rest."""


def apply_fields(message: Message, fields: Fields, at: Location) -> None:
    """A path that ends in an index only makes that entry exist."""
    blocks = {"": message}
    for path, setting in fields.items():
        parent, _, name = path.rpartition(".")
        if name.endswith("]"):
            _block(blocks, path)
            continue
        block = blocks[parent] if parent in blocks else _block(blocks, parent)
        try:
            if isinstance(setting.value, list | tuple):
                if setting.value:
                    getattr(block, name).extend(setting.value)
            else:
                setattr(block, name, setting.value)
        except ValueError:
            shown = f" {setting.value:,}" if isinstance(setting.value, int) else ""
            finding = WRONG_VALUE.finding(
                f"`{path}` cannot hold the value{shown}.", setting.at if setting.at.file else at
            )
            raise InputError(finding) from None


def _block(blocks: dict[str, Message], path: str) -> Message:
    if path not in blocks:
        parent, _, step = path.rpartition(".")
        name, indexed, _ = step.partition("[")
        field = getattr(_block(blocks, parent), name)
        blocks[path] = field.add() if indexed else field
    return blocks[path]


def origins_of(fields: Fields, prefix: str = "") -> Origins:
    return {prefix + path: setting.at for path, setting in fields.items() if setting.at.file}


def server_parameter(plan: Plan) -> tuple[Message, Origins]:
    """One-PS's server descriptor, or PSLib's fleet descriptor."""
    message = new_message(plan.dialect)
    if plan.base:
        message.CopyFrom(plan.base)
    elif plan.dialect == "pslib":
        message.trainer_param.extend(trainer.worker for trainer in plan.trainers)
    tables = message.server_param.downpour_server_param.downpour_table_param
    positions = {table.table_id: index for index, table in reversed(list(enumerate(tables)))}
    origins = {"": plan.at, **origins_of(plan.shared)}
    if plan.base:
        origins["server_param"] = origins["trainer_param"] = plan.request.strategy.values.where(
            "pslib.fleet_desc_file"
        )
    for table in plan.tables:
        index = positions.get(table.id, len(tables))
        apply_fields(tables[index] if table.id in positions else tables.add(), table.fields, table.at)
        origins[f"{SERVER_TABLES}[{index}]"] = table.at
        origins |= origins_of(table.fields, f"{SERVER_TABLES}[{index}].")
    apply_fields(message, plan.shared, plan.at)
    return message, origins


def worker_parameter(server: Message) -> Message:
    """One-PS's worker descriptor: the server's of the same rank, with its tables once more."""
    message = new_message("one_ps")
    message.CopyFrom(server)
    tables = server.server_param.downpour_server_param.downpour_table_param
    message.worker_param.downpour_worker_param.downpour_table_param.extend(tables)
    return message
