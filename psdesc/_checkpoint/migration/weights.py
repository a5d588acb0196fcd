"""The values of the parameters that are held whole: all but the rows of sparse tables."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from psdesc._checkpoint.blocks import Texts, as_texts, bytes_of, joined, to_arrow, to_numpy
from psdesc._checkpoint.folder import INFERENCE_FOLDER
from psdesc._checkpoint.layout import dense_columns
from psdesc._checkpoint.migration.matching.moves import Move
from psdesc._checkpoint.migration.matching.starts import SMALL_WEIGHT
from psdesc._checkpoint.migration.matching.trace import INITIAL, ONE, SMALL, ZERO, Indexes
from psdesc._checkpoint.migration.parameters import Parameter
from psdesc._checkpoint.migration.rules import MIGRATION_LOSES, MIGRATION_UNSURE
from psdesc._checkpoint.saved import SavedCheckpoint
from psdesc._checkpoint.vectors import Vectors, read_vectors
from psdesc._core.catalog.initializers import CONSTANT, Initializer
from psdesc._core.catalog.tables import dense_slice
from psdesc._core.errors import InputError, cannot_run
from psdesc._job.descriptors.tables import Table
from psdesc._model.graph import spelt_out_values

Floats = NDArray[np.float32]
WEIGHTS = "Param"
_LINES_AT_ONCE = 2**16


class Weights:
    """Reads the old values as they are needed, and gives the new ones."""

    def __init__(self, saved: SavedCheckpoint | None) -> None:
        self._saved = saved
        self._dense = cache(saved.dense) if saved else None

    def holds(self, old: Parameter) -> bool:
        return old.is_loaded or self._has_file(old)

    def _has_file(self, old: Parameter) -> bool:
        return bool(self._saved and old.name in self._saved.named_files)

    def _old_columns(self, old: Parameter) -> dict[str, Texts]:
        saved, table = self._saved, old.table
        assert saved and self._dense
        if table and old.kind == "dense" and (table.id in saved.table_ids or not saved.is_inference_model):
            size = math.prod(old.shape)
            if old.program and self._has_file(old):
                self._compare_copies(old, floats(_whole(self._dense(table)[WEIGHTS].slice(old.offset, size))))
            return {
                name: _whole(column.slice(old.offset, size)) for name, column in self._dense(table).items()
            }
        if old.program or not table or old.kind != "dense":
            return {WEIGHTS: as_texts(saved.tensor(old.name, old.shape if old.program else None))}
        values = np.concatenate([np.zeros(0, np.float32), *(saved.tensor(n).ravel() for n in table.members)])
        if values.size != table.fea_dim:
            message = f"The descriptors do not show which files hold the values of {table.label}."
            raise cannot_run(message, saved.folder.at(), fix="Give `--old-program` and `--program`.")
        return {WEIGHTS: as_texts(values)}

    def _compare_copies(self, old: Parameter, in_table: Floats) -> None:
        """A later save of the other layout into the same folder leaves the earlier one's files."""
        assert self._saved
        if not np.allclose(
            in_table, self._saved.tensor(old.name, old.shape).ravel(), 1e-4, 1e-5, equal_nan=True
        ):
            message = (
                f"The dense tables and `{INFERENCE_FOLDER}/` hold different weights. The tables' are used."
            )
            fix = "If the files by name are the newer, migrate a copy that lacks the dense tables' folders."
            self._saved.findings.append(MIGRATION_UNSURE.finding(message, self._saved.folder.at(), fix=fix))

    def old_vectors(self, old: Parameter) -> Iterator[Vectors]:
        """Of an embedding, wherever it lay."""
        assert self._saved
        if old.table and old.kind == "sparse":
            for shard in self._saved.shards(old.table.id, old.table):
                assert shard.form
                for block in shard.blocks(self._saved.findings):
                    yield Vectors(block.keys, shard.form.vectors(block))
        else:
            values = floats(self._old_columns(old)[WEIGHTS]).reshape(-1, old.shape[-1])
            yield Vectors(np.arange(len(values), dtype=np.uint64), values)

    def columns(self, move: Move) -> dict[str, Texts]:
        """Its weights, and the optimizer state that carries over: both as written, where they are kept."""
        old, new = move.old, move.new
        if (
            old
            and old.kind == new.kind == "sparse"
            and old.shape == new.shape
            and self._has_file(old)
            and not move.vectors
        ):
            return self._old_columns(old)
        if move.vectors or (old and "sparse" in (old.kind, new.kind)):
            return {WEIGHTS: as_texts(self._gathered(move))}
        columns = self._old_columns(old) if old else {}
        if not new.program:
            return columns
        places = _embedding_places(move) if move.places is None else move.places
        kept = places >= 0
        started = {WEIGHTS: _started(move, places)}
        for name in columns.keys() - {WEIGHTS}:
            started[name] = np.full(places.size - kept.sum(), _state_start(new.table, name), np.float32)
        if not old:
            return {WEIGHTS: as_texts(started[WEIGHTS])}
        picks = to_arrow(np.where(kept, places, math.prod(old.shape) + np.cumsum(~kept) - 1))
        return {
            n: pa.concat_arrays([columns[n], as_texts(values)]).take(picks) for n, values in started.items()
        }

    def _gathered(self, move: Move) -> Floats:
        """A matrix from rows by key. A server gave zeros for a key that it lacked."""
        old, new = move.old, move.new
        if not new.program:
            raise cannot_run(
                f"Only the program says how many rows `{new.name}` has.", fix="Give `--program`."
            )
        width = min(old.width, new.width) if old and not move.vectors else new.width
        places = np.full(new.shape, INITIAL if move.vectors else move.start)
        if not move.vectors:
            places[:, :width] = 0
        matrix = np.zeros(new.shape, np.float32)
        matrix[places < 0] = _started(move, places.ravel())
        batches = read_vectors(move.vectors, width) if move.vectors else self.old_vectors(old or new)
        for keys, values in batches:
            inside = keys < new.shape[0]
            # The file of a sparse table is only a copy for serving, which Paddle cuts off too.
            if not inside.all() and new.kind != "sparse":
                source = (old or new).name
                message = (
                    f"`{new.name}` has {new.shape[0]:,} rows, so none for the key {keys[inside.argmin()]}."
                )
                fix = "Give it more rows" + (
                    "." if move.vectors else f", or give it up with `--reset {source}`."
                )
                raise InputError(MIGRATION_LOSES.finding(message, new.at, fix=fix, table=source))
            matrix[keys[inside], new.counters : new.counters + width] = values[inside, :width]
        return matrix


