"""A whole checkpoint of either layout, on any file system: its tables' files, and what they hold."""

import math
import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from psdesc._checkpoint.blocks import Block, PartReader, Texts, damaged
from psdesc._checkpoint.folder import (
    GIVE_THE_TABLES,
    INFERENCE_FOLDER,
    INFERENCE_PROGRAM,
    UNFINISHED_FILE,
    table_folder,
)
from psdesc._checkpoint.layout import dense_columns, row_widths
from psdesc._checkpoint.parts import PART_FILE
from psdesc._checkpoint.rules import CHECKPOINT_NOT_FINITE, CHECKPOINT_STRAY
from psdesc._checkpoint.storage import Entry, StoredPath
from psdesc._core.catalog.accessors import Column
from psdesc._core.catalog.tables import dense_slice
from psdesc._core.errors import cannot_run
from psdesc._core.findings import Finding
from psdesc._core.schema.messages import new_message
from psdesc._core.wording import counted, listed, sentence
from psdesc._job.descriptors.tables import Table

_OTHER_JOB = "Give the descriptors of the job that saved it, or copy the checkpoint again."
_TENSOR_START = struct.Struct("<IQIi")
"""A version, the levels of sequences, another version, and the length of the `TensorDesc` that follows."""
_ELEMENT_TYPES = {2: "<i4", 3: "<i8", 4: "<f2", 5: "<f4", 6: "<f8"}
_FLOAT32 = 5


class RowFormat(NamedTuple):
    """Of a sparse table."""

    columns: tuple[Column, ...]

    def place(self, name: str) -> range:
        """Of a column among the words of a line, which start with the key. Empty if there is none."""
        start = 1
        for column in self.columns:
            if column.name == name:
                return range(start, start + column.width)
            start += column.width
        return range(0)

    @property
    def words(self) -> tuple[int, int]:
        """In a line without its embedx, and in a whole one."""
        short, whole = row_widths(self.columns)
        return 1 + short, 1 + whole

    @property
    def weights(self) -> NDArray[np.int64]:
        return np.array([*self.place("embed_w"), *self.place("embedx_w")])

    def check(self, block: Block) -> None:
        short, whole = self.words
        expectation = f"a key and its row make {whole:,}, or {short:,} without embedx"
        block.require_widths(self.words, expectation, _OTHER_JOB)


class Shard(NamedTuple):
    """The part that holds the keys which leave `number` when divided by `of`."""

    entry: Entry
    number: int
    of: int

    def check(self, block: Block) -> None:
        strangers = np.flatnonzero(block.keys % np.uint64(self.of) != self.number)
        if strangers.size:
            key = int(block.keys[strangers[0]])
            message = (
                f"The key {key} belongs to shard {key % self.of} of {self.of}, not to shard {self.number}."
            )
            raise block.fault(strangers[0], message)


def misnamed(file: StoredPath, *, packed: bool) -> Finding:
    message = f"This part is {'gzip' if packed else 'plain text'}, and its name says otherwise."
    return CHECKPOINT_STRAY.finding(message, file.at(), fix=f"{'Add' if packed else 'Remove'} the `.gz`.")


def not_finite(block: Block, row: int) -> Finding:
    at = block.file.at(block.line_number(row))
    return CHECKPOINT_NOT_FINITE.finding(
        "This line holds NaN or infinity.", at, fix="Use an earlier checkpoint."
    )


def require_known_format(table: Table) -> None:
    reason = None
    if table.dialect == "pslib":
        reason = "PSLib's file format is not public"
    elif table.on_disk:
        reason = f"`{table.table_class}` was never seen to save or load one"
    elif any(s.deconverter and s.param == 0 for s in table.accessor_node.message.table_accessor_save_param):
        reason = "its files pass through a `deconverter`, which psdesc does not run"
    elif table.kind == "sparse" and (not table.row_layout or (table.accessor and table.accessor.inferred)):
        reason = "the layout of its accessor or rule is not known"
    elif table.kind in (None, "graph") or (table.kind == "dense" and not table.dense_rule.kind):
        reason = "its class or rule is not known"
    if reason:
        raise cannot_run(
            f"psdesc cannot read or write the checkpoint of {table.label}: {reason}.", table.node.at()
        )


