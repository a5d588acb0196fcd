"""Paddle's `ProgramDesc`, binary or text, to a `Program`; or what a file is instead."""

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from psdesc._core.catalog.ops import GRADIENT_SUFFIX, LOOKUPS
from psdesc._core.errors import InputError
from psdesc._core.files import GZIP_START, decoded, is_binary, unreadable
from psdesc._core.findings import Finding, Location
from psdesc._core.limits import NESTING
from psdesc._core.schema.messages import Message, message_class, new_message
from psdesc._core.schema.parser import parse_text
from psdesc._core.wording import suggest
from psdesc._model.graph import Op, ProgramBlock, Variable
from psdesc._model.model import Program, Serialized
from psdesc._model.rules import PROGRAM_ASSUMPTION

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
    text = None if is_binary(data) else decoded(data, file)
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
        for name, field in {field.name: field for field in reversed(unknown)}.items()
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


def _check_is_a_model(block: ProgramBlock, file: str) -> None:
    if added := next((op.type for op in block.ops if op.type in _ADDED_BY_FLEET), None):
        message = (
            f"Fleet has rewritten this program for one role (it has a `{added}`), so its tables are gone."
        )
        raise unreadable(file, message, f"{HOW_TO_SAVE} That works after fleet's `minimize` too.")
    if not any(name for op in block.ops for name in op.input_names):
        what = "is a startup program, which only fills variables" if block.ops else "program has no operators"
        raise unreadable(file, f"This {what}.", "Give the main program, once the model is built into it.")


def _check_starts(startup: ProgramBlock, main: ProgramBlock, file: str) -> None:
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


def _blocks(desc: Message, binary: bytes, file: str) -> list[ProgramBlock]:
    dtypes = dtype_names()
    # Looking for an attribute in every op is slow, and most programs have no sub-block.
    nested = b"sub_block" in binary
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
        if nested:
            ops = [_with_sorted_sets(op) if op.attrs.get("sub_block") is not None else op for op in ops]
        fed = {name for op in ops if op.type == "feed" for name in op.output_names}
        variables = {var.name: _variable(var, dtypes, fed) for var in block.vars}
        blocks.append(ProgramBlock(variables, ops, block.parent_idx))
    if damage := _damage(blocks) or (nested and _damaged_nesting(blocks)):
        raise unreadable(file, f"The program is damaged: {damage}.", "Save it again.")
    return blocks


def _with_sorted_sets(op: Op) -> Op:
    """Paddle lists what a branch or a loop reads and writes from sets. Gradients follow their variables."""
    inputs, outputs = dict(op.inputs), dict(op.outputs)
    for slots, slot in ((inputs, "Input"), (inputs, "X"), (inputs, "Out"), (outputs, "Out")):
        names, gradients = slots.get(slot, ()), slot + GRADIENT_SUFFIX
        order = sorted(range(len(names)), key=lambda index: str(names[index]))
        # The gradients that a loop reads follow an attribute instead.
        read = {} if "original_output_grad" in op.attrs else inputs
        for side, key in ((slots, slot), (read, gradients), (outputs, gradients)):
            if names and len(side.get(key, ())) == len(names):
                side[key] = tuple(side[key][index] for index in order)
    return Op(op.type, inputs, outputs, op.attrs)


@functools.cache
def dtype_names() -> dict[int, str]:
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


def _damage(blocks: list[ProgramBlock]) -> str | None:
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


def _damaged_nesting(blocks: list[ProgramBlock]) -> str | None:
    """The blocks form a shallow tree, so that a walk through them ends, and soon."""
    depths: dict[int, int] = {}
    for index, block in enumerate(blocks):
        for op in block.ops:
            if (inner := op.attrs.get("sub_block")) is not None:
                if not index < inner < len(blocks) or inner in depths or depths.get(index, 0) >= NESTING:
                    return f"a `{op.type}` operator refers to block {inner}"
                depths[inner] = depths.get(index, 0) + 1
    return None


def _mark_parameters(blocks: list[ProgramBlock]) -> ProgramBlock:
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


_UNREAD = object()
SCALAR_ATTRS = {0: "i", 1: "f", 2: "s", 6: "b", 8: "block_idx", 9: "l", 13: "var_name", 15: "float64"}
LIST_ATTRS = {3: "ints", 4: "floats", 5: "strings", 7: "bools", 10: "blocks_idx", 11: "longs"}
LIST_ATTRS |= {12: "float64s", 14: "vars_name"}
_SCALAR_VALUES = {1: "b", 2: "i", 3: "r"}
_ATTR_TYPES: dict[str, type] = {"op_role_var": list, "op_callstack": list, "sub_block": int, "col": int}
"""One of these with a value of another type counts as absent."""
_ATTR_TYPES |= dict.fromkeys(("op_namescope", "entry", "table_class"), str)


