"""Files on any file system that `fsspec` knows. A login in a URL reaches no message."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem

from psdesc._core.errors import cannot_run
from psdesc._core.findings import Location
from psdesc._core.limits import MIB
from psdesc._core.logins import without_logins


class Entry(NamedTuple):
    path: "StoredPath"
    is_folder: bool
    size: int
    version: str
    """Changes when the file is written again."""


@dataclass(frozen=True)
class StoredPath:
    """A file or a folder. It can be sent to another machine that sees the same storage."""

    system: Any
    path: str
    shown: str

    @classmethod
    def of(cls, name: str, given: object) -> "StoredPath":
        """From the argument `name`, which is a path or a URL."""
        if not isinstance(given, str | os.PathLike):
            raise cannot_run(f"`{name}` is a path or a URL, not a {type(given).__name__}.")
        text = os.fspath(given)
        if "://" not in text:
            return cls(LocalFileSystem(), os.path.realpath(text), str(Path(text)))
        # A query may hold a token under any name.
        shown = without_logins(text).partition("?")[0].rstrip("/")
        try:
            system, path = fsspec.core.url_to_fs(text)
        except Exception as error:  # Each driver has its own errors, and they may quote the login.
            message = f"fsspec cannot open this URL ({type(error).__name__})."
            fix = "Check its spelling, and install fsspec's driver for it, such as `s3fs` or `gcsfs`."
            raise cannot_run(message, Location(shown), fix=fix) from None
        return cls(system, os.path.realpath(path) if isinstance(system, LocalFileSystem) else path, shown)

    def __truediv__(self, name: str) -> "StoredPath":
        return StoredPath(self.system, f"{self.path.rstrip('/')}/{name}", f"{self.shown}/{name}")

    def beside(self, name: str) -> "StoredPath":
        path, shown = (text[: text.rfind("/") + 1] + name for text in (self.path, self.shown))
        return StoredPath(self.system, path, shown)

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    @property
    def is_local(self) -> bool:
        return isinstance(self.system, LocalFileSystem)

    def at(self, line: int | None = None) -> Location:
        return Location(self.shown, line)

    def holds(self, other: "StoredPath") -> bool:
        """Whether `other` is this or lies in it."""
        same = self.system.protocol == other.system.protocol
        return same and f"{other.path.rstrip('/')}/".startswith(f"{self.path.rstrip('/')}/")

    @contextlib.contextmanager
    def _reporting(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (OSError, NotImplementedError) as error:
            cause = os.strerror(number) if isinstance(number := getattr(error, "errno", None), int) else None
            raise cannot_run(f"Cannot {doing}: {cause or type(error).__name__}.", self.at()) from None

    def exists(self) -> bool:
        self.system.invalidate_cache()
        return bool(self.system.exists(self.path))

    def entry(self) -> Entry:
        with self._reporting("read this"):
            return self._entry(self.system.info(self.path))

    def _entry(self, info: dict[str, Any]) -> Entry:
        stamps = ("mtime", "ETag", "etag", "LastModified", "updated", "last_modified", "created")
        version = next((str(info[stamp]) for stamp in stamps if stamp in info), "")
        return Entry(self, info["type"] == "directory", info.get("size") or 0, version)

    def entries(self) -> dict[str, Entry]:
        """By name, in order."""
        self.system.invalidate_cache()
        with self._reporting("read this folder"):
            if self.system.info(self.path)["type"] != "directory":
                raise cannot_run("This is a file, where a folder was expected.", self.at())
            listed = self.system.ls(self.path, detail=True)
        infos = {info["name"].rstrip("/").rpartition("/")[2]: info for info in listed}
        # An object store may list a folder's own marker too.
        infos = {
            name: info for name, info in infos.items() if info["name"].strip("/") != self.path.strip("/")
        }
        return {
            name: (self / name).entry() if info.get("islink") else (self / name)._entry(info)
            for name, info in sorted(infos.items())
        }

    @contextlib.contextmanager
    def reading(self) -> Iterator[BinaryIO]:
        with self._reporting("read this file"), self.system.open(self.path, "rb") as file:
            yield file

    def chunks(self, size: int = MIB) -> Iterator[bytes]:
        with self.reading() as file:
            while data := file.read(size):
                yield data

    def read_bytes(self) -> bytes:
        with self.reading() as file:
            return file.read()

    @contextlib.contextmanager
    def writing(self, scratch: "StoredPath | None" = None) -> Iterator[BinaryIO]:
        """The file appears once it is whole. Until then it has a hidden name, in `scratch` or beside it."""
        hidden = f".psdesc-{os.urandom(6).hex()}"
        draft = scratch / hidden if scratch else self.beside(hidden)
        try:
            with self._reporting("write this file"), self.system.open(draft.path, "wb") as file:
                yield file
            draft.move_to(self)
        except BaseException:
            with contextlib.suppress(OSError):
                self.system.rm_file(draft.path)
            raise

    def write_bytes(self, data: bytes, scratch: "StoredPath | None" = None) -> None:
        with self.writing(scratch) as file:
            file.write(data)

    def make_folder(self) -> None:
        with self._reporting("make this folder"):
            self.system.makedirs(self.path, exist_ok=True)

    def move_to(self, target: "StoredPath") -> None:
        with target._reporting("write here"):
            if self.is_local:
                Path(self.path).replace(target.path)
            else:
                self.system.cp_file(self.path, target.path)
                self.system.rm_file(self.path)

    def remove(self) -> None:
        """With all that it holds."""
        if not self.exists():
            return
        with self._reporting("remove this"):
            if self.is_local and Path(self.path).is_dir():
                shutil.rmtree(self.path)
            else:
                self.system.rm(self.path, recursive=True)