class SavedCheckpoint:
    """Raises `CannotRunError` for a folder that is none. `findings` grows as files are read."""

    def __init__(self, folder: StoredPath) -> None:
        self.folder = folder
        self.findings: list[Finding] = []
        entries = folder.entries()
        if UNFINISHED_FILE in entries:
            message = "`psdesc migrate` has not finished writing this checkpoint."
            raise cannot_run(message, folder.at(), fix="Run the same command again.")
        folders = [name for name, entry in entries.items() if entry.is_folder]
        self.table_ids = sorted(int(n) for n in folders if n.isdecimal() and n == table_folder(int(n)))
        self.is_inference_model = INFERENCE_FOLDER in folders
        self._parts: dict[int, list[Entry]] = {}
        if not self.table_ids and not self.is_inference_model:
            inner = f" Perhaps it is {listed(folders, joint='or')}, inside this one." * bool(folders)
            raise cannot_run("This folder holds no checkpoint.", folder.at(), fix=GIVE_THE_TABLES + inner)

    @cached_property
    def named_files(self) -> dict[str, Entry]:
        """Those of the inference layout, with its program."""
        entries = (self.folder / INFERENCE_FOLDER).entries() if self.is_inference_model else {}
        return {name: entry for name, entry in entries.items() if not entry.is_folder and name[0] != "."}

    @property
    def tensor_names(self) -> list[str]:
        return [name for name in self.named_files if name != INFERENCE_PROGRAM]

    @property
    def files_seen(self) -> list[Entry]:
        return [*(part for parts in self._parts.values() for part in parts), *self.named_files.values()]

    def parts(self, table_id: int) -> list[Entry]:
        """By shard, or by server. Raises `InputError` if one is missing or there twice."""
        if table_id not in self._parts:
            self._parts[table_id] = self._listed(self.folder / table_folder(table_id), table_id)
        return self._parts[table_id]

    def _listed(self, folder: StoredPath, table_id: int) -> list[Entry]:
        entries = folder.entries() if table_id in self.table_ids else {}
        files = {name: entry for name, entry in entries.items() if not entry.is_folder}
        numbered: dict[int, Entry] = {}
        for name, entry in files.items():
            if found := PART_FILE.fullmatch(name):
                number = int(found["shard"] or found["server"])
                if numbered.setdefault(number, entry) is not entry:
                    message = f"This part has the same number as `{numbered[number].path.name}`."
                    raise damaged(entry.path, None, message, "Remove the one that is left from another save.")
        if not numbered:
            raise damaged(folder, None, f"The checkpoint has no parts of table {table_id}.", _OTHER_JOB)
        if strays := [name for name in files if not PART_FILE.fullmatch(name)]:
            message = f"Paddle would take {listed(strays)} for a part, and not load this table."
            self.findings.append(
                CHECKPOINT_STRAY.finding(message, folder.at(), fix="Keep only the parts here.")
            )
        if gaps := sorted(set(range(len(numbered))) - set(numbered)):
            raise damaged(folder, None, f"Part {gaps[0]} of table {table_id} is missing.")
        parts = [numbered[number] for number in range(len(numbered))]
        # A folder of nothing but empty files is the known way to add a table by hand.
        for part in parts if any(part.size for part in parts) else ():
            if not part.size and part.path.name.endswith(".gz"):
                raise damaged(part.path, 1, "The file is cut short: even an empty gzip file has a header.")
        return parts

    def is_sparse(self, table_id: int) -> bool:
        return self.parts(table_id)[0].path.name.count("-") > 1

    def _parts_of(self, table: Table) -> list[Entry]:
        parts = self.parts(table.id)
        if self.is_sparse(table.id) != (table.kind == "sparse"):
            message = f"{sentence(table.label)} is {table.kind}, and these files are not."
            raise damaged(self.folder / table_folder(table.id), None, message, _OTHER_JOB)
        return parts

    def shards(self, table_id: int, table: Table | None = None) -> list[Shard]:
        parts = self._parts_of(table) if table else self.parts(table_id)
        if table and len(parts) != table.shard_num:
            message = f"{sentence(table.label)} has {table.shard_num:,} shards, not {len(parts):,}."
            raise damaged(self.folder / table_folder(table_id), None, message, _OTHER_JOB)
        return [Shard(part, number, len(parts)) for number, part in enumerate(parts)]

    def blocks(self, part: Entry) -> Iterator[Block]:
        """Notes what is odd about the part."""
        reader, finite = PartReader(part.path), True
        for block in reader:
            if finite and (rows := block.not_finite()).size:
                self.findings.append(not_finite(block, rows[0]))
                finite = False
            yield block
        if reader.misnamed:
            self.findings.append(misnamed(part.path, packed=reader.is_packed))

    def dense_blocks(self, table: Table) -> Iterator[tuple[Block, list[str]]]:
        """Each with the names of its columns. Raises `InputError` unless they add up to the table."""
        parts = self._parts_of(table)
        for rank, part in enumerate(parts):
            expected, found = len(dense_slice(table.fea_dim, len(parts), rank)), 0
            # A lone value is saved in one form, and must be written in another to be loaded.
            forms = [dense_columns(table, lone=expected == 1, saving=s) or [] for s in (True, False)]
            for block in self.blocks(part):
                names = next((form for form in forms if len(form) == block.widths[0]), forms[0])
                rule = f"the rule `{table.dense_rule.name}` saves {len(names)}"
                block.require_widths([len(names)], rule, _OTHER_JOB)
                found += len(block)
                yield block, names
            if found != expected:
                message = (
                    f"This file has {counted(found, 'line')}, but the {table.fea_dim:,} values of "
                    f"{table.label} in {counted(len(parts), 'file')} give it {expected:,}."
                )
                raise damaged(part.path, min(found, expected) + 1, message, _OTHER_JOB)

    def dense(self, table: Table) -> dict[str, Texts]:
        """The weights, and the state that the rule keeps for each, as they are written."""
        kind = table.dense_rule.kind
        columns: dict[str, list[Texts]] = {name: [] for name in (kind.vectors if kind else ())}
        for block, names in self.dense_blocks(table):
            for name, chunks in columns.items():
                chunks.append(block.words(block.first_words + names.index(name)))
        return {name: pa.chunked_array(chunks, pa.binary()) for name, chunks in columns.items()}

    def tensor(self, name: str, shape: Sequence[int] | None = None) -> NDArray[np.float32]:
        """A file of the inference layout."""
        file = self.folder / INFERENCE_FOLDER / name
        if name not in self.named_files:
            raise damaged(file, None, f"The checkpoint has no file for `{name}`.", _OTHER_JOB)
        data, description = file.read_bytes(), new_message("program", "VarType.TensorDesc")
        try:
            *_, length = _TENSOR_START.unpack_from(data)
            start = _TENSOR_START.size + length
            description.ParseFromString(data[_TENSOR_START.size : start])
            values = np.frombuffer(data, _ELEMENT_TYPES[description.data_type], offset=start)
            values = values.reshape(tuple(description.dims))
        except (struct.error, DecodeError, KeyError, ValueError):
            raise damaged(file, None, "This is no tensor as Paddle saves one, or it is cut short.") from None
        if shape is not None and values.shape != tuple(shape) and not values.size == math.prod(shape) == 1:
            message = f"This tensor has the shape {list(values.shape)}, and `{name}` has {list(shape)}."
            raise damaged(file, None, message, _OTHER_JOB)
        if not np.isfinite(values).all():
            self.findings.append(
                CHECKPOINT_NOT_FINITE.finding("This tensor holds NaN or infinity.", file.at())
            )
        return values.astype(np.float32, copy=False)


def tensor_file(values: NDArray[np.float32]) -> bytes:
    description = new_message("program", "VarType.TensorDesc")
    description.data_type = _FLOAT32
    description.dims.extend(values.shape)
    packed: bytes = description.SerializeToString()
    return _TENSOR_START.pack(0, 0, 0, len(packed)) + packed + values.astype("<f4").tobytes()