def _whole(column: Texts) -> Texts:
    return pa.concat_arrays(column.chunks) if column.chunks else as_texts(np.zeros(0, np.float32))


def floats(words: Texts) -> Floats:
    return to_numpy(words.cast(pa.float32()), np.float32)


def _embedding_places(move: Move) -> Indexes:
    places = np.full(move.new.shape, move.start)
    if move.old:
        count, width = map(min, move.old.shape, move.new.shape)
        places[count:, :width] = INITIAL
        places[:count, :width] = np.arange(count * move.old.shape[1]).reshape(count, -1)[:, :width]
    return places.ravel()


def _started(move: Move, places: Indexes) -> Floats:
    """The weights that have no old place, in order. They depend on the name alone, so a rerun agrees."""
    random = np.random.default_rng(zlib.crc32(move.new.name.encode(errors="replace")))
    new = np.flatnonzero(places < 0)
    values = _initial(move.new, new, random)
    zeros = places[new] == ZERO
    values[zeros] = random.uniform(-move.noise, move.noise, zeros.sum()) if move.noise else 0
    small = places[new] == SMALL
    values[small] = random.uniform(-SMALL_WEIGHT, SMALL_WEIGHT, small.sum())
    values[places[new] == ONE] = 1
    return values.astype(np.float32)


def _initial(parameter: Parameter, places: Indexes, random: np.random.Generator) -> NDArray[np.float64]:
    program, name = parameter.program, parameter.name
    assert program
    for op in program.forward_ops:
        # With these two equal, `data_norm` starts by changing nothing.
        if op.type == "data_norm" and op.input("BatchSquareSum") == name:
            name = op.inputs["BatchSize"][0]
    for op in program.startup_ops.get(name, ()):
        if op.type == "assign_value" and len(values := spelt_out_values(op)) == math.prod(parameter.shape):
            return np.array(values, np.float64)[places]
    initializer = program.initializer(name) if program.startup else None
    if initializer is None and name in program.layer_defaults:
        return np.full(places.size, program.layer_defaults[name])
    initializer = initializer or replace(program, startup=None).initializer(name)
    assert initializer
    given = initializer.values or {}
    if initializer.op == CONSTANT:
        return np.full(places.size, given["value"])
    if initializer.op == "uniform_random":
        return random.uniform(given["min"], given["max"], places.size)
    normal = random.standard_normal(places.size)
    while initializer.op == "truncated_gaussian_random" and (far := np.abs(normal) > 2).any():
        normal[far] = random.standard_normal(far.sum())
    return normal * given["std"] + given["mean"]


def _state_start(table: Table | None, column: str) -> float:
    """Of a dense table's column other than the weights."""
    common = table.node.message.common if table else None
    texts = dict(zip(common.params, common.initializers, strict=False)) if common else {}
    return Initializer.unpack(texts.get(column, "")).constant or 0


def dense_part(table: Table, parameters: list[dict[str, Texts]], servers: int, rank: int) -> Iterator[bytes]:
    """The text of one server's slice."""
    held = dense_slice(table.fea_dim, servers, rank)
    names = dense_columns(table, single=len(held) == 1, saving=False) or []
    offset = 0
    for columns in parameters:
        size = len(columns[WEIGHTS])
        start, stop = max(held.start - offset, 0), min(held.stop - offset, size)
        for first in range(start, stop, _LINES_AT_ONCE):
            count = min(_LINES_AT_ONCE, stop - first)
            words = [
                columns[name].slice(first, count)
                if name in columns
                else as_texts(np.array([_state_start(table, name)], np.float32))[0]
                for name in names
            ]
            yield bytes_of(joined(words)).tobytes()
        offset += size
