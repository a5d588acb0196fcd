"""The record that goes with each save of a running job."""

import contextlib

from psdesc._check.comparison.compare import changes_between
from psdesc._checkpoint.folder import RECORD_FILE, table_folder
from psdesc._checkpoint.opening import recorded_descriptors
from psdesc._checkpoint.record import record_save
from psdesc._checkpoint.saved import SavedCheckpoint
from psdesc._checkpoint.storage import StoredPath
from psdesc._core.catalog.paths import PATCH_MODE
from psdesc._core.errors import PsdescError, cannot_run
from psdesc._core.wording import listed
from psdesc._guest.checkpoints import CheckpointCall
from psdesc._job.baseline import baseline_files
from psdesc._job.descriptors.tables import Table
from psdesc._job.job import Job


class Recorder:
    """A save may write only some tables. A record vouches for all in its folder, so it waits for the rest."""

    def __init__(self) -> None:
        self._folder: str | None = None
        """Of the latest save."""
        self._modes: dict[int, int | None] = {}
        """The tables there that are known to be this job's, each with its save mode."""

    def before(self, call: CheckpointCall, folder: StoredPath, job: Job) -> None:
        """Takes the old record away, so that it cannot outlive a save that fails halfway."""
        if folder.path != self._folder:
            self._folder, self._modes = folder.path, {}
        if not (folder / RECORD_FILE).exists():
            return
        if call.name != "save_persistables" and not self._modes:
            with contextlib.suppress(PsdescError):
                self._modes = _recorded_modes(SavedCheckpoint(folder), job)
        (folder / RECORD_FILE).remove()

    def after(self, call: CheckpointCall, folder: StoredPath, job: Job) -> None:
        """Raises `PsdescError` with the reason why there is no record."""
        written = _written_by(call, job)
        saved = SavedCheckpoint(folder)
        saved.record = None
        _require_all_parts(saved, job, [] if call.mode == PATCH_MODE else written)
        self._modes |= {table.id: call.mode for table in written}
        present = [table for table in _saved_tables(job) if table.id in saved.table_ids]
        if others := [table_folder(table.id) for table in present if table.id not in self._modes]:
            raise cannot_run(f"The folder also holds {listed(others)}, which another job may have saved.")
        modes = {self._modes[table.id] for table in present if table.kind == "sparse"} or {call.mode}
        mode = modes.pop() if len(modes) == 1 else None
        record_save(folder, baseline_files(job.descriptors, job.model), save_mode=mode, written_by="attach")


def _saved_tables(job: Job) -> list[Table]:
    return [table for table in job.descriptors.tables if table.kind in ("sparse", "dense")]


def _written_by(call: CheckpointCall, job: Job) -> list[Table]:
    if call.name == "save_inference_model":
        return [table for table in _saved_tables(job) if table.kind == "sparse"]
    return [table for table in _saved_tables(job) if call.tables is None or table.id in call.tables]


def _recorded_modes(saved: SavedCheckpoint, job: Job) -> dict[int, int | None]:
    """Nothing unless `job` could have saved what is there."""
    if not saved.record:
        return {}
    old = recorded_descriptors(saved, "nothing")
    changes = changes_between(old, job.descriptors, passwords=False, models=(None, job.model))
    if any(change.effect.grade == "checkpoint" for change in changes):
        return {}
    return dict.fromkeys(saved.table_ids, saved.record.save_mode)


def _require_all_parts(saved: SavedCheckpoint, job: Job, tables: list[Table]) -> None:
    """Paddle only logs a save that fails, and leaves the parts of servers that are gone."""
    for table in (table for table in tables if not table.on_disk):
        count = len(saved.shards(table.id, table) if table.kind == "sparse" else saved.parts(table.id, table))
        if table.kind == "dense" and count != job.descriptors.cluster.servers:
            message = f"Of {table.label} there are {count:,} parts, where each server writes one."
            raise cannot_run(message)
