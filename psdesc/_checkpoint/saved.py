"""A whole checkpoint of either layout, on any file system: its tables' files, and what they hold."""

import contextlib
import math
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from psdesc._checkpoint import damage
from psdesc._checkpoint.arrow import pa
from psdesc._checkpoint.blocks import Block, Texts
from psdesc._checkpoint.folder import (
    GIVE_THE_TABLES,
    INFERENCE_FOLDER,
    INFERENCE_PROGRAM,
    RECORD_FILE,
    SIDE_FILE,
    UNFINISHED_FILE,
    is_online_root,
    is_table_folder,
    table_folder,
)
from psdesc._checkpoint.layout import dense_columns, unknown_format
from psdesc._checkpoint.online import ListedSave, OnlineRoot
from psdesc._checkpoint.parts import GZIP_SUFFIX, PART_FILE
from psdesc._checkpoint.reader import PartReader, Shard
from psdesc._checkpoint.record import (
    RECORD_AGAIN,
    Difference,
    Record,
    differences,
    parts_of,
    read_record,
    sign_of_another_save,
)
from psdesc._checkpoint.row_format import RowFormat
from psdesc._checkpoint.rules import CHECKPOINT_RECORD, CHECKPOINT_UNCHECKED
from psdesc._checkpoint.storage import Entry, StoredPath
from psdesc._core.catalog.tables import dense_slice
from psdesc._core.catalog.update_rules import DENSE_RULES
from psdesc._core.errors import CannotRunError, InputError, PsdescError, cannot_run
from psdesc._core.findings import Finding
from psdesc._core.schema.messages import new_message
from psdesc._core.wording import counted, listed, sentence
from psdesc._job.descriptors.tables import Table

_TENSOR_START = struct.Struct("<IQIi")
"""A version, the levels of sequences, another version, and the length of the `TensorDesc` that follows."""
_TENSOR_HEAD_BYTES = 256
_ELEMENT_TYPES = {2: "<i4", 3: "<i8", 4: "<f2", 5: "<f4", 6: "<f8"}
_FLOAT32 = 5
_FOLDERS_SEARCHED = 20
_FILLED_BYTES = 4096
"""Among parts of this size, an empty one is no chance."""
_OLDER_FORMATS = {
    re.compile(r".+\.block\d+\.(txt|meta)"): "`CommonSparseTable`, which Paddle 2.0 to 2.2 saved",
    re.compile(r"__lookup_table__"): "the distributed lookup table of Paddle 1",
}
_NOT_UPLOADED = (
    f"`save_inference_model` leaves `{INFERENCE_FOLDER}/` in the trainer's working folder: upload it."
)


def require_known_format(table: Table) -> None:
    reason = unknown_format(table)
    if table.on_disk and not reason:
        reason = f"`{table.table_class}` was never seen to save or load one"
    if reason:
        raise cannot_run(
            f"psdesc cannot read or write the checkpoint of {table.label}: {reason}.", table.node.at()
        )


