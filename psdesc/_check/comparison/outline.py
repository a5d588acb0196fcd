"""A message as nested dicts of what it means, and the fields in which two such outlines differ.

Defaults are filled in, packed strings are unpacked, and repeated blocks are keyed by what identifies them.
"""

import functools
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from google.protobuf.unknown_fields import UnknownFieldSet

from psdesc._check.comparison.changes import MOST_LISTED, Place
from psdesc._core.catalog.initializers import INITIALIZER_ARGUMENTS, Initializer, unpack_attr
from psdesc._core.schema.messages import is_repeated
from psdesc._core.schema.printer import float32, format_value, shortest_float32
from psdesc._core.wording import listed
from psdesc._job.descriptors.document import UNORDERED_LISTS, Document, Node, enclosing
from psdesc._job.descriptors.secrets import may_hold_secret

Key = tuple[str, ...]
"""Field names from the top of an outline. The key of one item of a repeated field is in brackets."""
UNKNOWN = "?"
"""Leads the name of a field that the schema lacks."""
HIDDEN = "\0hidden "
"""Leads the digest of a value that is compared, but may be a password."""

TABLE_ID_LIST = re.compile(r"(push|pull)_(sparse|dense)_table_id")
_IDENTIFIED_BY = ("table_id", "program_id", "param", "key")


class OutlineEntry(NamedTuple):
    path: str
    """Where it is written."""
    value: Any
    """None for a block, and a list for a repeated field."""
    field: Any = None
    """None where `value` is already text to show."""


class UnknownFields:
    """Those of one document, by the path of the block that holds them."""

    def __init__(self, document: Document) -> None:
        self._is_binary = document.text is None and document.container is None
        self._by_block: dict[str, dict[str, list[str]]] = {}
        for unknown in document.unknown:
            block, _, name = unknown.path.rpartition(".")
            words = " ".join(map(_number, unknown.text.split(" ")))
            hidden = f"{HIDDEN}{unknown.digest}" if unknown.digest else ""
            self._by_block.setdefault(block, {}).setdefault(name, []).append(words + hidden)
        self._around: set[str] = set()
        for block in self._by_block:
            while block:
                self._around.add(block)
                block = enclosing(block)

    def any_within(self, node: Node) -> bool:
        return node.path in self._around

    def of(self, node: Node) -> dict[str, list[str]]:
        fields = self._by_block.get(node.path, {})
        return _wire_fields(UnknownFieldSet(node.message)) if fields and self._is_binary else fields


