"""The start of a text file that may be huge, or gzipped."""

from collections.abc import Iterator
from pathlib import Path

from psdesc._base.errors import InputError, cannot_run
from psdesc._base.files import unreadable
from psdesc._base.findings import Location
from psdesc._base.limits import MIB
from psdesc._base.rules import OVER_LIMIT

_GZIP = b"\x1f\x8b"


def first_lines(path: Path, *, limit: int, line_bytes: int) -> Iterator[str]:
    """Up to `limit` lines; the rest of the file is never read."""
    import gzip
    import zlib

    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
            for number in range(1, limit + 1):
                line = file.readline(line_bytes + 1)
                if not line:
                    return
                if b"\0" in line:
                    raise unreadable(path, "This is a binary or UTF-16 file, where Paddle reads plain text.")
                if len(line) > line_bytes:
                    message = f"The line is longer than the limit of {line_bytes // MIB} MiB."
                    raise InputError(OVER_LIMIT.finding(message, Location(str(path), number)))
                yield line.decode(errors="replace")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise unreadable(path, "This gzip file is cut short or damaged.") from None
    except OSError as error:
        raise cannot_run(f"Cannot read this file: {error.strerror}.", Location(str(path))) from None
