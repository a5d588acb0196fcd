"""YAML to a tree of untyped text with line numbers.

Only PyYAML's parser is used. Nothing is constructed, so no tag runs code, and a value gets its type from
the key that reads it rather than from YAML 1.1's guesses (to which `5e-6` is text and `0123` is 83).
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml

from psdesc._core.errors import InputError
from psdesc._core.files import BYTE_ORDER_MARK, decoded, editor_mark, read_bytes, unreadable
from psdesc._core.findings import Finding, Location
from psdesc._core.limits import NESTING, YAML_BYTES, YAML_VALUE_CHARACTERS, YAML_VALUES
from psdesc._core.rules import LOADER_REFUSES, OVER_LIMIT, SYNTAX

_NULLS = ("", "~", "null", "Null", "NULL")
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_LOOKALIKE = re.compile(r"^ *(?:[\w.-]+:)?([\xa0\u3000])(?![^\S\n]*(?:#|$))|^ *[\w.-]+(\uff1a)", re.MULTILINE)
"""What a web page or a Chinese keyboard puts in place of a space or a colon."""
_BLOCK_TEXT = re.compile(r": +[|>][-+\d]* *$", re.MULTILINE)
_CONFLICT = re.compile(r"^(<{7}|={7}|>{7})( |$)", re.MULTILINE)
_RESOLVER = yaml.resolver.Resolver()
_Objection = tuple[int, str, str]
"""The line, the cause and the fix."""


class YamlNode(NamedTuple):
    kind: Literal["null", "text", "list", "map", "tagged"]
    content: Any
    """A string, a list of nodes, or nodes by key. A dotted key is spread over nested maps."""
    line: int | None
    """Of its key, where it has one."""
    size: int = 1
    """How many values it stands for once aliases are expanded."""
    depth: int = 0
    """How many levels lie below it then."""
    joined: bool = False
    """Its key was the tail of a dotted one."""
    repeats: int | None = None
    """The line that gave this key another value before."""
    holds_used_anchor: bool = False
    """Of a top-level key: it holds an anchor that an alias uses."""
    plain: bool = False
    """A text without quotes, whose spelling decides its type in other loaders."""
    tag: str | None = None


def pyyaml_type(node: YamlNode) -> str:
    """What PyYAML makes of a text: `str`, `int`, `float`, `bool`, `null` or `timestamp`."""
    tag = node.tag or _RESOLVER.resolve(yaml.ScalarNode, node.content, (node.plain, False))  # type: ignore[no-untyped-call]
    return str(tag).rpartition(":")[2]


def as_yaml_number(number: object) -> str:
    """YAML 1.1 takes an exponent only after a decimal point."""
    digits, e, exponent = repr(number).partition("e")
    return f"{digits}.0e{exponent}" if e and "." not in digits else repr(number)


def read_yaml(path: Path) -> YamlNode:
    """The top-level mapping of a file. Raises `InputError` with the line and the cause."""
    return _read(path, read_bytes(path, limit=YAML_BYTES))[0]


def read_config(path: Path) -> tuple[YamlNode, list[Finding]]:
    """As `read_yaml`, for a file that PaddleRec reads too: with the first thing that its loader raises on."""
    data = read_bytes(path, limit=YAML_BYTES)
    root, builder = _read(path, data)
    objections = builder.objections + _tabs(builder.text)
    if (mark := editor_mark(data)) not in (None, BYTE_ORDER_MARK):
        objections = [(len(data.splitlines()), f"The file {mark}", "Remove it.")]
    return root, [
        LOADER_REFUSES.finding(
            f"{cause}, on which PaddleRec's loader raises.", Location(str(path), line), fix=fix
        )
        for line, cause, fix in objections[:1]
    ]


def _tabs(text: str) -> list[_Objection]:
    """libyaml takes a tab between two tokens, and PyYAML's own scanner does not."""
    try:
        for _ in yaml.scan(text, yaml.SafeLoader) if "\t" in text else ():
            pass
    except yaml.MarkedYAMLError as error:
        return [
            (error.problem_mark.line + 1 if error.problem_mark else 1, "This line has a tab", "Use spaces.")
        ]
    return []


def _read(path: Path, data: bytes) -> tuple[YamlNode, "_Builder"]:
    file, text = str(path), decoded(data, path)
    _refuse_lookalikes(text, file)
    if conflict := _CONFLICT.search(text):
        at = Location(file, text.count("\n", 0, conflict.start()) + 1)
        fix = "Keep one side, and remove the markers."
        raise InputError(SYNTAX.finding("This file has an unresolved merge conflict.", at, fix=fix))
    try:
        builder = _Builder(text, file)
        root = builder.document()
    except yaml.YAMLError as error:
        raise _syntax_error(error, text, file) from None
    if root.kind != "map":
        what = "has no settings" if root.kind == "null" else "is not a mapping of `key: value` lines"
        raise unreadable(file, f"This YAML file {what}.")
    return root, builder


