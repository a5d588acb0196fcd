"""The `migrate` command for a load that was refused, and the folders that it names."""

import copy
import hashlib
import itertools
import shlex
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from psdesc._check.comparison.repair import Repair, repair_options
from psdesc._check.comparison.rules import BREAKS_CHECKPOINT
from psdesc._checkpoint.loading import LoadCheck, ReadLimit, saved_by_name
from psdesc._checkpoint.online import root_of
from psdesc._checkpoint.saved import SavedCheckpoint
from psdesc._core.errors import InputError, PsdescError
from psdesc._core.findings import Finding, has_error
from psdesc._job.baseline import baseline_files
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.document import Document
from psdesc._job.descriptors.manifest import write_folder
from psdesc._job.descriptors.tables import SERVER_TABLES, WORKER_TABLES, tables_of
from psdesc._job.job import Job

KeepJob = Callable[[Job], str | None]
"""Returns a folder that holds the job, or None if there can be none."""


def keep_job(job: Job, cwd: Path) -> str | None:
    """Writes a baseline whose name follows from its content, so that roles and reruns share one."""
    files = {name: text.encode() for name, text in baseline_files(job.descriptors, job.model).items()}
    name = f"psdesc-job-{hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:8]}"
    for folder in (cwd / name, Path(tempfile.gettempdir(), name)):
        try:
            write_folder(folder, files)
        except (PsdescError, OSError):
            continue
        return str(folder)
    return None


def by_record(
    findings: Sequence[Finding],
    saved: SavedCheckpoint,
    old: Descriptors,
    new: Job,
    keep: KeepJob,
    more: list[str],
) -> list[Finding]:
    """`findings`, whose fix is to convert a checkpoint that the job `old` has saved. `more` are options."""
    options = repair_options(old, new.descriptors, models=(None, new.model))
    if options is None:
        return list(findings)
    fix = _conversion(saved, keep(new), [*options, *more])
    return [
        replace(
            each,
            fix=f"Undo the change, or {fix}" if each.rule == BREAKS_CHECKPOINT.id else f"{each.fix} Or {fix}",
        )
        for each in findings
    ]


def by_files(
    findings: Sequence[Finding], saved: SavedCheckpoint, new: Job, keep: KeepJob, sample: ReadLimit
) -> list[Finding]:
    """The same without a record. Of the job that saved them, the files show only the numbers of shards."""
    old = _with_saved_shards(saved, new, sample)
    if source := old and keep(old):
        fix = f"Undo the change, or {_conversion(saved, keep(new), ['--from', source])}"
        return [replace(finding, fix=fix) for finding in findings]
    fix = (
        f"If another job saved it, {_conversion(saved, keep(new), ['--from', 'OLD_JOB'])} "
        "OLD_JOB is the baseline of that job."
    )
    return [replace(finding, fix=f"{finding.fix} {fix}") for finding in findings]


def _conversion(saved: SavedCheckpoint, target: str | None, options: list[str]) -> str:
    root = root_of(saved.folder)
    source = root or saved.folder
    names = (f"{source.name}-migrated{f'-{count}' if count > 1 else ''}" for count in itertools.count(1))
    out = next(place for place in map(source.beside, names) if not place.exists())
    words = ["psdesc", "migrate", source.shown, *options, "--to", target or "JOB", "--out", out.shown]
    then = "Make the result the trainer's `model_save_path`." if root else "Load the result."
    if target is None:
        then += " JOB is this job's baseline, or what `psdesc rehearse --out JOB` writes."
    return f"convert the checkpoint{Repair(options).price}: `{shlex.join(words)}`. {then}"


def _with_saved_shards(saved: SavedCheckpoint, job: Job, sample: ReadLimit) -> Job | None:
    """`job` with as many shards as there are parts, if that would load the files."""
    try:
        counts = {t.id: len(saved.parts(t.id)) for t in job.descriptors.tables if t.kind == "sparse"}
    except InputError:
        return None
    if all(table.shard_num == counts.get(table.id, table.shard_num) for table in job.descriptors.tables):
        return None

    def resharded(document: Document) -> Document:
        document = replace(document, message=copy.deepcopy(document.message))
        for table in (*tables_of(document, SERVER_TABLES), *tables_of(document, WORKER_TABLES)):
            table.node.message.shard_num = counts.get(table.id, table.shard_num)
        return document

    files: Descriptors = job.descriptors
    files = replace(
        files,
        server=files.server and resharded(files.server),
        worker=files.worker and resharded(files.worker),
    )
    old, again = Job(files, job.model), SavedCheckpoint(saved.folder)
    again.record = None
    check = LoadCheck(again, old, sample)
    tables = [table for table in files.tables if table.kind in ("sparse", "dense")]
    check.by_id([table for table in tables if table not in saved_by_name(again, tables)])
    return None if has_error(again.findings) else old
