"""What the root of an online trainer's saves holds, and its last base merged with the deltas."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from psdesc._checkpoint.online import ListedSave, OnlineRoot
from psdesc._checkpoint.opening import listed_save
from psdesc._checkpoint.reader import PartReader, Shard
from psdesc._checkpoint.save_kinds import KIND_OF_MODE
from psdesc._checkpoint.saved import SavedCheckpoint
from psdesc._checkpoint.survey import SavedRows
from psdesc._checkpoint.vectors import Vectors
from psdesc._checkpoint.workers import Workers, in_tasks
from psdesc._core.errors import PsdescError
from psdesc._core.findings import Finding

TablesOf = Callable[[SavedCheckpoint], Sequence[SavedRows]]


def saves_in(
    root: OnlineRoot, tables_of: TablesOf, pool: Workers
) -> tuple[list[dict[str, Any]], list[Finding]]:
    """Each listed save, with the rows of its sparse tables. Damage to one does not hide the others."""
    saves, findings = [], list(root.moved())
    needed = [*root.checkpoints[-1:], *(root.for_serving()[0] if root.bases else ())]
    for save in root.saves:
        described = _described(root, save)
        saves.append(described)
        if not root.folder_of(save).exists():
            described["state"] = "deleted"
            if save in needed:
                findings.append(root.missing(save))
            continue
        saved = None
        try:
            saved = listed_save(root, save)
            described["recorded"] = saved.record is not None
            described["kind"] = KIND_OF_MODE.get(saved.save_mode, described["kind"])
            rows = {str(table.id): _rows(saved, table, pool) for table in tables_of(saved)}
            described |= {"rows": sum(rows.values()), "rows_by_table": rows}
        except PsdescError as error:
            described["state"] = "damaged"
            findings += error.findings
        findings += saved.findings if saved else ()
    return saves, findings


def _described(root: OnlineRoot, save: ListedSave) -> dict[str, Any]:
    return {
        "day": save.day,
        "pass": save.pass_id,
        "kind": KIND_OF_MODE[save.save_mode],
        "name": save.name,
        "path": root.folder_of(save).shown,
        "state": "saved",
        "recorded": False,
        "rows": None,
        "rows_by_table": None,
    }


def _rows(saved: SavedCheckpoint, table: SavedRows, pool: Workers) -> int:
    tasks = [partial(_count, group) for group in in_tasks(table.shards)]
    counts = pool.run(f"reading {saved.table_folder(table.id).shown}", tasks)
    saved.findings += [finding for _, findings in counts for finding in findings]
    return sum(rows for rows, _ in counts)


def _count(shards: Sequence[Shard]) -> tuple[int, list[Finding]]:
    findings: list[Finding] = []
    blocks = (b for shard in shards for b in shard.checked(PartReader(shard.entry, findings, skim=True)))
    return sum(map(len, blocks)), findings


def merged_vectors(tables: Sequence[SavedRows], shard: int) -> Iterator[Vectors]:
    """Of one shard of a table in several saves, oldest first: each key's last vector.

    The keys of this shard's deltas are held, and nothing of the first save.
    """
    later = np.zeros(0, np.uint64)
    for table in reversed(tables):
        keys = [later]
        for batch in table.vectors(table.shards[shard]):
            if table is not tables[0]:
                keys.append(batch.keys.copy())
            if later.size:
                kept = later.take(np.searchsorted(later, batch.keys), mode="clip") != batch.keys
                batch = Vectors(batch.keys[kept], batch.values[kept])
            if batch.keys.size:
                yield batch
        later = np.unique(np.concatenate(keys))
