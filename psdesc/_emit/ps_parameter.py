"""The `PSParameter` of either dialect."""

from psdesc._descriptors.tables import SERVER_TABLES
from psdesc._emit.fields import Origins, apply_fields, origins_of
from psdesc._plan.plan import Plan
from psdesc._schema.messages import Message, new_message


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
