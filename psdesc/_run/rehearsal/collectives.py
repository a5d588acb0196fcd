"""The calls that all trainers must make together, and what gloo, on or off, makes of them."""

from collections import Counter
from collections.abc import Iterator

from psdesc._core.findings import Finding
from psdesc._core.wording import listed, sentence
from psdesc._run.rehearsal import rules
from psdesc._run.rehearsal.launch import GLOO_CALLS, Event, Launch

_BY_THE_FIRST_TRAINER = ("save_", "load_model", "load_inference", "load_one", "shrink")
"""How the names start of the calls whose work trainer 0 does, between two barriers."""
_TURN_GLOO_ON = "Launch with `--trainer_num` in place of `--worker_num`, or set `PADDLE_WITH_GLOO=1`."


def _is_collective(name: str) -> bool:
    return name in (*GLOO_CALLS, "init_worker") or name.startswith(_BY_THE_FIRST_TRAINER)


def _calls(launch: Launch, role: str) -> list[Event]:
    return [call for call in launch.all("call", role) if _is_collective(call["name"])]


def _unmatched(launch: Launch, role: str, other: str) -> Event | None:
    """The first call of `role` that `other` makes less often. They may make it in different branches."""
    own, others = _calls(launch, role), _calls(launch, other)
    names = Counter(call["name"] for call in own) - Counter(call["name"] for call in others)
    lines = Counter(str(call["at"]) for call in own) - Counter(str(call["at"]) for call in others)
    return next((call for call in own if call["name"] in names and str(call["at"]) in lines), None)


def _has_left(launch: Launch, role: str) -> bool:
    """Whether its script got to its end."""
    return bool(launch.first("exit", role)) and not launch.fatal_error(role)


def _is_caught(launch: Launch, role: str) -> bool:
    """Whether it waits in a collective call, or gloo raised in one."""
    raised = [error["call"] for error in launch.all("error", role) if "gloo" in error["cause"].lower()]
    call = launch.open_call(role)
    return any(name and _is_collective(name) for name in (*raised, call and call["name"]))


def call_of_only_some(launch: Launch) -> Finding | None:
    """Of a launch that failed or stalled, if that is why."""
    caught = [role for role in launch.trainers if _is_caught(launch, role)]
    left = [role for role in launch.trainers if _has_left(launch, role) and role not in caught]
    if len(caught) + len(left) < len(launch.trainers) or not launch.first("call", name="fleet.init"):
        return None
    for role in caught:
        for other in left or caught:
            if call := _unmatched(launch, role, other):
                outcome = "waits for ever" if launch.open_call(role) else "dies of gloo's error"
                message = (
                    f"{sentence(role)} calls `{call['name']}` here, and {other} does not. The call waits "
                    f"for every trainer, so {role} {outcome}."
                )
                if not launch.input.has_launcher and not launch.first("sets_gloo"):
                    message += " Only under the old launcher's `--worker_num`, with gloo off, does it go on."
                return rules.COLLECTIVE.finding(message, launch.place(call["at"]), fix=_call_it_on_all(call))
    return None


def _call_it_on_all(call: Event) -> str:
    fix = f"Call `{call['name']}` on every trainer, and as often on each."
    if call["name"].startswith(_BY_THE_FIRST_TRAINER):
        fix += " Paddle itself lets only the first one do the work."
    return fix


def gloo_findings(launch: Launch) -> Iterator[Finding]:
    """What gloo's being off does to a launch that ended well, and what the other launcher would change."""
    joined = launch.first("call", name="init_worker")
    if not joined or len(launch.trainers) == 1:
        return
    if not joined["gloo"]:
        yield from _without_gloo(launch)
    elif not launch.input.has_launcher and not launch.first("sets_gloo"):
        calls = [call for call in launch.all("call") if call["name"] in (*GLOO_CALLS, "global_shuffle")]
        if calls:
            names = dict.fromkeys(call["name"] for call in calls)
            message = (
                f"Gloo was on, as under `--trainer_num`. The old launcher's `--worker_num` leaves it off, "
                f"and the trainers then do not meet in {listed(names)}."
            )
            fix = "Give `rehearse` your whole `fleetrun` line."
            yield rules.LAUNCHER.finding(message, launch.place(calls[0]["at"]), fix=fix)


def _without_gloo(launch: Launch) -> Iterator[Finding]:
    first, *others = launch.trainers
    if shuffle := launch.first("call", name="global_shuffle"):
        message = "With gloo off, `global_shuffle` loses the examples that are meant for another trainer."
        yield rules.COLLECTIVE.finding(message, launch.place(shuffle["at"]), fix=_TURN_GLOO_ON)
    for role, other in [*((each, first) for each in others), *((first, each) for each in others)]:
        if not (call := _unmatched(launch, role, other)):
            continue
        alone = f"{sentence(role)} calls `{call['name']}` here, and {other} does not."
        at, fix = launch.place(call["at"]), _call_it_on_all(call)
        if role != first and call["name"].startswith(_BY_THE_FIRST_TRAINER):
            yield rules.COLLECTIVE.finding(f"{alone} So it does nothing, without an error.", at, fix=fix)
        else:
            message = f"{alone} That works only with gloo off: under `--trainer_num` it fails."
            yield rules.LAUNCHER.finding(message, at, fix=fix)
        return
