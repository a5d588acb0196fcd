"""Whether a job loads a saved model rightly. A large one is sampled, and a note says how much was read."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from psdesc._checkpoint import damage, rules
from psdesc._checkpoint.folder import DOWNLOAD_IT, INFERENCE_FOLDER
from psdesc._checkpoint.layout import dense_columns, is_only_value, unknown_format
from psdesc._checkpoint.parts import GZIP_SUFFIX
from psdesc._checkpoint.reader import SAMPLED_PARTS, PartReader, spread_over
from psdesc._checkpoint.save_kinds import SaveKind, save_kind
from psdesc._checkpoint.saved import SavedCheckpoint, require_columns
from psdesc._checkpoint.storage import Entry, StoredPath
from psdesc._core.catalog.tables import dense_block
from psdesc._core.errors import InputError, cannot_run
from psdesc._core.files import StrPath
from psdesc._core.findings import Finding
from psdesc._core.limits import MIB
from psdesc._core.wording import counted, listed
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.tables import Table
from psdesc._job.job import Job

READ_BYTES = 32 * MIB
"""Of the stored files: so much of the sparse tables is read, and so much of the dense ones."""
_LEAST_BYTES = MIB // 64
"""Of a part that is sampled."""
_BEST_PACKING = 32
"""Rows with random keys shrink to about a third."""
_GZIP_FRAME_BYTES = 64
_DOUBTFUL_PARTS = 2


def check_checkpoint(
    folder: StrPath | StoredPath, descriptors: Descriptors, *, any_loader: bool = False
) -> list[Finding]:
    """What `load_model` would meet.

    With `any_loader`, a folder of `save_inference_model` is judged as `load_inference_model` reads it. All
    names and counts are checked, and `READ_BYTES` of the rows. Raises `CannotRunError` for no checkpoint.
    """
    path = folder if isinstance(folder, StoredPath) else StoredPath.of("checkpoint", folder)
    if not descriptors.tables:
        message = "A checkpoint is checked against the server's tables, and these descriptors have none."
        raise cannot_run(message, path.at(), fix="Give the server or fleet descriptor too.")
    saved = SavedCheckpoint(path)
    check = LoadCheck(saved, Job(descriptors), ReadLimit(READ_BYTES))
    tables = [table for table in descriptors.tables if table.kind in ("sparse", "dense")]
    by_name = saved_by_name(saved, tables)
    if by_name:
        saved.findings.append(inference_layout(saved, is_error=not any_loader))
    if any_loader:
        check.by_name(by_name)
    check.by_id([table for table in tables if table not in by_name])
    saved.check_ids(descriptors.tables)
    return saved.findings


def saved_by_name(saved: SavedCheckpoint, tables: Sequence[Table]) -> list[Table]:
    """The dense ones that lie in the inference layout alone."""
    absent = [table for table in tables if table.kind == "dense" and table.id not in saved.table_ids]
    return absent if saved.is_inference_model else []


def inference_layout(saved: SavedCheckpoint, *, is_error: bool) -> Finding:
    message = (
        f"`save_inference_model` wrote this: the dense weights are in `{INFERENCE_FOLDER}/`, without the "
        "optimizer's state. `load_model` finds no dense table here, and the server dies."
    )
    fix = "Load it with `load_inference_model`." if saved.folder.is_local else DOWNLOAD_IT
    at = (saved.folder / INFERENCE_FOLDER).at()
    return rules.CHECKPOINT_INFERENCE.finding(message, at, fix=fix, severity="error" if is_error else None)


class ReadLimit(NamedTuple):
    """How much of a checkpoint is read."""

    stored_bytes: int
    """So much of the sparse tables, and so much of the dense ones."""
    parts: int | None = None
    """The most of each table, where it is slow to open one. With 0 only the listings are checked."""
    whole_dense: bool = False
    """Dense tables are read to their ends, since only that shows a layer that has changed its size."""


class LoadCheck:
    """Checks tables as a load reads them, and adds to the checkpoint's findings."""

    def __init__(self, saved: SavedCheckpoint, job: Job, sample: ReadLimit) -> None:
        self._saved, self._job, self._sample = saved, job, sample
        self._stored = self._read = 0

    def _say(self, table: Table, *findings: Finding) -> None:
        self._saved.findings += [replace(finding, table=table.key) for finding in findings]

    def _unchecked(self, table: Table, message: str) -> None:
        at = self._saved.table_folder(table.id).at()
        self._say(table, rules.CHECKPOINT_UNCHECKED.finding(message, at))

    def by_name(self, tables: Sequence[Table]) -> None:
        """The dense `tables`, as `load_inference_model` reads them."""
        at = (self._saved.folder / INFERENCE_FOLDER).at()
        for table in tables:
            if not (names := self._variables(table)):
                message = (
                    f"No TrainerDesc names the variables of {table.label}, so their files were not checked."
                )
                self._say(table, rules.CHECKPOINT_UNCHECKED.finding(message, at, severity="note"))
                continue
            try:
                if (size := self._values_in(names)) != table.fea_dim:
                    message = f"These files hold {size:,} values, but {table.label} has {table.fea_dim:,}."
                    self._say(table, damage.NO_TENSOR.finding(message, at))
            except InputError as error:
                self._say(table, *error.findings)

    def _variables(self, table: Table) -> Sequence[str]:
        in_program = [name for group in self._job.groups if group.id == table.id for name in group.names]
        return self._job.members.get(("dense", table.id)) or in_program

    def _values_in(self, names: Sequence[str]) -> int:
        saved = self._saved
        if missing := [name for name in names if name not in saved.named_files]:
            at = (saved.folder / INFERENCE_FOLDER).at()
            raise damage.NO_TENSOR.error(f"There is no file for {listed(missing)}.", at)
        size = sum(saved.named_files[name].size for name in names)
        self._stored += size
        if size > self._sample.stored_bytes:
            return sum(math.prod(saved.tensor_shape(name)) for name in names)
        self._read += size
        return sum(saved.tensor(name).size for name in names)

    def by_id(self, tables: Sequence[Table]) -> SaveKind:
        """Returns what kind of save they are of."""
        sizes = dict(self._listed(tables))
        if self._sample.parts != 0:
            self._rows(sizes)
        with contextlib.suppress(InputError):  # found above
            return save_kind(self._saved, {table.id: table for table in sizes if table.kind == "sparse"})
        return "unknown"

    def _rows(self, sizes: Mapping[Table, int]) -> None:
        for kind, check in (("sparse", self._sparse), ("dense", self._dense)):
            own = [table for table in sizes if table.kind == kind]
            left = self._sample.stored_bytes
            if kind == "dense" and self._sample.whole_dense:
                left = sum(sizes.values())
            # The small tables are read whole, and the others share what is left.
            for index, table in enumerate(sorted(own, key=sizes.__getitem__)):
                share = left // (len(own) - index)
                left -= min(share, sizes[table])
                self._stored += sizes[table]
                try:
                    check(table, share if sizes[table] > share else None)
                    self._ends(table)
                except InputError as error:
                    self._say(table, *error.findings)
        if self._read < self._stored:
            message = (
                f"The checkpoint was sampled: the names and counts of all files were checked, and "
                f"{self._read / MIB:,.1f} of {self._stored / MIB:,.1f} MiB were read, from the start of "
                f"up to {self._sample.parts or SAMPLED_PARTS} parts of each table."
            )
            fix = "`psdesc inspect` with `--descriptors` reads every row."
            self._saved.findings.append(
                rules.CHECKPOINT_SAMPLED.finding(message, self._saved.folder.at(), fix=fix)
            )

    def _listed(self, tables: Sequence[Table]) -> Iterator[tuple[Table, int]]:
        """Those whose files are all there and can be read, with their bytes."""
        for table in tables:
            try:
                parts = self._saved.parts(table.id, table)
                if table.kind == "sparse":
                    self._saved.shards(table.id, table)
            except InputError as error:
                self._say(table, *error.findings)
                continue
            if reason := unknown_format(table):
                self._unchecked(
                    table,
                    f"The files of {table.label} are all there, but their rows were not checked: {reason}.",
                )
            else:
                yield table, sum(part.size for part in parts)

    def _ends(self, table: Table) -> None:
        """Without a record, a part that is cut short beyond the sample shows by how it ends."""
        if self._saved.record or not self._saved.folder.is_local:
            return
        doubtful = [part for part in self._saved.parts(table.id) if not _ends_well(part)]
        for part in sorted(doubtful, key=lambda part: part.size)[:_DOUBTFUL_PARTS]:
            # Only reading it tells a cut from gzip data that packs unusually well.
            most_bytes = None if part.path.name.endswith(GZIP_SUFFIX) else _LEAST_BYTES
            for _ in PartReader(part, [], most_bytes=most_bytes, skim=True):
                pass

    def _sparse(self, table: Table, share: int | None) -> None:
        shards, most_bytes = self._saved.shards(table.id, table), None
        if share is not None or self._sample.parts:
            shards = spread_over(shards)[: self._sample.parts]
        if share is not None:
            most_bytes = max(share // len(shards), _LEAST_BYTES)
        self._read += sum(min(shard.entry.size, most_bytes or shard.entry.size) for shard in shards)
        widest = 0
        for shard in shards:
            for block in shard.blocks(self._saved.findings, most_bytes=most_bytes):
                widest = max(widest, int(block.widths.max()))
        assert shards[0].form
        short, whole = shards[0].form.words
        if widest <= short and widest != whole:
            what = "has embedx yet, so its width" if widest else "was found, so the width of rows"
            self._unchecked(
                table, f"No {'sampled ' if share else ''}row of {table.label} {what} is unconfirmed."
            )
        if table.on_disk:
            message = (
                f"`{table.table_class}` aborts on the checkpoint of a table that was held in memory, and the "
                "files do not say which class saved them."
            )
            self._say(table, rules.CHECKPOINT_UNCHECKED.finding(message, table.node.at("table_class")))

    def _dense(self, table: Table, share: int | None) -> None:
        """Where the number of servers is not stated, it is taken to be unchanged."""
        parts, size = self._saved.parts(table.id, table), table.fea_dim
        most_bytes = None if share is None else max(share // len(parts), _LEAST_BYTES)
        self._read += sum(min(part.size, most_bytes or part.size) for part in parts)
        servers = self._job.descriptors.servers or len(parts)
        samples = {}
        for block, _ in self._saved.dense_blocks(table, most_bytes=most_bytes):
            samples[block.file.name] = block.head(1)
        # Only a server with a single value reads other columns: all of them, or the one with the last value.
        for position in {0, size - 1} if size > 0 else ():
            sample = samples.get(parts[position // dense_block(size, len(parts))].path.name)
            alone = [is_only_value(position, size, count) for count in (len(parts), servers)]
            fix = None
            if alone[0] != alone[1]:
                fix = (
                    f"A slice of one value is saved differently: load it on {counted(len(parts), 'server')}."
                )
            if sample is not None:
                expected = len(dense_columns(table, single=alone[1], saving=False) or ())
                require_columns(sample, table, expected, fix)


def _ends_well(part: Entry) -> bool:
    """Text ends in a line's end, and gzip data in the length of its text, as far as 32 bits hold it."""
    if not part.size:
        return True
    (end,) = part.path.ranges([(max(part.size - 4, 0), 4)])
    if not part.path.name.endswith(GZIP_SUFFIX):
        return end.endswith(b"\n")
    longest = part.size * _BEST_PACKING
    return longest >= 2**32 or part.size // 2 - _GZIP_FRAME_BYTES <= int.from_bytes(end, "little") <= longest
