"""Reading users' files. Text is UTF-8."""

import codecs
import contextlib
import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from psdesc._core.errors import InputError, PsdescError, cannot_run
from psdesc._core.findings import Location
from psdesc._core.limits import MIB
from psdesc._core.rules import OVER_LIMIT, UNREADABLE_FILE

StrPath = str | os.PathLike[str]

GZIP_START = b"\x1f\x8b"
BYTE_ORDER_MARK = "starts with a byte-order mark"
_LFS_POINTER = b"version https://git-lfs"
_CONTROLS = bytes((*range(1, 9), *range(14, 26), *range(27, 32)))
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


def is_binary(data: bytes) -> bool:
    """Whether `data` is no text in any encoding."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return not is_utf16 and any(control in data for control in _CONTROLS)


def decoded(data: bytes, path: StrPath) -> str:
    """UTF-8 `data` as text with plain line ends. Raises `InputError` for anything else."""
    if is_binary(data):
        raise unreadable(path, "This is a binary file, where text was expected.")
    # UTF-16 has a zero beside each letter, and can pass for UTF-8.
    if b"\0" in data:
        raise _not_utf8(data, data.index(0), path)
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise _not_utf8(data, error.start, path) from None
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")


def _not_utf8(data: bytes, position: int, path: StrPath) -> InputError:
    at = Location(os.fspath(path), len(data[: position + 1].splitlines()))
    message = (
        f"This file is not in UTF-8: the line has the byte 0x{data[position]:02X}. It was probably saved in "
        "another encoding, such as UTF-16 or GBK."
    )
    return InputError(UNREADABLE_FILE.finding(message, at, fix="Save it as UTF-8."))


def editor_mark(data: bytes) -> str | None:
    """A clause that names the mark that an editor put around a UTF-8 text, which `decoded` drops."""
    if data.endswith(b"\x1a"):
        return "ends in a Ctrl-Z"
    return BYTE_ORDER_MARK if data.startswith(codecs.BOM_UTF8) else None


def read_text(path: Path, *, limit: int) -> str:
    return decoded(read_bytes(path, limit=limit), path)


def text_if_any(path: Path) -> str:
    """Of a script or the like. Empty unless it is a text file of at most a MiB."""
    with contextlib.suppress(PsdescError, OSError, ValueError):
        if path.is_file():
            return read_text(path, limit=MIB)
    return ""


@contextlib.contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise cannot_run(f"Cannot read this file: {error.strerror}.", Location(str(path))) from None


def read_lines(
    stream: BinaryIO, file: str, *, gzipped: bool, line_bytes: int, at_least: int = 0
) -> Iterator[bytes]:
    """Of a plain text that may be huge: one by one, or as many together as hold `at_least` so many bytes.

    Only as much is read as is asked for.
    """
    # Python's own zlib would crash the process once Paddle 2.6 is imported.
    from isal import igzip, igzip_threaded, isal_zlib

    unpack: Any = igzip_threaded.open
    try:
        with unpack(stream, block_size=MIB // 16) if gzipped else contextlib.nullcontext(stream) as source:
            count = 0
            while lines := source.read(at_least) + source.readline(line_bytes + 1):
                last = lines.rfind(b"\n", 0, -1) + 1
                count += lines.count(b"\n", 0, last) + 1
                if b"\0" in lines:
                    raise unreadable(file, "This is a binary or UTF-16 file, where Paddle reads plain text.")
                if len(lines) - last > line_bytes:
                    message = f"The line is longer than the limit of {line_bytes // MIB} MiB."
                    raise InputError(OVER_LIMIT.finding(message, Location(file, count)))
                yield lines
    except (EOFError, isal_zlib.IsalError, igzip.BadGzipFile):  # type: ignore[misc]
        raise unreadable(file, "This gzip file is cut short or damaged.") from None


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208 (there may be many, and only names are needed)
    except OSError as error:
        raise cannot_run(f"Cannot read this folder: {error.strerror}.", Location(str(folder))) from None
