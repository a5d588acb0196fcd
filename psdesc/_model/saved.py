"""Programs on disk: one file, or the folder that `psdesc export` writes."""

import os
from pathlib import Path

from google.protobuf.message import DecodeError

from psdesc._core.catalog.ops import FORWARD, LOSS
from psdesc._core.errors import cannot_run
from psdesc._core.files import read_bytes, read_text
from psdesc._core.findings import Location
from psdesc._core.limits import PROGRAM_BYTES, YAML_BYTES
from psdesc._core.schema.messages import Message, message_class
from psdesc._model.call_stacks import CALL_STACK, make_portable
from psdesc._model.model import Model, Program
from psdesc._model.program_desc import HOW_TO_SAVE, Read, read_program, refuse_weights

PROGRAM_FILES = MAIN_FILE, STARTUP_FILE = "main.pb", "startup.pb"
CAPTURED_FOLDER = "program"
"""Where a rehearsal puts the program, among the descriptors."""
SLOTS_FILE = "slots.txt"
"""The feeds in order, one to a line, beside the programs."""


def program_folders(folder: Path) -> list[Path]:
    """`folder` itself if it holds a program, or else its folders `0`, `1`, ..."""
    # `Path.exists` raises on a name that is too long, and in a folder that may not be entered.
    if os.path.exists(folder / MAIN_FILE):  # noqa: PTH110
        return [folder]
    numbered: list[Path] = []
    while os.path.exists(folder / str(len(numbered)) / MAIN_FILE):  # noqa: PTH110
        numbered.append(folder / str(len(numbered)))
    return numbered


def read_saved(path: Path) -> Model:
    """The losses are not settled yet."""
    if not os.path.isdir(path):  # noqa: PTH112
        return _model([_read_pair(path, None)], None)
    if not program_folders(path) and program_folders(path / CAPTURED_FOLDER):
        path /= CAPTURED_FOLDER
    folders = program_folders(path)
    if not folders:
        message = f"This folder has no {MAIN_FILE}, no folder `0` that holds one, and no PaddleRec model."
        raise cannot_run(message, Location(str(path)), fix=HOW_TO_SAVE)
    if path not in folders and (path / str(len(folders))).is_dir():
        raise cannot_run(
            f"This program's folder has no {MAIN_FILE}.", Location(str(path / str(len(folders))))
        )
    parts = [_read_pair(folder / MAIN_FILE, folder / STARTUP_FILE) for folder in folders]
    return _model(parts, path / SLOTS_FILE if (path / SLOTS_FILE).exists() else None)


def _read_pair(main: Path, startup: Path | None) -> Read:
    data = _read_file(main)
    startup_data = _read_file(startup) if startup and startup.exists() else None
    return read_program(data, str(main), startup_data, str(startup))


def _read_file(path: Path) -> bytes:
    return read_bytes(path, limit=PROGRAM_BYTES, check_start=lambda start: refuse_weights(start, str(path)))


def _model(parts: list[Read], slots_file: Path | None) -> Model:
    if slots_file:
        lines = read_text(slots_file, limit=YAML_BYTES).splitlines()
        slots = [name for line in lines if (name := line.strip())]
    else:
        # Only a program that was saved for inference has feed ops, which are numbered.
        feeds = [op for op in parts[0].program.blocks[0].ops if op.type == "feed"]
        slots = [
            name for op in sorted(feeds, key=lambda op: op.attrs.get("col", 0)) for name in op.output_names
        ]
    return Model(
        programs=tuple(part.program for part in parts),
        slots=tuple(slots),
        findings=tuple(finding for part in parts for finding in part.assumed),
    )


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


def is_exported(file: Path) -> bool:
    """Whether psdesc wrote it. Paddle saves whole call stacks or none, and an export one line of each."""
    try:
        desc = message_class("program").FromString(file.read_bytes())
    except DecodeError:
        return False
    attrs = (attr for block in desc.blocks for op in block.ops for attr in op.attrs)
    return max((len(attr.strings) for attr in attrs if attr.name == CALL_STACK), default=2) <= 1


def _program_files(program: Program, folder: Path) -> dict[str, bytes]:
    if program.serialized is None:
        message = "Only Paddle programs can be exported; a PyTorch model is read from its source each time."
        raise cannot_run(message, Location(program.file))
    files = {}
    for name, data in zip((MAIN_FILE, STARTUP_FILE), program.serialized, strict=True):
        if data is not None:
            desc = message_class("program").FromString(data)
            make_portable(desc, program.file, folder)
            if name == MAIN_FILE:
                mark_losses(desc, program)
            files[name] = desc.SerializeToString(deterministic=True)
    return files


def mark_losses(desc: Message, program: Program) -> None:
    """In a forward program, as `append_backward` would, so that it needs no `--loss`."""
    ops = program.blocks[0].ops
    if not all(op.is_forward for op in ops):
        return
    last_writers = {name: op for op in ops for name in op.output_names}
    marked = {last_writers.get(loss) for loss in program.losses}
    for op, saved in zip(ops, desc.blocks[0].ops, strict=True):
        if (role := LOSS if op in marked else FORWARD) != op.role:
            attr = next((attr for attr in saved.attrs if attr.name == "op_role"), None)
            attr = saved.attrs.add(name="op_role") if attr is None else attr
            attr.type, attr.i = _INT_ATTRIBUTE, role
