"""The folder that `migrate` writes. It looks like a checkpoint only once it is whole, and a rerun resumes.

The work lies in a hidden folder, with a receipt for each finished task. On a local disk one rename then makes
it the output. Elsewhere the tables are moved one by one, beside a mark that says so.
"""

import contextlib
import hashlib
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

from psdesc._checkpoint.claims import sole_use
from psdesc._checkpoint.folder import RECORD_FILE, UNFINISHED_FILE
from psdesc._checkpoint.migration.shards import Receipt
from psdesc._checkpoint.record import Record, endings_of, read_record
from psdesc._checkpoint.storage import Entry, StoredPath
from psdesc._core.errors import InputError, cannot_run
from psdesc._core.findings import Finding, Location

_WORK_FOLDER = ".psdesc-migration"
_CLAIM = "claim"
_SPILL_ROOM = 3
"""The times a table's bytes that its rows may take, once they are converted."""


class ShardTask(Protocol):
    @property
    def outputs(self) -> Sequence[StoredPath]: ...

    def __call__(self) -> Receipt: ...


@dataclass(frozen=True)
class _Resumable:
    task: ShardTask
    receipt: StoredPath
    may_be_done: bool

    def __call__(self) -> Receipt:
        done = self.receipt.read_json() if self.may_be_done else None
        if done:
            found = [file.size_and_checksum() if file.exists() else None for file in self.task.outputs]
            if found == list(zip(done["sizes"], done["checksums"], strict=True)):
                return Receipt(**{**done, "findings": [Finding(**each) for each in done["findings"]]})
        receipt = self.task()
        self.receipt.write_bytes(json.dumps(asdict(receipt)).encode())
        return receipt


def _files_in(folder: StoredPath) -> dict[str, Entry]:
    return folder.files() if folder.exists() else {}


def _difference(
    files: dict[str, Entry], sizes: Mapping[str, int], checksums: Mapping[str, int]
) -> str | None:
    """The first way in which `files` are not as they were written. Those with a checksum are read."""
    for name, size in sizes.items():
        if name not in files:
            return f"`{name}` is missing"
        if files[name].size != size:
            return f"`{name}` has {files[name].size:,} bytes, and {size:,} were written"
        if name in checksums and files[name].path.size_and_checksum() != (size, checksums[name]):
            return f"`{name}` has other bytes than were written"
    # Paddle passes over what lies beside the tables' folders.
    strays = (name for name in files if "/" in name and name not in sizes)
    return next((f"`{name}` does not belong there" for name in strays if name[0] != "."), None)


