"""Whatever `--program` names, to a `Model`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from psdesc._base.errors import cannot_run
from psdesc._base.files import StrPath
from psdesc._base.findings import Location
from psdesc._base.wording import suggest
from psdesc._program.live import is_live, read_live
from psdesc._program.losses import with_losses
from psdesc._program.model import Model
from psdesc._program.saved import program_folders, read_saved

PADDLEREC_FILE = "static_model.py"
_TORCH_FILE = re.compile(r"(?P<file>.+\.py)(?::(?P<function>\w+))?")


def read_model(
    source: object,
    *,
    losses: Sequence[str] = (),
    slots: Sequence[str] = (),
    strategy: object = None,
    paddle_python: StrPath | None = None,
) -> Model:
    """A PaddleRec folder is built from `strategy`, by `paddle_python`."""
    model = source if isinstance(source, Model) else _read_source(source, strategy, paddle_python)
    if losses or not all(program.losses for program in model.programs):
        model = model._replace(programs=with_losses(model.programs, losses))
    if slots:
        model = model._replace(slots=tuple(slots))
    _check_slots(model)
    if is_live(strategy) and not all(program.optimizer for program in model.programs):
        message = (
            "A `DistributedStrategy` names no optimizer, and the program shows none with a learning rate."
        )
        fix = "Give the program and its startup program after `minimize`, or the strategy as YAML or a dict."
        raise cannot_run(message, Location(model.programs[0].file), fix=fix)
    return model


def _read_source(source: object, strategy: object, paddle_python: StrPath | None) -> Model:
    # The readers that run the user's code are loaded only when they are needed.
    if is_live(source):
        return read_live(source)
    if isinstance(source, tuple) and len(source) == 2 and hasattr(source[0], "named_parameters"):
        from psdesc._program.torch_module import read_torch_module

        return read_torch_module(*source)
    if not isinstance(source, str | os.PathLike):
        forms = "a path, a Paddle `Program`, or a (torch module, inputs) pair"
        raise cannot_run(f"A program is {forms}, not a {type(source).__name__}.")
    if file := paddlerec_file(source, unless_saved=True):
        from psdesc._program.paddlerec import read_paddlerec

        return read_paddlerec(file, strategy, paddle_python)
    if in_python := _TORCH_FILE.fullmatch(os.fspath(source)):
        from psdesc._program.torch_module import read_torch_file

        return read_torch_file(Path(in_python["file"]), in_python["function"] or "build")
    return read_saved(Path(source))


def paddlerec_file(source: StrPath, *, unless_saved: bool) -> Path | None:
    """The static_model.py that `source` is or holds. `unless_saved`: not if a program is saved there."""
    path = Path(source)
    if path.name == PADDLEREC_FILE:
        return path
    holds_one = os.path.isfile(path / PADDLEREC_FILE)  # noqa: PTH113 (Path.is_file raises on a long name)
    return path / PADDLEREC_FILE if holds_one and not (unless_saved and program_folders(path)) else None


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
