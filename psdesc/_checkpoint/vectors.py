"""Reading keys and their vectors from Parquet, NumPy or text, by content. Only an `.npz` is read whole."""

import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psdesc._checkpoint.arrow import pa, pc
from psdesc._checkpoint.blocks import as_texts, bytes_of, joined, to_numpy
from psdesc._checkpoint.storage import Entry, StoredPath
from psdesc._checkpoint.vector_text import keys_of, read_text, wrong_width
from psdesc._core.files import unreadable
from psdesc._core.limits import MIB
from psdesc._core.wording import listed

_VALUES_AT_ONCE = 2**18
Batches = Iterator[tuple[NDArray[Any], NDArray[Any]]]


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


def vector_files(source: StoredPath) -> list[Entry]:
    """The file; or the parts in a folder, where Spark and Hadoop start other names with `_` or `.`."""
    if not (entry := source.entry()).is_folder:
        return [entry]
    files = source.files()
    if any(name.startswith("_temporary/") for name in files):
        raise unreadable(
            source.shown, "The job that writes this folder has not finished: it holds `_temporary`."
        )
    return [
        file for name, file in files.items() if not any(n.startswith(("_", ".")) for n in name.split("/"))
    ]


def read_vectors(source: StoredPath, width: int) -> Iterator[Vectors]:
    """Raises `InputError` unless each has a key and `width` finite numbers."""
    count = 0
    for file in vector_files(source):
        for keys, values in _read(file, width):
            batch = _checked(file.path, keys, values, width)
            count += len(keys)
            yield from batch.in_batches()
    if not count:
        raise unreadable(source.shown, "This holds no vector.")


def _read(file: Entry, width: int) -> Batches:
    if not file.size:
        return
    start = b"".join(file.path.chunks(most_bytes=8))
    formats = {
        b"PAR1": ("Parquet", _read_parquet),
        b"PK\3\4": (".npz", _read_npz),
        b"\x93NUM": (".npy", _read_npy),
    }
    name, read = formats.get(start[:4], ("text", read_text))
    try:
        yield from read(file.path, width)
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, pa.ArrowException) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise unreadable(file.path.shown, f"This cannot be read as {name}: {cause}.") from None


def _checked(file: StoredPath, keys: NDArray[Any], values: NDArray[Any], width: int) -> Vectors:
    if keys.dtype.kind not in "iu":
        raise unreadable(file.shown, f"The keys are {keys.dtype.name}.", "Store them as 64-bit integers.")
    if values.dtype.kind not in "iuf" or values.ndim != 2 or keys.shape != values.shape[:1]:
        message = (
            f"The vectors are {values.dtype.name} of the shape {list(values.shape)}, for keys of the shape "
            f"{list(keys.shape)}."
        )
        raise unreadable(file.shown, message, "Give a matrix of numbers, with a row for each key.")
    if values.shape[1] != width:
        raise wrong_width(f"The vectors have {values.shape[1]:,} numbers", width, file.at())
    # Paddle's feeds are signed, and its tables read the same 64 bits as unsigned.
    with np.errstate(over="ignore"):
        batch = Vectors(keys.astype(np.uint64), values.astype(np.float32))
    if not (finite := np.isfinite(batch.values).all(1)).all():
        raise unreadable(file.shown, f"The vector of key {keys[finite.argmin()]} holds NaN or infinity.")
    return batch


def _read_parquet(file: StoredPath, width: int) -> Batches:
    import pyarrow.parquet

    with file.reading() as stream:
        # By default the newest pyarrow fetches all row groups at once.
        source = pyarrow.parquet.ParquetFile(stream, pre_buffer=False, buffer_size=MIB)
        key, columns = _parquet_columns(file, source.schema_arrow)
        first_row = 1
        for batch in source.iter_batches(_rows_at_once(width), columns=[key, *columns], use_threads=False):
            keys, vectors = batch[key], [batch[name] for name in columns]
            if pa.types.is_struct(vectors[0].type):
                vectors = [_spark_values(file, vectors[0])]
            for what, column in (("key", keys), *(("vector", each) for each in vectors)):
                if column.null_count:
                    row = first_row + pc.index(column.is_null(), True).as_py()
                    raise unreadable(
                        file.shown, f"The {what} of row {row:,} is null.", "Leave such rows out."
                    )
            first_row += len(batch)
            if len(batch):
                yield _parquet_keys(file, keys), _parquet_values(file, vectors, width)


