"""Tables that appear, disappear, move to another id or take another name."""

from collections.abc import Iterator

from psdesc._checkpoint.folder import table_folder
from psdesc._diff.changes import Change, Effect, Place
from psdesc._diff.checkpoint import is_saved, no_folder
from psdesc._diff.matching import Matching
from psdesc._job.tables import JobTable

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
        return Effect("checkpoint", reason, "Train from scratch, or load the old tables one by one.")
    folders = f"folder `{table_folder(old.id)}` to `{table_folder(new.id)}`"
    fix = f"Rename the checkpoint's {folders}, or keep the ids: {_KEEP_IDS[new.dialect]}."
    return Effect("checkpoint", reason, fix)
