"""Paddle's `ProgramDesc`, binary or text, to a `Program`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from psdesc._base.files import as_text, unreadable
from psdesc._base.findings import Finding, Location
from psdesc._base.limits import NESTING
from psdesc._catalog.ops import LOOKUPS
from psdesc._program.graph import Block, Op, Variable
from psdesc._program.model import Program, Serialized
from psdesc._program.rules import PROGRAM_ASSUMPTION
from psdesc._schema.messages import Message, message_class, new_message
from psdesc._schema.parser import parse_text

HOW_TO_SAVE = "Save the program with `psdesc.export(program, folder)`, or with `psdesc export`."
TURN_PIR_OFF = (
    "Build the model again with FLAGS_enable_pir_api=0 set before Paddle is imported; the parameter server "
    "runs only on the older form."
)
_ADDED_BY_FLEET = ("distributed_lookup_table", "listen_and_serv")
_SCALAR_ATTRS = {0: "i", 1: "f", 2: "s", 6: "b", 8: "block_idx", 9: "l", 13: "var_name", 15: "float64"}
_LIST_ATTRS = {3: "ints", 4: "floats", 5: "strings", 7: "bools", 10: "blocks_idx", 11: "longs"}
_LIST_ATTRS |= {12: "float64s", 14: "vars_name"}
_SCALAR_VALUES = {1: "b", 2: "i", 3: "r"}
_ATTR_TYPES = {"op_role_var": list, "op_callstack": list, "op_namescope": str, "sub_block": int, "entry": str}


class _Attributes(Mapping[str, Any]):
    """Decoded on demand: most attributes of most ops are never read."""

    __slots__ = ("_by_name", "_op")

    def __init__(self, op: Message) -> None:
        self._op = op
        self._by_name: dict[str, Message] | None = None

    def _index(self) -> dict[str, Message]:
        if self._by_name is None:
            self._by_name = {attr.name: attr for attr in self._op.attrs}
        return self._by_name

    def __getitem__(self, name: str) -> Any:
        if self._by_name is not None:
            attr = self._by_name[name]
        elif name == "op_role":
            # Read from every op, so worth finding without building the index.
            attr = next((attr for attr in reversed(self._op.attrs) if attr.name == name), None)
            if attr is None:
                raise KeyError(name)
        else:
            attr = self._index()[name]
        value = _attr_value(attr)
        if not isinstance(value, _ATTR_TYPES.get(name, object)):
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._index() if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _attr_value(attr: Message) -> Any:
    kind = attr.type
    if kind in _SCALAR_ATTRS:
        return getattr(attr, _SCALAR_ATTRS[kind])
    if kind in _LIST_ATTRS:
        return list(getattr(attr, _LIST_ATTRS[kind]))
    return _scalar(attr.scalar) if attr.HasField("scalar") else [_scalar(item) for item in attr.scalars]


def _scalar(scalar: Message) -> Any:
    name = _SCALAR_VALUES.get(scalar.type)
    return getattr(scalar, name) if name else complex(scalar.c.r, scalar.c.i)


def parse_desc(data: bytes, file: str) -> Message:
    """Raises `InputError` that says what the bytes are instead."""
    desc = new_message("program")
    if re.match(rb'\s*\{\s*"[\w ]+"\s*:', data):
        if b'"base_code"' in data or b'"regions"' in data:
            fix = f"{TURN_PIR_OFF} {HOW_TO_SAVE}"
            raise unreadable(file, "This is a Paddle 3 PIR program, not a `ProgramDesc`.", fix)
        raise unreadable(file, "This is JSON, not a Paddle program.", HOW_TO_SAVE)
    try:
        desc.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        desc.Clear()
    if (
        not desc.blocks
        and (text := as_text(data)) is not None
        and re.search(r"^\s*blocks\s*:?\s*[{<]", text, re.M)
    ):
        desc = parse_text(text, new_message("program"), file=file).message
    if not desc.blocks or not desc.IsInitialized():
        weights = data[:1] == b"\x80" or data[:4] in (b"\0\0\0\0", b"PK\3\4", b"\x93NUM")
        what = "This looks like saved weights" if weights else "This file is cut short, or of another kind"
        raise unreadable(file, f"{what}: it is not a Paddle `ProgramDesc`.", HOW_TO_SAVE)
    return desc


class Read(NamedTuple):
    program: Program
    """Without losses yet."""
    assumed: list[Finding]


def read_program(main: bytes, file: str, startup: bytes | None, startup_file: str) -> Read:
    main_desc = parse_desc(main, file)
    startup_desc = parse_desc(startup, startup_file) if startup is not None else None
    blocks = _blocks(main_desc, file)
    startup_block = _blocks(startup_desc, startup_file)[0] if startup_desc is not None else None
    if added := next((op.type for op in blocks[0].ops if op.type in _ADDED_BY_FLEET), None):
        message = (
            f"Fleet has rewritten this program for one role (it has a `{added}`), so its tables are gone."
        )
        raise unreadable(file, message, f"{HOW_TO_SAVE} That works after fleet's `minimize` too.")
    assumed = []
    if startup is None:
        message = (
            "There is no startup program, so Paddle's default initializers are assumed: Xavier uniform for "
            "weights and tables, zeros for biases. The optimizer's values come from the strategy."
        )
        fix = "Give both: a folder with main.pb and startup.pb, or a (main, startup) pair."
        assumed.append(PROGRAM_ASSUMPTION.finding(message, Location(file), fix=fix))
    if not any(var.HasField("is_parameter") for var in main_desc.blocks[0].vars):
        blocks[0] = _mark_parameters(blocks)
        if all(op.is_forward for op in blocks[0].ops):
            message = (
                "This program does not mark its parameters (Paddle before 2.2), so every persistable float "
                "variable that the loss depends on is taken as trainable."
            )
            fix = "If some are frozen, save the program after `minimize`."
            assumed.append(PROGRAM_ASSUMPTION.finding(message, Location(file), fix=fix))
    serialized = Serialized(
        main_desc.SerializeToString(),
        startup_desc.SerializeToString() if startup_desc is not None else None,
    )
    return Read(Program(file=file, blocks=blocks, startup=startup_block, serialized=serialized), assumed)


def _blocks(desc: Message, file: str) -> list[Block]:
    dtypes = _dtypes()
    blocks = []
    for block in desc.blocks:
        ops = [
            Op(
                op.type,
                {var.parameter: tuple(var.arguments) for var in op.inputs},
                {var.parameter: tuple(var.arguments) for var in op.outputs},
                _Attributes(op),
            )
            for op in block.ops
        ]
        fed = {name for op in ops if op.type == "feed" for name in op.output_names}
        variables = {var.name: _variable(var, dtypes, fed) for var in block.vars}
        blocks.append(Block(variables, ops, block.parent_idx))
    if damage := _damage(blocks):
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
    depths = [0] * len(blocks)
    for index, block in enumerate(blocks):
        if not all(type(name) is str for name in block.variables):
            return "a variable's name is not text"
        for var in block.variables.values():
            if var.is_parameter and min(var.shape, default=0) < 0:
                return f"parameter `{var.name}` has the shape {list(var.shape)}"
        for op in block.ops:
            if type(op.type) is not str:
                return "an operator's type is not text"
            if op.type in LOOKUPS and index == 0:
                table = block.variables.get(op.input("W") or "")
                ids, outputs = op.inputs.get("Ids", ()), op.outputs.get("Out", ())
                declared = ids and outputs and all(name in block.variables for name in ids + outputs)
                if not declared or table is None or not table.shape:
                    return f"a `{op.type}` operator lacks its table, ids or output"
            if len(blocks) > 1 or op.type in ("while", "conditional_block"):
                inner = op.attrs.get("sub_block")
                if inner is not None and op.is_forward:
                    if not index < inner < len(blocks) or depths[index] >= NESTING:
                        return f"a `{op.type}` operator refers to block {inner}"
                    depths[inner] = depths[index] + 1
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
