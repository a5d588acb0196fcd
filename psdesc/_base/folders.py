"""Writing files so that a full disk or a kill leaves the old ones whole."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from psdesc._base.errors import cannot_run
from psdesc._base.files import real_path
from psdesc._base.findings import Location

_STAGING_PREFIX = ".psdesc-"


def write_file(path: Path, data: bytes) -> None:
    with _reporting(path):
        _replace_in_place(path.parent, {path.name: data}, set())


def replace_files(folder: Path, files: Mapping[str, bytes], *, owned: Iterable[str] = ()) -> None:
    """Write all of `files` or none. Of the other files, only the `owned` ones are removed.

    A name may lead into a folder, as `0/main.pb` does.
    """
    stale = set(owned) - set(files)
    with _reporting(folder):
        folder = real_path(folder)
        nested = any("/" in name for name in (*files, *stale))
        if nested or not _swap_whole(folder, files, stale):
            _replace_in_place(folder, files, stale)


@contextlib.contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_run(
            f"Cannot write here: {error.strerror}. Nothing was changed.", Location(str(path))
        ) from None


@contextlib.contextmanager
def _staging(parent: Path, files: Mapping[str, bytes]) -> Iterator[Path]:
    """A hidden folder that holds `files`, safely on disk. It never holds a folder, and is gone afterwards."""
    staging = parent / f"{_STAGING_PREFIX}{os.urandom(6).hex()}"
    staging.mkdir()
    try:
        for name, data in files.items():
            with (staging / _flat(name)).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        yield staging
    finally:
        with contextlib.suppress(OSError):
            for entry in staging.iterdir():
                entry.unlink()
            staging.rmdir()


def _flat(name: str) -> str:
    return name.replace("/", "%")


def _swap_whole(folder: Path, files: Mapping[str, bytes], stale: set[str]) -> bool:
    """Put a complete new folder in place with one rename; False where that cannot be done."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _staging(folder.parent, files) as staging:
            staging.rename(folder)
        return True
    entries = list(folder.iterdir())
    plain = all(entry.is_file() and not entry.is_symlink() for entry in entries)
    writable = os.access(folder, os.W_OK) and os.access(folder.parent, os.W_OK)
    if sys.platform != "linux" or not plain or not writable or folder == Path.cwd() or folder.is_mount():
        return False
    with _staging(folder.parent, files) as staging:
        kept = [entry for entry in entries if entry.name not in files and entry.name not in stale]
        try:
            for entry in kept:
                os.link(entry, staging / entry.name)
            status = folder.stat()
            os.chown(staging, status.st_uid, status.st_gid)
            staging.chmod(status.st_mode)
        except OSError:
            return False
        if not _exchange(staging, folder):
            return False
        # Whatever appeared in the old folder meanwhile is not ours to remove.
        for name in {entry.name for entry in staging.iterdir()} - {entry.name for entry in entries}:
            (staging / name).rename(folder / name)
    return True


def _exchange(one: Path, other: Path) -> bool:
    import ctypes

    at_cwd, rename_exchange = -100, 2
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    return renameat2 is not None and renameat2(at_cwd, bytes(one), at_cwd, bytes(other), rename_exchange) == 0


def _replace_in_place(folder: Path, files: Mapping[str, bytes], stale: set[str]) -> None:
    """Only renames are left once the new files are on disk, and those are undone if one fails."""
    if blocked := [name for name in files if (folder / name).is_dir()]:
        raise IsADirectoryError(0, f"{blocked[0]} is a folder")
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    old = {name: (folder / name).read_bytes() for name in (*files, *stale) if (folder / name).is_file()}
    with _staging(folder, files) as new, _staging(folder, old) as backup, _uninterrupted():
        done = []
        try:
            for name in files:
                (new / _flat(name)).replace(folder / name)
                done.append(name)
            for name in stale & old.keys():
                (folder / name).unlink()
                done.append(name)
        except OSError:
            for name in done:
                if name in old:
                    (backup / _flat(name)).replace(folder / name)
                else:
                    (folder / name).unlink()
            raise


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    import signal

    if not hasattr(signal, "pthread_sigmask") or threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
