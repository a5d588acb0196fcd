"""A quick way through text that is laid out as printers do it, one field to a line.

A large descriptor repeats a few hundred different lines, so each is translated to the wire format once.
Any other layout, and any mistake, raises `NotAsPrinted` and is left to the full parser.
"""

import re
from typing import Any, NamedTuple

from psdesc._base.patterns import lazy_pattern
from psdesc._schema.fields import fields_of
from psdesc._schema.messages import Message
from psdesc._schema.scalars import WrongLiteral

_LINE = lazy_pattern(r"(\w+)(?: *:? *\{|: *(.+))", re.ASCII)
_LENGTH_DELIMITED = 2


class NotAsPrinted(Exception):
    """The text may well be valid."""


class _Line(NamedTuple):
    wire: bytes
    """A whole scalar field, or the tag of a block."""
    once: int
    """The field's own bit if it may be given only once, else 0."""
    inner: "_Lines | None"
    name: str


_BLANK, _CLOSE = _Line(b"", 0, None, ""), _Line(b"", 0, None, "}")


class _Lines(dict[str, _Line]):
    """The meaning of each line inside one kind of block."""

    def __init__(self, kind: Any, renamed: dict[str, str]) -> None:
        self.kind = kind
        self.renamed = renamed
        """For each spelling of a renamed field, the text of the first line that has it."""
        self.children: dict[str, _Lines] = {}

    def __missing__(self, text: str) -> _Line:
        self[text] = line = self._translate(text)
        return line

    def _translate(self, text: str) -> _Line:
        content = text.strip(" \t\r")
        if content[:1] in ("", "#"):
            return _BLANK
        if content == "}":
            return _CLOSE
        match = _LINE.fullmatch(content)
        field = fields_of(self.kind.DESCRIPTOR).get(match[1]) if match else None
        if not match or not field or (field.convert is None) != (match[2] is None):
            raise NotAsPrinted
        if field.renamed:
            self.renamed.setdefault(match[1], text)
        name, holder = field.name, self.kind()
        descriptor = self.kind.DESCRIPTOR.fields_by_name[name]
        once = 0 if field.repeated else 1 << descriptor.index
        if field.convert is None:
            if name not in self.children:
                child = getattr(holder, name).add() if field.repeated else getattr(holder, name)
                self.children[name] = _Lines(type(child), self.renamed)
            return _Line(_varint(descriptor.number << 3 | _LENGTH_DELIMITED), once, self.children[name], name)
        try:
            value = field.convert(match[2])
        except WrongLiteral:
            raise NotAsPrinted from None
        if field.repeated:
            getattr(holder, name).append(value)
        else:
            setattr(holder, name, value)
        return _Line(holder.SerializePartialToString(), once, None, name)


def _varint(number: int) -> bytes:
    return bytes((number,)) if number < 128 else bytes((number & 127 | 128,)) + _varint(number >> 7)


def read_printed(text: str, message: Message) -> dict[str, int]:
    """Fill `message`, which is untouched on `NotAsPrinted`. Returns `Parsed.spellings`."""
    texts = text.split("\n")
    lines = _Lines(type(message), {})
    parts: list[bytes] = []
    seen = 0
    outer: list[tuple[_Lines, list[bytes], int]] = []
    for each in texts:
        line = lines[each]
        if line is _CLOSE:
            if not outer:
                raise NotAsPrinted
            body = b"".join(parts)
            lines, parts, seen = outer.pop()
            parts.append(_varint(len(body)) + body)
            continue
        wire, once, inner, _ = line
        if seen & once:
            raise NotAsPrinted
        seen |= once
        parts.append(wire)
        if inner is not None:
            outer.append((lines, parts, seen))
            lines, parts, seen = inner, [], 0
    if outer:
        raise NotAsPrinted
    message.MergeFromString(b"".join(parts))
    return {spelling: texts.index(first) + 1 for spelling, first in lines.renamed.items()}


def printed_lines(text: str, empty: Message) -> dict[str, int]:
    """The line of every field path in a text that parses."""
    numbers: dict[str, int] = {}
    lines, prefix = _Lines(type(empty), {}), ""
    counts: dict[str, int] = {}
    outer: list[tuple[_Lines, str, dict[str, int]]] = []
    for number, each in enumerate(text.split("\n"), 1):
        line = lines[each]
        if line is _CLOSE:
            if not outer:
                raise NotAsPrinted
            lines, prefix, counts = outer.pop()
        elif line is not _BLANK:
            _, once, inner, name = line
            path = prefix + name
            if not once:
                numbers.setdefault(path, number)
                counts[name] = index = counts.get(name, -1) + 1
                path = f"{path}[{index}]"
            numbers[path] = number
            if inner is not None:
                outer.append((lines, prefix, counts))
                lines, prefix, counts = inner, path + ".", {}
    return numbers
