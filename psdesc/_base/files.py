"""Reading users' files, however they were saved."""

import codecs
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from psdesc._base.errors import InputError, cannot_run
from psdesc._base.findings import Location
from psdesc._base.limits import MIB
from psdesc._base.rules import OVER_LIMIT, UNREADABLE_FILE

StrPath = str | os.PathLike[str]

_LFS_POINTER = b"version https://git-lfs"
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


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
        with path.open("rb") as file:
            if check_start:
                check_start(file.peek())
            data = _read_within(file, limit)
    except OSError as error:
        raise cannot_run(f"Cannot read this file: {error.strerror}.", at) from None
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
    marked = [encoding for mark, encoding in _MARKS if data.startswith(mark)]
    encodings: Iterable[str]
    if marked:
        encodings = marked[:1]
    elif b"\0" in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    else:
        encodings = _unmarked_encodings(data)
    for encoding in encodings:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if any(chr(control) in text for control in (*range(9), *range(14, 26), *range(27, 32))):
            return None
        return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")
    return None


def _unmarked_encodings(data: bytes) -> Iterator[str]:
    """Editors on Chinese and on Western Windows do not save UTF-8, and their files often decode as either."""
    yield "utf-8"
    # Most Chinese characters are two high bytes, while an accented letter mostly stands alone.
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", data[:MIB])]
    is_western = 2 * runs.count(1) > len(runs)
    yield from ("cp1252", "gb18030") if is_western else ("gb18030", "cp1252")


def read_text(path: Path, *, limit: int) -> str:
    text = as_text(read_bytes(path, limit=limit))
    if text is None:
        raise unreadable(path, "This is a binary file, where text was expected.")
    return text