class Output:
    """`fingerprint` stands for the inputs and the plan. With `shared`, tasks run on other machines."""

    def __init__(self, folder: StoredPath, fingerprint: str, *, shared: bool) -> None:
        self.folder, self._fingerprint, self._shared = folder, fingerprint, shared
        self._beside = folder.beside(f".{folder.name}{_WORK_FOLDER}")
        self._at_once = folder.is_local and not folder.exists()
        self._hidden = self._beside if self._at_once else folder / _WORK_FOLDER
        self.scratch = self._hidden / fingerprint
        self.staged = self.scratch / "checkpoint"
        place = hashlib.blake2b(f"{folder.shown} {fingerprint}".encode(errors="replace"), digest_size=12)
        self._local_spills = Path(tempfile.gettempdir(), f"psdesc-spills-{place.hexdigest()}")
        self._sizes: dict[str, int] = {}
        self._checksums: dict[str, int] = {}
        self._endings: dict[str, str] = {}
        self._resuming = False
        self._require_held: Callable[[], None] = lambda: None

    @contextlib.contextmanager
    def held(self) -> Iterator[Record | None]:
        """Keeps other runs out, and gives the record of an earlier run of this command that wrote every file.

        Raises `CannotRunError` if the folder is in use, or holds anything else.
        """
        if self._hidden.is_link:
            raise cannot_run("This work folder is a link.", self._hidden.at(), fix="Remove the link.")
        self._earlier_record()
        self._hidden.make_folder()
        try:
            with sole_use(self.folder, self._hidden / _CLAIM) as self._require_held:
                try:
                    yield self._earlier_record()
                except InputError:
                    self.remove_work()
                    raise
        finally:
            with contextlib.suppress(Exception):
                if self._hidden.exists() and not self._hidden.entries():
                    self._hidden.remove()

    def _earlier_record(self) -> Record | None:
        names = set(self.folder.entries()) - {_WORK_FOLDER} if self.folder.exists() else set()
        if not names:
            return None
        for name in names & {UNFINISHED_FILE, RECORD_FILE}:
            with contextlib.suppress(InputError):
                record = read_record(self.folder / name)
                if record.migration.get("fingerprint") == self._fingerprint:
                    return record
        message = "This folder is not empty, and does not hold this migration."
        raise cannot_run(message, self.folder.at(), fix="Give a new folder, or remove this one.")

    def begin(self) -> None:
        """Work that was left for other inputs goes."""
        for name, entry in (self._hidden.entries() if self._hidden.exists() else {}).items():
            if name == self._fingerprint and not entry.is_link:
                self._resuming = True
            elif not name.startswith(_CLAIM):
                entry.path.remove()
        self.staged.make_folder()

    def spill_folder(self, table_bytes: int) -> StoredPath:
        """For rows on their way to other shards. A local one spares fetching them from remote storage."""
        if self.folder.is_local:
            return self.scratch
        local = self._local_spills
        if not self._shared and shutil.disk_usage(local.parent).free > _SPILL_ROOM * table_bytes:
            local.mkdir(mode=0o700, exist_ok=True)
            if not _is_private(local):
                raise cannot_run(
                    "This work folder is not yours alone.", Location(str(local)), fix="Set `TMPDIR`."
                )
            return StoredPath.of("TMPDIR", local)
        if not self.folder.reads_ranges:
            message = (
                "The `hadoop` client cannot read a piece of a file, so rows change shards on a local disk."
            )
            fix = f"Leave out `--scheduler`, and give `TMPDIR` room for {_SPILL_ROOM * table_bytes:,} bytes."
            raise cannot_run(message, self.folder.at(), fix=fix)
        return self.scratch

    def resumable(self, name: str, task: ShardTask) -> Callable[[], Receipt]:
        return _Resumable(task, self.scratch / f"{name}.json", self._resuming or self._shared)

    def wrote(self, file: StoredPath, size: int, checksum: int) -> None:
        """Each file of the checkpoint is announced so."""
        name = file.path.removeprefix(f"{self.staged.path}/")
        self._sizes[name], self._checksums[name] = size, checksum

    def write(self, file: StoredPath, data: bytes) -> None:
        stream = file.write_bytes(data)
        self.wrote(file, stream.size, stream.checksum)

    def check_work(self) -> None:
        """Raises `CannotRunError` unless the files are those that the tasks wrote."""
        self._require_held()
        files = _files_in(self.staged)
        # A killed upload can leave a file under a name of the driver's own.
        for name in files.keys() - self._sizes.keys():
            files.pop(name).path.remove()
        if difference := _difference(files, self._sizes, self._checksums if self.folder.is_local else {}):
            message = f"The work has changed since it was written: {difference}."
            raise cannot_run(message, self.staged.at(), fix="Run the same command again.")
        self._endings = endings_of(files)

    def publish(self, job: Mapping[str, str], save_mode: int | None, details: dict[str, Any]) -> None:
        """After `check_work`. The arguments go into the record."""
        record = Record(
            written_by="migrate",
            job=job,
            save_mode=save_mode,
            parts=self._sizes,
            endings=self._endings,
            checksums=self._checksums,
            migration={"fingerprint": self._fingerprint, **details},
        )
        self._require_held()
        (draft := self.scratch / RECORD_FILE).write_bytes(record.to_bytes())
        if self._at_once:
            draft.move_to(self.staged / RECORD_FILE)
            self.staged.move_to(self.folder)
        else:
            draft.move_to(self.folder / UNFINISHED_FILE)
        self.finish(record, read=False)

    def finish(self, record: Record, *, read: bool) -> None:
        """Moves what is left to move. With `read`, every byte is compared with the `record`."""
        mark = self.folder / UNFINISHED_FILE
        if unfinished := mark.exists():
            # Dense tables come last, so that a load of what is there by then fails loudly.
            for name, entry in (self.staged.entries() if self.staged.exists() else {}).items():
                entry.path.move_folder_to(self.folder / name)
        if difference := _difference(self.folder.files(), record.parts, record.checksums if read else {}):
            message = f"This folder held this migration, and has changed since: {difference}."
            raise cannot_run(message, self.folder.at(), fix="Remove it, and run the same command again.")
        if unfinished:
            mark.move_to(self.folder / RECORD_FILE)
        self.remove_work()

    def remove_work(self) -> None:
        self._hidden.remove()
        if self.folder.is_local:
            self._beside.remove()
        elif _is_private(self._local_spills):
            shutil.rmtree(self._local_spills)


def _is_private(folder: Path) -> bool:
    """Its name can be foreseen, and all users share the folder that it lies in."""
    if not os.path.lexists(folder):
        return False
    status = folder.lstat()
    return stat.S_ISDIR(status.st_mode) and (not hasattr(os, "getuid") or status.st_uid == os.getuid())
