"""Typed keys. One definition both reads a YAML tree and gives the JSON Schema for editors."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from psdesc._core.findings import NOWHERE, Finding, Location
from psdesc._core.rules import DUPLICATE_KEY, WRONG_VALUE
from psdesc._core.wording import suggest
from psdesc._core.yaml_tree import YamlNode

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "y", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "off", "n", "0"), False)
_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
INT32 = range(-(2**31), 2**31)


class Setting(NamedTuple):
    """A value, and where it came from."""

    value: Any
    origin: Literal["written", "derived", "default"] = "default"
    at: Location = NOWHERE
    why: str = ""
    """For a derived value, from what."""


class Key(NamedTuple):
    type: Literal["integer", "number", "boolean", "string", "id_map"]
    about: str = ""
    many: bool = False
    """A list. A single value stands for a list of one."""
    choices: tuple[str, ...] = ()
    """Matched without regard to case."""
    bounds: range = INT32
    """Of an integer."""
    examples: tuple[str, ...] = ()
    """Usual values of a string that may also be anything else."""


class Section(NamedTuple):
    keys: Mapping[str, "Key | Section"]
    about: str = ""
    open: bool = False
    """It is shared with other readers, so an unknown key is no mistake."""
    named: "Section | None" = None
    """What a child with a name of the user's choosing holds: a table, or a job."""


class Unknown(NamedTuple):
    name: str
    at: Location
    section: Section
    node: YamlNode


class _Unfit(Exception):
    """Its arguments are what the key takes, and maybe a fix."""


class Values:
    """The keys of one section that were written, by dotted path."""

    def __init__(self, node: YamlNode, section: Section, at: Location) -> None:
        self.at, self.section = at, section
        self.written: dict[str, tuple[YamlNode, Key]] = {}
        """Each key as it is spelt, with its definition."""
        self.settings: dict[str, Setting] = {}
        self.sections: dict[str, Location] = {}
        self.single: set[str] = set()
        """List keys that were given one bare value."""
        self.nulls: set[str] = set()
        """Keys that were written with no value."""
        self.without_point: set[str] = set()
        """Number keys that were written as a whole number."""
        self.named: dict[str, dict[str, Values]] = {}
        self.unknown: list[Unknown] = []
        self.mistakes: list[Finding] = []
        self._read(node, section, "")

    def get(self, path: str, default: Any = None) -> Setting:
        return self.settings.get(path) or Setting(default)

    def value(self, path: str, default: Any = None) -> Any:
        return self.get(path, default).value

    def where(self, path: str) -> Location:
        """The line of a key, or of the nearest section around it."""
        place = path
        while place and place not in self.settings and place not in self.sections:
            place = place.rpartition(".")[0]
        line = (
            self.settings[place].at.line if place in self.settings else self.sections.get(place, self.at).line
        )
        return self._at(path, line)

    def _at(self, path: str, line: int | None) -> Location:
        return Location(self.at.file, line, ".".join(filter(None, (self.at.field, path))) or None)

    def _read(self, node: YamlNode, section: Section, path: str) -> None:
        at = self._at(path, node.line)
        if node.kind == "null" or self._is_repeated(node, at):
            return
        if node.kind != "map":
            message = f"`{at.field}` holds keys of its own, not a single value or a list."
            self.mistakes.append(WRONG_VALUE.finding(message, at, fix="Write `key: value` lines below it."))
            return
        if path:
            self.sections[path] = at
        for name, child in node.content.items():
            inner = f"{path}.{name}" if path else name
            definition = section.keys.get(name)
            if isinstance(definition, Section):
                self._read(child, definition, inner)
            elif definition:
                self._read_key(child, definition, inner)
            elif section.named and section.keys and child.kind == "null":
                continue
            elif section.named and (child.kind == "map" or not section.keys):
                self._read_named(child, section.named, path, name)
            else:
                self.unknown.append(Unknown(name, self._at(inner, child.line), section, child))

    def _read_named(self, node: YamlNode, section: Section, path: str, name: str) -> None:
        """`emb.w_0: {...}` is one name, while in `emb.accessor: {...}` the name ends at the dot."""
        children = node.content.items() if node.kind == "map" else ()
        tails = {
            k: v for k, v in children if v.joined and v.kind in ("map", "null") and k not in section.keys
        }
        for tail, child in tails.items():
            self._read_named(child, section, path, f"{name}.{tail}")
        if tails:
            node = node._replace(content={key: child for key, child in children if key not in tails})
        if node.content or not tails:
            values = Values(node, section, self._at(f"{path}.{name}", node.line))
            self.named.setdefault(path, {})[name] = values
            self.mistakes += values.mistakes

    def _is_repeated(self, node: YamlNode, at: Location) -> bool:
        if node.repeats:
            message = f"`{at.field}` is given here and on line {node.repeats}, with different content."
            self.mistakes.append(DUPLICATE_KEY.finding(message, at, fix="Keep one, or merge the two."))
        return bool(node.repeats)

    def _read_key(self, node: YamlNode, key: Key, path: str) -> None:
        at = self._at(path, node.line)
        if self._is_repeated(node, at):
            return
        self.written[path] = node, key
        if node.kind == "null":
            self.nulls.add(path)
            return
        try:
            if key.type == "id_map":
                value: Any = _id_map(node)
            elif key.many and node.kind == "list":
                value = [_convert(item, key) for item in node.content]
            else:
                value = [_convert(node, key)] if key.many else _convert(node, key)
        except _Unfit as unfit:
            wanted, fix = (*unfit.args, None)[:2]
            self.mistakes.append(WRONG_VALUE.finding(f"`{at.field}` takes {wanted}.", at, fix=fix))
            return
        if key.many and node.kind != "list":
            self.single.add(path)
        if key.type == "number" and node.kind == "text" and node.content.isdigit():
            self.without_point.add(path)
        self.settings[path] = Setting(value, "written", at)


