"""A model to the files that `saved` reads back."""

from pathlib import Path

from psdesc._base.errors import cannot_run
from psdesc._base.findings import Location
from psdesc._catalog.ops import FORWARD, LOSS
from psdesc._program.call_stacks import make_portable
from psdesc._program.model import Model, Program
from psdesc._program.saved import MAIN_FILE, SLOTS_FILE, STARTUP_FILE
from psdesc._schema.messages import Message, message_class

_INT_ATTRIBUTE = 0


def exported_files(model: Model, folder: Path) -> dict[str, bytes]:
    """By their path within `folder`."""
    files: dict[str, bytes] = {}
    for index, program in enumerate(model.programs):
        prefix = f"{index}/" if len(model.programs) > 1 else ""
        files |= {prefix + name: data for name, data in _program_files(program, folder / prefix).items()}
    if model.slots:
        files[SLOTS_FILE] = "".join(f"{name}\n" for name in model.slots).encode()
    return files


def _program_files(program: Program, folder: Path) -> dict[str, bytes]:
    if program.serialized is None:
        message = "Only Paddle programs can be exported; a PyTorch model is read from its source each time."
        raise cannot_run(message, Location(program.file))
    files = {}
    for name, data in zip((MAIN_FILE, STARTUP_FILE), program.serialized, strict=True):
        if data is not None:
            desc = message_class("program").FromString(data)
            make_portable(desc, program.file, folder)
            if name == MAIN_FILE and all(op.is_forward for op in program.blocks[0].ops):
                _mark_losses(desc, program)
            files[name] = desc.SerializeToString(deterministic=True)
    return files


def _mark_losses(desc: Message, program: Program) -> None:
    """As `append_backward` would, so that the saved program needs no `--loss`."""
    ops = program.blocks[0].ops
    last_writers = {name: op for op in ops for name in op.output_names}
    marked = {last_writers.get(loss) for loss in program.losses}
    for op, saved in zip(ops, desc.blocks[0].ops, strict=True):
        if (role := LOSS if op in marked else FORWARD) != op.role:
            attr = next((attr for attr in saved.attrs if attr.name == "op_role"), None)
            attr = saved.attrs.add(name="op_role") if attr is None else attr
            attr.type, attr.i = _INT_ATTRIBUTE, role