class Outline:
    """`table_ids` gives the identity that a table id stands for; None leaves that table out."""

    def __init__(
        self,
        node: Node,
        unknown: UnknownFields,
        *,
        without: Collection[str] = (),
        table_ids: Mapping[int, int | None] | None = None,
    ) -> None:
        self.document = node.document
        self.entries: dict[Key, OutlineEntry] = {}
        self._unknown = unknown
        self._without = without
        self._table_ids = table_ids or {}
        self.tree = self._block(node, ())

    def _block(self, node: Node, key: Key) -> dict[str, Any]:
        self.entries[key] = OutlineEntry(node.path, None)
        prefix = f"{node.path}." if node.path else ""
        tree: dict[str, Any] = {}
        for field, name, repeated, is_block in _fields(node.message.DESCRIPTOR):
            if prefix + name in self._without:
                continue
            if is_block and repeated:
                tree[name] = self._items(node.children(name), (*key, name))
            elif is_block:
                tree[name] = self._block(node.child(name), (*key, name))
            else:
                value = getattr(node.message, name)
                if repeated:
                    value = sorted(value) if name in UNORDERED_LISTS else list(value)
                elif _is_narrowed(field):
                    value = _as_typed(value)
                self.entries[(*key, name)] = OutlineEntry(prefix + name, value, field)
                tree[name] = self._comparable(name, value)
        if node.message.DESCRIPTOR.name == "CommonAccessorParameter":
            self._unpack_common(node, key, tree)
        for name, texts in self._unknown.of(node).items():
            tree[UNKNOWN + name] = self._leaf((*key, UNKNOWN + name), prefix + name, ", ".join(texts))
        return tree

    def _leaf(self, key: Key, path: str, text: str) -> str:
        self.entries[key] = OutlineEntry(path, text)
        return text

    def _comparable(self, name: str, value: Any) -> str:
        if name == "table_id":
            value = self._table_ids.get(value, value)
        elif type(value) is list and TABLE_ID_LIST.fullmatch(name):
            value = sorted(id for id in (self._table_ids.get(id, id) for id in value) if id is not None)
        elif name == "fetch_var_str_format":
            # Scripts put the epoch or the day into these captions.
            value = [re.sub(r"\d+", "0", str(caption)) for caption in value]
        # As text, a list is one value and NaN equals itself. Adding zero turns -0.0 into 0.0.
        return repr([x + 0 if type(x) is float else x for x in (value if type(value) is list else [value])])

    def _items(self, nodes: Sequence[Node], key: Key) -> dict[str, Any]:
        tree: dict[str, Any] = {}
        for index, node in enumerate(nodes):
            known = node.message.DESCRIPTOR.fields_by_name
            by = next((name for name in _IDENTIFIED_BY if name in known), None)
            identity = getattr(node.message, by) if by else index
            if by == "table_id" and (identity := self._table_ids.get(identity, identity)) is None:
                continue
            step = f"[{identity}]" if f"[{identity}]" not in tree else f"[{identity}, item {index}]"
            tree[step] = self._block(node, (*key, step))
        return tree

    def _unpack_common(self, node: Node, key: Key, tree: dict[str, Any]) -> None:
        """`dims` and `initializers` run parallel to `params`, and `attr` packs names with values."""
        common = node.message
        params = list(common.params)
        named = params if len(set(params)) == len(params) else []
        for field, texts in (
            ("dims", map(str, common.dims)),
            ("initializers", map(_initializer, common.initializers)),
        ):
            tree[field] = {}
            for index, text in enumerate(texts):
                step = f"[{named[index] if index < len(named) else index}]"
                tree[field][step] = self._leaf((*key, field, step), f"{node.path}.{field}[{index}]", text)
        tree["attr"] = {
            f"[{name}]": self._leaf((*key, "attr", f"[{name}]"), f"{node.path}.attr", _number(text))
            for name, text in unpack_attr(common.attr).items()
        }


@functools.cache
def _fields(descriptor: Any) -> list[tuple[Any, str, bool, bool]]:
    return [(f, f.name, is_repeated(f), f.message_type is not None) for f in descriptor.fields]


@functools.cache
def _is_narrowed(field: Any) -> bool:
    """One-PS rules keep their doubles in floats. None of them is repeated."""
    return bool(field.type == field.TYPE_DOUBLE and field.full_name.startswith("psdesc.one_ps."))


def _as_typed(value: float) -> float:
    """Paddle's generator passes numbers through a float32: its 0.0010000000474974513 is the user's 0.001."""
    return shortest_float32(value) if float32(value) == value else value


def _number(text: str) -> str:
    """One spelling for each number. Servers read packed ones as float32."""
    try:
        value = float(text)
    except ValueError:
        return text
    return (
        str(int(value))
        if value.is_integer() and abs(value) < 1e16
        else repr(shortest_float32(float32(value)))
    )


def _initializer(text: str) -> str:
    initializer = Initializer.unpack(text)
    numbers = [_number(argument) for argument in initializer.arguments]
    names = INITIALIZER_ARGUMENTS.get(initializer.op, ())
    if initializer.values is None or len(numbers) != len(names):
        return f"`{initializer._replace(arguments=tuple(numbers)).pack()}`" if text else '""'
    if initializer.constant is not None:
        return numbers[0]
    return f"{initializer.op}({', '.join(map(' '.join, zip(names, numbers, strict=True)))})"


def _wire_fields(fields: Any) -> dict[str, list[str]]:
    """A binary file has only numbers for names. Bytes may be a password, so a digest stands for them."""
    found: dict[str, list[str]] = {}
    for field in fields:
        data = field.data
        if not isinstance(data, int):
            content = data if isinstance(data, bytes) else repr(_wire_fields(data)).encode()
            data = f"{HIDDEN}{hash(content)}"
        found.setdefault(str(field.field_number), []).append(str(data))
    return found


