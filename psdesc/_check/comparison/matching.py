"""Which old table is which new one, and so which appear, disappear, move to another id or are renamed."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from psdesc._check.comparison.changes import Change, Effect, Place
from psdesc._check.comparison.checkpoint import is_saved, no_folder
from psdesc._checkpoint.folder import table_folder
from psdesc._job.tables import JobTable


class Matching(NamedTuple):
    pairs: list[tuple[JobTable, JobTable]]
    removed: list[JobTable]
    added: list[JobTable]


def match(old: Sequence[JobTable], new: Sequence[JobTable]) -> Matching:
    """Each pass pairs what is left by weaker evidence than the pass before."""
    partners: dict[JobTable, JobTable] = {}
    left, right = sorted(old, key=_order), sorted(new, key=_order)
    for evidence, must_be_unique in _PASSES:
        waiting: defaultdict[Hashable, deque[JobTable]] = defaultdict(deque)
        for table in left:
            waiting[evidence(table)].append(table)
        wanted = Counter(map(evidence, right))
        for table in right:
            key = evidence(table)
            if key and waiting[key] and not (must_be_unique and len(waiting[key]) + wanted[key] > 2):
                partners[table] = waiting[key].popleft()
        left = sorted((table for rest in waiting.values() for table in rest), key=_order)
        right = [table for table in right if table not in partners]
    pairs = [(partners[table], table) for table in sorted(new, key=_order) if table in partners]
    return Matching(pairs, left, right)


def renamed_embeddings(matching: Matching) -> dict[str, str]:
    """From old names to new ones, as `migrate --rename` takes them."""
    pairs = ((was.known_name, now.known_name) for was, now in matching.pairs if now.family == "sparse")
    return {was: now for was, now in pairs if was and now and was != now}


def _order(table: JobTable) -> tuple[int, bytes]:
    """Never the position in the file, which means nothing."""
    return table.id, table.content


def _shape(table: JobTable) -> Hashable:
    if table.family == "dense":
        return "dense", table.fea_dim, table.dense_rule.name
    return table.family, table.accessor_class, table.embedx_dim


_PASSES: list[tuple[Callable[[JobTable], Hashable], bool]] = [
    (lambda table: (table.content, table.known_name, table.members), False),
    (lambda table: table.known_name, True),
    (lambda table: table.members and (table.family, table.members), True),
    (lambda table: (table.id, _shape(table)), False),
    (_shape, True),
    (lambda table: (table.id, table.family), False),
    (_shape, False),
    # All one-PS dense tables have one name.
    (lambda table: table.family != "sparse" and (table.family, table.known_name), False),
    (lambda table: (table.id, table.known_name), False),
]


_NOT_SAVED = Effect("behaviour", "This table is in no checkpoint, but trainers address it by its id.")
_KEEP_IDS = {
    "one_ps": "Paddle numbers sparse tables in the order of their names, and the dense ones after them",
    "pslib": "Paddle numbers sparse tables in the order of their first use, and the dense ones after them",
}


def change_to(table: JobTable, what: str, effect: Effect, place: Place) -> Change:
    closed = table.dialect == "pslib"
    return Change(what, effect._replace(inferred=effect.inferred or closed), place, table)


def identity_changes(matching: Matching) -> Iterator[Change]:
    saved = {old.id: old for old in (*(old for old, _ in matching.pairs), *matching.removed) if is_saved(old)}
    for old, new in matching.pairs:
        node = new.node
        renamed = old.known_name != new.known_name and (
            new.dialect == "one_ps" or (old.known_name and new.known_name)
        )
        was = f"is renamed from `{old.known_name or ''}`" if old.known_name else "gets its name"
        if old.id != new.id:
            what = f"{f'{was} and ' if renamed else ''}moves from id {old.id} to id {new.id}"
            effect = _misplaced(new, saved, old) if is_saved(old) and is_saved(new) else _NOT_SAVED
            yield change_to(new, what, effect, Place(node.document, f"{node.path}.table_id"))
        elif renamed:
            reason = "A checkpoint records no names, so the table loads the rows saved under its id."
            effect = Effect("none", reason, "If this is another embedding, do not load the old rows.")
            path = f"{node.path}.common.table_name" if new.name else node.path
            yield change_to(new, was, effect, Place(node.document, path))
    for new in matching.added:
        effect = _misplaced(new, saved, None) if is_saved(new) else _NOT_SAVED
        yield change_to(new, "is added", effect, Place(*new.node[:2]))
    for old in matching.removed:
        effect = Effect("behaviour", "What it learned stays in the checkpoint, and is no longer used.")
        yield change_to(old, "is removed", effect if is_saved(old) else _NOT_SAVED, Place(*old.node[:2]))


def _misplaced(new: JobTable, saved: dict[int, JobTable], old: JobTable | None) -> Effect:
    """For a table that looks for its files under an id where they are not."""
    if other := saved.get(new.id):
        owner = (
            f"`{other.known_name}`"
            if other.known_name and other.known_name != new.known_name
            else f"another {other.family or other.kind} table"
        )
        reason = f"Your checkpoint will load into the wrong table: id {new.id} holds the values of {owner}."
    else:
        reason = f"The checkpoint has nothing under id {new.id}, and {no_folder(new)}."
    if old is None:
        return Effect("checkpoint", reason, "Load the old tables one by one.")
    folders = f"folder `{table_folder(old.id)}` to `{table_folder(new.id)}`"
    fix = f"Rename the checkpoint's {folders}, or keep the ids: {_KEEP_IDS[new.dialect]}."
    return Effect("checkpoint", reason, fix)
