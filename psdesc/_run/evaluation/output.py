"""`--out`: each example's predictions, as text or Parquet."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from psdesc._checkpoint.arrow import pa
from psdesc._checkpoint.blocks import as_texts, bytes_of, joined, texts, to_arrow
from psdesc._checkpoint.new_files import new_file, require_new
from psdesc._checkpoint.storage import StoredPath
from psdesc._core.errors import cannot_run
from psdesc._run.data.examples import Array

WritePredictions = Callable[[Sequence[str], Mapping[str, Array]], None]
"""Is given the instance ids, if there are any, and by name the predictions: a row for each example."""
_ROW_GROUP = 2**16


def _packed(ids: Sequence[str]) -> Any:
    encoded = [each.encode() for each in ids]
    return texts(b"".join(encoded), np.cumsum(list(map(len, encoded))))


@contextlib.contextmanager
def _as_text(stream: Any) -> Iterator[WritePredictions]:
    def write(ids: Sequence[str], predictions: Mapping[str, Array]) -> None:
        columns = [as_texts(column) for values in predictions.values() for column in values.T]
        stream.write(bytes_of(joined([_packed(ids), *columns] if ids else columns)))

    yield write


@contextlib.contextmanager
def _as_parquet(stream: Any) -> Iterator[WritePredictions]:
    import pyarrow.parquet

    batches: list[Any] = []
    writers: list[Any] = []

    def flush() -> None:
        if not writers:
            writers.append(stack.enter_context(pyarrow.parquet.ParquetWriter(stream, batches[0].schema)))
        writers[0].write_table(pa.Table.from_batches(batches))
        batches.clear()

    def write(ids: Sequence[str], predictions: Mapping[str, Array]) -> None:
        columns = {"ins_id": _packed(ids).view(pa.string())} if ids else {}
        for name, values in predictions.items():
            flat, width = to_arrow(values), values.shape[1]
            column = "prediction" if len(predictions) == 1 else f"prediction_{name}"
            columns[column] = flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)
        batches.append(pa.RecordBatch.from_arrays(list(columns.values()), list(columns)))
        if sum(map(len, batches)) >= _ROW_GROUP:
            flush()

    with contextlib.ExitStack() as stack:
        yield write
        if batches:
            flush()


_FORMATS = {".txt": _as_text, ".parquet": _as_parquet}


def check_output(file: StoredPath) -> None:
    """Before the work starts. Raises `CannotRunError` unless `file` is new, and its name gives a format."""
    if not file.name.lower().endswith(tuple(_FORMATS)):
        message = "The name does not say in which format to write the predictions."
        raise cannot_run(message, file.at(), fix="End the name in `.txt` or `.parquet`.")
    require_new(file)


@contextlib.contextmanager
def predictions_file(file: StoredPath) -> Iterator[WritePredictions]:
    """The file appears once it is whole."""
    with new_file(file) as stream, _FORMATS["." + file.name.lower().rpartition(".")[2]](stream) as write:
        yield write
