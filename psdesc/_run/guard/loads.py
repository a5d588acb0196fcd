"""Whether a load brings a job its model. `attach` and `rehearse` both ask here."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from psdesc._check.comparison.changes import Change, to_findings
from psdesc._check.comparison.compare import changes_between
from psdesc._checkpoint import damage
from psdesc._checkpoint.folder import DOWNLOAD_IT, INFERENCE_FOLDER
from psdesc._checkpoint.loading import LoadCheck, ReadLimit, inference_layout, saved_by_name
from psdesc._checkpoint.opening import recorded_descriptors
from psdesc._checkpoint.rules import (
    CHECKPOINT_FILES,
    CHECKPOINT_PARTIAL,
    CHECKPOINT_RECORD,
    CHECKPOINT_ROWS,
    CHECKPOINT_UNCHECKED,
)
from psdesc._checkpoint.save_kinds import SaveKind
from psdesc._checkpoint.saved import SavedCheckpoint
from psdesc._checkpoint.storage import StoredPath
from psdesc._core.catalog.paths import BASE_MODE, BREAKS_A_COMMAND, PATCH_MODE, REMOTE_PREFIXES
from psdesc._core.errors import CannotRunError, InputError
from psdesc._core.findings import Finding, Location, has_error
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.tables import Table
from psdesc._job.job import Job
from psdesc._run.guard import repair
from psdesc._run.guard.rules import LOAD_PATH

_OF_ANOTHER_JOB = (CHECKPOINT_FILES.id, CHECKPOINT_ROWS.id)
"""Without a record, these may mean that the job has changed."""
_SAMPLED_REMOTE_PARTS = 8
"""Each starts a Hadoop client."""


class Load(NamedTuple):
    """One call of a script's."""

    name: str
    """Of fleet's function."""
    path: str
    """As the script gives it."""
    mode: int
    tables: Sequence[int | str] | None
    """By id or by name, if the script picks some."""
    at: Location
    folder: StoredPath
    """Where the servers look."""
    trainers_folder: StoredPath
    """Where `load_inference_model` looks for the dense weights."""


class LoadJudge:
    """Judges the loads of one job, in their order."""

    def __init__(self, job: Job, keep: repair.KeepJob, read_bytes: int) -> None:
        """Of each checkpoint's stored rows, about `read_bytes` are read."""
        self._job, self._keep, self._read_bytes = job, keep, read_bytes
        self._filled: set[int] = set()
        """The tables that have had a load, to which a delta may add."""

    def judge(self, load: Load, *, use_record: bool = True) -> list[Finding]:
        """Each finding is at the script's line. Raises `CannotRunError` if remote storage cannot be read."""
        tables = self._tables_of(load)
        try:
            findings = self._findings(load, tables, use_record)
        except InputError as error:
            findings = list(error.findings)
        except CannotRunError as error:
            if not load.folder.is_local:
                raise
            findings = [_as_path_fault(error)]
        if not has_error(findings):
            self._filled |= {table.id for table in tables}
        return [_placed(finding, load) for finding in dict.fromkeys(findings)]

    def _tables_of(self, load: Load) -> list[Table]:
        """Those that the call fills."""
        kinds = ("sparse",) if load.name == "init_server" else ("sparse", "dense")
        return [
            table
            for table in self._job.descriptors.tables
            if table.kind in kinds and (load.tables is None or {table.id, table.name} & set(load.tables))
        ]

    def _findings(self, load: Load, tables: list[Table], use_record: bool) -> list[Finding]:
        ids = [table.id for table in self._job.descriptors.tables]
        if load.name == "load_one_table" and load.tables and load.tables[0] not in ids:
            fix = "`psdesc explain` lists the tables with their ids."
            return [LOAD_PATH.finding("The job has no table of this id, which Paddle only logs.", fix=fix)]
        saved = _opened(load)
        if not use_record:
            saved.record = None
        by_name = [t for t in tables if t.kind == "dense" and load.name == "load_inference_model"]
        by_id = [table for table in tables if table not in by_name]
        misplaced = _other_layout(load, saved, by_id, by_name)
        old = self._recorded_job(saved)
        changes = self._breaking_changes(old) if old else []
        if old and (found := [*_of_loaded_tables(changes, by_id, by_name), *misplaced]):
            layout = ["--layout", "inference" if by_name else "persistables"]
            return repair.by_record(found, saved, old, self._job, self._keep, layout if misplaced else [])
        if misplaced:
            return misplaced

        self._check_files(load, saved, by_id)
        named = self._check_named_files(load, by_name) if by_name else []
        if old and changes and has_error(named):
            named = repair.by_record(named, saved, old, self._job, self._keep, [])
        if load.name == "load_model":
            saved.check_ids(self._job.descriptors.tables)
        findings = [*saved.findings, *named]
        misfits = [f for f in findings if f.rule in _OF_ANOTHER_JOB and f.severity == "error"]
        if old or not misfits:
            return findings
        others = [finding for finding in findings if finding not in misfits]
        return [*repair.by_files(misfits, saved, self._job, self._keep, self._sample_of(saved)), *others]

    @staticmethod
    def _recorded_job(saved: SavedCheckpoint) -> Descriptors | None:
        try:
            return recorded_descriptors(saved, "nothing") if saved.record else None
        except InputError as error:
            message = f"The job in its record cannot be read, and was not used. {error.findings[0].message}"
            saved.findings.append(CHECKPOINT_RECORD.finding(message))
            saved.record = None
            return None

    def _breaking_changes(self, old: Descriptors) -> list[Change]:
        new = self._job
        changes = changes_between(old, new.descriptors, passwords=False, models=(None, new.model))
        return [change for change in changes if change.effect.grade == "checkpoint"]

    def _sample_of(self, saved: SavedCheckpoint) -> ReadLimit:
        """A record vouches for the layout and the length of each part."""
        remote_parts = 0 if saved.record else _SAMPLED_REMOTE_PARTS
        parts = None if saved.folder.is_local else remote_parts
        return ReadLimit(self._read_bytes, parts, whole_dense=not saved.record)

    def _check_files(self, load: Load, saved: SavedCheckpoint, tables: list[Table]) -> None:
        unknown = [table for table in tables if _has_unknown_files(table, load.mode)]
        for table in unknown:
            message = f"psdesc does not know the files that {table.label} loads in mode {load.mode}."
            saved.findings.append(CHECKPOINT_UNCHECKED.finding(message, table=table.key))
        check = LoadCheck(saved, self._job, self._sample_of(saved))
        kind = check.by_id([table for table in tables if table not in unknown])
        is_on_top = all(table.id in self._filled for table in tables if table.kind == "sparse")
        partial = [finding for finding in saved.findings if finding.rule == CHECKPOINT_PARTIAL.id]
        if partial and (is_on_top or _loses_rows(load, kind)):
            saved.findings.remove(partial[0])
            if not is_on_top:
                saved.findings.append(replace(partial[0], severity="error"))

    def _check_named_files(self, load: Load, tables: list[Table]) -> list[Finding]:
        if not _has_named_files(load.trainers_folder):
            at = (load.trainers_folder / INFERENCE_FOLDER).at()
            return [damage.NO_TENSOR.finding("There is no such folder.", at, DOWNLOAD_IT)]
        named = SavedCheckpoint(load.trainers_folder)
        LoadCheck(named, self._job, ReadLimit(self._read_bytes)).by_name(tables)
        return named.findings


