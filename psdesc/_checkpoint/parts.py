"""The files of a saved table: a part for each shard of a sparse one, and for each server of a dense one."""

import functools
import gzip
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import islice
from typing import BinaryIO, NamedTuple

from psdesc._core.catalog.update_rules import NUMBER_FORMAT
from psdesc._core.files import read_lines
from psdesc._core.limits import MIB

PART_FILE = re.compile(r"part-(?P<server>\d+)(?:-(?P<shard>\d+))?(?:\.gz)?")
_GZIP_SUFFIX = ".gz"
_LINES_AT_ONCE = 4096


class Row(NamedTuple):
    """One line of a sparse table."""

    key: int
    values: Sequence[float]


def part_name(server: int, shard: int | None = None, *, gzipped: bool) -> str:
    return f"part-{server:03d}{'' if shard is None else f'-{shard:05d}'}{_GZIP_SUFFIX * gzipped}"


def part_lines(stream: BinaryIO, file: str) -> Iterator[str]:
    """Paddle goes by the name of a `file` to unpack it, whatever its content and the descriptor say."""
    return read_lines(stream, file, gzipped=file.endswith(_GZIP_SUFFIX), line_bytes=MIB)


def read_dense(stream: BinaryIO, file: str) -> Iterator[list[float] | None]:
    """The columns of each value, or None for a line that is not all numbers."""
    return (_numbers(line.split()) for line in part_lines(stream, file))


def read_sparse(stream: BinaryIO, file: str) -> Iterator[Row | None]:
    """None for a line that is not a key followed by numbers."""
    for key, *words in (line.split() or [""] for line in part_lines(stream, file)):
        values = _numbers(words) if key.isdecimal() and len(key) <= len(str(2**64)) else None
        yield None if values is None else Row(int(key), values)


def _numbers(words: list[str]) -> list[float] | None:
    try:
        return list(map(float, words))
    except ValueError:
        return None


def write_dense(stream: BinaryIO, file: str, lines: Iterable[Sequence[float]], number_format: str) -> None:
    _write(stream, file, (_line_format(len(values), number_format) % (*values,) for values in lines))


def write_sparse(stream: BinaryIO, file: str, rows: Iterable[Row]) -> None:
    lines = (f"{key} {_line_format(len(values), NUMBER_FORMAT) % (*values,)}" for key, values in rows)
    _write(stream, file, lines)


@functools.cache
def _line_format(columns: int, number_format: str) -> str:
    return " ".join([number_format] * columns) + "\n"


def _write(stream: BinaryIO, file: str, lines: Iterator[str]) -> None:
    # No name and no time in the header, so that equal tables give equal bytes.
    gzipped = file.endswith(_GZIP_SUFFIX)
    with gzip.GzipFile("", "wb", 1, stream, mtime=0) if gzipped else nullcontext(stream) as target:
        while text := "".join(islice(lines, _LINES_AT_ONCE)):
            target.write(text.encode())