class SavedCheckpoint:
    """A checkpoint's folder. Listing its parts reads none of them.

    Raises `CannotRunError` for a folder that is no checkpoint. Its methods raise `InputError` for damage
    that leaves the values in doubt, and add the rest to `findings`.
    """

    def __init__(
        self, folder: StoredPath, *, root: StoredPath | None = None, listed_as: ListedSave | None = None
    ) -> None:
        """For one of an online trainer's saves, `listed_as` is its line in a donefile of the `root`."""
        self.folder, self.root, self.listed_as = folder, root, listed_as
        self.findings: list[Finding] = []
        entries = folder.entries()
        if UNFINISHED_FILE in entries:
            message = "`psdesc migrate` has not finished writing this checkpoint."
            raise cannot_run(message, folder.at(), fix="Run the same command again.")
        folders = [name for name, entry in entries.items() if entry.is_folder]
        self.table_ids = sorted(int(n) for n in folders if is_table_folder(n))
        self.is_inference_model = INFERENCE_FOLDER in folders
        self.names = set(entries)
        self._folders = [entries[name].path for name in folders]
        self._parts: dict[int, list[Entry]] = {}
        self._listings: dict[str, dict[str, Entry]] = {}
        self._losses: list[Difference] = []
        self.record_fault: Finding | None = None
        """Once `record` was asked for: why one that is there was not used."""
        if not self.table_ids and not self.is_inference_model and SIDE_FILE not in entries:
            raise _no_checkpoint(folder, entries)

    def _listing(self, name: str) -> dict[str, Entry]:
        if name not in self._listings:
            self._listings[name] = (self.folder / name).entries()
        return self._listings[name]

    @cached_property
    def record(self) -> Record | None:
        """None if there is none. One that is unreadable, or of another save, is a warning and also None.

        A part that was lost or cut short since leaves the record true, and is an error where it is needed.
        """
        if RECORD_FILE not in self.names:
            return None
        file = self.folder / RECORD_FILE
        folders = [table_folder(table_id) for table_id in self.table_ids]
        if self.is_inference_model:
            folders.append(INFERENCE_FOLDER)
        parts = parts_of({name: self._listing(name) for name in folders})
        try:
            record = read_record(file)
        except PsdescError as error:
            message, fix = error.findings[0].message, error.findings[0].fix
        else:
            found = differences(record, parts)
            if not (sign := sign_of_another_save(record, parts, found)):
                self._losses = found
                return record
            message, fix = f"This record is that of another save: {sign}.", RECORD_AGAIN
        self.record_fault = CHECKPOINT_RECORD.finding(message, file.at(), fix=fix)
        self.findings.append(replace(self.record_fault, message=f"{message} It was not used."))
        return None

    @property
    def save_mode(self) -> int | None:
        """As its record or its donefile gives it."""
        if self.record and self.record.save_mode is not None:
            return self.record.save_mode
        return self.listed_as.save_mode if self.listed_as else None

    def require_record(self, instead: str) -> Record:
        """`instead` names the options that say what a record would."""
        if self.record:
            return self.record
        if fault := self.record_fault:
            raise InputError(replace(fault, severity="error", fix=f"{fault.fix} Or give {instead}."))
        message = "This checkpoint has no record of the job that saved it."
        raise cannot_run(message, self.folder.at(), fix=f"Give {instead}, or add one with `psdesc record`.")

    def _require_as_recorded(self, table_id: int) -> None:
        own = f"{table_folder(table_id)}/"
        lost = [each for each in self._losses if each.name.startswith(own)] if self.record else []
        if lost:
            message = f"By the checkpoint's record, {lost[0].clause}."
            if len(lost) > 1:
                message += f" In all, {len(lost):,} parts of this table are missing or short."
            is_there = lost[0].name.removeprefix(own) in self._listing(table_folder(table_id))
            kind = damage.CUT_SHORT if is_there else damage.PART_COUNT
            fix = f"{kind.fix} If you changed the files on purpose, delete `{RECORD_FILE}`."
            raise kind.error(message, (self.folder / lost[0].name).at(), fix)

    @cached_property
    def named_files(self) -> dict[str, Entry]:
        """Those of the inference layout, with its program."""
        entries = self._listing(INFERENCE_FOLDER) if self.is_inference_model else {}
        return {name: entry for name, entry in entries.items() if not entry.is_folder and name[0] != "."}

    @property
    def tensor_names(self) -> list[str]:
        return [name for name in self.named_files if name != INFERENCE_PROGRAM]

    @property
    def files_seen(self) -> list[Entry]:
        return [*(part for parts in self._parts.values() for part in parts), *self.named_files.values()]

    def holds(self, path: StoredPath) -> bool:
        """Whether `path` lies in the checkpoint, in its root, or in a folder that the checkpoint links to."""
        return any(folder.holds(path) for folder in (self.folder, self.root, *self._folders) if folder)

    def table_folder(self, table_id: int) -> StoredPath:
        return self.folder / table_folder(table_id)

    def unused(self, tables: Sequence[Table]) -> list[int]:
        """The ids of the saved tables that none of `tables` loads."""
        loaded = {table.id for table in tables if table.kind not in ("barrier", "geo")}
        return [table_id for table_id in self.table_ids if table_id not in loaded]

    def check_ids(self, tables: Sequence[Table]) -> None:
        """Notes the saved tables that a job of `tables` would pass over."""
        geo = {table.id for table in tables if table.kind == "geo"}
        if unused := [table_id for table_id in self.unused(tables) if table_id not in geo]:
            message = f"No table loads {listed(map(table_folder, unused))}."
            self.findings.append(damage.UNUSED_TABLE.finding(message, self.table_folder(unused[0]).at()))
        for table in tables:
            if table.kind == "geo" and table.id in self.table_ids:
                message = f"{self.table_folder(table.id).shown} has the id of the geo {table.label}."
                self.findings.append(damage.GEO_FILES.finding(message, table.node.at("table_class")))

    def parts(self, table_id: int, table: Table | None = None) -> list[Entry]:
        """By shard, or by server. With the descriptor of the `table`, they must be of its kind."""
        if table_id not in self._parts:
            self._parts[table_id] = self._listed(table_id, table.label if table else f"table {table_id}")
        parts = self._parts[table_id]
        if table and any(_is_shard(part) != (table.kind == "sparse") for part in parts):
            other = "dense" if table.kind == "sparse" else "sparse"
            message = f"{sentence(table.label)} is {table.kind}, but these files are of a {other} table."
            raise damage.OTHER_KIND.error(message, self.table_folder(table_id).at())
        return parts

    def _listed(self, table_id: int, label: str) -> list[Entry]:
        folder = self.table_folder(table_id)
        entries = self._listing(folder.name) if table_id in self.table_ids else {}
        files = {name: entry for name, entry in entries.items() if not entry.is_folder}
        numbered: dict[int, Entry] = {}
        for name, entry in files.items():
            if found := PART_FILE.fullmatch(name):
                number = int(found["shard"] or found["server"])
                if number in numbered:
                    message = f"This part has the same number as `{numbered[number].path.name}`."
                    raise damage.PART_TWICE.error(message, entry.path.at())
                numbered[number] = entry
        if not numbered:
            fix = (
                None
                if folder.is_local or self.is_inference_model
                else f"{damage.NO_TABLE.fix} {_NOT_UPLOADED}"
            )
            raise damage.NO_TABLE.error(f"The checkpoint has no files for {label}.", folder.at(), fix)
        self._require_as_recorded(table_id)
        if gaps := sorted(set(range(len(numbered))) - set(numbered)):
            raise damage.PART_COUNT.error(f"Part {gaps[0]} of {label} is missing.", folder.at())
        parts = [numbered[number] for number in range(len(numbered))]
        if empty := [part for part in parts if not part.size and part.path.name.endswith(GZIP_SUFFIX)]:
            message = "The file is cut short: even an empty gzip file has a header."
            fix = f"{damage.CUT_SHORT.fix} If it is meant to be empty, leave out the `{GZIP_SUFFIX}`."
            raise damage.CUT_SHORT.error(message, empty[0].path.at(1), fix)
        sizes = sorted(part.size for part in parts)
        empty_ones = sizes.count(0)
        if 0 < empty_ones < len(sizes) / 2 and sizes[empty_ones] >= _FILLED_BYTES:
            message = f"This part of {label} is empty, and most are well filled. It may have been cut short."
            at = next(part for part in parts if not part.size).path.at()
            self.findings.append(
                CHECKPOINT_UNCHECKED.finding(message, at, fix="Compare it with the original.")
            )
        if strays := [name for name, f in files.items() if not PART_FILE.fullmatch(name) and not f.is_link]:
            message = f"Every file in the folder of {label} counts as a part, {listed(strays)} too."
            self.findings.append(damage.STRAY_FILE.finding(message, folder.at()))
        if links := [part for part in parts if part.is_link]:
            message = f"This part of {label} is a link, and only plain files count."
            self.findings.append(damage.LINK.finding(message, links[0].path.at()))
        if list(numbered) != sorted(numbered):
            message = f"The names of the parts of {label} are not in the order of their shards."
            self.findings.append(damage.PART_ORDER.finding(message, folder.at()))
        return parts

    def is_sparse(self, table_id: int) -> bool:
        return _is_shard(self.parts(table_id)[0])

    def shards(self, table_id: int, table: Table | None = None) -> list[Shard]:
        """The row of a key is in `shards[key % len(shards)]`."""
        parts = self.parts(table_id, table)
        if table and len(parts) != table.shard_num:
            message = (
                f"{sentence(table.label)} has `shard_num` {table.shard_num:,}, but "
                f"{self.table_folder(table_id).shown} holds {counted(len(parts), 'file')}."
            )
            fix = f"Set `shard_num` to {len(parts)} if it was saved so, or copy the checkpoint again."
            raise damage.PART_COUNT.error(message, table.node.at("shard_num"), fix)
        form = RowFormat.of(table) if table and table.row_layout else None
        return [Shard(part, number, len(parts), form) for number, part in enumerate(parts)]

    def blocks(self, part: Entry) -> Iterator[Block]:
        """The lines of a part, of whatever width."""
        return iter(PartReader(part, self.findings))

    def dense_blocks(
        self, table: Table, *, most_bytes: int | None = None
    ) -> Iterator[tuple[Block, list[str]]]:
        """Each with the names of its columns. Of each part, `most_bytes` are read."""
        parts = self.parts(table.id, table)
        for rank, part in enumerate(parts):
            expected, found = len(dense_slice(table.fea_dim, len(parts), rank)), 0
            # A slice of one value is saved in one form, and must be written in another to be loaded.
            forms = [dense_columns(table, single=expected == 1, saving=s) or [] for s in (True, False)]
            reader = PartReader(part, self.findings, most_bytes=most_bytes)
            for block in reader:
                names = next((form for form in forms if len(form) == block.widths[0]), forms[0])
                require_columns(block, table, len(names))
                found += len(block)
                yield block, names
            if found > expected or (found < expected and reader.is_whole):
                message = (
                    f"This file has {'' if reader.is_whole else 'at least '}{counted(found, 'line')}, but "
                    f"the {table.fea_dim:,} values of {table.label} in {counted(len(parts), 'file')} give it "
                    f"{expected:,}."
                )
                raise damage.DENSE_LENGTH.error(message, part.path.at(min(found, expected) + 1))

    def dense(self, table: Table) -> dict[str, Texts]:
        """The weights, and the state that the rule keeps for each, as they are written."""
        kind = table.dense_rule.kind
        columns: dict[str, list[Texts]] = {name: [] for name in (kind.vectors if kind else ())}
        for block, names in self.dense_blocks(table):
            for name, chunks in columns.items():
                chunks.append(block.words(block.first_words + names.index(name)))
        return {name: pa.chunked_array(chunks, pa.binary()) for name, chunks in columns.items()}

    def _named_file(self, name: str) -> Entry:
        if name not in self.named_files:
            message = f"There is no file for `{name}`."
            raise damage.NO_TENSOR.error(message, (self.folder / INFERENCE_FOLDER).at())
        return self.named_files[name]

    def tensor_shape(self, name: str) -> tuple[int, ...]:
        """Of a file of the inference layout. Only its start is read."""
        file = self._named_file(name)
        return _tensor_head(file, b"".join(file.path.chunks(most_bytes=_TENSOR_HEAD_BYTES)))[0]

    def tensor(self, name: str, shape: Sequence[int] | None = None) -> NDArray[np.float32]:
        """A file of the inference layout."""
        file = self._named_file(name)
        data = file.path.read_bytes()
        own, dtype, start = _tensor_head(file._replace(size=len(data)), data)
        values = np.frombuffer(data, dtype, offset=start).reshape(own)
        if shape is not None and own != tuple(shape) and not values.size == math.prod(shape) == 1:
            message = f"This tensor has the shape {list(own)}, and `{name}` has {list(shape)}."
            raise damage.NO_TENSOR.error(message, file.path.at())
        if not np.isfinite(values).all():
            self.findings.append(
                damage.NOT_FINITE.finding("This tensor holds NaN or infinity.", file.path.at())
            )
        return values.astype(np.float32, copy=False)


