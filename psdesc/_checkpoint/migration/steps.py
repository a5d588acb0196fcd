"""A plan as it is shown: a line for each table and parameter."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from psdesc._checkpoint.migration import rows
from psdesc._checkpoint.migration.matching.moves import Move, Placement, is_unmoved
from psdesc._checkpoint.migration.matching.trace import INITIAL, ONE
from psdesc._checkpoint.migration.parameters import Parameter
from psdesc._core.wording import counted, listed
from psdesc._job.tables import JobTable


def steps_of(plan: Placement) -> list[dict[str, Any]]:
    """Each `action` is `kept`, `converted`, `new`, `lost`, or `unsaved` for what Paddle does not load."""
    steps = []
    for move in plan.moves.values():
        old = None if move.vectors else move.old
        conversions = list(_conversions(old, move)) if old else []
        action = "new" if old is None else "converted" if conversions else "kept"
        changes = [*_relocations(old, move), *conversions] if old else [_start(move)]
        steps.append(_step(move.new, action if move.new.is_loaded else "unsaved", changes, old))
    return steps + [_step(parameter, "lost", [], parameter) for parameter in plan.lost]


def _step(parameter: Parameter, action: str, changes: list[str], old: Parameter | None) -> dict[str, Any]:
    return {
        "name": parameter.name,
        "action": action,
        "kind": parameter.kind,
        "table": parameter.table.id if parameter.table else None,
        "old_name": old.name if old else None,
        "changes": changes,
    }


def _changed(what: str, old: object, new: object) -> list[str]:
    return [f"{what} {old} -> {new}"] if old != new else []


def _relocations(old: Parameter, move: Move) -> Iterator[str]:
    new = move.new
    if old.name != new.name:
        yield f"was `{old.name}`"
    if old.table and new.table:
        yield from _changed("table", old.table.id, new.table.id)
        if old.kind == new.kind == "sparse":
            yield from _changed("shards", old.table.shard_num, new.table.shard_num)
    if move.by_position:
        yield "by position"


def _conversions(old: Parameter, move: Move) -> Iterator[str]:
    new = move.new
    if old.kind != new.kind:
        yield f"{old.kind} -> {new.kind}"
    elif old.table and new.table and old.kind == "sparse":
        yield from _sparse_conversions(old.table, new.table)
    elif old.table and new.table and old.kind == "dense":
        was, now = old.table.dense_rule, new.table.dense_rule
        if was.kind and now.kind and was.kind.vectors != now.kind.vectors:
            yield f"rule {was.name} -> {now.name}, its state starts afresh"
    if move.places is None and "sparse" in (old.kind, new.kind):
        yield from _changed("weights in a row", old.width, new.width)
    elif not is_unmoved(move):
        yield from _changed("shape", list(old.shape), list(new.shape))
    if move.places is not None and not is_unmoved(move):
        kept = move.places[move.places >= 0]
        moved = " and reordered" if (np.diff(kept) < 0).any() else ""
        yield f"{counted(kept.size, 'weight')} kept{moved}, {move.places.size - kept.size:,} new"


def _sparse_conversions(old: JobTable, new: JobTable) -> Iterator[str]:
    if rows.between(old, new).changes_nothing:
        return
    yield from _changed("accessor", old.accessor_class, new.accessor_class)
    for part in ("embed", "embedx"):
        yield from _changed(f"{part} rule", old.rule_of(part).name, new.rule_of(part).name)
    if restarted := rows.restarted_parts(old, new):
        yield f"the state of {listed(restarted, quote='')} starts afresh"


def _start(move: Move) -> str:
    if move.vectors:
        return f"from {move.vectors.shown}"
    if move.new.kind == "sparse":
        return "starts empty"
    places = np.array([move.start]) if move.places is None else move.places
    if (places == ONE).any():
        return "hands its inputs on unchanged"
    return "starts from its initializer" if (places == INITIAL).all() else "adds nothing at first"