_VALUE_CHARACTERS = 200


class Delta(NamedTuple):
    key: Key
    old: OutlineEntry | None
    new: OutlineEntry | None
    place: Place
    """In the new file; for something removed, the block that held it."""

    @property
    def name(self) -> str:
        """As in `common.dims[Param]`."""
        return ".".join(self.key).replace(".[", "[")

    @property
    def is_unknown(self) -> bool:
        return self.key[-1].startswith(UNKNOWN)

    def within(self, *names: str) -> bool:
        return any(self.name == name or self.name.startswith((f"{name}.", f"{name}[")) for name in names)

    def described(self, label: str | None = None) -> str:
        """As in "`shard_num` 6 -> 12"."""
        label = label or f"`{self.name}`"
        if self.is_unknown:
            label = f"unknown field `{self.name.replace(UNKNOWN, '')}`"
        present = [entry for entry in (self.old, self.new) if entry]
        hidden = any(
            entry.value is None or may_hold_secret(entry.path, str(entry.value)) for entry in present
        )
        # Whatever the schema lacks there is most likely the password, misspelt.
        hidden |= self.is_unknown and (
            self.within("fs_client_param") or any(HIDDEN in e.value for e in present)
        )
        if self.old is None or self.new is None:
            value = "" if hidden or not present[0].value else f" ({_shown(present[0])})"
            return f"{label}{value} is {'added' if self.new else 'removed'}"
        if hidden:
            return f"{label} changes (values not shown)"
        if isinstance(self.new.value, list):
            return f"{label} {list_change(_items(self.old), _items(self.new))}"
        return f"{label} {_shown(self.old)} -> {_shown(self.new)}"


def deltas_between(old: Outline, new: Outline) -> list[Delta]:
    """In the order of the schema."""
    if old.tree == new.tree:
        return []
    # Importing it takes longer than comparing most jobs.
    from deepdiff import DeepDiff

    trees = _unequal(old.tree, new.tree), _unequal(new.tree, old.tree)
    found = DeepDiff(*trees, view="tree", threshold_to_diff_deeper=0, ignore_private_variables=False)
    keys = {tuple(level.path(output_format="list")) for levels in found.values() for level in levels}
    deltas = []
    for key in (key for key in new.entries | old.entries if key in keys):
        around = next(key[:end] for end in range(len(key), -1, -1) if key[:end] in new.entries)
        place = Place(new.document, new.entries[around].path)
        deltas.append(Delta(key, old.entries.get(key), new.entries.get(key), place))
    return deltas


def _unequal(tree: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """`tree` without what `other` has too, which deepdiff would walk at length."""
    return {
        name: _unequal(value, other[name]) if isinstance(value, dict) and name in other else value
        for name, value in tree.items()
        if value != other.get(name)
    }


def list_change(old: Sequence[str], new: Sequence[str]) -> str:
    """Short lists in full; of long ones, only what differs."""
    if max(len(old), len(new)) <= MOST_LISTED:
        return f"[{', '.join(old)}] -> [{', '.join(new)}]"
    before, after = Counter(old), Counter(new)
    edits = [
        f"{verb} {listed(items.elements(), quote='', most=MOST_LISTED)}"
        for verb, items in (("with", after - before), ("without", before - after))
        if items
    ]
    kept = zip((x for x in old if x in after), (x for x in new if x in before), strict=False)
    if moved := next(((was, now) for was, now in kept if was != now), None):
        edits.append(f"reordered, {moved[1]} before {moved[0]}")
    return f"({len(old):,} items) -> ({len(new):,} items: {'; '.join(edits)})"


def _items(entry: OutlineEntry) -> list[str]:
    return [_shown(entry._replace(value=item)) for item in entry.value]


def _shown(entry: OutlineEntry) -> str:
    text = entry.value if entry.field is None else format_value(entry.field, entry.value)
    if len(text) > _VALUE_CHARACTERS:
        text = f"{text[:_VALUE_CHARACTERS]}...{text[-1]}"
    if entry.field is None:
        return str(text)
    return f"`{text[1:-1]}`" if text.startswith('"') and text != '""' else str(text.removesuffix(".0"))
