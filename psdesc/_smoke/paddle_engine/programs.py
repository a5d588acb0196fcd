"""A model as Paddle's `minimize` wants it: forward ops only, and a start value for every variable."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from psdesc._catalog.initializers import CONSTANT
from psdesc._catalog.ops import FORWARD, show_click_names
from psdesc._paddle.guest.plan import Part
from psdesc._program.graph import Op, Variable, forward_ops, reads
from psdesc._program.model import Program
from psdesc._schema.messages import Message, new_message
from psdesc._smoke.variables import layer_defaults

_FILE_OPS = frozenset({"feed", "fetch", "save", "save_combine", "load", "load_combine"})
"""A smoke run touches no file that a program names, and a dataset takes the place of `feed`."""


def kept_ops(program: Program) -> list[Op]:
    return [op for op in forward_ops(program.blocks) if op.type not in _FILE_OPS]


def clips_gradients(program: Program) -> bool:
    return any("gradient_clip" in op.attrs.get("op_namescope", "") for op in program.blocks[0].ops)


def counted_feeds(program: Program) -> set[str]:
    """The show and click variables, which a ShowClickEntry names in a string."""
    return {name for lookup in program.lookups for name in show_click_names(lookup.op.attrs.get("entry", ""))}


def names_in_use(program: Program) -> set[str]:
    return _names_of(kept_ops(program)) | counted_feeds(program)


def _names_of(ops: Iterable[Op]) -> set[str]:
    return {name for op in ops for name in (*reads(op), *op.output_names)}


def main_part(program: Program) -> Part:
    ops = kept_ops(program)
    kept, used = set(ops), names_in_use(program)
    if program.serialized is None:
        variables = [var._asdict() for name, var in program.variables.items() if name in used]
        return Part(None, variables, [_described(op) for op in ops])
    desc = _parsed(program.serialized.main)
    if not any("sub_block" in op.attrs for op in ops):
        del desc.blocks[1:]
    for block, read in zip(desc.blocks, program.blocks, strict=False):
        _keep(block, [op in kept for op in read.ops], used)
        for var in block.vars:
            # Paddle before 2.2 saved neither.
            var.is_parameter = read.variables[var.name].is_parameter
            var.stop_gradient = read.variables[var.name].stop_gradient
        for attr in (attr for op in block.ops for attr in op.attrs if attr.name == "op_role"):
            attr.i = FORWARD
    return Part(desc.SerializeToString(), [], [])


def startup_part(program: Program) -> Part:
    wanted = {name for name in _names_of(kept_ops(program)) if _needs_start(program.variables.get(name))}
    started = program.startup.ops if program.startup else []
    needed, names = set(), set(wanted)
    for op in reversed(started):
        if op.type not in _FILE_OPS and not names.isdisjoint(op.output_names):
            needed.add(op)
            names.update(reads(op), op.output_names)
    written = {name for op in needed for name in op.output_names}
    assumed = [program.variables[name] for name in sorted(wanted - written)]
    defaults, bare = layer_defaults(program), replace(program, startup=None)
    variables, ops = [var._asdict() for var in assumed], [_default_op(bare, var, defaults) for var in assumed]
    if program.serialized is None or program.serialized.startup is None:
        variables += [program.variables[name]._asdict() for name in sorted(written)]
        return Part(None, variables, [*ops, *(_described(op) for op in started if op in needed)])
    desc = _parsed(program.serialized.startup)
    _keep(desc.blocks[0], [op in needed for op in started], _names_of(needed))
    return Part(desc.SerializeToString(), variables, ops)


def _needs_start(var: Variable | None) -> bool:
    return bool(var and var.persistable and var.dtype and not var.is_feed)


def _parsed(data: bytes) -> Message:
    desc = new_message("program")
    desc.ParseFromString(data)
    return desc


def _keep(block: Message, ops: list[bool], names: set[str]) -> None:
    for items, kept in ((block.ops, ops), (block.vars, [var.name in names for var in block.vars])):
        for index in reversed(range(len(kept))):
            if not kept[index]:
                del items[index]


def _described(op: Op) -> dict[str, Any]:
    return {"type": op.type, "inputs": dict(op.inputs), "outputs": dict(op.outputs), "attrs": dict(op.attrs)}


def _default_op(program: Program, var: Variable, defaults: dict[str, float]) -> dict[str, Any]:
    initializer = program.initializer(var.name)
    values = initializer.values if initializer and var.is_parameter else None
    if initializer is None or values is None or var.name in defaults:
        op_type, values = CONSTANT, {"value": defaults.get(var.name, 0.0)}
    else:
        op_type = initializer.op
    attrs = {key: value for key, value in values.items() if key != "seed"}
    return _described(Op(op_type, {}, {"Out": (var.name,)}, {**attrs, "shape": [abs(n) for n in var.shape]}))
