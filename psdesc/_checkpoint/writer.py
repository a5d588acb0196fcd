"""The one writer of a checkpoint's files."""

import contextlib
import functools
import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from isal import isal_zlib

from psdesc._checkpoint.parts import GZIP_SUFFIX
from psdesc._checkpoint.storage import StoredPath, Stream

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\x04\xff"
"""With no name and no time."""
_LAST_BLOCK = b"\x03\0"
_WINDOW = -9
"""As `wbits`: bare deflate. Digits repeat only by chance, so a short window does better."""
_LINES_AT_ONCE = 4096


class Piece(NamedTuple):
    """Lines as a part stores them. Pieces that were packed apart can be strung together as they are."""

    data: bytes
    text_checksum: int
    text_bytes: int

    @classmethod
    def of(cls, text: Any, *, packed: bool) -> "Piece":
        if not packed:
            return cls(bytes(text), 0, len(text))
        packer = isal_zlib.compressobj(1, isal_zlib.DEFLATED, _WINDOW)
        data = packer.compress(text) + packer.flush(isal_zlib.Z_SYNC_FLUSH)
        return cls(data, isal_zlib.crc32(text), len(text))


class PartWriter:
    """It writes one gzip member, as Paddle does: `hadoop fs -text` may read no further than the first."""

    def __init__(self, stream: Stream, *, packed: bool) -> None:
        self.stream, self._packed = stream, packed
        self._checksum = self._bytes = 0
        if packed:
            stream.write(_GZIP_HEADER)

    def write(self, text: Any) -> None:
        self.add(Piece.of(text, packed=self._packed))

    def add(self, piece: Piece) -> None:
        self.stream.write(piece.data)
        self._checksum = isal_zlib.crc32_combine(self._checksum, piece.text_checksum, piece.text_bytes)
        self._bytes += piece.text_bytes

    def finish(self) -> None:
        if self._packed:
            self.stream.write(_LAST_BLOCK + struct.pack("<II", self._checksum, self._bytes % 2**32))


@contextlib.contextmanager
def new_part(file: StoredPath) -> Iterator[PartWriter]:
    """Its name says whether it is packed."""
    with file.writing() as stream:
        writer = PartWriter(stream, packed=file.name.endswith(GZIP_SUFFIX))
        yield writer
        writer.finish()


def write_part(file: StoredPath, texts: Iterable[Any]) -> Stream:
    """`texts` are runs of whole lines. Returns the closed stream, which knows what went through it."""
    with new_part(file) as writer:
        for text in texts:
            writer.write(text)
    return writer.stream


def printed(lines: Iterable[Sequence[float]], number_format: str, *, keyed: bool) -> Iterator[bytes]:
    """The text of lines of numbers, as Paddle prints them. Where they are `keyed`, the first is the key."""
    texts = (_line_format(len(line), number_format, keyed) % (*line,) for line in lines)
    while text := "".join(islice(texts, _LINES_AT_ONCE)):
        yield text.encode()


@functools.cache
def _line_format(words: int, number_format: str, keyed: bool) -> str:
    first = "%d" if keyed else number_format
    return " ".join([first, *[number_format] * (words - 1)]) + "\n"
