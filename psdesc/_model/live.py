"""Paddle's own `Program` objects. Whoever holds one has imported Paddle, so this module never does."""

import sys
from collections.abc import Sequence
from typing import Any

from psdesc._core.errors import cannot_run
from psdesc._core.files import unreadable
from psdesc._core.findings import Location
from psdesc._guest.live import default_startup_of, fleet_programs, fleet_runtime, rewritten, serialized
from psdesc._model.model import Model
from psdesc._model.program_desc import TURN_PIR_OFF, Read, read_program
from psdesc._model.rules import PROGRAM_ASSUMPTION

LIVE_FILE = "<live program>"
_FORMS = "a `Program`, a (main, startup) pair of them, or a list of such pairs"


def is_live(source: object) -> bool:
    if isinstance(source, tuple | list):
        return any(map(is_live, source))
    return type(source).__module__.partition(".")[0] == "paddle"


def read_live(source: object) -> Model:
    """One program, a (main, startup) tuple, or a list of either. The losses are not settled yet."""
    return _model([_read(entry) for entry in (source if isinstance(source, list) else [source])])


def model_of(pairs: Sequence[Sequence[bytes]]) -> Model:
    """Of serialized main programs, each followed by its startup program if that is known."""
    return _model([read_program(main, LIVE_FILE, (*rest, None)[0], LIVE_FILE) for main, *rest in pairs])


def _model(parts: Sequence[Read]) -> Model:
    return Model(
        programs=tuple(part.program for part in parts),
        findings=tuple(finding for part in parts for finding in part.assumed),
    )


def _read(entry: object) -> Read:
    given = entry if isinstance(entry, tuple) else (entry,)
    if len(given) not in (1, 2):
        raise cannot_run(f"A live program is {_FORMS}, not a tuple of {len(given)}.")
    for program in given:
        _check_kind(program)
    main, startup = _before_fleet(given[0]) or (*given, None)[:2]
    assumed = []
    if startup is None:
        startup = default_startup_of(main)
        if startup is not None and main is not sys.modules["paddle"].static.default_main_program():
            message = "The default startup program declares all its parameters, so it is taken as this one's."
            fix = "Give the pair (main, startup)."
            assumed.append(PROGRAM_ASSUMPTION.finding(message, Location(LIVE_FILE), fix=fix))
    startup_data = None if startup is None else startup.desc.serialize_to_string()
    read = read_program(serialized(main), LIVE_FILE, startup_data, LIVE_FILE)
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
