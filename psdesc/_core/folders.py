"""Writing folders so that a full disk, an interrupt or a kill leaves the old content whole.

New content is put together in a hidden folder, and then swapped with the old. A swap is its own undoing.
"""

import contextlib
import filecmp
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from psdesc._core.errors import cannot_run
from psdesc._core.files import real_path
from psdesc._core.findings import Location

_STAGING_PREFIX = ".psdesc-"


class FolderUpdate:
    """New content for `folder`. Enter it, fill `staging`, and `commit` it.

    `replaced` names what psdesc can show that it wrote: that goes, or is overwritten. A name may lead into a
    folder, as `0/main.pb` does. Anything else that is in the way, with other content, is refused.
    """

    def __init__(self, folder: Path, replaced: Iterable[str] = ()) -> None:
        self._shown, self._replaced = folder, set(replaced)
        self._swapped: list[tuple[Path, Path]] = []

    def __enter__(self) -> "FolderUpdate":
        with self._reporting():
            self._folder = real_path(self._shown)
            self._whole = self._can_swap_whole()
            parent = self._folder.parent if self._whole else self._folder
            parent.mkdir(parents=True, exist_ok=True)
            self.staging = _hidden_name(parent)
            self.staging.mkdir()
        return self

    def __exit__(self, *_: object) -> None:
        # After an undoing that failed, this is where the old content lies.
        if not self._swapped:
            shutil.rmtree(self.staging, ignore_errors=True)

    def write(self, files: Mapping[str, bytes]) -> None:
        with self._reporting():
            for name, data in files.items():
                (self.staging / name).parent.mkdir(parents=True, exist_ok=True)
                with (self.staging / name).open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"Cannot write here: {error.strerror}. Nothing was changed."
            raise cannot_run(message, Location(str(self._shown))) from None

    def _can_swap_whole(self) -> bool:
        """One swap of the folder itself also survives a kill. What is kept goes along as hard links."""
        folder = self._folder
        if not folder.exists():
            return True
        entries = list(folder.iterdir())
        kept = [entry for entry in entries if entry.name not in self._replaced]
        return (
            (not entries or len(kept) < len(entries))
            and all(entry.is_file() and not entry.is_symlink() for entry in kept)
            and all(os.access(path, os.W_OK) for path in (folder, folder.parent))
            and folder != Path.cwd()
            and not os.path.ismount(folder)
        )

    def _put_in_place(self) -> None:
        if self._whole and not self._folder.exists():
            self._swap(self.staging, self._folder)
            return
        new = [entry.name for entry in self.staging.iterdir()]
        for name in new:
            self._make_way(name)
        if self._whole and self._swap_whole(new):
            return
        if self._whole:
            # A bind mount refuses renames from outside.
            self.staging = Path(shutil.move(self.staging, self._folder))
        gone = [name for name in sorted(self._replaced) if not os.path.lexists(self.staging / name)]
        for name in new:
            self._swap_entry(name)
        for name in gone:
            if os.path.lexists(self._folder / name):
                self._swap(_hidden_name(self.staging), self._folder / name)

    def _swap_whole(self, new: list[str]) -> bool:
        """False where the system cannot do it."""
        folder, staging = self._folder, self.staging
        old = {entry.name for entry in folder.iterdir()}
        kept = old - self._replaced - set(new)
        with contextlib.suppress(OSError, AttributeError):  # Windows has no `chown`
            for name in kept:
                os.link(folder / name, staging / name)
            status = folder.stat()
            os.chown(staging, status.st_uid, status.st_gid)
            shutil.copystat(folder, staging)
            os.utime(staging)
            if _exchange(staging, folder):
                self._swapped.append((staging, folder))
        if not self._swapped:
            for name in kept:
                (staging / name).unlink(missing_ok=True)
            return False
        # Whatever appeared in the old folder meanwhile is not ours to remove.
        for name in {entry.name for entry in staging.iterdir()} - old:
            self._swap(staging / name, folder / name)
        return True

    def _make_way(self, name: str) -> None:
        """Refuses what is not ours to replace. A file that is keeps its permissions."""
        old, new = self._folder / name, self.staging / name
        if not os.path.lexists(old):
            return
        if old.is_dir() != new.is_dir():
            raise FileExistsError(0, f"{name} is {'a' if old.is_dir() else 'not a'} folder")
        if new.is_dir() and name not in self._replaced:
            for entry in new.iterdir():
                self._make_way(f"{name}/{entry.name}")
        elif old.is_symlink() or not (name in self._replaced or filecmp.cmp(old, new, shallow=False)):
            raise cannot_run(
                "This is in the way, and psdesc cannot show that it wrote it. Nothing was changed.",
                Location(str(self._shown / name)),
                fix="Move or delete it, or write to another folder.",
            )
        else:
            shutil.copymode(old, new)

    def _swap_entry(self, name: str) -> None:
        if (self._folder / name).is_dir() and name not in self._replaced:
            for entry in list((self.staging / name).iterdir()):
                self._swap_entry(f"{name}/{entry.name}")
        else:
            self._swap(self.staging / name, self._folder / name)

    def _swap(self, one: Path, other: Path) -> None:
        """Either of the two may be absent."""
        if not os.path.lexists(other):
            one.rename(other)
        elif not os.path.lexists(one):
            other.rename(one)
        elif not _exchange(one, other):
            self._swap(_hidden_name(self.staging), other)
            self._swap(one, other)
            return
        self._swapped.append((one, other))

    def _undo(self) -> None:
        try:
            for one, other in reversed(self._swapped.copy()):
                self._swap(one, other)
        except OSError as error:
            message = f"Writing failed, and the old content could not be put back: {error.strerror}."
            fix = f"What is missing of it lies in {self.staging}."
            raise cannot_run(message, Location(str(self._shown)), fix=fix) from None
        self._swapped.clear()


