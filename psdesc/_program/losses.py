"""Settling which variables are the losses."""

from collections.abc import Sequence
from dataclasses import replace

from psdesc._base.errors import cannot_run
from psdesc._base.findings import Location
from psdesc._base.wording import nearest
from psdesc._catalog.ops import LOSS, METRIC_OPS, gradient_of
from psdesc._program.graph import Op, Variable
from psdesc._program.model import Program


def with_losses(programs: Sequence[Program], arguments: Sequence[str]) -> tuple[Program, ...]:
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
