"""Messages to text. protobuf's own printer spells floats and escapes differently between releases."""

import functools
import math
import struct
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from psdesc._core.schema.messages import FIELDS_RENAMED_IN_3, Message, Target, is_repeated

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


def quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def format_value(field: Any, value: Any) -> str:
    """One scalar, as the text format spells it."""
    kind = field.type
    if kind == FieldDescriptor.TYPE_STRING:
        return quoted(value.decode(errors="replace") if isinstance(value, bytes) else value)
    if kind == FieldDescriptor.TYPE_FLOAT:
        return repr(shortest_float32(value))
    if kind == FieldDescriptor.TYPE_BOOL:
        return "true" if value else "false"
    if kind == FieldDescriptor.TYPE_ENUM:
        return str(field.enum_type.values_by_number[value].name)
    return repr(value)


def to_text(message: Message, *, target: Target = "2.6") -> str:
    """The same bytes for the same message, on every protobuf release."""
    return _Printer(FIELDS_RENAMED_IN_3 if target != "2.6" else {}).body(message, "")


class _Printer:
    def __init__(self, renamed: dict[str, str]) -> None:
        self.renamed = renamed
        # Most tables share their accessor and rules, which are then printed once.
        self.blocks: dict[tuple[str, type, bytes], str] = {}

    def body(self, message: Message, indent: str) -> str:
        lines = []
        for field, content in message.ListFields():
            name, repeated, is_block = _shape(field)
            start = indent + self.renamed.get(name, name)
            for value in content if repeated else (content,):
                if not is_block:
                    lines.append(f"{start}: {format_value(field, value)}\n")
                    continue
                key = (start, type(value), value.SerializePartialToString())
                if key not in self.blocks:
                    self.blocks[key] = f"{start} {{\n{self.body(value, indent + '  ')}{indent}}}\n"
                lines.append(self.blocks[key])
        return "".join(lines)


@functools.cache
def _shape(field: Any) -> tuple[str, bool, bool]:
    return field.name, is_repeated(field), field.type == FieldDescriptor.TYPE_MESSAGE
