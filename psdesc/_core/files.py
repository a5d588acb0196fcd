"""Reading users' files, however they were saved."""

import codecs
import contextlib
import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import charset_normalizer

from psdesc._core.errors import InputError, cannot_run
from psdesc._core.findings import Location
from psdesc._core.limits import MIB
from psdesc._core.rules import OVER_LIMIT, UNREADABLE_FILE

StrPath = str | os.PathLike[str]

GZIP_START = b"\x1f\x8b"
BYTE_ORDER_MARK = "starts with a byte-order mark"
_LFS_POINTER = b"version https://git-lfs"
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "gb18030", "cp1252"]
"""What editors save, on Chinese and on Western Windows too."""
_CONTROLS = bytes((*range(9), *range(14, 26), *range(27, 32))).decode()
"""A binary protobuf can be valid UTF-8, but it has some of these."""


def unreadable(file: StrPath, message: str, fix: str | None = None) -> InputError:
    return InputError(UNREADABLE_FILE.finding(message, Location(os.fspath(file)), fix=fix))


def real_path(path: Path) -> Path:
    """`Path.resolve` raises on a loop of links before Python 3.13. This leaves that to whatever opens it."""
    return Path(os.path.realpath(path))


def read_bytes(path: Path, *, limit: int, check_start: Callable[[bytes], None] | None = None) -> bytes:
    """The content of a file that is there, not empty, not a stand-in and within `limit` bytes.

    `check_start` sees the first bytes, and can refuse a large file of the wrong kind unread.
    """
    at = Location(str(path))
    try:
        with opened(path) as file:
            if check_start:
                check_start(file.peek())
            data = _read_within(file, limit)
    except MemoryError:
        raise cannot_run("There is not enough memory to read this file.", at) from None
    if data is None:
        raise InputError(OVER_LIMIT.finding(f"The file is larger than the limit of {limit // MIB} MiB.", at))
    return checked_content(data, path)


def _read_within(file: BinaryIO, limit: int) -> bytes | None:
    """None if there is more than `limit`."""
    size = os.fstat(file.fileno()).st_size
    if size > limit:
        return None
    data = file.read(size + 1) if size else _read_pipe(file, limit)
    return data if len(data) <= limit else None


def _read_pipe(file: BinaryIO, limit: int) -> bytes:
    """It reports no size, and `read(limit)` would take that much memory at once."""
    data = io.BytesIO()
    while data.tell() <= limit and (chunk := file.read(MIB)):
        data.write(chunk)
    return data.getvalue()


def checked_content(data: bytes, path: StrPath) -> bytes:
    """`data`, unless it is empty or only stands in for the content."""
    if not data.strip():
        raise unreadable(path, "The file is empty.")
    if data.startswith(_LFS_POINTER):
        raise unreadable(path, "This is a Git LFS pointer, not the file itself.", "Run `git lfs pull`.")
    return data


def as_text(data: bytes) -> str | None:
    """`data` as text with plain line ends, or None if it is not text."""
    # Settings are no prose: they are full of symbols, and their English keys say nothing of the language.
    readings = charset_normalizer.from_bytes(
        data,
        chunk_size=4096,
        threshold=0.7,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
        language_threshold=1,
    )
    if not readings:
        return None
    text = str(min(readings, key=lambda reading: (reading.encoding != "utf_8", reading.chaos)))
    if any(control in text for control in _CONTROLS):
        return None
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")


def odd_encoding(data: bytes) -> str | None:
    """How a text differs from plain UTF-8, if it does."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data:
        return "is in UTF-32" if b"\0\0\0" in data[:8] else "is in UTF-16"
    if data.endswith(b"\x1a"):
        return "ends in a Ctrl-Z"
    try:
        data.isascii() or data.decode()
    except UnicodeDecodeError:
        return "is not in UTF-8"
    return BYTE_ORDER_MARK if data.startswith(codecs.BOM_UTF8) else None


def read_text(path: Path, *, limit: int) -> str:
    return decoded(read_bytes(path, limit=limit), path)


def decoded(data: bytes, path: StrPath) -> str:
    text = as_text(data)
    if text is None:
        raise unreadable(path, "This is a binary file, where text was expected.")
    return text


@contextlib.contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise cannot_run(f"Cannot read this file: {error.strerror}.", Location(str(path))) from None


def read_lines(stream: BinaryIO, file: str, *, gzipped: bool, line_bytes: int) -> Iterator[str]:
    """Of a plain text that may be huge. Only as much is read as is asked for."""
    # Once Paddle 2.6 is imported, Python's own zlib crashes the process.
    from gzip import BadGzipFile

    from isal import igzip_threaded, isal_zlib

    unpack: Any = igzip_threaded.open
    try:
        with unpack(stream, block_size=MIB // 16) if gzipped else contextlib.nullcontext(stream) as source:
            for number, line in enumerate(iter(lambda: source.readline(line_bytes + 1), b""), 1):
                if b"\0" in line:
                    raise unreadable(file, "This is a binary or UTF-16 file, where Paddle reads plain text.")
                if len(line) > line_bytes:
                    message = f"The line is longer than the limit of {line_bytes // MIB} MiB."
                    raise InputError(OVER_LIMIT.finding(message, Location(file, number)))
                yield line.decode(errors="replace")
    except (EOFError, isal_zlib.IsalError, BadGzipFile):  # type: ignore[misc]
        raise unreadable(file, "This gzip file is cut short or damaged.") from None


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208 (there may be many, and only names are needed)
    except OSError as error:
        raise cannot_run(f"Cannot read this folder: {error.strerror}.", Location(str(folder))) from None
