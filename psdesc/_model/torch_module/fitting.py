"""A module's program, as a Paddle user would have written it for one dialect and mode."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count

from psdesc._core.catalog.pslib_defaults import LABEL
from psdesc._core.catalog.tables import Dialect, Mode
from psdesc._core.findings import Location
from psdesc._model.graph import Op
from psdesc._model.model import Model, Program
from psdesc._model.rules import FEED_RENAMED


def fitted(model: Model, dialect: Dialect, mode: Mode | None) -> Model:
    """A Paddle program is returned as it is: it is what its trainers will run."""
    if model.programs[0].module is None:
        return model
    if dialect == "pslib" or mode == "gpubox":
        return _with_numbered_slots(model, label=dialect == "pslib")
    return _with_local_tables(model) if mode == "geo" else model


def _with_local_tables(model: Model) -> Model:
    """Geo trainers hold every row, so the twin is `paddle.nn.Embedding(sparse=True)`."""
    (program,) = model.programs
    lookups = {lookup.op for lookup in program.lookups}
    ops = [
        replace(op, attrs={**op.attrs, "is_distributed": False}) if op in lookups else op
        for op in program.blocks[0].ops
    ]
    return model._replace(programs=(replace(program, blocks=[program.blocks[0]._replace(ops=ops)]),))


_LABEL_NAMES = ("label", "labels", "y", "target")
_MOVE_VALUES = ("assign", "cast", "concat")


def _with_numbered_slots(model: Model, *, label: bool) -> Model:
    """Each slot without a number gets the lowest that is free; with `label`, the label becomes `click`."""
    (program,) = model.programs
    looked_up = {lookup.ids for lookup in program.lookups}
    slots = [var.name for var in program.feeds if var.name in looked_up and not var.name.isdecimal()]
    free = (str(number) for number in count(1) if str(number) not in program.variables)
    names = dict(zip(slots, free, strict=False))
    if label and (found := _label(program, looked_up)):
        names[found] = LABEL
    renamed = _renamed(program, names)
    if changes := ", ".join(f"`{old}` is `{new}`" for old, new in names.items() if old != new):
        note = FEED_RENAMED.finding(
            f"Paddle needs fixed names for these feeds, so in the descriptors {changes}.",
            Location(program.file),
            fix='To choose the numbers, pass the ids in a dict with keys such as "101".' if slots else None,
        )
        model = model._replace(findings=(*model.findings, note))
    return model._replace(programs=(renamed,), slots=tuple(names.get(slot, slot) for slot in model.slots))


def _label(program: Program, looked_up: set[str]) -> str | None:
    """The feed that is named `click`, or else that a loss takes as its label, or else is named like one."""
    columns = {var.name for var in program.feeds if var.shape == (-1, 1) and not var.lod_level} - looked_up
    if LABEL in program.variables:
        return LABEL if LABEL in columns else None
    writers = {name: op for op in program.forward_ops for name in op.output_names}

    def sources(name: str) -> Iterator[str]:
        yield name
        if name in writers and writers[name].type in _MOVE_VALUES:
            # Show comes before click.
            yield from sources(writers[name].inputs["X"][-1])

    labels = (
        name for op in program.forward_ops for slot in ("CVM", "Label") for name in op.inputs.get(slot, ())
    )
    likely = [*(source for name in labels for source in sources(name)), *_LABEL_NAMES]
    return next((name for name in likely if name in columns), None)


def _renamed(program: Program, names: Mapping[str, str]) -> Program:
    def changed(op: Op) -> Op:
        inputs = {slot: tuple(names.get(name, name) for name in given) for slot, given in op.inputs.items()}
        return replace(op, inputs=inputs)

    (block,) = program.blocks
    variables = [
        var._replace(name=names[name], dtype="int64") if name in names else var
        for name, var in block.variables.items()
    ]
    block = block._replace(variables={var.name: var for var in variables}, ops=list(map(changed, block.ops)))
    arguments = [
        replace(argument, feeds=tuple(names.get(name, name) for name in argument.feeds))
        for argument in program.module.arguments
    ]
    return replace(program, blocks=[block], module=replace(program.module, arguments=arguments))
