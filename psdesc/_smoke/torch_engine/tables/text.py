"""The numbers and files of Paddle's checkpoints."""

import gzip
import zlib
from array import array
from collections.abc import Iterable

import torch
from torch import Tensor

from psdesc._catalog.checkpoints import SIGNIFICANT_DIGITS
from psdesc._smoke.processes.roles import RoleError

NUMBER = f"%.{SIGNIFICANT_DIGITS}g"
Files = dict[str, bytes]
"""The files of one table's folder, by name."""


def format_lines(matrix: Tensor, number: str = NUMBER) -> str:
    line = " ".join([number] * matrix.shape[1]) + "\n"
    return (line * len(matrix)) % tuple(matrix.flatten().tolist())


def parse_numbers(words: Iterable[str], columns: int, what: str) -> Tensor:
    try:
        numbers = array("d", map(float, words))
    except ValueError as error:
        raise RoleError(f"{what} holds something other than numbers ({error})") from None
    flat = torch.frombuffer(numbers, dtype=torch.float64).float() if numbers else torch.empty(0)
    return flat.view(-1, columns)


def at_file_precision(matrix: Tensor, number: str = NUMBER) -> Tensor:
    return parse_numbers(format_lines(matrix, number).split(), matrix.shape[1], "a table")


def pack(text: str, *, compress: bool) -> bytes:
    return gzip.compress(text.encode(), compresslevel=1, mtime=0) if compress else text.encode()


_EMPTY = pack("", compress=True)


def unpack(name: str, data: bytes, what: str) -> list[str]:
    """The lines of a file. Its name says whether it is compressed, whatever the descriptor says."""
    if data == _EMPTY and name.endswith(".gz"):  # as most shards of a short run are
        return []
    try:
        return (gzip.decompress(data) if name.endswith(".gz") else data).decode().splitlines()
    except (OSError, EOFError, zlib.error, UnicodeDecodeError):
        raise RoleError(f"{what} is damaged or cut short") from None