def _opened(load: Load) -> SavedCheckpoint:
    """Raises `InputError` where Paddle would find nothing."""
    if found := BREAKS_A_COMMAND.search(load.path):
        what = "a space" if found[0].isspace() else f"the character {found[0]}"
        message = f"The path has {what}. Paddle hands it to a shell without quotes, and loads no row."
        raise InputError(LOAD_PATH.finding(message, fix="Rename the folder, or load it through a link."))
    try:
        return SavedCheckpoint(load.folder)
    except CannotRunError as error:
        if not load.folder.exists():
            message = "There is no such folder, which Paddle only logs unless a server dies of it."
            fix = f"Check that `{load.path}` is the folder that a save wrote."
            raise InputError(LOAD_PATH.finding(message, fix=fix)) from None
        if not load.folder.is_local and load.folder.entry().is_folder:
            with contextlib.suppress(CannotRunError):  # the client may have failed only once
                return SavedCheckpoint(load.folder)
        raise InputError(_as_path_fault(error)) from None


def _other_layout(
    load: Load, saved: SavedCheckpoint, by_id: list[Table], by_name: list[Table]
) -> list[Finding]:
    """The dense weights are there, but not where this call reads them."""
    if saved_by_name(saved, by_id):
        return [inference_layout(saved, is_error=True)]
    if by_name and not load.path.startswith(REMOTE_PREFIXES) and not _has_named_files(load.trainers_folder):
        message = f"It has no `{INFERENCE_FOLDER}/`, where `load_inference_model` reads the dense weights."
        return [CHECKPOINT_FILES.finding(message, fix="Load it with `load_model`.")]
    return []


def _of_loaded_tables(changes: list[Change], by_id: list[Table], by_name: list[Table]) -> list[Finding]:
    """A change to no table is one to what the dense weights compute."""
    ids, loads_dense = {t.id for t in by_id}, any(t.kind == "dense" for t in (*by_id, *by_name))
    return to_findings((c for c in changes if (c.table.id in ids if c.table else loads_dense)), "checkpoint")


def _as_path_fault(error: CannotRunError) -> Finding:
    return replace(error.findings[0], rule=LOAD_PATH.id)


def _has_named_files(folder: StoredPath) -> bool:
    return (folder / INFERENCE_FOLDER).exists()


def _has_unknown_files(table: Table, mode: int) -> bool:
    converters = table.accessor_node.message.table_accessor_save_param
    is_converted = mode != 0 and any(each.param == mode and each.deconverter for each in converters)
    return table.on_disk or is_converted or (mode == PATCH_MODE and table.kind == "sparse")


def _loses_rows(load: Load, kind: SaveKind) -> bool:
    """A base is a whole model for serving, so it passes unless the call asks for a checkpoint."""
    if kind == "base":
        return load.name == "load_model" and load.mode != BASE_MODE
    return kind == "delta"


def _placed(finding: Finding, load: Load) -> Finding:
    opening = (
        f"The load of `{load.path}` goes wrong." if finding.severity == "error" else f"In `{load.path}`:"
    )
    return at_call(finding, opening, load.folder, load.at)


def at_call(finding: Finding, opening: str, folder: StoredPath, at: Location) -> Finding:
    """`finding`, moved to the script's line. Its message names the file in `folder` that it was at."""
    message, inside = finding.message, f"{folder.shown.rstrip('/')}/"
    if finding.file and finding.file.startswith(inside):
        line = f":{finding.line}" if finding.line else ""
        message = f"{finding.file.removeprefix(inside)}{line}: {message}"
    return replace(finding, message=f"{opening} {message}", **at._asdict())
