"""The checkpoints of `smoke --save`, which are the only ones that psdesc ever replaces."""

from collections.abc import Mapping
from pathlib import Path

from psdesc._checkpoint.folder import RECORD_FILE, has_old_smoke_mark
from psdesc._checkpoint.record import Record, endings_of, read_record, saved_parts, sizes_of, write_record
from psdesc._checkpoint.storage import StoredPath
from psdesc._core.errors import InputError, cannot_run
from psdesc._core.files import names_in
from psdesc._core.findings import Location
from psdesc._core.folders import FolderUpdate

_WRITER = "smoke"


def checkpoint_update(target: Path) -> FolderUpdate:
    """For a checkpoint that replaces nothing but one that a smoke run saved, and that is as it was saved."""
    names = names_in(target) if target.is_dir() else []
    if (target.exists() and not target.is_dir()) or (names and not _is_as_saved(target, names)):
        message = "This is in the way, and a smoke run did not save it. Nothing was changed."
        raise cannot_run(
            message, Location(str(target)), fix="Save to a new folder, or did you mean `--load`?"
        )
    return FolderUpdate(target, names)


def _is_as_saved(checkpoint: Path, names: list[str]) -> bool:
    if RECORD_FILE not in names:
        return has_old_smoke_mark(checkpoint, names)
    folder = StoredPath.of("save", checkpoint)
    try:
        record = read_record(folder / RECORD_FILE)
    except InputError:
        return False
    return record.written_by == _WRITER and record.checksums == _checksums(folder)


def record_smoke_save(checkpoint: Path, job: Mapping[str, str]) -> None:
    folder = StoredPath.of("save", checkpoint)
    parts = saved_parts(folder)
    record = Record(
        written_by=_WRITER,
        job=job,
        save_mode=0,
        parts=sizes_of(parts),
        endings=endings_of(parts),
        checksums=_checksums(folder),
    )
    write_record(folder, record)


def _checksums(folder: StoredPath) -> dict[str, int]:
    files = folder.files()
    return {name: file.path.size_and_checksum()[1] for name, file in files.items() if name != RECORD_FILE}
