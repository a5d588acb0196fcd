"""The folder that `migrate` writes. It looks like a checkpoint only once it is whole, and a rerun resumes.

The work lies in a hidden folder, with a receipt for each finished task. On a local disk one rename then makes
it the output. Elsewhere the files are moved one by one, beside a mark that says so.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

from isal import isal_zlib

from psdesc._checkpoint.folder import UNFINISHED_FILE
from psdesc._checkpoint.migration.shards import Receipt
from psdesc._checkpoint.storage import StoredPath
from psdesc._core.errors import cannot_run
from psdesc._core.findings import Finding
from psdesc._core.folders import one_writer

RECORD_FILE = "psdesc-migration.json"
"""What was done. Paddle ignores files beside the tables' folders."""
_WORK_FOLDER = ".psdesc-migration"


class Task(Protocol):
    @property
    def outputs(self) -> Sequence[StoredPath]: ...

    def __call__(self) -> Receipt: ...


@dataclass(frozen=True)
class _Resumable:
    task: Task
    receipt: StoredPath

    def __call__(self) -> Receipt:
        done = _read_json(self.receipt)
        if done and all(map(_is_as_written, self.task.outputs, done["sizes"], done["checksums"])):
            return Receipt(**{**done, "findings": [Finding(**each) for each in done["findings"]]})
        receipt = self.task()
        self.receipt.write_bytes(json.dumps(asdict(receipt)).encode())
        return receipt


def _is_as_written(file: StoredPath, size: int, checksum: int) -> bool:
    if not file.exists():
        return False
    found = (0, 0)
    for data in file.chunks():
        found = found[0] + len(data), isal_zlib.crc32(data, found[1])
    return found == (size, checksum)


def _read_json(file: StoredPath) -> dict[str, Any] | None:
    try:
        content = json.loads(file.read_bytes()) if file.exists() else None
    except ValueError:
        return None
    return content if isinstance(content, dict) else None


def _files_in(folder: StoredPath) -> dict[str, int]:
    """The sizes, by path."""
    files: dict[str, int] = {}
    for name, entry in folder.entries().items():
        inner = (
            {f"{name}/{n}": size for n, size in _files_in(entry.path).items()} if entry.is_folder else None
        )
        files |= {name: entry.size} if inner is None else inner
    return files


def sole_use_of(folder: StoredPath) -> AbstractContextManager[None]:
    """A second migration to a local `folder` waits. Writers beside it do not, since this may take hours."""
    held = folder if folder.exists() else folder.beside(f".{folder.name}{_WORK_FOLDER}")
    return one_writer([Path(held.path, RECORD_FILE)] if folder.is_local else [])


class Output:
    """`fingerprint` stands for the inputs and the plan. Raises `CannotRunError` if `folder` is in use."""

    def __init__(self, folder: StoredPath, fingerprint: str) -> None:
        self.folder, self._fingerprint = folder, fingerprint
        self._at_once = folder.is_local and not folder.exists()
        self._hidden = (
            folder.beside(f".{folder.name}{_WORK_FOLDER}") if self._at_once else folder / _WORK_FOLDER
        )
        self.scratch = self._hidden / fingerprint
        self.staged = self.scratch / "checkpoint"
        self.finished = self._earlier_record()
        """The record of a run of the same command that has written every file."""

    def _earlier_record(self) -> dict[str, Any] | None:
        names = set(self.folder.entries()) - {_WORK_FOLDER} if self.folder.exists() else set()
        if not names:
            return None
        record = _read_json(self.folder / (UNFINISHED_FILE if UNFINISHED_FILE in names else RECORD_FILE))
        if record and record.get("fingerprint") == self._fingerprint:
            present = _files_in(self.folder) | (_files_in(self.staged) if self.staged.exists() else {})
            if record["files"].items() <= present.items():
                return record
        fix = "Give a new folder, or remove this one."
        raise cannot_run(
            "This folder is not empty, and does not hold this migration.", self.folder.at(), fix=fix
        )

    def begin(self) -> None:
        """Work that was left for other inputs goes."""
        for name, entry in (self._hidden.entries() if self._hidden.exists() else {}).items():
            if name != self._fingerprint:
                entry.path.remove()
        self.staged.make_folder()
        (self.staged / RECORD_FILE).remove()

    def resumable(self, name: str, task: Task) -> Callable[[], Receipt]:
        return _Resumable(task, self.scratch / f"{name}.json")

    def abandon(self) -> None:
        self._hidden.remove()

    def publish(self, details: dict[str, Any]) -> None:
        record = {"format_version": 1, "fingerprint": self._fingerprint, **details}
        text = json.dumps({**record, "files": _files_in(self.staged)}, indent=1).encode() + b"\n"
        (record_file := self.scratch / RECORD_FILE).write_bytes(text)
        if self._at_once:
            record_file.move_to(self.staged / RECORD_FILE)
            self.staged.move_to(self.folder)
        else:
            record_file.move_to(self.folder / UNFINISHED_FILE)
        self.finish()

    def finish(self) -> None:
        mark = self.folder / UNFINISHED_FILE
        if mark.exists():
            # Dense tables come last, so that a load of what is there by then fails loudly.
            for name in _files_in(self.staged) if self.staged.exists() else ():
                (self.folder / name.partition("/")[0]).make_folder()
                (self.staged / name).move_to(self.folder / name)
            mark.move_to(self.folder / RECORD_FILE)
        self._hidden.remove()
        if self.folder.is_local:
            self.folder.beside(f".{self.folder.name}{_WORK_FOLDER}").remove()
