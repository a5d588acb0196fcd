"""Text to messages.

protobuf's own parser keeps no line numbers, stops at the first unknown field, knows one spelling of each
name, and quotes the source line (a password, it may be) in its errors.
"""

import functools
import re
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

from psdesc._base.errors import InputError
from psdesc._base.findings import Finding, Location
from psdesc._base.limits import NESTING
from psdesc._base.rules import OVER_LIMIT, SYNTAX
from psdesc._schema.messages import Message, is_repeated
from psdesc._schema.scalars import WrongLiteral, converter
from psdesc._schema.versions import FIELDS_RENAMED_IN_3

_TOKEN = re.compile(r"""\s*(?:#.*\s*)*([\w.+-]+|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|\S|\Z)""")
_CLOSERS = {"{": "}", "<": ">"}
_END = ""


class UnknownField(NamedTuple):
    """A field that the schema lacks."""

    path: str
    line: int | None
    text: str
    """Its value, with uniform spacing."""
    known: tuple[str, ...]
    """The names that are valid in its place."""


class Parsed(NamedTuple):
    message: Message
    unknown: tuple[UnknownField, ...]
    spellings: dict[str, int]
    """For each field that Paddle 3 renamed, the spellings found and the line of the first of each."""


class _Field(NamedTuple):
    name: str
    repeated: bool
    convert: Callable[[str], Any] | None
    """None for a message."""
    renamed: bool


@functools.cache
def _fields(descriptor: Any) -> dict[str, _Field]:
    fields = {}
    for field in descriptor.fields:
        convert = None if field.message_type else converter(field)
        entry = _Field(field.name, is_repeated(field), convert, field.name in FIELDS_RENAMED_IN_3)
        fields[field.name] = fields[FIELDS_RENAMED_IN_3.get(field.name, field.name)] = entry
    return fields


def parse_text(text: str, message: Message, *, file: str) -> Parsed:
    """Fill `message` from `text`. Raises `InputError` with every mistake but unknown fields."""
    parser = _Parser(text, file, positions=None)
    parser.read_file(message)
    unknown = tuple(field._replace(line=parser.line(index)) for index, field in parser.unknown)
    return Parsed(message, unknown, {name: parser.line(index) for name, index in parser.spellings.items()})


def field_lines(text: str, empty: Message) -> dict[str, int]:
    """The line of every field path in a text that parses."""
    positions: dict[str, int] = {}
    parser = _Parser(text, "", positions)
    parser.read_file(empty)
    return {path: parser.line(index) for path, index in positions.items()}


class _Parser:
    def __init__(self, text: str, file: str, positions: dict[str, int] | None) -> None:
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
        tokens, fields, seen = self.tokens, _fields(message.DESCRIPTOR), set()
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
                if not field.repeated:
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
            while type(value) is str and self.tokens[index + 1][:1] in ('"', "'"):
                index += 1
                value += convert(self.tokens[index])
        except WrongLiteral as wanted:
            # Only words and numbers are quoted back, and only for fields that hold no text.
            shown = "" if "text" in str(wanted) or not token[:1].isalnum() else f", not `{token[:40]}`"
            if not token[:1].isalnum() and len(token) < 2:
                raise self._give_up(index, prefix + name, f"`{name}` takes {wanted}.") from None
            self._mistake(index, prefix + name, f"`{name}` takes {wanted}{shown}.")
            return index + 1
        if repeated:
            getattr(message, name).append(value)
        else:
            setattr(message, name, value)
        return index + 1

    def _skip_unknown(self, message: Message, prefix: str, start: int, index: int) -> int:
        tokens, name = self.tokens, self.tokens[start]
        if name == _END:
            raise self._give_up(start, prefix, "The file ends inside a block.", "Add the missing `}`.")
        if name.isdigit() and tokens[start - 1] == ",":
            raise self._give_up(start, prefix, "This number has a comma in it.", "Write 0.5, or 1000.")
        if not name.isidentifier() or (tokens[start + 1] != ":" and tokens[index] not in _CLOSERS):
            found = f", not `{name}`" if len(name) == 1 else ""
            raise self._give_up(start, prefix, f"A field such as `name: value` is expected here{found}.")
        first, depth = index, 0
        while index == first or depth > 0:
            if tokens[index] == _END:
                raise self._give_up(index, prefix, "The file ends in the middle of a field.")
            depth += (tokens[index] in ("{", "<", "[")) - (tokens[index] in ("}", ">", "]"))
            if depth > NESTING:
                at = Location(self.file, self.line(index))
                raise InputError(OVER_LIMIT.finding(f"Blocks are nested more than {NESTING} deep.", at))
            index += 1
        known = tuple(field.name for field in message.DESCRIPTOR.fields)
        self.unknown.append((start, UnknownField(prefix + name, None, " ".join(tokens[first:index]), known)))
        return index