def _parquet_columns(file: StoredPath, schema: Any) -> tuple[str, list[str]]:
    """The key, and a column of lists or a column for each number. Their types tell where names do not."""
    types = {field.name: field.type for field in schema if not field.name.startswith("__index_level_")}
    lists = [name for name, kind in types.items() if kind.num_fields]
    floats = [name for name, kind in types.items() if pa.types.is_floating(kind)]
    others = [name for name in types if name not in lists + floats]
    keys = ["key"] if "key" in types else [n for n in others if pa.types.is_integer(types[n])] or others
    lists = ["vector"] if "vector" in lists else lists
    if len(keys) != 1 or len(lists) > 1 or not (lists or floats):
        message = (
            f"Of the columns {listed(types, most=8)}, it is not clear which hold the keys and the vectors."
        )
        raise unreadable(file.shown, message, "Name them `key` and `vector`.")
    return keys[0], lists or [name for name in floats if name != keys[0]]


def _spark_values(file: StoredPath, vectors: Any) -> Any:
    """Spark ML stores a vector as a struct, whose `indices` are null if it is dense."""
    fields = dict(zip((field.name for field in vectors.type), vectors.flatten(), strict=True))
    if not {"indices", "values"} <= fields.keys() or fields["indices"].null_count < len(vectors):
        message = "The vectors are structs, and not Spark's dense vectors."
        raise unreadable(file.shown, message, "Store them as lists of floats, as `vector_to_array` does.")
    return fields["values"]


def _parquet_keys(file: StoredPath, keys: Any) -> NDArray[Any]:
    if pa.types.is_signed_integer(keys.type):
        return to_numpy(keys.cast(pa.int64()), np.int64)
    if pa.types.is_floating(keys.type):
        return to_numpy(keys.cast(pa.float64()), np.float64)
    return keys_of(keys if pa.types.is_integer(keys.type) else keys.cast(pa.string()), lambda _: file.at())


def _parquet_values(file: StoredPath, columns: list[Any], width: int) -> NDArray[np.float32]:
    if not columns[0].type.num_fields:
        return np.stack([to_numpy(each.cast(pa.float32()), np.float32) for each in columns], axis=1)
    lengths = to_numpy(pc.list_value_length(columns[0]).cast(pa.int64()), np.int64)
    if (wrong := lengths[lengths != width]).size:
        raise wrong_width(f"A vector has {wrong[0]:,} numbers", width, file.at())
    values = columns[0].flatten()
    if values.null_count:
        raise unreadable(file.shown, "A vector holds a null.", "Leave such rows out.")
    return to_numpy(values.cast(pa.float32(), safe=False), np.float32).reshape(-1, width)


def _read_npz(file: StoredPath, width: int) -> Batches:
    stream: Any
    with file.reading() as stream, np.load(stream) as arrays:
        if not {"keys", "vectors"} <= set(arrays):
            message = f"This holds {listed(arrays)}, not the arrays `keys` and `vectors`."
            raise unreadable(file.shown, message)
        yield arrays["keys"], arrays["vectors"]


def _read_npy(file: StoredPath, width: int) -> Batches:
    stream: Any
    if file.is_local:
        array = np.load(file.path, mmap_mode="r")
    else:
        with file.reading() as stream:
            array = np.load(stream)
    if not array.ndim or (array.dtype.names and not {"key", "vector"} <= set(array.dtype.names)):
        raise unreadable(file.shown, "This holds neither a matrix nor records of `key` and `vector`.")
    for start in range(0, len(array), _rows_at_once(width)):
        rows = array[start : start + _rows_at_once(width)]
        yield (rows["key"], rows["vector"]) if rows.dtype.names else (start + np.arange(len(rows)), rows)
