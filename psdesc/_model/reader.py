"""Whatever `--program` names, to a `Model` with its losses and slots settled."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from psdesc._core.catalog.ops import LOSS, METRIC_OPS, gradient_of
from psdesc._core.errors import cannot_run
from psdesc._core.files import StrPath
from psdesc._core.findings import Location
from psdesc._core.wording import nearest, suggest
from psdesc._model.graph import Op, Variable
from psdesc._model.live import is_live, read_live
from psdesc._model.model import Model, Program
from psdesc._model.saved import program_folders, read_saved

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
        model = model._replace(programs=_with_losses(model.programs, losses))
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
        from psdesc._model.torch_module import read_torch_module

        return read_torch_module(*source)
    if not isinstance(source, str | os.PathLike):
        forms = "a path, a Paddle `Program`, or a (torch module, inputs) pair"
        raise cannot_run(f"A program is {forms}, not a {type(source).__name__}.")
    if file := paddlerec_file(source, unless_saved=True):
        from psdesc._model.paddlerec import build_paddlerec

        return build_paddlerec(file, strategy, paddle_python).model
    if in_python := _TORCH_FILE.fullmatch(os.fspath(source)):
        from psdesc._model.torch_module import read_torch_file

        return read_torch_file(Path(in_python["file"]), in_python["function"] or "build")
    return read_saved(Path(source))


def paddlerec_file(source: StrPath, *, unless_saved: bool) -> Path | None:
    """The static_model.py that `source` is or holds. `unless_saved`: not if a program is saved there."""
    path = Path(source)
    if path.name == PADDLEREC_FILE:
        return path
    holds_one = os.path.isfile(path / PADDLEREC_FILE)  # noqa: PTH113 (Path.is_file raises on a long name)
    return path / PADDLEREC_FILE if holds_one and not (unless_saved and program_folders(path)) else None


def is_paddlerec(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and bool(paddlerec_file(source, unless_saved=True))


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


def _with_losses(programs: Sequence[Program], arguments: Sequence[str]) -> tuple[Program, ...]:
    """`arguments` are `NAME` or `INDEX:NAME`; a program that none of them names must show its loss."""
    named: list[list[str]] = [[] for _ in programs]
    for argument in arguments:
        prefix, colon, name = argument.partition(":")
        index, name = (int(prefix), name) if colon and prefix.isdecimal() else (0, argument)
        if index >= len(programs):
            raise cannot_run(
                f"The loss `{argument}` is of program {index}, but the last is {len(programs) - 1}."
            )
        program = programs[index]
        if name not in program.blocks[0].variables:
            likely = nearest(name, _candidates(program), cutoff=0) or nearest(name, program.variables)
            fix = f"Did you mean `{likely}`?" if likely else None
            raise cannot_run(f"The program has no variable `{name}`.", Location(program.file), fix=fix)
        if name not in named[index]:
            named[index].append(name)
    settled = tuple(
        replace(program, losses=tuple(names or program.losses or _shown_losses(program)))
        for program, names in zip(programs, named, strict=True)
    )
    for program, names in zip(settled, named, strict=True):
        # The ops of a PyTorch model are only an outline, with no way from the loss to the parameters.
        for name in names if program.module is None else ():
            _check_trains(program, name)
    return settled


def _check_trains(program: Program, loss: str) -> None:
    if loss in _marked(program):
        return
    reached = program.reached_by(loss)
    rows = (lookup.output for lookup in program.lookups)
    if reached.isdisjoint(rows) and not any(program.variables[name].is_parameter for name in reached):
        likely = nearest(loss, _candidates(replace(program, losses=())), cutoff=0)
        fix = f"Did you mean `{likely}`?" if likely else "Check the model's `stop_gradient` and `trainable`."
        raise cannot_run(f"The loss `{loss}` gives no parameter a gradient.", Location(program.file), fix=fix)


def _marked(program: Program) -> list[str]:
    """`append_backward` marks the op that yields a loss, and the one that starts its gradient."""
    ops = program.blocks[0].ops
    seeds = [name for op in ops if op.role & LOSS and not op.is_forward for name in op.output_names]
    names = (gradient_of(seed) for seed in seeds)
    return [name for name in dict.fromkeys(names) if name in program.blocks[0].variables]


def _marked_forward(program: Program) -> list[str]:
    """The mark stays when the backward pass is cut off, and `export` sets it too."""
    ops = (op for op in program.forward_ops if op.role == LOSS)
    names = (name for op in ops for name in _results(program, op))
    return list(dict.fromkeys(names))


def _results(program: Program, op: Op) -> list[str]:
    """Of several outputs, such as a softmax and a loss, those that hold one number."""
    declared = [var for name in op.output_names if (var := program.blocks[0].variables.get(name))]
    return [var.name for var in declared if len(declared) == 1 or _is_one_number(var)]


def _is_one_number(var: Variable) -> bool:
    return var.size == 1 and -1 not in var.shape and "float" in var.dtype


def _candidates(program: Program) -> list[str]:
    """The marked losses, or else single numbers that nothing reads and that give a parameter a gradient."""
    if marked := _marked(program) or _marked_forward(program):
        return marked
    ops = [
        op for op in program.forward_ops if op.type not in METRIC_OPS and op.type not in ("fetch", "print")
    ]
    read = {name for op in ops for name in op.input_names}
    last = (op for op in ops if read.isdisjoint(op.output_names))
    ends = (program.variables.get(name) for op in last for name in op.output_names)
    scalars = [var.name for var in ends if var and _is_one_number(var)]
    return [name for name in dict.fromkeys(scalars) if program.parameters_of(name)]


def _shown_losses(program: Program) -> list[str]:
    if marked := _marked(program):
        return marked
    # Only the backward pass keeps the order of several losses, and table ids follow it.
    candidates = _candidates(program)
    if len(candidates) == 1:
        return candidates
    among = f" It could be {' or '.join(f'`{name}`' for name in candidates[:6])}." if candidates else ""
    message = f"The program does not show which variable is its loss.{among}"
    raise cannot_run(message, Location(program.file), fix="Name it with `--loss`, or with `loss` in the job.")
