"""Files on a local disk, on Hadoop, or on any file system that `fsspec` knows.

A login in a URL reaches no message.
"""

import contextlib
import errno
import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem
from isal import isal_zlib

from psdesc._checkpoint import hadoop
from psdesc._core.errors import CannotRunError, PsdescError, cannot_run
from psdesc._core.findings import Location
from psdesc._core.limits import MIB
from psdesc._core.logins import without_logins

_CAUSE_CHARACTERS = 400
_NO_CLIENT = f"Put the `hadoop` client on `PATH`, or give its command in `{hadoop.CLIENT_VARIABLE}`."


class Entry(NamedTuple):
    path: "StoredPath"
    is_folder: bool
    size: int
    version: str
    """Changes when the file is written again."""
    is_link: bool = False


class Stream(io.RawIOBase):
    """An open file whose errors name it. It counts and checksums what is written to it."""

    def __init__(self, file: Any, path: "StoredPath", *, writes: bool) -> None:
        self._file, self._path, self._writes = file, path, writes
        self.size = self.checksum = 0

    def readable(self) -> bool:
        return not self._writes

    def seekable(self) -> bool:
        return not self._writes

    def writable(self) -> bool:
        return self._writes

    def read(self, size: int = -1) -> bytes:
        with self._path.reporting("read this file"):
            data: bytes = self._file.read() if size < 0 else self._file.read(size)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if self._writes:
            raise io.UnsupportedOperation
        with self._path.reporting("read this file"):
            self._file.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return self.size if self._writes else int(self._file.tell())

    def write(self, data: Any) -> int:
        with self._path.reporting("write this file"):
            self._file.write(data)
        size = memoryview(data).nbytes
        self.size, self.checksum = self.size + size, isal_zlib.crc32(data, self.checksum)
        return size


