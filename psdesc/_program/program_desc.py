"""Paddle's `ProgramDesc`, binary or text, to a `Program`."""

import contextlib
import re
from itertools import chain
from typing import NamedTuple

from google.protobuf.message import DecodeError

from psdesc._base.errors import InputError
from psdesc._base.files import as_text, unreadable
from psdesc._base.findings import Finding, Location
from psdesc._base.limits import NESTING
from psdesc._base.wording import suggest
from psdesc._catalog.ops import LOOKUPS
from psdesc._program.attributes import Attributes
from psdesc._program.graph import Block, Op, Variable
from psdesc._program.model import Program, Serialized
from psdesc._program.other_files import HOW_TO_SAVE, not_a_program
from psdesc._program.rules import PROGRAM_ASSUMPTION
from psdesc._schema.messages import Message, message_class, new_message
from psdesc._schema.parser import parse_text

_ADDED_BY_FLEET = ("distributed_lookup_table", "listen_and_serv")


class _Parsed(NamedTuple):
    desc: Message
    binary: bytes
    findings: list[Finding]


def _parse(data: bytes, file: str) -> _Parsed:
    """Raises `InputError` that says what the bytes are instead."""
    desc = new_message("program")
    with contextlib.suppress(DecodeError, UnicodeDecodeError):
        desc.ParseFromString(data)
        if desc.blocks and desc.IsInitialized():
            return _Parsed(desc, data, [])
    text = as_text(data)
    if text is None or not re.search(r"^[ \t]*blocks\s*(:\s*)?[{<]", text, re.MULTILINE):
        raise not_a_program(data, text, file)
    desc, unknown, _ = parse_text(text, new_message("program"), file=file)
    findings = {
        name: PROGRAM_ASSUMPTION.finding(
            f"A `ProgramDesc` has no field `{name}`, so it is skipped.",
            Location(file, field.line, field.path),
            fix=suggest(name, field.known),
            severity="warning",
        )
        for name, field in {field.path.rpartition(".")[2]: field for field in reversed(unknown)}.items()
    }
    if not desc.blocks or not desc.IsInitialized():
        lacking = next(iter(desc.FindInitializationErrors()), "blocks")
        damaged = unreadable(file, f"The program is damaged: it lacks `{lacking}`.", "Save it again.")
        raise InputError(*damaged.findings, *findings.values())
    return _Parsed(desc, desc.SerializeToString(), list(findings.values()))


class Read(NamedTuple):
    program: Program
    """Without losses yet."""
    assumed: list[Finding]


def read_program(main: bytes, file: str, startup: bytes | None, startup_file: str) -> Read:
    desc, main, assumed = _parse(main, file)
    blocks, startup_block = _blocks(desc, main, file), None
    _check_is_a_model(blocks[0], file)
    if not any(var.HasField("is_parameter") for var in desc.blocks[0].vars):
        blocks[0] = _mark_parameters(blocks)
        if all(op.is_forward for op in blocks[0].ops):
            message = (
                "This program does not mark its parameters (Paddle before 2.2), so every persistable float "
                "variable that the loss depends on is taken as trainable."
            )
            fix = "If some are frozen, save the program after `minimize`."
            assumed.append(PROGRAM_ASSUMPTION.finding(message, Location(file), fix=fix))
    if startup is None:
        message = (
            "There is no startup program, so Paddle's default initializers are assumed: Xavier uniform for "
            "weights and tables, zeros for biases. The optimizer's values come from the strategy."
        )
        fix = "Give both: a folder with main.pb and startup.pb, or a (main, startup) pair."
        assumed.append(PROGRAM_ASSUMPTION.finding(message, Location(file), fix=fix))
    else:
        startup_desc, startup, skipped = _parse(startup, startup_file)
        startup_block = _blocks(startup_desc, startup, startup_file)[0]
        _check_starts(startup_block, blocks[0], startup_file)
        assumed += skipped
    program = Program(file=file, blocks=blocks, startup=startup_block, serialized=Serialized(main, startup))
    return Read(program, assumed)


def _check_is_a_model(block: Block, file: str) -> None:
    if added := next((op.type for op in block.ops if op.type in _ADDED_BY_FLEET), None):
        message = (
            f"Fleet has rewritten this program for one role (it has a `{added}`), so its tables are gone."
        )
        raise unreadable(file, message, f"{HOW_TO_SAVE} That works after fleet's `minimize` too.")
    if not any(name for op in block.ops for name in op.input_names):
        what = "is a startup program, which only fills variables" if block.ops else "program has no operators"
        raise unreadable(file, f"This {what}.", "Give the main program, once the model is built into it.")


