"""Writing keys and their vectors as Parquet, NumPy or text."""

import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from psdesc._checkpoint.arrow import pa
from psdesc._checkpoint.blocks import to_arrow
from psdesc._checkpoint.new_files import new_file
from psdesc._checkpoint.storage import StoredPath
from psdesc._checkpoint.vectors import Vectors
from psdesc._checkpoint.writer import PartWriter
from psdesc._core.errors import cannot_run
from psdesc._core.wording import listed


def _write_parquet(stream: Any, batches: Iterable[Vectors], width: int) -> None:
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


def _write_npy(stream: Any, batches: Iterable[Vectors], width: int) -> None:
    dtype = np.dtype([("key", "<u8"), ("vector", "<f4", (width,))])
    with tempfile.TemporaryFile() as spool:
        for batch in batches:
            records = np.empty(len(batch.keys), dtype)
            records["key"], records["vector"] = batch
            spool.write(records.tobytes())
        _copy_as_npy(spool, stream, dtype)


def _write_npz(stream: Any, batches: Iterable[Vectors], width: int) -> None:
    with tempfile.TemporaryFile() as keys, tempfile.TemporaryFile() as values:
        for batch in batches:
            keys.write(batch.keys.tobytes())
            values.write(batch.values.tobytes())
        with zipfile.ZipFile(stream, "w") as archive:
            with archive.open("keys.npy", "w", force_zip64=True) as member:
                _copy_as_npy(keys, member, np.uint64)
            with archive.open("vectors.npy", "w", force_zip64=True) as member:
                _copy_as_npy(values, member, np.float32, width)


def _write_text(stream: Any, batches: Iterable[Vectors], width: int) -> None:
    stream.writelines(batch.as_text() for batch in batches)


def _write_packed_text(stream: Any, batches: Iterable[Vectors], width: int) -> None:
    writer = PartWriter(stream, packed=True)
    for batch in batches:
        writer.write(batch.as_text())
    writer.finish()


_WRITERS: dict[str, Callable[[Any, Iterable[Vectors], int], None]] = {
    ".parquet": _write_parquet,
    ".npz": _write_npz,
    ".npy": _write_npy,
    ".txt": _write_text,
    ".txt.gz": _write_packed_text,
}


def write_vectors(file: StoredPath, batches: Iterable[Vectors], width: int) -> None:
    """In the format that the name's suffix says. The file must be new, and appears once it is whole."""
    write = next((each for suffix, each in _WRITERS.items() if file.name.lower().endswith(suffix)), None)
    if write is None:
        fix = f"End the name in {listed(_WRITERS, joint='or')}."
        raise cannot_run("The name does not say in which format to write the vectors.", file.at(), fix=fix)
    with new_file(file) as stream:
        write(stream, batches, width)
