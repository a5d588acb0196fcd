"""Whether a job loads a saved model rightly. A large one is sampled, and a note says how much was read."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from psdesc._checkpoint import damage, rules
from psdesc._checkpoint.folder import DOWNLOAD_IT, INFERENCE_FOLDER
from psdesc._checkpoint.layout import dense_columns, is_only_value, unknown_format
from psdesc._checkpoint.reader import SAMPLED_PARTS, spread_over
from psdesc._checkpoint.save_kinds import save_kind
from psdesc._checkpoint.saved import SavedCheckpoint, require_columns
from psdesc._checkpoint.storage import StoredPath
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


def check_checkpoint(
    folder: StrPath | StoredPath,
    descriptors: Descriptors,
    *,
    table_id: int | None = None,
    any_loader: bool = False,
    read_bytes: int | None = None,
) -> list[Finding]:
    """What `load_model` would meet; with `table_id`, what `load_one_table` would.

    With `any_loader`, a folder of `save_inference_model` is judged as `load_inference_model` reads it. All
    names and counts are checked, and `read_bytes` of the rows. Raises `CannotRunError` for no checkpoint.
    """
    path = folder if isinstance(folder, StoredPath) else StoredPath.of("checkpoint", folder)
    if not descriptors.tables:
        message = "A checkpoint is checked against the server's tables, and these descriptors have none."
        raise cannot_run(message, path.at(), fix="Give the server or fleet descriptor too.")
    saved = SavedCheckpoint(path)
    tables = [t for t in descriptors.tables if table_id in (None, t.id) and t.kind in ("sparse", "dense")]
    by_name = [
        t for t in tables if t.kind == "dense" and saved.is_inference_model and t.id not in saved.table_ids
    ]
    check = _LoadCheck(saved, descriptors, read_bytes or READ_BYTES)
    if by_name:
        check.by_name(by_name, any_loader=any_loader)
    check.by_id([table for table in tables if table not in by_name])
    if table_id is None:
        saved.check_ids(descriptors.tables)
    return saved.findings


class _LoadCheck:
    def __init__(self, saved: SavedCheckpoint, descriptors: Descriptors, read_bytes: int) -> None:
        self._saved, self._descriptors, self._read_bytes = saved, descriptors, read_bytes
        self._stored = self._read = 0

    def _say(self, table: Table, *findings: Finding) -> None:
        self._saved.findings += [replace(finding, table=table.key) for finding in findings]

    def _unchecked(self, table: Table, message: str) -> None:
        at = self._saved.table_folder(table.id).at()
        self._say(table, rules.CHECKPOINT_UNCHECKED.finding(message, at))

    def by_name(self, tables: Sequence[Table], *, any_loader: bool) -> None:
        at = (self._saved.folder / INFERENCE_FOLDER).at()
        message = (
            f"`save_inference_model` wrote this: the dense weights are in `{INFERENCE_FOLDER}/`, without the "
            "optimizer's state. `load_model` finds no dense table here, and the server dies."
        )
        fix = "Load it with `load_inference_model`." if self._saved.folder.is_local else DOWNLOAD_IT
        self._saved.findings.append(
            rules.CHECKPOINT_INFERENCE.finding(message, at, fix=fix, severity=None if any_loader else "error")
        )
        members = Job(self._descriptors).members
        for table in tables if any_loader else ():
            if not (names := members.get(("dense", table.id))):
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

    def _values_in(self, names: Sequence[str]) -> int:
        saved = self._saved
        if missing := [name for name in names if name not in saved.named_files]:
            at = (saved.folder / INFERENCE_FOLDER).at()
            raise damage.NO_TENSOR.error(f"There is no file for {listed(missing)}.", at)
        size = sum(saved.named_files[name].size for name in names)
        self._stored += size
        if size > self._read_bytes:
            return sum(math.prod(saved.tensor_shape(name)) for name in names)
        self._read += size
        return sum(saved.tensor(name).size for name in names)

    def by_id(self, tables: Sequence[Table]) -> None:
        sizes = dict(self._listed(tables))
        for kind, check in (("sparse", self._sparse), ("dense", self._dense)):
            own = [table for table in sizes if table.kind == kind]
            left = self._read_bytes
            # The small tables are read whole, and the others share what is left.
            for index, table in enumerate(sorted(own, key=sizes.__getitem__)):
                share = left // (len(own) - index)
                left -= min(share, sizes[table])
                self._stored += sizes[table]
                try:
                    check(table, share if sizes[table] > share else None)
                except InputError as error:
                    self._say(table, *error.findings)
        with contextlib.suppress(InputError):  # found above
            save_kind(self._saved, {table.id: table for table in sizes if table.kind == "sparse"})
        if self._read < self._stored:
            message = (
                f"The checkpoint was sampled: the names and counts of all files were checked, and "
                f"{self._read / MIB:,.1f} of {self._stored / MIB:,.1f} MiB were read, from the start of "
                f"up to {SAMPLED_PARTS} parts of each table."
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

    def _sparse(self, table: Table, share: int | None) -> None:
        shards, most_bytes = self._saved.shards(table.id, table), None
        if share is not None:
            shards = spread_over(shards)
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
        servers = self._descriptors.servers or len(parts)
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
