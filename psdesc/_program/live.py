"""Paddle's own `Program` objects. Whoever holds one has imported Paddle, so this module never does."""

import sys
from collections.abc import Sequence
from typing import Any

from psdesc._base.errors import cannot_run
from psdesc._base.files import unreadable
from psdesc._base.findings import Location
from psdesc._program.model import Model
from psdesc._program.program_desc import TURN_PIR_OFF, Read, read_program
from psdesc._program.rules import PROGRAM_ASSUMPTION
from psdesc._schema.messages import message_class

LIVE_FILE = "<live program>"
_FORMS = "a `Program`, a (main, startup) pair of them, or a list of such pairs"


def is_live(source: object) -> bool:
    if isinstance(source, tuple | list):
        return any(map(is_live, source))
    return type(source).__module__.partition(".")[0] == "paddle"


def read_live(source: object) -> Model:
    """One program, a (main, startup) tuple, or a list of either. The losses are not settled yet."""
    parts = [_read(entry) for entry in (source if isinstance(source, list) else [source])]
    return Model(
        programs=tuple(part.program for part in parts),
        findings=tuple(finding for part in parts for finding in part.assumed),
    )


def fleet_runtime() -> Any:
    """What `minimize` left behind in a one-PS job, or None."""
    fleet = getattr(sys.modules.get("paddle.distributed.fleet"), "fleet", None)
    runtime = getattr(fleet, "_runtime_handle", None)
    return runtime if hasattr(runtime, "ps_desc_builder") else None


def fleet_programs(runtime: Any) -> list[tuple[Any, Any]]:
    """Each main program with its startup program, as they were before fleet rewrote them for this role."""
    pairs = zip(
        runtime.context["origin_main_programs"], runtime.context["origin_startup_programs"], strict=False
    )
    return list({id(main): (main, startup) for main, startup in pairs}.values())


def rewritten(main: Any) -> Any:
    """The copy of `main` that this role runs. Fleet hangs it on the first block of the original."""
    return main.global_block().program


def _read(entry: object) -> Read:
    given = entry if isinstance(entry, tuple) else (entry,)
    if len(given) not in (1, 2):
        raise cannot_run(f"A live program is {_FORMS}, not a tuple of {len(given)}.")
    for program in given:
        _check_kind(program)
    main, startup = _before_fleet(given[0]) or (*given, None)[:2]
    assumed = []
    if startup is None and _starts(default := sys.modules["paddle"].static.default_startup_program(), main):
        startup = default
        if main is not sys.modules["paddle"].static.default_main_program():
            message = "The default startup program declares all its parameters, so it is taken as this one's."
            fix = "Give the pair (main, startup)."
            assumed.append(PROGRAM_ASSUMPTION.finding(message, Location(LIVE_FILE), fix=fix))
    startup_data = None if startup is None else startup.desc.serialize_to_string()
    read = read_program(_serialized(main), LIVE_FILE, startup_data, LIVE_FILE)
    return read._replace(assumed=read.assumed + assumed)


def _check_kind(program: object) -> None:
    kind = type(program)
    if kind.__name__ == "Program" and ".pir" in kind.__module__:
        raise unreadable(
            LIVE_FILE, "This is a Paddle 3 PIR program, which has no `ProgramDesc`.", TURN_PIR_OFF
        )
    if not hasattr(program, "global_block") or not hasattr(program, "desc"):
        raise cannot_run(f"A live program is {_FORMS}, not a {kind.__name__}.")


def _before_fleet(main: Any) -> tuple[Any, Any] | None:
    runtime = fleet_runtime()
    pairs = fleet_programs(runtime) if runtime else []
    return next((pair for pair in pairs if main is pair[0] or main is rewritten(pair[0])), None)


def _starts(startup: Any, main: Any) -> bool:
    if not hasattr(startup, "desc"):
        return False
    block = startup.global_block()
    written = {name for op in block.ops for name in op.output_arg_names}
    parameters: Sequence[Any] = main.all_parameters()
    return all(p.name in written and block.var(p.name).shape == p.shape for p in parameters)


def _serialized(main: Any) -> bytes:
    """A parameter that was frozen after it was made is frozen only in Python."""
    data: bytes = main.desc.serialize_to_string()
    frozen = {p.name for p in main.all_parameters() if not p.trainable and not p.stop_gradient}
    if frozen:
        desc = message_class("program").FromString(data)
        for var in desc.blocks[0].vars:
            if var.name in frozen:
                var.stop_gradient = True
        data = desc.SerializeToString()
    return data