def _check_starts(startup: Block, main: Block, file: str) -> None:
    """Some parameters may be missing, as when programs share a layer, but none may differ."""
    parameters = [var for var in main.variables.values() if var.is_parameter]
    pairs = [(var, startup.variables[var.name]) for var in parameters if var.name in startup.variables]
    causes = [
        f"`{var.name}` is {list(twin.shape)} here and {list(var.shape)} in the main program"
        for var, twin in pairs
        if var.shape != twin.shape
    ]
    if parameters and startup.ops and not pairs:
        causes = ["it has none of the main program's parameters"]
    if causes:
        raise unreadable(
            file, f"This startup program is of another model: {causes[0]}.", "Save the two together."
        )


def _blocks(desc: Message, binary: bytes, file: str) -> list[Block]:
    dtypes = _dtypes()
    blocks = []
    for block in desc.blocks:
        ops = [
            Op(
                op.type,
                {var.parameter: tuple(var.arguments) for var in op.inputs},
                {var.parameter: tuple(var.arguments) for var in op.outputs},
                Attributes(op),
            )
            for op in block.ops
        ]
        fed = {name for op in ops if op.type == "feed" for name in op.output_names}
        variables = {var.name: _variable(var, dtypes, fed) for var in block.vars}
        blocks.append(Block(variables, ops, block.parent_idx))
    # Looking for an attribute in every op is slow, and most programs have no sub-block.
    if damage := _damage(blocks) or (b"sub_block" in binary and _damaged_nesting(blocks)):
        raise unreadable(file, f"The program is damaged: {damage}.", "Save it again.")
    return blocks


def _dtypes() -> dict[int, str]:
    values = message_class("program", "VarType").DESCRIPTOR.enum_types_by_name["Type"].values
    return {
        value.number: value.name.lower().replace("fp", "float").replace("bf", "bfloat") for value in values
    }


def _variable(var: Message, dtypes: dict[int, str], fed: set[str]) -> Variable:
    kind = var.type
    holder = kind.tensor_array if kind.HasField("tensor_array") else kind.lod_tensor
    tensor = kind.selected_rows if kind.HasField("selected_rows") else holder.tensor
    return Variable(
        var.name,
        tuple(tensor.dims),
        dtypes[tensor.data_type] if tensor.HasField("data_type") else "",
        holder.lod_level,
        var.persistable,
        var.is_parameter,
        var.stop_gradient,
        var.need_check_feed or var.name in fed,
    )


def _damage(blocks: list[Block]) -> str | None:
    """What later stages rely on and the wire format does not promise."""
    for index, block in enumerate(blocks):
        # protobuf hands over a string that is not UTF-8 as bytes.
        slots = (slots for op in block.ops for slots in (op.inputs, op.outputs))
        arguments = (name for each in slots for slot, names in each.items() for name in (slot, *names))
        if bytes in map(type, chain(block.variables, (op.type for op in block.ops), arguments)):
            return "a name is not text"
        for var in block.variables.values():
            if var.is_parameter and min(var.shape, default=0) < 0:
                return f"parameter `{var.name}` has the shape {list(var.shape)}"
        for op in block.ops if index == 0 else ():
            if op.type in LOOKUPS:
                table = block.variables.get(name) if (name := op.input("W")) else None
                ids, outputs = op.inputs.get("Ids", ()), op.outputs.get("Out", ())
                declared = ids and outputs and all(each in block.variables for each in ids + outputs)
                if not declared or table is None or not table.shape:
                    return f"a `{op.type}` operator lacks its table, ids or output"
    return None


def _damaged_nesting(blocks: list[Block]) -> str | None:
    """The blocks form a shallow tree, so that a walk through them ends, and soon."""
    depths: dict[int, int] = {}
    for index, block in enumerate(blocks):
        for op in block.ops:
            if (inner := op.attrs.get("sub_block")) is not None:
                if not index < inner < len(blocks) or inner in depths or depths.get(index, 0) >= NESTING:
                    return f"a `{op.type}` operator refers to block {inner}"
                depths[inner] = depths.get(index, 0) + 1
    return None


def _mark_parameters(blocks: list[Block]) -> Block:
    """Running statistics are persistable too, but forward ops write them."""
    written = {name for block in blocks for op in block.ops if op.is_forward for name in op.output_names}
    variables = {
        name: var._replace(
            is_parameter=var.persistable and var.dtype.startswith("float") and name not in written,
            stop_gradient=var.is_feed,
        )
        for name, var in blocks[0].variables.items()
    }
    return blocks[0]._replace(variables=variables)