@dataclass(frozen=True)
class StoredPath:
    """A file or a folder. It can be sent to another machine that sees the same storage."""

    system: Any
    path: str
    shown: str

    @classmethod
    def of(
        cls, name: str, given: object, *, fs_client: Any = None, environment: Mapping[str, str] | None = None
    ) -> "StoredPath":
        """From the argument `name`, which is a path or a URL.

        With a descriptor's `fs_client_param`, Hadoop is reached as that job's servers reach it, in their
        `environment` if that is not this process's.
        """
        if not isinstance(given, str | os.PathLike):
            raise cannot_run(f"`{name}` is a path or a URL, not a {type(given).__name__}.")
        text = os.fspath(given)
        if not hadoop.is_url(text):
            return cls(LocalFileSystem(), os.path.realpath(text), str(Path(text)))
        # A query may hold a token under any name.
        shown = without_logins(text).partition("?")[0].rstrip("/")
        if text.startswith(hadoop.PREFIXES):
            if command := hadoop.client_command(
                fs_client, os.environ if environment is None else environment
            ):
                return cls(hadoop.HadoopClient(command, environment), hadoop.normalized(text), shown)
            if not text.startswith("hdfs://"):
                raise cannot_run("Paddle takes this for a Hadoop path.", Location(shown), fix=_NO_CLIENT)
        try:
            system, path = fsspec.core.url_to_fs(text)
        except Exception as error:  # Each driver has its own errors, and they may quote the login.
            message = f"fsspec cannot open this URL ({type(error).__name__})."
            fix = "Check its spelling, and install fsspec's driver for it, such as `s3fs` or `gcsfs`."
            fix = _NO_CLIENT if text.startswith(hadoop.PREFIXES) else fix
            raise cannot_run(message, Location(shown), fix=fix) from None
        return cls(system, os.path.realpath(path) if isinstance(system, LocalFileSystem) else path, shown)

    @classmethod
    def unresolved(cls, path: Path) -> "StoredPath":
        """For a path through `/proc/PID/root`: resolving that link would leave the process's files."""
        return cls(LocalFileSystem(), str(path), str(path))

    def __truediv__(self, name: str) -> "StoredPath":
        return StoredPath(self.system, f"{self.path.rstrip('/')}/{name}", f"{self.shown.rstrip('/')}/{name}")

    def beside(self, name: str) -> "StoredPath":
        path, shown = (text[: text.rfind("/") + 1] + name for text in (self.path, self.shown))
        return StoredPath(self.system, path, shown)

    @property
    def parent(self) -> "StoredPath":
        return self.beside("")

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    @property
    def is_local(self) -> bool:
        return isinstance(self.system, LocalFileSystem)

    @property
    def is_link(self) -> bool:
        return self.is_local and Path(self.path).is_symlink()

    @property
    def reads_ranges(self) -> bool:
        """Whether a piece of a file can be read without all that is before it."""
        return not isinstance(self.system, hadoop.HadoopClient)

    def at(self, line: int | None = None) -> Location:
        return Location(self.shown, line)

    def holds(self, other: "StoredPath") -> bool:
        """Whether `other` is this or lies in it, wherever links lead."""
        same = self.system.protocol == other.system.protocol
        return same and other._place().startswith(self._place())

    def _place(self) -> str:
        path = os.path.realpath(self.path) if self.is_local else hadoop.without_address(self.path)
        return f"{path.rstrip('/')}/"

    @contextlib.contextmanager
    def reporting(self, doing: str) -> Iterator[None]:
        """Around calls of the driver, whose errors can be of any type."""
        try:
            yield
        except PsdescError:
            raise
        except Exception as error:
            raise cannot_run(f"Cannot {doing}: {_cause(error)}.", self.at()) from None

    def exists(self) -> bool:
        """The drivers' own `exists` takes every error for a no."""
        self.system.invalidate_cache()
        with self.reporting("read this"):
            try:
                self.system.info(self.path)
            except (FileNotFoundError, NotADirectoryError):
                return False
        return True

    def entry(self) -> Entry:
        with self.reporting("read this"):
            return self._entry(self.system.info(self.path))

    def _entry(self, info: dict[str, Any]) -> Entry:
        stamps = ("mtime", "ETag", "etag", "LastModified", "updated", "last_modified", "created")
        version = next((str(info[stamp]) for stamp in stamps if stamp in info), "")
        return Entry(self, info["type"] == "directory", info.get("size") or 0, version)

    def entries(self) -> dict[str, Entry]:
        """By name, in order."""
        self.system.invalidate_cache()
        with self.reporting("read this folder"):
            if isinstance(self.system, hadoop.HadoopClient):  # where each call starts a JVM
                listed = self.system.ls(self.path)
                own = self.system.info_from(self.path, listed)
            else:
                own, listed = self.system.info(self.path), self.system.ls(self.path, detail=True)
            if own["type"] != "directory":
                raise cannot_run("This is a file, where a folder was expected.", self.at())
        infos = {info["name"].rstrip("/").rpartition("/")[2]: info for info in listed}
        # An object store may list a folder's own marker too.
        infos = {
            name: info for name, info in infos.items() if info["name"].strip("/") != self.path.strip("/")
        }
        return {name: (self / name)._listed(info) for name, info in sorted(infos.items())}

    def _listed(self, info: dict[str, Any]) -> Entry:
        """A link stands for what it leads to."""
        if not info.get("islink"):
            return self._entry(info)
        return (self.entry() if self.exists() else self._entry(info))._replace(is_link=True)

    def files(self) -> dict[str, Entry]:
        """All that this folder holds, at any depth, by relative path."""
        files: dict[str, Entry] = {}
        for name, entry in self.entries().items():
            if entry.is_folder:
                files |= {f"{name}/{inner}": file for inner, file in entry.path.files().items()}
            else:
                files[name] = entry
        return files

    @contextlib.contextmanager
    def _opened(self, mode: str, doing: str) -> Iterator[Stream]:
        with self.reporting(doing):
            file = self.system.open(self.path, mode)
        try:
            yield Stream(file, self, writes=mode == "wb")
        except BaseException:
            with contextlib.suppress(Exception):
                getattr(file, "abandon", file.close)()
            raise
        with self.reporting(doing):
            file.close()

    def reading(self) -> contextlib.AbstractContextManager[Stream]:
        return self._opened("rb", "read this file")

    def writing(self) -> contextlib.AbstractContextManager[Stream]:
        """In place. Where half a file would do harm, write a draft."""
        return self._opened("wb", "write this file")

    def chunks(self, size: int = MIB, most_bytes: int | None = None) -> Iterator[bytes]:
        """The file in pieces of `size`; or its first `most_bytes`."""
        if most_bytes is not None:
            (start,) = self.ranges([(0, most_bytes)])
            yield from (start[at : at + size] for at in range(0, len(start), size))
            return
        with self.reading() as file:
            while data := file.read(size):
                yield data

    def ranges(self, wanted: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        """For each start and size. An open file of an object store would fetch megabytes ahead of each."""
        if self.is_local:
            with self.reading() as file:
                for start, size in wanted:
                    file.seek(start)
                    yield file.read(size)
            return
        for start, size in wanted:
            with self.reporting("read this file"):
                data = self.system.cat_file(self.path, start=start, end=start + size)
            yield data

    def read_bytes(self) -> bytes:
        with self.reading() as file:
            return file.read()

    def read_json(self) -> dict[str, Any] | None:
        """None if the file is absent or holds no object."""
        try:
            content = json.loads(self.read_bytes())
        except ValueError:
            return None
        except CannotRunError:
            if self.exists():
                raise
            return None
        return content if isinstance(content, dict) else None

    def size_and_checksum(self) -> tuple[int, int]:
        size = checksum = 0
        for data in self.chunks():
            size, checksum = size + len(data), isal_zlib.crc32(data, checksum)
        return size, checksum

    def write_bytes(self, data: bytes) -> Stream:
        with self.writing() as file:
            file.write(data)
        return file

    def write_at_once(self, data: bytes) -> None:
        """The file appears whole or not at all, as an upload does by itself."""
        if not self.is_local:
            self.write_bytes(data)
            return
        with self.drafting() as draft:
            draft.write_bytes(data)
            draft.move_to(self)

    @contextlib.contextmanager
    def drafting(self) -> Iterator["StoredPath"]:
        """A hidden name beside this one, to write and then move here. Nothing is left under it."""
        draft = replace(self.beside(f".psdesc-{os.urandom(6).hex()}"), shown=self.shown)
        try:
            yield draft
        except BaseException:
            with contextlib.suppress(Exception):
                self.system.rm_file(draft.path)
            raise

    def make_folder(self) -> None:
        """An object store has no folders, and its driver would make a bucket that is missing."""
        if not hasattr(self.system, "split_path"):
            with self.reporting("make this folder"):
                self.system.makedirs(self.path, exist_ok=True)

    def move_to(self, target: "StoredPath") -> None:
        """By the driver's rename where it has one, since its copy may pass through a file beside `target`."""
        with target.reporting("write here"):
            if self.is_local:
                Path(self.path).replace(target.path)
            elif type(self.system).mv is not fsspec.AbstractFileSystem.mv:
                self.system.mv(self.path, target.path)
            else:
                self.system.cp_file(self.path, target.path)
                self.system.rm_file(self.path)

    def move_folder_to(self, target: "StoredPath") -> None:
        """A folder of files. After an interruption, it goes on."""
        if (self.is_local or isinstance(self.system, hadoop.HadoopClient)) and not target.exists():
            self.move_to(target)
            return
        target.make_folder()
        for name, entry in self.entries().items():
            entry.path.move_to(target / name)

    def remove(self) -> None:
        """With all that it holds."""
        if not self.exists():
            return
        with self.reporting("remove this"):
            if self.is_link:
                Path(self.path).unlink()
            elif self.is_local and Path(self.path).is_dir():
                shutil.rmtree(self.path)
            else:
                self.system.rm(self.path, recursive=True)


def _cause(error: Exception) -> str:
    """In the driver's words. A query may hold a token under any name."""
    if isinstance(error, OSError) and error.errno and error.strerror == os.strerror(error.errno):
        return error.strerror
    if isinstance(error, FileNotFoundError) and " " not in str(error):
        return os.strerror(errno.ENOENT)
    said = re.sub(r"\?\S+", "", " ".join(str(error).split()))[:_CAUSE_CHARACTERS].rstrip(".")
    if isinstance(error, hadoop.HadoopClientError):
        return said
    return f"{said} ({type(error).__name__})" if said else type(error).__name__
