"""Text-format literals to Python values, as strictly as Paddle's C++ parser takes them."""

import re
from collections.abc import Callable
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from psdesc._schema.messages import ENUM_VALUES_RENAMED_IN_3
from psdesc._schema.printer import float32

_INTEGER = re.compile(r"-?(0[xX][0-9a-fA-F]{1,32}|0[0-7]{0,32}|[1-9][0-9]{0,32})")
_REAL = re.compile(
    r"-?(((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?f?|inf|infinity|nan)", re.I | re.A
)
_STRING = re.compile(r""""[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'""")
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_LETTER_ESCAPES = {
    bytes([a]): bytes([b]) for a, b in zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True)
}
_BOOLEANS = {"true": True, "True": True, "t": True, "1": True}
_BOOLEANS |= {"false": False, "False": False, "f": False, "0": False}
_RANGES = {
    FieldDescriptor.TYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.TYPE_INT64: range(-(2**63), 2**63),
    FieldDescriptor.TYPE_UINT32: range(2**32),
    FieldDescriptor.TYPE_UINT64: range(2**64),
}


class WrongLiteral(Exception):
    """Its text says what the field takes instead."""


def integer_range(field: Any) -> range | None:
    return _RANGES.get(field.type)


def converter(field: Any) -> Callable[[str], Any]:
    """The function that turns a literal into a value of `field`, or raises `WrongLiteral`."""
    if allowed := integer_range(field):
        return lambda literal: _integer(literal, allowed)
    if field.type == FieldDescriptor.TYPE_ENUM:
        return _enum_converter(field.enum_type)
    converters: dict[int, Callable[[str], Any]] = {
        FieldDescriptor.TYPE_FLOAT: lambda literal: float32(_real(literal)),
        FieldDescriptor.TYPE_DOUBLE: _real,
        FieldDescriptor.TYPE_BOOL: _boolean,
    }
    return converters.get(field.type, _string)


def _integer(literal: str, allowed: range) -> int:
    if _INTEGER.fullmatch(literal):
        digits = literal.lstrip("-").lower()
        value = int(literal, 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10)
        if value in allowed:
            return value
    raise WrongLiteral(f"a whole number from {allowed.start} to {allowed.stop - 1}")


def _real(literal: str) -> float:
    if not _REAL.fullmatch(literal):
        raise WrongLiteral("a number")
    return float(literal if literal.lower().endswith("inf") else literal.rstrip("fF"))


def _boolean(literal: str) -> bool:
    if literal not in _BOOLEANS:
        raise WrongLiteral("`true` or `false`")
    return _BOOLEANS[literal]


def is_string(literal: str) -> bool:
    """Whether it is in quotes, the closing one included."""
    return bool(_STRING.fullmatch(literal))


def _string(literal: str) -> str:
    if not is_string(literal):
        raise WrongLiteral("text in quotes")
    try:
        return _ESCAPE.sub(_unescaped, literal[1:-1].encode()).decode()
    except (ValueError, OverflowError):
        raise WrongLiteral("UTF-8 text with valid escapes") from None


def _unescaped(match: re.Match[bytes]) -> bytes:
    escape = match[1]
    if escape in _LETTER_ESCAPES:
        return _LETTER_ESCAPES[escape]
    if escape[:1] in (b"u", b"U"):
        return chr(int(escape[1:], 16)).encode()
    return bytes([int(escape[1:], 16) if escape[:1] == b"x" else int(escape, 8)])


def _enum_converter(enum: Any) -> Callable[[str], int]:
    numbers: dict[str, int] = {}
    for value in enum.values:
        for spelling in (value.name, str(value.number), ENUM_VALUES_RENAMED_IN_3.get(value.name, value.name)):
            numbers[spelling] = value.number

    def convert(literal: str) -> int:
        if literal not in numbers:
            raise WrongLiteral("one of " + ", ".join(value.name for value in enum.values))
        return numbers[literal]

    return convert