class Attributes(Mapping[str, Any]):
    """Decoded on demand: most attributes of most ops are never read."""

    __slots__ = ("_by_name", "_op", "_role")

    def __init__(self, op: Message) -> None:
        self._op = op
        self._by_name: dict[str, Message] | None = None
        self._role: Any = _UNREAD

    def _index(self) -> dict[str, Message]:
        if self._by_name is None:
            self._by_name = {str(attr.name): attr for attr in self._op.attrs}  # bytes, in a damaged file
        return self._by_name

    def get(self, name: str, default: Any = None) -> Any:
        if name == "op_role":
            # Read from every op many times, so worth keeping, and finding without the index.
            if self._role is _UNREAD:
                attr = next((attr for attr in reversed(self._op.attrs) if attr.name == name), None)
                self._role = None if attr is None else attr_value(attr)
            return default if self._role is None else self._role
        attr = self._index().get(name)
        if attr is None:
            return default
        value = attr_value(attr)
        return value if isinstance(value, _ATTR_TYPES.get(name, object)) else default

    def __getitem__(self, name: str) -> Any:
        if (value := self.get(name)) is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._index() if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def attr_value(attr: Message) -> Any:
    kind = attr.type
    if kind in SCALAR_ATTRS:
        value = getattr(attr, SCALAR_ATTRS[kind])
        return _as_text(value) if type(value) is bytes else value
    if kind in LIST_ATTRS:
        return [_as_text(item) if type(item) is bytes else item for item in getattr(attr, LIST_ATTRS[kind])]
    return _scalar(attr.scalar) if attr.HasField("scalar") else [_scalar(item) for item in attr.scalars]


def _as_text(value: bytes) -> str:
    """protobuf hands over a string that is not UTF-8 as bytes."""
    return value.decode(errors="replace")


def _scalar(scalar: Message) -> Any:
    name = _SCALAR_VALUES.get(scalar.type)
    return getattr(scalar, name) if name else complex(scalar.c.r, scalar.c.i)


HOW_TO_SAVE = "Save the program with `psdesc.export(program, folder)`, or with `psdesc export`."
TURN_PIR_OFF = (
    "Build the model again with FLAGS_enable_pir_api=0 set before Paddle is imported; the parameter server "
    "runs only on the older form."
)

_WEIGHTS = (b"\x80", b"\0\0\0\0", b"PK\3\4", b"\x93NUMPY")
"""How a pickle, a tensor of Paddle's, a zip archive and a numpy array begin."""
_TEXTS = (
    (r'\A\s*\{\s*"(?s:.*)"(base_code|regions)"', "a Paddle 3 PIR program", f"{TURN_PIR_OFF} {HOW_TO_SAVE}"),
    (r'\A\s*\{\s*"', "JSON", HOW_TO_SAVE),
    (r"\A\s*\{ // block", "what `print(program)` shows, which leaves out too much", HOW_TO_SAVE),
    (r"^ *((server|worker|trainer)_param|class_name)\b", "a descriptor", "Give that to `psdesc validate`."),
    (r"^(runner|hyper_parameters):", "a strategy", "Give it as `--strategy`, and its model as `--program`."),
    ("", "text of another kind", HOW_TO_SAVE),
)


def refuse_weights(start: bytes, file: str) -> None:
    """They are the likeliest wrong file, and can be larger than the memory."""
    if start.startswith(_WEIGHTS):
        raise not_a_program(start, None, file)


def not_a_program(data: bytes, text: str | None, file: str) -> InputError:
    """`text` is `data` decoded, if it is text."""
    if data.startswith(_WEIGHTS):
        what, fix = "most likely saved weights", HOW_TO_SAVE
    elif data.startswith(GZIP_START):
        what, fix = "a gzip file", "Unpack it."
    elif text is None:
        what, fix = "cut short, or of another kind", HOW_TO_SAVE
    else:
        what, fix = next((what, fix) for sign, what, fix in _TEXTS if re.search(sign, text, re.MULTILINE))
    return unreadable(file, f"This is not a Paddle `ProgramDesc`: it is {what}.", fix)
