"""Text to messages, as strictly as Paddle's C++ parser reads it.

protobuf's own parser keeps no line numbers, stops at the first unknown field, knows one spelling of each
name, and quotes the source line (a password, it may be) in its errors.
"""

import functools
import re
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor

from psdesc._core.errors import InputError
from psdesc._core.findings import Finding, Location, Rule
from psdesc._core.limits import MIB, NESTING, UNKNOWN_FIELDS
from psdesc._core.rules import OVER_LIMIT, SYNTAX
from psdesc._core.schema.messages import ENUM_VALUES_RENAMED_IN_3, FIELDS_RENAMED_IN_3, Message, is_repeated
from psdesc._core.schema.printer import float32
from psdesc._core.wording import suggest

_INTEGER = re.compile(r"-?(0[xX][0-9a-fA-F]{1,32}|0[0-7]{0,32}|[1-9][0-9]{0,32})")
_REAL = re.compile(
    r"-?(((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?f?|inf|infinity|nan)", re.I | re.A
)
_CLOSED_STRING = re.compile(r""""[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'""")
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
    return bool(_CLOSED_STRING.fullmatch(literal))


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


class _Field(NamedTuple):
    name: str
    """As `proto/` spells it."""
    repeated: bool
    convert: Callable[[str], Any] | None
    """None for a message."""
    renamed: bool


@functools.cache
def _fields_of(descriptor: Any) -> dict[str, _Field]:
    fields = {}
    for field in descriptor.fields:
        convert = None if field.message_type else converter(field)
        entry = _Field(field.name, is_repeated(field), convert, field.name in FIELDS_RENAMED_IN_3)
        fields[field.name] = fields[FIELDS_RENAMED_IN_3.get(field.name, field.name)] = entry
    return fields


# A string without its closing quote is one token too: trying each later quote would take quadratic time.
_STRING = "|".join(rf"{quote}[^{quote}\\\n]*(?:\\.[^{quote}\\\n]*)*{quote}?" for quote in "\"'")
_TOKEN = re.compile(rf"\s*(?:#.*\s*)*([\w.+-]+|{_STRING}|\S|\Z)", re.ASCII)
_QUOTES = ('"', "'")
_SECRET = re.compile(r"pas+w|pwd|secret|fs_?client|ugi", re.IGNORECASE)
_CLOSERS = {"{": "}", "<": ">"}
_END = ""
_LARGE, _START = 8 * MIB, MIB // 16


class UnknownField(NamedTuple):
    """A field that the schema lacks."""

    path: str
    line: int | None
    text: str
    """Its value, with uniform spacing; hidden where it may hold a password."""
    known: tuple[str, ...]
    """The names that are valid in its place."""
    digest: int = 0
    """Of a hidden value, so that a change shows. It means nothing outside this process."""

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def finding(self, rule: Rule, file: str) -> Finding:
        at = Location(file, self.line, self.path)
        return rule.finding(f"There is no field `{self.name}` here.", at, fix=suggest(self.name, self.known))


class Parsed(NamedTuple):
    message: Message
    unknown: tuple[UnknownField, ...]
    spellings: dict[str, int]
    """For each field that Paddle 3 renamed, the spellings found and the line of the first of each."""


def parse_text(text: str, message: Message, *, file: str, merge: bool = False) -> Parsed:
    """Fill `message` from `text`. Raises `InputError` with every mistake but unknown fields.

    With `merge`, as in protobuf's `Merge`, a field may be given again: the last value wins.
    """
    if len(text) > _LARGE:
        _refuse_by_start(text, type(message)(), file)
    parser = _Parser(text, file, positions=None, merge=merge)
    parser.read_file(message)
    unknown = tuple(field._replace(line=parser.line(index)) for index, field in parser.unknown)
    return Parsed(message, unknown, {name: parser.line(index) for name, index in parser.spellings.items()})


def _refuse_by_start(text: str, empty: Message, file: str) -> None:
    """A large file of another kind, such as a log, is refused without being split into tokens."""
    parser = _Parser(text[: text.rfind("\n", 0, _START) + 1], file, positions=None, merge=True)
    try:
        parser.read_file(empty)
    except InputError as error:
        # On the last line, the mistake is that the text was cut there.
        if (error.findings[-1].line or 0) < parser.line(len(parser.tokens)):
            raise


