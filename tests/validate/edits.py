"""Descriptor folders made by editing a recorded job.

An edit maps a dotted path to a value: None removes the field, a list replaces a repeated one, and a dict
edits a block. `tableN` stands for the Nth server table, and `service` for `service_param`.
"""

import re

from google.protobuf import text_format

from psdesc._core.schema.messages import new_message

SCHEMAS = {"worker": "one_ps", "server": "one_ps", "fleet": "pslib", "trainer": "trainer"}
_SERVER = "server_param.downpour_server_param"


def edit(message, changes):
    for path, value in changes.items():
        path = re.sub(r"^table(\d+)\b", rf"{_SERVER}.downpour_table_param.\1", path)
        *steps, last = re.sub(r"^service\b", f"{_SERVER}.service_param", path).split(".")
        parent = message
        for step in steps:
            parent = parent[int(step)] if step.isdecimal() else getattr(parent, step)
        _assign(parent, last, value)


def _assign(parent, name, value):
    if name.isdecimal() and value is None:
        del parent[int(name)]
    elif name.isdecimal() and isinstance(value, dict):
        edit(parent[int(name)], value)
    elif name.isdecimal():
        parent[int(name)] = value
    elif value is None:
        parent.ClearField(name)
    elif isinstance(value, dict):
        edit(getattr(parent, name), value)
    elif isinstance(value, list):
        parent.ClearField(name)
        for item in value:
            if isinstance(item, dict):
                edit(getattr(parent, name).add(), item)
            else:
                getattr(parent, name).append(item)
    else:
        setattr(parent, name, value)


def write_edited(source, target, edits, only="*.prototxt"):
    """`edits` is by role; `both` goes to the worker and the server, and `fleet` to `fleet_desc` too."""
    target.mkdir(parents=True, exist_ok=True)
    for file in source.glob(only):
        role = file.name.split(".")[0]
        message = text_format.Parse(file.read_text(), new_message(SCHEMAS[role]))
        if role == "trainer" and message.fleet_desc:
            fleet = text_format.Parse(message.fleet_desc, new_message("pslib"))
            edit(fleet, edits.get("fleet", {}))
            message.fleet_desc = text_format.MessageToString(fleet)
        if role in ("worker", "server"):
            edit(message, edits.get("both", {}))
        if role == "worker":
            copies = message.worker_param.downpour_worker_param.downpour_table_param
            del copies[:]
            copies.extend(message.server_param.downpour_server_param.downpour_table_param)
        edit(message, edits.get(role, {}))
        (target / file.name).write_text(text_format.MessageToString(message))
    return target
