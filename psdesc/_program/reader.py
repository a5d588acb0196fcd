"""Whatever `--program` names, to a `Model`."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from psdesc._base.errors import cannot_run
from psdesc._base.files import read_bytes, read_text
from psdesc._base.findings import Finding, Location
from psdesc._base.limits import PROGRAM_BYTES, YAML_BYTES
from psdesc._base.suggest import suggest
from psdesc._program.losses import with_losses
from psdesc._program.model import Model, Program
from psdesc._program.program_desc import HOW_TO_SAVE, read_program
from psdesc._program.rules import PROGRAM_ASSUMPTION

MAIN_FILE, STARTUP_FILE = "main.pb", "startup.pb"
SLOTS_FILE = "slots.txt"
"""The feeds in order, one to a line, beside the programs."""
_TORCH_FILE = re.compile(r"(?P<file>.+\.py)(?::(?P<function>\w+))?")


def read_model(
    source: object, *, losses: Sequence[str] = (), slots: Sequence[str] = (), strategy: object = None
) -> Model:
    """`strategy` matters only to a PaddleRec folder, which builds its network from it."""
    model = source if isinstance(source, Model) else _read_source(source, strategy)
    if losses or not all(program.losses for program in model.programs):
        model = replace(model, programs=with_losses(model.programs, losses))
    if slots:
        model = replace(model, slots=tuple(slots))
    _check_slots(model)
    return model


def _read_source(source: object, strategy: object) -> Model:
    # The readers that run the user's code are loaded only when they are needed.
    if isinstance(source, tuple) and len(source) == 2 and hasattr(source[0], "named_parameters"):
        from psdesc._program.torch_module import read_torch_module

        return read_torch_module(*source)
    if not isinstance(source, str | os.PathLike):
        raise cannot_run(f"A program is a path or a (module, inputs) pair, not a {type(source).__name__}.")
    if in_python := _TORCH_FILE.fullmatch(os.fspath(source)):
        from psdesc._program.torch_module import read_torch_file

        return read_torch_file(Path(in_python["file"]), in_python["function"] or "build")
    return read_saved(Path(source))


def read_saved(path: Path) -> Model:
    """A folder of serialized programs, or one file. The losses are not settled yet."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        parts = [_read_pair(path, None)]
    elif (path / MAIN_FILE).exists():
        parts = [_read_pair(path / MAIN_FILE, path / STARTUP_FILE)]
    else:
        parts = []
        while (folder := path / str(len(parts))).is_dir():
            parts.append(_read_pair(folder / MAIN_FILE, folder / STARTUP_FILE))
        if not parts:
            message = f"This folder has no {MAIN_FILE}, and no folder `0` that holds one."
            raise cannot_run(message, Location(str(path)), fix=HOW_TO_SAVE)
    programs = tuple(program for program, _ in parts)
    if (path / SLOTS_FILE).exists():
        slots = [
            name
            for line in read_text(path / SLOTS_FILE, limit=YAML_BYTES).splitlines()
            if (name := line.strip())
        ]
    else:
        # Only a program that was saved for inference has feed ops, which are numbered.
        feeds = [op for op in programs[0].blocks[0].ops if op.type == "feed"]
        slots = [
            name for op in sorted(feeds, key=lambda op: op.attrs.get("col", 0)) for name in op.output_names
        ]
    return Model(
        programs=programs, slots=tuple(slots), findings=tuple(f for _, found in parts for f in found)
    )


def _read_pair(main: Path, startup: Path | None) -> tuple[Program, list[Finding]]:
    data = read_bytes(main, limit=PROGRAM_BYTES)
    startup_data = read_bytes(startup, limit=PROGRAM_BYTES) if startup and startup.exists() else None
    program, assumed = read_program(data, str(main), startup_data, str(startup))
    if startup_data is None:
        message = (
            "There is no startup program, so Paddle's default initializers are assumed: Xavier uniform for "
            "weights and tables, zeros for biases. The optimizer's values come from the strategy."
        )
        fix = f"Give a folder with {MAIN_FILE} and {STARTUP_FILE}."
        assumed.append(PROGRAM_ASSUMPTION.finding(message, Location(str(main)), fix=fix))
    return program, assumed


def _check_slots(model: Model) -> None:
    feeds = list(dict.fromkeys(var.name for program in model.programs for var in program.feeds))
    at, known, seen = Location(model.programs[0].file), set(feeds), set()
    for slot in model.slots:
        if slot not in known:
            raise cannot_run(f"The slot `{slot}` is not a feed of the program.", at, fix=suggest(slot, feeds))
        if slot in seen:
            raise cannot_run(f"The slot `{slot}` is listed twice.", at)
        seen.add(slot)


def ordered_slots(model: Model, purpose: str) -> tuple[str, ...]:
    """The feeds in order, for `purpose`, which cannot do without; never a guess."""
    if not model.slots:
        feeds = ",".join(var.name for var in model.programs[0].feeds)
        message = f"{purpose} needs the order of the feeds, which a saved program does not keep."
        fix = f"Give `--slots` (in a job, `slots`) with these in the data's order: {feeds}"
        raise cannot_run(message, Location(model.programs[0].file), fix=fix)
    return model.slots