def _id_map(node: YamlNode) -> dict[int, list[int]]:
    if node.kind != "map":
        raise _Unfit("a mapping from table id to table id")
    number = Key("integer")
    return {
        _convert(YamlNode("text", name, None), number): [
            _convert(item, number) for item in (child.content if child.kind == "list" else [child])
        ]
        for name, child in node.content.items()
    }


def _convert(node: YamlNode, key: Key) -> Any:
    wanted = {"integer": "a whole number", "number": "a number", "boolean": "true or false"}.get(
        key.type, "text"
    )
    if node.kind != "text":
        found = {"list": "a list", "map": "a mapping", "tagged": "a tagged value", "null": "nothing"}[
            node.kind
        ]
        # YAML makes a mapping of text that holds `: `, as in `- RULE: TABLE`.
        needs_quotes = node.kind == "tagged" or (node.kind == "map" and key.type == "string")
        raise _Unfit(f"{wanted}, not {found}", "Put quotes around the value." if needs_quotes else None)
    if any(c == "\0" or "\ud800" <= c <= "\udfff" for c in node.content):
        raise _Unfit(
            f"{wanted}, not a NUL or half a surrogate pair", "In double quotes, a backslash escapes."
        )
    if key.type == "string" and not key.choices:
        return node.content
    text = node.content.strip()
    shown = f"not `{text[:40]}`"
    if key.choices:
        matches = [choice for choice in key.choices if choice.lower() == text.lower()]
        if not matches:
            raise _Unfit(f"one of {', '.join(key.choices)}, {shown}", suggest(text, key.choices))
        return matches[0]
    if key.type == "boolean":
        if text.lower() not in _BOOLEANS:
            raise _Unfit(f"{wanted}, {shown}")
        return _BOOLEANS[text.lower()]
    if re.fullmatch(r"[-+]?[\d.]*,[\d,.]+([eE][-+]?\d+)?", text):
        fix = "Write a decimal point, and no separator between thousands: 0.5, 1000."
        raise _Unfit(f"{wanted}, and the comma in `{text[:40]}` can be read in two ways", fix)
    digits = text.replace("_", "")
    if len(text) > 400 or not _NUMBER.fullmatch(text) or not math.isfinite(float(digits)):
        raise _Unfit(f"{wanted}, {shown}")
    if key.type == "number":
        return float(digits)
    if re.fullmatch(r"[-+]?0\d\d+", digits):
        raise _Unfit(f"{wanted}, and YAML loaders read `{text}` as octal", "Leave out the leading zero.")
    whole = int(digits) if digits.lstrip("+-").isdigit() else float(digits)
    if whole != int(whole) or int(whole) not in key.bounds:
        raise _Unfit(f"{wanted} from {key.bounds.start} to {key.bounds.stop - 1}, {shown}")
    return int(whole)


def json_schema(definition: Key | Section) -> dict[str, Any]:
    """For completion in editors. It describes the clean spellings; the reader takes more."""
    schema: dict[str, Any] = {"description": definition.about} if definition.about else {}
    if isinstance(definition, Section):
        others: Any = json_schema(definition.named) if definition.named else definition.open
        properties = {name: json_schema(child) for name, child in definition.keys.items()}
        return {
            **schema,
            "type": ["object", "null"],
            "properties": properties,
            "additionalProperties": others,
        }
    if definition.type == "id_map":
        return {**schema, "type": "object"}
    # YAML 1.1 makes a string of `5e-6`, and a number of the slot name `101`.
    types = {"number": ["number", "string"], "string": ["string", "number"]}.get(
        definition.type, [definition.type]
    )
    one: dict[str, Any] = {"type": types}
    if definition.choices:
        spellings = [*definition.choices, *map(str.lower, definition.choices)]
        one["enum"] = [
            *dict.fromkeys(spellings),
            *(float(c) for c in definition.choices if _NUMBER.fullmatch(c)),
        ]
    if definition.examples:
        one["examples"] = list(definition.examples)
    return (
        {**schema, "anyOf": [{"type": "array", "items": one}, one]} if definition.many else {**schema, **one}
    )