def field_lines(text: str, empty: Message) -> dict[str, int]:
    """The line of every field path in a text that parses."""
    positions: dict[str, int] = {}
    parser = _Parser(text, "", positions, merge=True)
    parser.read_file(empty)
    return {path: parser.line(index) for path, index in positions.items()}


@functools.cache
def _names(descriptor: Any) -> tuple[str, ...]:
    return tuple(field.name for field in descriptor.fields)


class _Parser:
    def __init__(self, text: str, file: str, positions: dict[str, int] | None, *, merge: bool) -> None:
        self.merge = merge
        self.text = text
        self.file = file
        self.tokens: list[str] = [*_TOKEN.findall(text), _END, _END, _END]
        self.positions = positions
        self.unknown: list[tuple[int, UnknownField]] = []
        self.spellings: dict[str, int] = {}
        self.mistakes: list[Finding] = []
        self._matches = _TOKEN.finditer(text)
        self._lines: list[int] = []

    def line(self, index: int) -> int:
        """Lines are counted only as far as they are asked for; a clean file needs none."""
        lines = self._lines
        for match in islice(self._matches, max(0, index + 1 - len(lines))):
            passed = self.text.count("\n", match.start(), match.start(1)) if match[1] else 0
            lines.append((lines[-1] if lines else 1) + passed)
        return lines[min(index, len(lines) - 1)]

    def read_file(self, message: Message) -> None:
        self._read_fields(message, "", 0, _END)
        if self.mistakes:
            raise InputError(*self.mistakes)

    def _mistake(self, index: int, path: str, message: str, fix: str | None = None) -> None:
        at = Location(self.file, self.line(index), path.rstrip(".") or None)
        self.mistakes.append(SYNTAX.finding(message, at, fix=fix))
        if len(self.mistakes) >= 50:
            raise InputError(*self.mistakes)

    def _give_up(self, index: int, path: str, message: str, fix: str | None = None) -> InputError:
        self._mistake(index, path, message, fix)
        return InputError(*self.mistakes)

    def _read_fields(self, message: Message, prefix: str, index: int, closer: str) -> int:
        """Read up to `closer`; return the index after it."""
        tokens, fields, seen = self.tokens, _fields_of(message.DESCRIPTOR), set()
        while (name := tokens[index]) != closer:
            start = index
            colon = tokens[index + 1] == ":"
            index += 2 if colon else 1
            field = fields.get(name)
            if field is None:
                index = self._skip_unknown(message, prefix, start, index)
            else:
                if field.renamed and name not in self.spellings:
                    self.spellings[name] = start
                if not field.repeated and not self.merge:
                    if field.name in seen:
                        self._mistake(start, prefix + name, f"`{name}` is given twice.", "Keep one of them.")
                    seen.add(field.name)
                if field.convert and not colon:
                    raise self._give_up(start, prefix + name, f"`{name}` must be followed by a colon.")
                if tokens[index] == "[" and field.repeated:
                    index = self._read_list(message, field, prefix, index + 1)
                else:
                    index = self._read_value(message, field, prefix, start, index)
            if tokens[index] in (",", ";"):
                index += 1
        return index + 1

    def _read_list(self, message: Message, field: _Field, prefix: str, index: int) -> int:
        if self.tokens[index] == "]":
            return index + 1
        while True:
            index = self._read_value(message, field, prefix, index, index) + 1
            if self.tokens[index - 1] == "]":
                return index
            if self.tokens[index - 1] != ",":
                raise self._give_up(index - 1, prefix + field.name, "A list needs `,` or `]` here.")

    def _read_value(self, message: Message, field: _Field, prefix: str, start: int, index: int) -> int:
        name, repeated, convert, _ = field
        token = self.tokens[index]
        if convert is None or self.positions is not None:
            path = f"{prefix}{name}[{len(getattr(message, name))}]" if repeated else prefix + name
            if self.positions is not None:
                self.positions[path] = start
                self.positions.setdefault(prefix + name, start)
        if convert is None:
            if token not in _CLOSERS:
                raise self._give_up(index, path, f"`{name}` is a block, so `{{` must follow it.")
            child = getattr(message, name).add() if repeated else getattr(message, name)
            child.SetInParent()
            return self._read_fields(child, path + ".", index + 1, _CLOSERS[token])
        try:
            value = convert(token)
            while type(value) is str and self.tokens[index + 1][:1] in _QUOTES:
                index += 1
                value += convert(self.tokens[index])
        except WrongLiteral as wanted:
            self._wrong_literal(message, prefix, name, index, str(wanted))
            return index + 1
        if repeated:
            getattr(message, name).append(value)
        else:
            setattr(message, name, value)
        return index + 1

    def _wrong_literal(self, message: Message, prefix: str, name: str, index: int, wanted: str) -> None:
        token, after = self.tokens[index : index + 2]
        # Only words and numbers are quoted back, and only for fields that hold no text.
        shown = f", not `{token[:40]}`" if "text" not in wanted and token[:1].isalnum() else ""
        fix = "Add the closing quote." if token[:1] in _QUOTES and not is_string(token) else None
        self._mistake(index, prefix + name, f"`{name}` takes {wanted}{shown}.", fix)
        # Go on only where the value clearly ends here: the rest of a password must not pass for a field.
        ends = after in (_END, "}", ">") or (
            after in _fields_of(message.DESCRIPTOR)
            and ("text" not in wanted or self.line(index + 1) > self.line(index))
        )
        if not ends or (len(token) < 2 and not token.isalnum()):
            raise InputError(*self.mistakes)

    def _skip_unknown(self, message: Message, prefix: str, start: int, index: int) -> int:
        tokens, name = self.tokens, self.tokens[start]
        if name == _END:
            raise self._give_up(start, prefix, "The file ends inside a block.", "Add the missing `}`.")
        if name.isdigit() and tokens[start - 1] == ",":
            raise self._give_up(start, prefix, "This number has a comma in it.", "Write 0.5, or 1000.")
        if not name.isidentifier() or (tokens[start + 1] != ":" and tokens[index] not in _CLOSERS):
            # What follows a string on its line may be the rest of a password that has a quote in it.
            in_text = tokens[start - 1][:1] in _QUOTES and self.line(start - 1) == self.line(start)
            shown = (
                f"`{name}`"
                if name.isascii() and name.isprintable()
                else f"the character U+{ord(name[0]):04X}"
            )
            found = f", not {shown}" if len(name) == 1 and not in_text else ""
            fix = "Start a comment with `#`." if name[0] in "/;-%" and not in_text else None
            raise self._give_up(start, prefix, f"A field such as `name: value` is expected here{found}.", fix)
        first, depth = index, 0
        while (
            index == first or depth > 0 or (tokens[index][:1] in _QUOTES and tokens[index - 1][:1] in _QUOTES)
        ):
            if tokens[index][:1] in _QUOTES and not is_string(tokens[index]):
                raise self._give_up(index, prefix, "This text has no closing quote.", "Add it.")
            if tokens[index] == _END:
                raise self._give_up(index, prefix, "The file ends in the middle of a field.")
            if tokens[index] in ("{", "<", "["):
                depth += 1
            elif tokens[index] in ("}", ">", "]"):
                depth -= 1
            if depth > NESTING:
                at = Location(self.file, self.line(index))
                raise InputError(OVER_LIMIT.finding(f"Blocks are nested more than {NESTING} deep.", at))
            index += 1
        if len(self.unknown) == UNKNOWN_FIELDS:
            excess = f"The file has more than {UNKNOWN_FIELDS:,} fields that its schema lacks."
            raise InputError(OVER_LIMIT.finding(excess, Location(self.file, self.line(start))))
        value = " ".join(tokens[first:index])
        field = UnknownField(prefix + name, None, value, _names(message.DESCRIPTOR))
        if _SECRET.search(f"{prefix}{name} {value}"):
            field = field._replace(text="(hidden)", digest=hash(value))
        self.unknown.append((start, field))
        return index
