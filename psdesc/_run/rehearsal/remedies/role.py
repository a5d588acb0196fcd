"""A script that does not keep to the role and the cluster that it was started with."""

import re
from pathlib import Path

from psdesc._core.files import text_if_any
from psdesc._core.findings import Finding, Location
from psdesc._core.wording import counted
from psdesc._run.rehearsal.launch import Event, Launch
from psdesc._run.rehearsal.remedies.rules import ROLE

_VARIABLES = "TRAINING_ROLE|PADDLE_TRAINER_ID|PADDLE_TRAINERS_NUM|PADDLE_PSERVERS_IP_PORT_LIST|PADDLE_PORT"
_SETS = re.compile(rf"""^[^#]*?\b({_VARIABLES})(?:["']\] *=(?!=)|=|["']:)""")


def overridden_role(launch: Launch) -> Finding | None:
    """None if every script took the role and the cluster that it was given."""
    events = [event for role in launch.roles if (event := launch.first("role", role))]
    for event in events:
        if event["collective"]:
            message = "The script asks for collective training, in which no process is a server."
            return ROLE.finding(message, launch.place(event["at"]), fix="Remove `is_collective=True`.")
        if event["taken"] != event["role"]:
            message = (
                f"The script overrides its role: started as {event['role']}, it acts as {event['taken']}."
            )
            return _finding(launch, event, message)
    for event in events:
        if (event["servers"], event["trainers"]) != (len(launch.servers), len(launch.trainers)):
            cluster = f"{counted(event['servers'], 'server')} and {counted(event['trainers'], 'trainer')}"
            message = f"The script overrides its cluster: it counts on {cluster}, which were not started."
            return _finding(launch, event, message)
    return None


def _finding(launch: Launch, event: Event, message: str) -> Finding:
    at = launch.place(event["at"])
    if event["by_hand"]:
        fix = "Call `fleet.init()` without the `UserDefinedRoleMaker`: it then reads what the launcher sets."
        return ROLE.finding(message, at, fix=fix)
    if setting := _line_that_sets(launch, event):
        at, variable = setting
        fix = f"Do not set `{variable}`, nor the other variables of the role: the launcher sets them."
        return ROLE.finding(message, at, fix=fix)
    fix = "Have the script and its wrapper leave `TRAINING_ROLE` and the `PADDLE_` variables as they are."
    return ROLE.finding(message, at, fix=fix)


def _line_that_sets(launch: Launch, event: Event) -> tuple[Location, str] | None:
    scripts = [start["argv"][0] for start in launch.all("start", event["role"]) if start["argv"]]
    for name in (*(event["at"] or ())[:1], *scripts, *launch.input.command):
        lines = text_if_any(launch.seen(str(Path(launch.input.cwd, name)))).splitlines()
        for number, line in enumerate(lines, 1):
            if found := _SETS.match(line):
                return launch.place((name, number)), found[1]
    return None