def _no_checkpoint(folder: StoredPath, entries: dict[str, Entry]) -> Exception:
    if is_online_root(entries):
        root = OnlineRoot(folder, set(entries))
        fix = f"Its last checkpoint is {root.folder_of(root.last_checkpoint).shown}."
        return cannot_run(
            "This is the root of an online trainer's saves, and no checkpoint.", folder.at(), fix=fix
        )
    inner: dict[str, dict[str, Entry]] = {}
    for name in [name for name, entry in entries.items() if entry.is_folder][:_FOLDERS_SEARCHED]:
        with contextlib.suppress(CannotRunError):
            inner[name] = entries[name].path.entries()
    names = [*entries, *(name for own in inner.values() for name in own)]
    for pattern, what in _OLDER_FORMATS.items():
        if found := next(filter(pattern.fullmatch, names), None):
            message = f"`{found}` is in the format of {what}. Neither psdesc nor Paddle 2.6 reads it."
            fix = "Write its keys and weights to a file, and start from that with `psdesc migrate --vectors`."
            return cannot_run(message, folder.at(), fix=fix)
    likely = next((name for name, own in inner.items() if table_folder(0) in own), None)
    fix = f"Did you mean {(folder / likely).shown}?" if likely else GIVE_THE_TABLES
    return cannot_run("This folder holds no checkpoint.", folder.at(), fix=fix)


