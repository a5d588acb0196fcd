"""What a new table makes of the files that an old one saved. None means that it reads them rightly."""

from itertools import zip_longest

from psdesc._check.comparison.changes import Effect
from psdesc._checkpoint.layout import Meaning, dense_columns, is_only_value
from psdesc._job.descriptors.tables import Table
from psdesc._job.tables import JobTable

UNKNOWN_LAYOUT = Effect(
    "checkpoint", "psdesc does not know how such a table is stored, so it assumes the worst.", inferred=True
)


def is_saved(table: JobTable) -> bool:
    return (table.kind or table.family) not in ("geo", "barrier")


def no_folder(new: JobTable) -> str:
    """What happens to a table that finds nothing under its id."""
    if (new.kind or new.family) == "dense":
        return "a dense table that finds no files kills the server"
    return "the server rejects a table without files and skips the rest, and `load_model` only logs it"


def class_change(old: JobTable, new: JobTable) -> Effect | None:
    if old.kind is None or new.kind is None:
        return UNKNOWN_LAYOUT
    if not is_saved(new):
        reason = f"A {new.kind} table ignores a load, so the saved rows are lost without an error."
        return Effect("checkpoint", reason) if is_saved(old) else None
    if not is_saved(old):
        return Effect("checkpoint", f"A {old.kind} table saves nothing, and {no_folder(new)}.")
    if old.kind == new.kind and new.on_disk and new.dialect == "one_ps":
        return Effect("checkpoint", "The SSD table aborts the server on a checkpoint of a memory table.")
    return Effect("checkpoint", "The two classes are not known to share a file format.", inferred=True)


def shard_change(old: Table, new: Table) -> Effect:
    reason = (
        f"A checkpoint has one file per shard, and the new count is {new.shard_num:,}. The server "
        "rejects the table, but `load_model` only logs that, and training goes on with the table empty."
    )
    return Effect("checkpoint", reason, f"Keep `shard_num: {old.shard_num}`; it need not follow the servers.")


def row_change(saved: list[Meaning] | None, read: list[Meaning] | None) -> Effect | None:
    if saved is None or read is None:
        return UNKNOWN_LAYOUT
    if saved == read:
        return None
    had, has = (sum(width for _, width in row) for row in (saved, read))
    misread = _first_misread(saved, read)
    if had > has:
        reason = f"Saved rows of {had:,} numbers overrun the new rows of {has:,}, and can crash the server"
    elif had < has:
        reason = f"Saved rows of {had:,} numbers load without an error into rows of {has:,}"
    else:
        reason = f"Rows keep their {has:,} numbers, so they load without an error"
    return Effect("checkpoint", f"{reason}: {misread}.")


def _first_misread(saved: list[Meaning], read: list[Meaning]) -> str:
    runs = list(zip_longest(saved, read, fillvalue=("", 0)))
    index = next(index for index, (was, now) in enumerate(runs) if was != now)
    (was, had), (now, has) = runs[index]
    if was == now:
        following_was, following_now = runs[index + 1] if index + 1 < len(runs) else (("", 0), ("", 0))
        was, now = (was, following_now[0]) if had > has else (following_was[0], now)
    if was and now:
        return f"`{was}` is read as `{now}`"
    return f"`{was}` has no place" if was else f"`{now}` is left undefined"


def dense_size_change() -> Effect:
    reason = "The saved vector is loaded by position without an error, so values land in the wrong variables."
    return Effect("checkpoint", reason, "Keep the dense layers as they were.")


def dense_line_change(old: Table, new: Table, servers: tuple[int, int] | None = None) -> Effect | None:
    """Compares full slices; or with the old and new `servers`, the slices that hold a single value."""
    size = new.fea_dim
    for position in (0, size - 1) if servers else (0,):
        alone = (
            [size > 0 and is_only_value(position, size, count) for count in servers]
            if servers
            else [False] * 2
        )
        saved = dense_columns(old, single=alone[0], saving=True)
        read = dense_columns(new, single=alone[1], saving=False)
        if saved is None or read is None:
            return None if servers else UNKNOWN_LAYOUT
        if saved == read:
            continue
        lines = f"Saved lines hold `{' '.join(saved)}` where `{' '.join(read)}` is expected"
        ending = "the server aborts during the load" if len(saved) != len(read) else "they are misread"
        if not servers:
            return Effect("checkpoint", f"{lines}, so {ending}.")
        cause = f"A server that holds just one of the {size:,} values has the rule's scalars as columns too."
        fix = "Keep the old number of servers."
        return Effect(
            "checkpoint", f"{cause} {lines}, so {ending}.", fix if servers[0] != servers[1] else None
        )
    return None
