"""Vectors as text, a key and its numbers on each line: CSV, TSV and word2vec's format, packed or not."""

import codecs
import decimal
import io
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from isal import igzip, isal_zlib
from numpy.typing import NDArray

from psdesc._checkpoint.arrow import pa, pc
from psdesc._checkpoint.blocks import first_unreadable, to_arrow, to_numpy
from psdesc._checkpoint.storage import StoredPath
from psdesc._core.errors import InputError
from psdesc._core.files import GZIP_START
from psdesc._core.findings import Location
from psdesc._core.limits import MIB
from psdesc._core.rules import UNREADABLE_FILE
from psdesc._core.wording import counted

_SEPARATORS = bytes.maketrans(b',;|"[]', b" " * 6)
"""They stand between a key and its numbers, also where the vector is one quoted or bracketed field."""
_END_MARK = "</s>"
"""word2vec writes a vector for it, whatever the words are."""
_KEY_NAMES = ("key", "id")
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_EXACT_IN_A_FLOAT = 2**53


def _refusal(message: str, at: Location, fix: str | None = None) -> InputError:
    return InputError(UNREADABLE_FILE.finding(message, at, fix=fix))


def wrong_width(what: str, width: int, at: Location) -> InputError:
    fix = "Give a key and a vector of the table's width, without show, click or an index column."
    return _refusal(f"{what}, and a row of the table has {width:,}.", at, fix)


class _Lines(NamedTuple):
    """Those that are not blank."""

    words: Any
    """An Arrow list of strings for each."""
    numbers: NDArray[np.int64]

    def take(self, rows: NDArray[np.int64]) -> "_Lines":
        return _Lines(self.words.take(to_arrow(rows)), self.numbers[rows])


def read_text(file: StoredPath, width: int) -> Iterator[tuple[NDArray[np.uint64], NDArray[np.float32]]]:
    promised, count, started = None, 0, False
    for lines in _lines(file):
        if not started:
            started, first, at = True, lines.words[0].as_py(), file.at(int(lines.numbers[0]))
            promised = _promised_count(first, width, at)
            if promised is not None or _is_header(first, width, at):
                lines = lines.take(np.arange(1, len(lines.numbers)))
        count += len(lines.numbers)
        if len(lines.numbers):
            yield _parsed(file, lines, width)
    if promised not in (None, count):
        message = f"The first line promises {promised:,} vectors, and the file holds {count:,}."
        raise _refusal(message, file.at(1), "Copy the file again, or correct that line.")


def _chunks(file: StoredPath) -> Iterator[bytes]:
    """Of whole lines."""
    with file.reading() as raw:
        stream: Any = io.BufferedReader(raw, MIB)
        if stream.peek().startswith(GZIP_START):
            stream = igzip.open(stream)  # type: ignore[no-untyped-call]
        try:
            while chunk := stream.read(MIB):
                yield chunk + stream.readline()
        except isal_zlib.error as error:  # type: ignore[misc]
            raise _refusal(f"The gzip data is damaged: {error}.", file.at()) from None


def _lines(file: StoredPath) -> Iterator[_Lines]:
    import pyarrow.csv

    line = 1
    for chunk in _chunks(file):
        if line == 1:
            _require_text(file, chunk)
        table = pyarrow.csv.read_csv(
            pa.BufferReader(chunk.translate(_SEPARATORS)),
            pyarrow.csv.ReadOptions(column_names=["line"], use_threads=False, block_size=len(chunk) + 1),
            pyarrow.csv.ParseOptions(ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types={"line": pa.string()}),
        )
        texts = pc.ascii_trim_whitespace(table["line"].combine_chunks())
        rows = np.flatnonzero(to_numpy(pc.binary_length(texts), np.int32))
        if rows.size:
            yield _Lines(pc.ascii_split_whitespace(texts.take(to_arrow(rows))), line + rows)
        line += len(texts)