def commit(*updates: FolderUpdate) -> None:
    """Put all of them in place, or none."""
    with one_writer(each._folder for each in updates), _uninterrupted(), contextlib.ExitStack() as undoing:
        for update in updates:
            undoing.callback(update._undo)
            with update._reporting():
                update._put_in_place()
        undoing.pop_all()
        for update in updates:
            update._swapped.clear()


def replace_files(folder: Path, files: Mapping[str, bytes], *, owned: Iterable[str] = ()) -> None:
    """Write all of `files` or none. Only the `owned` ones are replaced or removed."""
    with FolderUpdate(folder, owned) as update:
        update.write(files)
        commit(update)


class _Held(threading.local):
    folders: frozenset[Path] = frozenset()


_HELD = _Held()


@contextlib.contextmanager
def one_writer(folders: Iterable[Path]) -> Iterator[None]:
    """Other writers of these folders wait. Hold it from looking at what a folder holds until it is written.

    The lock is on the parent, since a folder is swapped whole, and it leaves no file behind. Windows and some
    network file systems have no such lock.
    """
    paths = [real_path(folder) for folder in folders]
    wanted = {*(path.parent for path in paths), *filter(os.path.ismount, paths)} - _HELD.folders
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, _HELD, "folders", _HELD.folders)
        _HELD.folders |= wanted
        for path in sorted(wanted):
            with contextlib.suppress(OSError, ImportError):
                import fcntl

                path.mkdir(parents=True, exist_ok=True)
                stack.callback(os.close, handle := os.open(path, os.O_RDONLY))
                fcntl.flock(handle, fcntl.LOCK_EX)
        yield


def _hidden_name(parent: Path) -> Path:
    return parent / f"{_STAGING_PREFIX}{os.urandom(6).hex()}"


def _exchange(one: Path, other: Path) -> bool:
    """In one step, which only Linux can do, and not on every file system."""
    if sys.platform != "linux":
        return False
    import ctypes

    at_cwd, rename_exchange = -100, 2
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    return renameat2 is not None and renameat2(at_cwd, bytes(one), at_cwd, bytes(other), rename_exchange) == 0


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    if not hasattr(signal, "pthread_sigmask") or threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _Terminated(BaseException):
    pass


@contextlib.contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Lets clean-up run before SIGTERM ends the process. A program's own handler is left in place."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def unwind(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise _Terminated

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        # A library on the way may have turned the exception into one of its own.
        if signal.signal(signal.SIGTERM, signal.SIG_DFL) is not unwind:
            signal.raise_signal(signal.SIGTERM)
