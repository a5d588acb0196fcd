"""A throw-away copy of the project, where the system gives no copy-on-write layer.

It lies at its own absolute path below a folder of the run's. Whatever is not copied is a link to the real
thing, so every relative path reads what it would read outside. Landlock keeps those from being changed.
"""

import base64
import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from psdesc._core.files import real_path
from psdesc._core.limits import MIB

MOST_BYTES, MOST_FILES = 1024 * MIB, 20_000
_KERNELS = (Path("/proc"), Path("/sys"), Path("/dev"))
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def copy_root(run_folder: Path) -> Path:
    return run_folder / "copy"


def with_real_paths(text: str, run_folder: Path) -> str:
    return text.replace(str(copy_root(run_folder)), "")


def as_handed_over(event: dict[str, Any], run_folder: Path) -> dict[str, Any]:
    """`event`, with descriptors and programs that name the user's files, and not the copy's."""
    if event["kind"] == "descriptor":
        return event | {"text": with_real_paths(event["text"], run_folder)}
    if event["kind"] != "job" or not event["snapshot"] or not copy_root(run_folder).exists():
        return event
    from psdesc._guest.live import Snapshot

    snapshot = Snapshot(*event["snapshot"])
    programs = [[_with_real_sources(each, run_folder) for each in pair] for pair in snapshot.programs]
    return event | {"snapshot": list(snapshot._replace(programs=programs))}


def _with_real_sources(program: str, run_folder: Path) -> str:
    from psdesc._core.schema.messages import new_message
    from psdesc._model.call_stacks import CALL_STACK

    desc = new_message("program")
    desc.MergeFromString(base64.b64decode(program))
    for attr in (attr for block in desc.blocks for op in block.ops for attr in op.attrs):
        if attr.name == CALL_STACK:
            attr.strings[:] = [with_real_paths(str(line), run_folder) for line in attr.strings]
    return base64.b64encode(desc.SerializePartialToString()).decode()


class ProjectCopy:
    """Its methods take absolute paths without links."""

    def __init__(self, run_folder: Path) -> None:
        self._run_folder, self._root = run_folder, copy_root(run_folder)
        self._bytes_left = min(MOST_BYTES, shutil.disk_usage(run_folder).free // 2)
        self._files_left = MOST_FILES
        self.too_large: list[Path] = []
        """What stayed a link for its size."""

    def inside(self, path: Path) -> Path:
        return self._root / path.relative_to("/")

    def redirected(self, text: str, folder: Path) -> str:
        """`text`, with each absolute path into `folder` leading into the copy."""
        start = rf"(?<![\w.:/~}})-]){re.escape(str(folder))}(?![\w.-])"
        return re.sub(start, lambda _: str(self.inside(folder)), text) if folder.name else text

    def make_folder(self, folder: Path) -> None:
        """It and those above it become folders of links, so that files can be added to them."""
        for each in (*reversed(folder.parents), folder):
            target = self.inside(each)
            if target.is_symlink():
                target.unlink()
            if not target.exists():
                target.mkdir()
                for entry in _entries(each):
                    self._link(entry)

    def _link(self, source: Path) -> None:
        """One of the user's own links leads into the copy too."""
        with contextlib.suppress(PermissionError, FileNotFoundError):
            to = source
            if source.is_symlink():
                to = source.readlink()
                to = self.inside(to) if to.is_absolute() else to
            self.inside(source).symlink_to(to)

    def add_content(self, folder: Path, *, but: Path | None = None) -> None:
        self.add([entry for entry in _entries(folder) if entry != but])

    def add(self, paths: list[Path]) -> None:
        """Copy each of them whole if it still fits, the smallest first."""
        for path in paths:
            self.make_folder(path.parent)
        for size, count, path in sorted((*self._size(path), path) for path in paths):
            if size > self._bytes_left or count > self._files_left:
                self.too_large.append(path)
                continue
            self._bytes_left -= size
            self._files_left -= count
            for each, status in self._walk(path):
                if stat.S_ISDIR(status.st_mode):
                    self.make_folder(each)
                elif os.access(each, os.R_OK):
                    self.inside(each).unlink(missing_ok=True)
                    shutil.copy2(each, self.inside(each))

    def _size(self, path: Path) -> tuple[int, int]:
        """The bytes and the files that are still to be copied. Counting ends where they cannot fit."""
        size = count = 0
        for _, status in self._walk(path):
            size, count = size + status.st_size, count + 1
            if size > self._bytes_left or count > self._files_left:
                break
        return size, count

    def _walk(self, path: Path) -> Iterator[tuple[Path, os.stat_result]]:
        """The folders from `path` down, and the files there that have no copy yet."""
        pending = [path]
        while pending:
            each = pending.pop()
            with contextlib.suppress(PermissionError, FileNotFoundError):
                status = each.lstat()
                if stat.S_ISDIR(status.st_mode) and not self._stays_a_link(each):
                    yield each, status
                    pending += _entries(each)
                elif stat.S_ISREG(status.st_mode) and not self._has_copy(each):
                    yield each, status

    def _has_copy(self, file: Path) -> bool:
        return real_path(self.inside(file)).is_relative_to(self._root)

    def _stays_a_link(self, folder: Path) -> bool:
        return (
            folder.name == ".git"
            or folder in (self._run_folder, *_KERNELS)
            or not os.access(folder, os.R_OK | os.X_OK)
            or any(os.path.lexists(folder / mark) for mark in _ENVIRONMENT_MARKS)
        )


def _entries(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return list(folder.iterdir())
    return []
