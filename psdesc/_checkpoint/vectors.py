"""Files of keys and their vectors: Parquet, NumPy and text. Only an `.npz` is read whole."""

import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from numpy.typing import NDArray

from psdesc._checkpoint.blocks import PartReader, as_texts, bytes_of, gzipped, joined, to_arrow, to_numpy
from psdesc._checkpoint.storage import StoredPath
from psdesc._core.errors import cannot_run
from psdesc._core.files import unreadable

_VALUES_AT_ONCE = 2**18


class Vectors(NamedTuple):
    keys: NDArray[np.uint64]
    values: NDArray[np.float32]

    def in_batches(self) -> Iterator["Vectors"]:
        step = _rows_at_once(self.values.shape[1])
        for start in range(0, len(self.keys), step):
            yield Vectors(self.keys[start : start + step], self.values[start : start + step])

    def as_text(self) -> bytes:
        return bytes_of(joined([as_texts(self.keys), *map(as_texts, self.values.T)])).tobytes()


def _rows_at_once(width: int) -> int:
    return max(1, _VALUES_AT_ONCE // max(width, 1))


def _read_parquet(file: StoredPath, width: int) -> Iterator[tuple[Any, Any]]:
    import pyarrow.parquet

    with file.reading() as stream:
        source = pyarrow.parquet.ParquetFile(stream)
        for batch in source.iter_batches(_rows_at_once(width), columns=["key", "vector"], use_threads=False):
            keys, vectors = batch["key"], batch["vector"]
            values = vectors.cast(pa.list_(pa.float32(), len(vectors[0]))).flatten()
            if (
                keys.null_count
                or vectors.null_count
                or values.null_count
                or not pa.types.is_integer(keys.type)
            ):
                raise ValueError
            yield (
                to_numpy(keys.cast(pa.uint64()), np.uint64),
                to_numpy(values, np.float32).reshape(len(keys), -1),
            )


def _read_npz(file: StoredPath, width: int) -> Iterator[tuple[Any, Any]]:
    with file.reading() as stream, np.load(stream) as arrays:
        yield arrays["keys"], arrays["vectors"]


def _read_npy(file: StoredPath, width: int) -> Iterator[tuple[Any, Any]]:
    array = np.load(file.path, mmap_mode="r") if file.is_local else None
    if array is None:
        with file.reading() as stream:
            array = np.load(stream)
    for start in range(0, len(array), _rows_at_once(width)):
        rows = array[start : start + _rows_at_once(width)]
        yield (rows["key"], rows["vector"]) if rows.dtype.names else (start + np.arange(len(rows)), rows)


def _read_text(file: StoredPath, width: int) -> Iterator[tuple[Any, Any]]:
    for index, block in enumerate(PartReader(file, typed=True)):
        # word2vec's text format starts with the number of vectors and their width.
        headed = not index and block.widths[0] == 2 and width != 1 and block.numbers[1] == width
        if (wrong := np.flatnonzero(block.widths[int(headed) :] != 1 + width) + headed).size:
            message = f"This line has {block.widths[wrong[0]]:,} words, not a key and {width:,} numbers."
            raise block.fault(wrong[0], message, "Give vectors of the table's width.")
        rows = np.arange(int(headed), len(block))
        yield block.keys[rows], block.matrix(rows, 1 + np.arange(width))


def _write_parquet(stream: IO[bytes], batches: Iterable[Vectors], width: int) -> None:
    import pyarrow.parquet

    schema = pa.schema([("key", pa.uint64()), ("vector", pa.list_(pa.float32(), width))])
    with pyarrow.parquet.ParquetWriter(stream, schema, use_dictionary=False) as writer:
        for keys, values in batches:
            vectors = pa.FixedSizeListArray.from_arrays(to_arrow(values), width)
            writer.write_batch(pa.RecordBatch.from_arrays([to_arrow(keys), vectors], schema=schema))


def _copy_as_npy(spool: IO[bytes], target: IO[bytes], dtype: Any, *row: int) -> None:
    """The header holds the number of rows, so they are collected first."""
    rows = spool.tell() // np.dtype((dtype, row)).itemsize
    header = {"descr": npy.dtype_to_descr(np.dtype(dtype)), "fortran_order": False, "shape": (rows, *row)}
    npy.write_array_header_1_0(target, header)
    spool.seek(0)
    shutil.copyfileobj(spool, target)


def _write_npy(stream: IO[bytes], batches: Iterable[Vectors], width: int) -> None:
    dtype = np.dtype([("key", "<u8"), ("vector", "<f4", (width,))])
    with tempfile.TemporaryFile() as spool:
        for batch in batches:
            records = np.empty(len(batch.keys), dtype)
            records["key"], records["vector"] = batch
            spool.write(records.tobytes())
        _copy_as_npy(spool, stream, dtype)


def _write_npz(stream: IO[bytes], batches: Iterable[Vectors], width: int) -> None:
    with tempfile.TemporaryFile() as keys, tempfile.TemporaryFile() as values:
        for batch in batches:
            keys.write(batch.keys.tobytes())
            values.write(batch.values.tobytes())
        with zipfile.ZipFile(stream, "w") as archive:
            with archive.open("keys.npy", "w", force_zip64=True) as member:
                _copy_as_npy(keys, member, np.uint64)
            with archive.open("vectors.npy", "w", force_zip64=True) as member:
                _copy_as_npy(values, member, np.float32, width)


def _write_text(stream: IO[bytes], batches: Iterable[Vectors], width: int) -> None:
    stream.writelines(batch.as_text() for batch in batches)


def _write_packed_text(stream: IO[bytes], batches: Iterable[Vectors], width: int) -> None:
    stream.write(gzipped(b""))
    stream.writelines(gzipped(batch.as_text()) for batch in batches)


class _Format(NamedTuple):
    read: Callable[[StoredPath, int], Iterator[tuple[Any, Any]]]
    write: Callable[[IO[bytes], Iterable[Vectors], int], None]
    content: str


_TEXT = "a key and its numbers on each line"
_FORMATS = {
    ".parquet": _Format(_read_parquet, _write_parquet, "the columns `key` and `vector`"),
    ".npz": _Format(_read_npz, _write_npz, "the arrays `keys` and `vectors`"),
    ".npy": _Format(_read_npy, _write_npy, "a matrix, or records of `key` and `vector`"),
    ".txt": _Format(_read_text, _write_text, _TEXT),
    ".txt.gz": _Format(_read_text, _write_packed_text, _TEXT),
}


def format_of(file: StoredPath) -> _Format:
    for suffix, entry in _FORMATS.items():
        if file.name.lower().endswith(suffix):
            return entry
    fix = f"End the name in one of {', '.join(f'`{suffix}`' for suffix in _FORMATS)}."
    raise cannot_run("The name does not say in which format the vectors are.", file.at(), fix=fix)


def read_vectors(file: StoredPath, width: int) -> Iterator[Vectors]:
    """Raises `InputError` unless each has a key and `width` finite numbers."""
    entry, count = format_of(file), 0
    try:
        for keys, values in entry.read(file, width):
            if keys.dtype.kind not in "iu" or (keys < 0).any() or keys.shape != values.shape[:1]:
                raise unreadable(
                    file.shown, "Each vector needs one key, a whole number that is not negative."
                )
            if values.shape[1:] != (width,):
                message = (
                    f"The vectors have the shape {list(values.shape[1:])}, and the table's rows [{width}]."
                )
                raise unreadable(
                    file.shown, message, "Give vectors of the table's width, without show and click."
                )
            batch = Vectors(keys.astype(np.uint64), values.astype(np.float32))
            if not (finite := np.isfinite(batch.values).all(1)).all():
                raise unreadable(
                    file.shown, f"The vector of key {keys[finite.argmin()]} holds NaN or infinity."
                )
            count += len(keys)
            yield from batch.in_batches()
    except (ValueError, KeyError, TypeError, EOFError, AttributeError, zipfile.BadZipFile, pa.ArrowException):
        raise unreadable(file.shown, f"This file is damaged, or does not hold {entry.content}.") from None
    if not count:
        raise unreadable(file.shown, "This file holds no vector.")


def write_vectors(file: StoredPath, batches: Iterable[Vectors], width: int) -> None:
    entry = format_of(file)
    with file.writing() as stream:
        entry.write(stream, batches, width)