def require_within_limits(settings: object) -> None:
    """Those of a file, for settings that were never in one. A value that is used twice counts twice."""
    size, pending = 0, [(settings, 0)]
    while pending:
        value, depth = pending.pop()
        inner = value if isinstance(value, Mapping | list | tuple) else ()
        size += len(inner) + (len(value) // YAML_VALUE_CHARACTERS if isinstance(value, str | bytes) else 0)
        if depth > NESTING or size > YAML_VALUES:
            excess = f"nested more than {NESTING} deep" if depth > NESTING else f"over {YAML_VALUES:,} values"
            raise InputError(OVER_LIMIT.finding(f"The settings are {excess}."))
        if isinstance(inner, Mapping):
            pending += [(item, depth + 1 + str(key).count(".")) for key, item in inner.items()]
        else:
            pending += [(item, depth + 1) for item in inner]


def from_python(settings: object) -> YamlNode:
    """The tree of settings that were never in a file."""
    require_within_limits(settings)
    return _tree_of(settings)


def _tree_of(value: object) -> YamlNode:
    if isinstance(value, dict):
        mapping = _Mapping()
        for key, item in value.items():
            mapping.add(str(key), _tree_of(item))
        return YamlNode("map", mapping.children, None)
    if isinstance(value, list | tuple):
        return YamlNode("list", [_tree_of(item) for item in value], None)
    return YamlNode("null", None, None) if value is None else YamlNode("text", str(value), None)


def _refuse_lookalikes(text: str, file: str) -> None:
    """A loader fails on a later line, or files the key under the wrong section without a word."""
    found = None if text.isascii() else _LOOKALIKE.search(text)
    if found and not _BLOCK_TEXT.search(text, 0, found.start()):
        import unicodedata

        name = unicodedata.name(found[1] or found[2]).lower()
        at = Location(file, text.count("\n", 0, found.start()) + 1)
        fix = "Retype it as a plain space." if found[1] else "Retype it as `: `."
        raise InputError(SYNTAX.finding(f"Not valid YAML: this line has a stray {name}.", at, fix=fix))


def _syntax_error(error: yaml.YAMLError, text: str, file: str) -> InputError:
    """PyYAML's own text quotes the line, which may hold a password."""
    mark = getattr(error, "problem_mark", None)
    lines = text.split("\n")
    index = min(mark.line, len(lines) - 1) if mark else 0
    if "nesting depth" in str(getattr(error, "problem", "")):
        # libyaml reads ahead, so its own limit can come before ours.
        message = f"The file is nested more than {NESTING} deep."
        return InputError(OVER_LIMIT.finding(message, Location(file, index + 1)))
    context = getattr(error, "context_mark", None)
    if context and "quoted" in str(getattr(error, "context", "")):
        index, cause, fix = context.line, "a quote is never closed, or holds a bad escape", None
    elif "\t" in lines[index][: len(lines[index]) - len(lines[index].lstrip())]:
        cause, fix = "this line is indented with a tab", "Indent with spaces."
    elif lines[index].startswith("```"):
        cause, fix = "this line is a Markdown fence", "Remove it, and the one that closes it."
    else:
        cause = str(getattr(error, "problem", None) or getattr(error, "reason", "it does not parse"))
        fix = "Check the indentation, and put quotes around a value that holds `: ` or starts with a symbol."
    return InputError(SYNTAX.finding(f"Not valid YAML: {cause}.", Location(file, index + 1), fix=fix))


class _Builder:
    def __init__(self, text: str, file: str) -> None:
        self.text, self.file = text, file
        self.objections: list[_Objection] = []
        """What PaddleRec's loader raises on."""
        self.events: Iterator[Any] = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        self.anchors: dict[str, tuple[YamlNode, str]] = {}
        """Each with the top-level key that it lies under."""
        self.top_key = ""
        self._in_list = 0
        """PaddleRec joins the keys of nested mappings with dots, and leaves lists as they are."""
        self.anchor_holders: set[str] = set()

    def document(self) -> YamlNode:
        root = YamlNode("null", None, None)
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                if root.line:
                    line = event.start_mark.line + 1 if event.start_mark else 1
                    self.objections.append((line, "A second YAML document starts here", "Remove the `---`."))
                node = self._node(next(self.events), 0)
                if node.kind != "null" and root.kind != "null":
                    raise self._mistake(
                        node.line, "The file holds a second YAML document.", "Remove the `---`."
                    )
                root = root if node.kind == "null" and root.line else node
        return root

    def _mistake(self, line: int | None, message: str, fix: str | None = None) -> InputError:
        return InputError(SYNTAX.finding(message, Location(self.file, line), fix=fix))

    def _check(self, line: int, depth: int, size: int) -> None:
        if depth > NESTING or size > YAML_VALUES:
            excess = f"nested more than {NESTING} deep" if depth > NESTING else f"over {YAML_VALUES:,} values"
            message = f"With its aliases expanded, the file is {excess}."
            raise InputError(OVER_LIMIT.finding(message, Location(self.file, line)))

    def _node(self, event: Any, depth: int) -> YamlNode:
        line = event.start_mark.line + 1
        self._check(line, depth, 0)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                fix = "Define the anchor above; put quotes around a value that only starts with `*`."
                raise self._mistake(line, "This alias names no anchor.", fix)
            node, holder = self.anchors[event.anchor or ""]
            self._check(line, depth + node.depth, 0)
            if holder != self.top_key:
                self.anchor_holders.add(holder)
            return node
        if isinstance(event, yaml.ScalarEvent):
            null = not event.style and event.value in _NULLS and event.tag is None
            size = 1 + len(event.value) // YAML_VALUE_CHARACTERS
            node = (
                YamlNode("null", None, line)
                if null
                else YamlNode("text", event.value, line, size, plain=not event.style, tag=event.tag)
            )
        elif isinstance(event, yaml.SequenceStartEvent):
            items, size = [], 1
            self._in_list += 1
            while not isinstance(inner := next(self.events), yaml.SequenceEndEvent):
                items.append(self._node(inner, depth + 1))
                self._check(line, depth, size := size + items[-1].size)
            self._in_list -= 1
            node = YamlNode("list", items, line, size, 1 + max((item.depth for item in items), default=0))
        else:
            node = self._mapping(line, depth)
        if event.tag is not None and event.tag not in _PLAIN_TAGS:
            node = YamlNode("tagged", None, line)
            if not event.tag.startswith("tag:yaml.org,2002:") and event.tag != "!":
                self.objections.append(
                    (line, "This value has a tag", "Remove it, or put quotes around the value.")
                )
        if event.anchor:
            if event.anchor in self.anchors:
                self.objections.append((line, "This anchor is defined twice", "Give it another name."))
            self.anchors[event.anchor] = node, self.top_key
        return node

    def _mapping(self, line: int, depth: int) -> YamlNode:
        mapping = _Mapping()
        inherited: list[YamlNode] = []
        written: dict[str, YamlNode] = {}
        size, below = 1, 0
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key = self._node(event, depth + 1)
            name = key.content.strip() if key.kind == "text" else f"({key.kind} key)"
            if not self._in_list and name != "<<" and (key.kind != "text" or pyyaml_type(key) != "str"):
                self.objections.append(
                    (key.line or line, "This key is not read as text", "Put quotes around it.")
                )
            if depth == 0:
                self.top_key = name.partition(".")[0]
            value = self._node(next(self.events), depth + 1)._replace(line=key.line)
            below = max(below, value.depth + (0 if name == "<<" else 1 + name.count(".")))
            self._check(key.line or line, depth + below, size := size + value.size + key.size - 1)
            if name == "<<":
                inherited += value.content if value.kind == "list" else [value]
            elif name in written and not _same(written[name], value):
                # YAML loaders keep the last one whole, which is seldom what was meant.
                mapping.add(name, value._replace(repeats=written[name].line), overwrite=True)
            else:
                mapping.add(name, value)
            written[name] = value
        children = mapping.children
        for source in inherited:
            if source.kind != "map":
                raise self._mistake(source.line, "`<<` takes a mapping, or a list of them.")
            children |= {name: node for name, node in source.content.items() if name not in children}
        if depth == 0:
            children |= {
                name: children[name]._replace(holds_used_anchor=True)
                for name in self.anchor_holders & children.keys()
            }
        return YamlNode("map", children, line, size, below)


def _same(one: YamlNode, other: YamlNode) -> bool:
    if one.kind != other.kind or one.kind not in ("list", "map"):
        return one[:2] == other[:2]
    if one.kind == "list":
        return len(one.content) == len(other.content) and all(map(_same, one.content, other.content))
    return one.content.keys() == other.content.keys() and all(
        _same(node, other.content[name]) for name, node in one.content.items()
    )


class _Mapping:
    """The children of one map, with dotted keys spread over nested maps."""

    def __init__(self, children: dict[str, YamlNode] | None = None) -> None:
        # An aliased map is shared, so it is copied before it grows.
        self.children = dict(children or {})
        self._growing: dict[str, _Mapping] = {}

    def add(self, key: str, value: YamlNode, *, overwrite: bool = False) -> None:
        name, dot, rest = key.partition(".")
        old = self.children.get(name)
        if dot:
            if not old or old.kind != "map":
                clash = old.line if old and old.kind != "null" else None
                self._put(name, YamlNode("map", {}, value.line, joined=value.joined, repeats=clash))
            self._inner(name).add(rest, value._replace(joined=True), overwrite=overwrite)
        elif old is None or overwrite or old.kind == "null":
            self._put(name, value)
        elif old.kind == value.kind == "map":
            for inner_key, node in value.content.items():
                self._inner(name).add(inner_key, node)
        elif value.kind != "null" and not _same(old, value):
            self._put(name, value._replace(repeats=old.line))

    def _put(self, name: str, node: YamlNode) -> None:
        self.children[name] = node
        self._growing.pop(name, None)

    def _inner(self, name: str) -> "_Mapping":
        if name not in self._growing:
            self._growing[name] = inner = _Mapping(self.children[name].content)
            self.children[name] = self.children[name]._replace(content=inner.children)
        return self._growing[name]
