"""Reading users' files, however they were saved."""

import codecs
import os
from pathlib import Path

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


def read_bytes(path: Path, *, limit: int) -> bytes:
    """The content of a file that is there, not empty, not a stand-in and within `limit` bytes."""
    at = Location(str(path))
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            # A pipe reports no size, so the read itself is bounded too.
            data = b"" if size > limit else file.read((size or limit) + 1)
    except OSError as error:
        raise cannot_run(f"Cannot read this file: {error.strerror}.", at) from None
    if max(size, len(data)) > limit:
        raise InputError(OVER_LIMIT.finding(f"The file is larger than the limit of {limit // MIB} MiB.", at))
    return checked_content(data, path)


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
    if marked:
        encodings = marked[:1]
    elif b"\0" in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    else:
        # Editors on Chinese and on Western Windows save in the last two.
        encodings = ["utf-8", "gb18030", "cp1252"]
    for encoding in encodings:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if any(chr(control) in text for control in (*range(9), *range(14, 26), *range(27, 32))):
            return None
        return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")
    return None


def read_text(path: Path, *, limit: int) -> str:
    text = as_text(read_bytes(path, limit=limit))
    if text is None:
        raise unreadable(path, "This is a binary file, where text was expected.")
    return text
