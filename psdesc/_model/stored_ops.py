"""Paddle's ops and variables as the JSON entries of a stored model, and back."""

import functools
from collections.abc import Mapping
from typing import Any

from psdesc._core.logins import masked
from psdesc._core.schema.messages import Message, message_class, new_message
from psdesc._core.schema.parser import parse_text
from psdesc._core.schema.printer import shortest_float32, to_text
from psdesc._model.call_stacks import CALL_STACK
from psdesc._model.graph import Op, Variable
from psdesc._model.program_desc import LIST_ATTRS, SCALAR_ATTRS, attr_value, dtype_names

Entry = dict[str, Any]

_ON_EVERY_OP: Entry = {
    "op_device": "",
    "op_namescope": "/",
    "op_role": 0,
    "op_role_var:strings": [],
    "with_quant_attr": False,
}
"""Left out where they have these values, and put back, since Paddle's passes read them."""
_LEFT_OUT = _ON_EVERY_OP | {
    "use_mkldnn": False,
    "use_quantizer": False,
    "mkldnn_data_type": "float32",
    **dict.fromkeys(("Scale_x", "Scale_y", "Scale_out"), 1.0),
}
"""Paddle itself fills in the others."""
_TYPE_NAMES = {**SCALAR_ATTRS, **LIST_ATTRS, 16: "scalar", 17: "scalars"}
_TYPE_NUMBERS = {name: number for number, name in _TYPE_NAMES.items()}
_IMPLIED = {bool: ("b", "bools"), int: ("i", "ints"), float: ("f", "floats"), str: ("s", "strings")}
"""The attribute types that a JSON value shows by itself, alone and in a list. Others follow the name."""
_SCALAR_FIELDS = {bool: (1, "b"), int: (2, "i"), float: (3, "r")}
_FLAGS = {
    "feed": "is_feed",
    "parameter": "is_parameter",
    "persistable": "persistable",
    "stop_gradient": "stop_gradient",
}
_PLAIN_TENSOR = 7


def _implied_type(value: object) -> str | None:
    if isinstance(value, list):
        return _IMPLIED[type(value[0])][1] if value and type(value[0]) in _IMPLIED else None
    return _IMPLIED[type(value)][0] if type(value) in _IMPLIED else None


def plain(value: Any) -> Any:
    """An attribute's value as JSON can hold it."""
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return {"real": value.real, "imag": value.imag} if isinstance(value, complex) else value


def attribute_entry(op: Message) -> Entry:
    """Without the source lines, the defaults of every op, and logins."""
    entry = {}
    for attr in op.attrs:
        if attr.name == CALL_STACK:
            continue
        kind, value = _TYPE_NAMES[attr.type], plain(attr_value(attr))
        if kind == "f":
            value = shortest_float32(value)
        elif kind == "floats":
            value = list(map(shortest_float32, value))
        key = str(attr.name)
        if kind != _implied_type(value) or ":" in key:
            key += f":{kind}"
        if key not in _LEFT_OUT or _LEFT_OUT[key] != value:
            entry[key] = masked("", value) if kind in ("s", "strings") else value
    return dict(sorted(entry.items()))


def attribute_bytes(entry: Entry) -> bytes:
    """An `OpDesc` that has only these attributes, serialized."""
    op = new_message("program", "OpDesc")
    for key, value in (_ON_EVERY_OP | entry).items():
        name, kind = key.rsplit(":", 1) if ":" in key else (key, _implied_type(value) or "")
        attr = op.attrs.add(name=name, type=_TYPE_NUMBERS[kind])
        if kind == "scalar":
            _fill_scalar(attr.scalar, value)
        elif kind == "scalars":
            for item in value:
                _fill_scalar(attr.scalars.add(), item)
        elif attr.type in LIST_ATTRS:
            getattr(attr, kind).extend(value)
        else:
            setattr(attr, kind, value)
    return bytes(op.SerializePartialToString())


def _fill_scalar(scalar: Message, value: Any) -> None:
    if isinstance(value, dict):
        scalar.type, scalar.c.r, scalar.c.i = 4, value["real"], value["imag"]
    else:
        scalar.type, field = _SCALAR_FIELDS[type(value)]
        setattr(scalar, field, value)


def op_entry(op: Op) -> Entry:
    """Without its attributes. A slot with one variable holds the bare name."""

    def slots(given: Mapping[str, tuple[str, ...]]) -> Entry:
        return {slot: names[0] if len(names) == 1 else names for slot, names in sorted(given.items())}

    return {"op": op.type, "in": slots(op.inputs), "out": slots(op.outputs)}


def slots_of(entry: Entry) -> dict[str, tuple[str, ...]]:
    slots = {slot: (names,) if isinstance(names, str) else tuple(names) for slot, names in entry.items()}
    if not all(isinstance(name, str) for names in slots.values() for name in names):
        raise TypeError
    return slots


def variable_entry(var: Variable, kind: Message | None) -> Entry:
    """`kind` is its `VarType`, which is spelt out for all but an ordinary tensor."""
    entry: Entry = {"var": var.name}
    if kind is None or (kind.type == _PLAIN_TENSOR and var.dtype):
        entry |= {"dtype": var.dtype, "shape": var.shape}
        if var.lod_level:
            entry["lod_level"] = var.lod_level
    else:
        entry["type"] = " ".join(to_text(kind).split())
    if flags := [flag for flag, field in _FLAGS.items() if getattr(var, field)]:
        entry["is"] = flags
    return entry


def variable_of(entry: Entry) -> Variable:
    flags = {_FLAGS[flag]: True for flag in entry.get("is", ())}
    shape = tuple(map(int, entry.get("shape", ())))
    return Variable(entry["var"], shape, entry.get("dtype", ""), int(entry.get("lod_level", 0)), **flags)


@functools.cache
def _dtype_numbers() -> dict[str, int]:
    return {name: number for number, name in dtype_names().items()}


def add_variable(block: Message, entry: Entry) -> None:
    var = variable_of(entry)
    desc = block.vars.add(
        name=var.name,
        persistable=var.persistable,
        need_check_feed=var.is_feed,
        is_parameter=var.is_parameter,
        stop_gradient=var.stop_gradient,
    )
    if "type" in entry:
        desc.type.CopyFrom(parse_text(entry["type"], message_class("program", "VarType")(), file="")[0])
        return
    desc.type.type, tensor = _PLAIN_TENSOR, desc.type.lod_tensor
    tensor.lod_level = var.lod_level
    tensor.tensor.data_type = _dtype_numbers()[var.dtype]
    tensor.tensor.dims.extend(var.shape)
