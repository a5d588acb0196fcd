"""The fields that differ between two outlines, and how to say so."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from psdesc._base.wording import listed
from psdesc._descriptors.secrets import may_hold_secret
from psdesc._diff.changes import MOST_LISTED, Place
from psdesc._diff.outline import HIDDEN, UNKNOWN, Entry, Key, Outline
from psdesc._schema.printer import format_value

_VALUE_CHARACTERS = 200


class Delta(NamedTuple):
    key: Key
    old: Entry | None
    new: Entry | None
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


def _items(entry: Entry) -> list[str]:
    return [_shown(entry._replace(value=item)) for item in entry.value]


def _shown(entry: Entry) -> str:
    text = entry.value if entry.field is None else format_value(entry.field, entry.value)
    if len(text) > _VALUE_CHARACTERS:
        text = f"{text[:_VALUE_CHARACTERS]}...{text[-1]}"
    if entry.field is None:
        return str(text)
    return f"`{text[1:-1]}`" if text.startswith('"') and text != '""' else str(text.removesuffix(".0"))