def _is_shard(part: Entry) -> bool:
    return part.path.name.count("-") > 1


def require_columns(block: Block, table: Table, expected: int, fix: str | None = None) -> None:
    """Raises `InputError` unless each of the dense lines in `block` has so many."""
    if not (wrong := np.flatnonzero(block.widths != expected)).size:
        return
    found = int(block.widths[wrong[0]])
    message = (
        f"This line has {counted(found, 'column')}, but a server expects {expected} for {table.label} with "
        f"the rule `{table.dense_rule.name}`."
    )
    fitting = [name for name, kind in DENSE_RULES["one_ps"].items() if len(kind.saved_columns) == found]
    if fitting and not fix:
        fix = f"Keep the rule that saved it; so many columns fit {listed(fitting)}."
    raise damage.DENSE_COLUMNS.error(message, block.at(wrong[0]), fix)


def _tensor_head(file: Entry, data: bytes) -> tuple[tuple[int, ...], str, int]:
    """The shape, the type of the values, and where they start."""
    description = new_message("program", "VarType.TensorDesc")
    with contextlib.suppress(struct.error, DecodeError, KeyError):
        *_, length = _TENSOR_START.unpack_from(data)
        start = _TENSOR_START.size + length
        description.ParseFromString(data[_TENSOR_START.size : start])
        shape, dtype = tuple(description.dims), _ELEMENT_TYPES[description.data_type]
        if min(shape, default=0) >= 0 and file.size == start + math.prod(shape) * np.dtype(dtype).itemsize:
            return shape, dtype, start
    raise damage.BAD_TENSOR.error(
        "This is no tensor as Paddle saves one, or it is cut short.", file.path.at()
    )


def tensor_file(values: NDArray[np.float32]) -> bytes:
    description = new_message("program", "VarType.TensorDesc")
    description.data_type = _FLOAT32
    description.dims.extend(values.shape)
    packed: bytes = description.SerializeToString()
    return _TENSOR_START.pack(0, 0, 0, len(packed)) + packed + values.astype("<f4").tobytes()
