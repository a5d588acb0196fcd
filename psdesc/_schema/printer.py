"""Messages to text. protobuf's own printer spells floats and escapes differently between releases."""

import functools
import math
import struct
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from psdesc._schema.messages import Message, is_repeated
from psdesc._schema.versions import FIELDS_RENAMED_IN_3, Target

_ESCAPES = {
    **{code: f"\\{code:03o}" for code in (*range(32), 127)},
    **{ord(char): "\\" + letter for char, letter in zip('\n\r\t"\\', 'nrt"\\', strict=True)},
    # Other line separators would throw off line numbers in editors.
    **{code: "".join(f"\\{byte:03o}" for byte in chr(code).encode()) for code in (0x85, 0x2028, 0x2029)},
}


def float32(value: float) -> float:
    """`value` rounded as a C++ float holds it."""
    try:
        return float(struct.unpack("f", struct.pack("f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def shortest_float32(value: float) -> float:
    """The shortest decimal that is the same float32: 0.001 for 0.0010000000474974513."""
    return _shortest(value) if value and math.isfinite(value) else value


@functools.lru_cache(maxsize=1024)
def _shortest(value: float) -> float:
    candidates = (float(f"{value:.{digits}g}") for digits in range(6, 10))
    return next((short for short in candidates if float32(short) == float32(value)), value)


def format_value(field: Any, value: Any) -> str:
    """One scalar, as the text format spells it."""
    kind = field.type
    if kind == FieldDescriptor.TYPE_STRING:
        text = value.decode(errors="replace") if isinstance(value, bytes) else value
        return f'"{text.translate(_ESCAPES)}"'
    if kind == FieldDescriptor.TYPE_FLOAT:
        return repr(shortest_float32(value))
    if kind == FieldDescriptor.TYPE_BOOL:
        return "true" if value else "false"
    if kind == FieldDescriptor.TYPE_ENUM:
        return str(field.enum_type.values_by_number[value].name)
    return repr(value)


def to_text(message: Message, *, target: Target = "2.6") -> str:
    """The same bytes for the same message, on every protobuf release."""
    lines: list[str] = []
    _print(message, "", FIELDS_RENAMED_IN_3 if target == "3.3" else {}, lines)
    return "".join(lines)


def _print(message: Message, indent: str, renamed: dict[str, str], lines: list[str]) -> None:
    for field, content in message.ListFields():
        name = renamed.get(field.name, field.name)
        for value in content if is_repeated(field) else (content,):
            if field.type == FieldDescriptor.TYPE_MESSAGE:
                lines.append(f"{indent}{name} {{\n")
                _print(value, indent + "  ", renamed, lines)
                lines.append(f"{indent}}}\n")
            else:
                lines.append(f"{indent}{name}: {format_value(field, value)}\n")