def _require_text(file: StoredPath, start: bytes) -> None:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise _refusal("This file is in UTF-16.", file.at(), "Save it as UTF-8.")
    if _CONTROLS.search(start):
        if re.match(rb"\d+ \d+\n", start):
            raise _refusal("This is word2vec's binary format.", file.at(), "Write it with `-binary 0`.")
        raise _refusal("This is neither text, Parquet nor NumPy's format.", file.at(), "Convert it to one.")


def _promised_count(words: list[str], width: int, at: Location) -> int | None:
    """word2vec's format starts with the number of vectors and their width."""
    if len(words) != 2 or width == 1 or not all(word.isdecimal() for word in words):
        return None
    if int(words[1]) != width:
        raise wrong_width(f"This line says that a vector has {int(words[1]):,} numbers", width, at)
    return int(words[0])


def _is_header(words: list[str], width: int, at: Location) -> bool:
    """Names, or the numbers that pandas gives to columns without one."""
    counting = [str(number) for number in range(width + 1)]
    if words == counting and width > 1:
        raise _refusal(
            "This line may be a header or a vector.", at, "Name the first column, or add a header."
        )
    if words[-1].lower() in _KEY_NAMES:
        raise _refusal("The keys are not in the first column.", at, "Put them there.")
    if _is_number(words[0]):
        return words == counting[:-1]
    return words[1:] in (counting[:-1], counting[1:]) or not all(map(_is_number, words[1:]))


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _parsed(file: StoredPath, lines: _Lines, width: int) -> tuple[NDArray[np.uint64], NDArray[np.float32]]:
    def at(row: int) -> Location:
        return file.at(int(lines.numbers[row]))

    counts = to_numpy(pc.list_value_length(lines.words), np.int32) - 1
    if (wrong := np.flatnonzero(counts != width)).size:
        what = f"This line has {counted(int(counts[wrong[0]]), 'value')} after its key"
        raise wrong_width(what, width, at(wrong[0]))
    is_mark = pc.equal(pc.list_element(lines.words, 0), _END_MARK).cast(pa.int8())
    lines = lines.take(np.flatnonzero(to_numpy(is_mark, np.int8) == 0))
    keys, words = keys_of(pc.list_element(lines.words, 0), at), lines.words.flatten()
    try:
        values = to_numpy(words.cast(pa.float32()), np.float32)
    except pa.ArrowInvalid:
        index = first_unreadable(words, pa.float32())
        raise _refusal(f"`{words[index].as_py()[:40]}` is not a number.", at(index // (1 + width))) from None
    return keys, values.reshape(-1, 1 + width)[:, 1:]


def keys_of(words: Any, at: Callable[[int], Location]) -> NDArray[np.uint64]:
    """From an Arrow array. A negative one stands for the same 64 bits, unsigned."""
    for kind in (pa.uint64(), pa.int64()):
        try:
            return to_numpy(words.cast(kind), np.uint64)
        except pa.ArrowInvalid:
            continue
    return np.array([_key(word, at, row) % 2**64 for row, word in enumerate(words.to_pylist())], np.uint64)


def _key(word: str, at: Callable[[int], Location], row: int) -> int:
    """`numpy.savetxt` writes keys as floats, which will do while all their digits are there."""
    if re.fullmatch(r"[-+]?\d{1,20}", word) and -(2**63) <= int(word) < 2**64:
        return int(word)
    if re.fullmatch(r"[-+]?\d+\.\d*(e[-+]?\d{1,2})?", word, re.IGNORECASE):
        number = decimal.Decimal(word)
        if abs(number) >= _EXACT_IN_A_FLOAT or int(number.as_tuple().exponent) > 0:
            message = f"The key `{word}` was written as a float, and has lost digits."
            raise _refusal(message, at(row), "Write the keys as integers.")
        if number == int(number):
            return int(number)
    fix = "Start each line with the id that the job's reader gives to that item, or drop the line."
    raise _refusal(f"`{word[:40]}` is not a key: that is a whole number of 64 bits.", at(row), fix)
