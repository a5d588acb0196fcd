"""Whether a save holds every row. Without a record, only its parts' suffix and its rows show that."""

import contextlib
from collections.abc import Mapping
from typing import Any, Literal, get_args

import numpy as np

from psdesc._checkpoint.folder import OLD_MIGRATION_FILE, SIDE_FILE
from psdesc._checkpoint.parts import GZIP_SUFFIX
from psdesc._checkpoint.reader import first_rows
from psdesc._checkpoint.rules import CHECKPOINT_PARTIAL
from psdesc._checkpoint.saved import SavedCheckpoint
from psdesc._core.errors import InputError
from psdesc._core.findings import Finding
from psdesc._job.descriptors.tables import Table

SaveKind = Literal["checkpoint", "delta", "base", "unknown"]
"""`unknown` may be any of the others. Of two tables that disagree, the earlier kind holds for the save."""
KIND_OF_MODE: dict[int | None, SaveKind] = {
    0: "checkpoint",
    1: "delta",
    2: "base",
    3: "checkpoint",
    4: "checkpoint",
    5: "delta",
}
"""By Paddle's save mode. Mode 5 writes the rows that were pushed since the last such save."""
_ROUNDING = 1e-4
_HOLDS = {
    "delta": "This is a delta, as save mode 1 writes: only the rows that have gained enough since the last.",
    "base": "This is a base for serving, as save mode 2 writes: only the rows that reach `base_threshold`.",
    "unknown": "This may be a base or a delta, of a save mode that leaves rows out.",
}


def save_kind(saved: SavedCheckpoint, tables: Mapping[int, Table | None]) -> SaveKind:
    """From the sparse `tables`, by id. Adds a finding unless it is a checkpoint."""
    kind: SaveKind
    if not tables:
        return "checkpoint"
    if saved.save_mode in KIND_OF_MODE:
        kind, evidence = KIND_OF_MODE[saved.save_mode], f"It was saved in mode {saved.save_mode}."
    elif any(_is_packed(saved, table_id) for table_id in tables) or SIDE_FILE in saved.names:
        return "checkpoint"
    elif (migrated := _migration_of(saved).get("kind", "")) in get_args(SaveKind):
        kind, evidence = migrated, "`psdesc migrate` found that of the save that it came from."
    else:
        kind = min((_kind_of(saved, i, table) for i, table in tables.items()), key=get_args(SaveKind).index)
        evidence = "Its sparse parts are not packed, and no sampled row shows that all were saved."
    if kind != "checkpoint":
        saved.findings.append(_finding(saved, kind, evidence))
    return kind


def mode_of(kind: SaveKind, saved: SavedCheckpoint | None) -> int | None:
    """The save mode to record for a copy of `saved`, which is of that `kind`."""
    modes = [mode for mode, its_kind in KIND_OF_MODE.items() if its_kind == kind]
    return saved.save_mode if saved and saved.save_mode in modes else next(iter(modes), None)


def _migration_of(saved: SavedCheckpoint) -> Mapping[str, Any]:
    if saved.record:
        return saved.record.migration
    old = (saved.folder / OLD_MIGRATION_FILE).read_json() if OLD_MIGRATION_FILE in saved.names else None
    return old or {}


def _finding(saved: SavedCheckpoint, kind: SaveKind, evidence: str) -> Finding:
    # A job without `compress_in_save` gives no sign at all, and `save_persistables` mostly saves every row.
    severity: Literal["note"] | None = "note" if kind == "unknown" and not saved.is_inference_model else None
    fix = "To go on training, use a save of mode 0 or 3."
    return CHECKPOINT_PARTIAL.finding(
        f"{_HOLDS[kind]} {evidence}", saved.folder.at(), fix=fix, severity=severity
    )


def _is_packed(saved: SavedCheckpoint, table_id: int) -> bool:
    return any(part.path.name.endswith(GZIP_SUFFIX) for part in saved.parts(table_id))


def _kind_of(saved: SavedCheckpoint, table_id: int, table: Table | None) -> SaveKind:
    if table is None:
        return "unknown"
    limits, samples = table.statistics.message, [np.zeros((0, 3), np.float32)]
    for shard, block in first_rows(saved.shards(table_id, table)):
        assert shard.form
        places = np.r_[shard.form.place("show"), shard.form.place("click"), shard.form.place("delta_score")]
        samples.append(block.matrix(np.arange(len(block)), places))
    show, click, gained = np.concatenate(samples).T
    scores = limits.nonclk_coeff * (show - click) + limits.click_coeff * click
    is_base = gained.size and not gained.any()
    if (scores < limits.base_threshold - _ROUNDING).any():
        return "checkpoint"
    if not is_base and (gained < limits.delta_threshold - _ROUNDING).any():
        return "checkpoint"
    # Paddle packs a dense table in every mode, so plain ones were unpacked afterwards.
    unpacked = False
    with contextlib.suppress(InputError):  # a damaged table is reported where it is read
        unpacked = any(not saved.is_sparse(i) and not _is_packed(saved, i) for i in saved.table_ids)
    if not table.node.message.compress_in_save or unpacked or not gained.size:
        return "unknown"
    return "base" if is_base else "delta"
