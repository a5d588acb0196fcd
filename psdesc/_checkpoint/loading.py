"""Whether a saved model loads correctly under a job's descriptors. Reads a bounded sample of each table."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TypeVar

from psdesc._checkpoint import rules
from psdesc._checkpoint.folder import (
    GIVE_THE_TABLES,
    INFERENCE_FOLDER,
    is_inference_model,
    table_folder,
    table_folders,
)
from psdesc._checkpoint.layout import dense_columns, row_widths
from psdesc._checkpoint.parts import PART_FILE, Row, part_lines, read_dense, read_sparse
from psdesc._core.catalog.accessors import Column
from psdesc._core.catalog.tables import dense_block, dense_slice
from psdesc._core.catalog.update_rules import DENSE_RULES, SPARSE_RULES
from psdesc._core.errors import InputError, cannot_run
from psdesc._core.files import names_in, opened
from psdesc._core.findings import Finding, Location
from psdesc._core.wording import counted, listed, sentence
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.tables import Table
from psdesc._job.job import Job

Line = TypeVar("Line")
SAMPLED_FILES = 8
"""Of each sparse table, not counting empty ones."""
SAMPLED_ROWS = 250
"""Of each of those files."""
COUNTED_LINES = 500_000
"""Of a dense file; a longer one is not read to its end."""


def check_checkpoint(
    folder: Path, descriptors: Descriptors, *, table_id: int | None = None, any_loader: bool = False
) -> list[Finding]:
    """What `load_model` would meet; with `table_id`, what `load_one_table` would.

    With `any_loader`, a folder of `save_inference_model` is judged as `load_inference_model` reads it.
    """
    if not descriptors.tables:
        message = "A checkpoint is checked against the server's tables, and these descriptors have none."
        raise cannot_run(message, Location(str(folder)), fix="Give the server or fleet descriptor too.")
    saved = [each.name for each in table_folders(folder)]
    tables = [table for table in descriptors.tables if table_id in (None, table.id)]
    stored = [table for table in tables if table.kind in ("sparse", "dense")]
    findings: list[Finding] = []
    dense = [table for table in tables if table.kind == "dense" and table_folder(table.id) not in saved]
    if inference := is_inference_model(folder) and dense:
        findings += _inference_model(folder, dense, Job(descriptors), any_loader=any_loader)
        tables = [table for table in tables if table not in dense]
    if stored and not saved and not inference:
        inner = next(
            (name for name in names_in(folder) if (folder / name / table_folder(stored[0].id)).is_dir()), None
        )
        fix = f"Did you mean {folder / inner}?" if inner else GIVE_THE_TABLES
        raise cannot_run("This folder holds no table of a checkpoint.", Location(str(folder)), fix=fix)
    for table in tables:
        try:
            findings += _check_table(table, folder / table_folder(table.id), descriptors.servers)
        except InputError as error:
            findings += error.findings
    loaded = {table_folder(table.id) for table in descriptors.tables if table.kind != "barrier"}
    if table_id is None and (unused := [name for name in saved if name not in loaded]):
        message = (
            f"No table loads {listed(unused)}. Tables are matched by id alone, so if one was removed, the "
            "later ones load their neighbours' rows."
        )
        findings.append(rules.CHECKPOINT_UNUSED.finding(message, Location(str(folder / unused[0]))))
    return findings


def _inference_model(folder: Path, dense: list[Table], job: Job, *, any_loader: bool) -> Iterator[Finding]:
    weights = folder / INFERENCE_FOLDER
    message = (
        f"`save_inference_model` wrote this: the dense weights are in `{INFERENCE_FOLDER}/`, without the "
        "optimizer's state. `load_model` finds no dense table here, and the server dies."
    )
    yield rules.CHECKPOINT_INFERENCE.finding(
        message,
        Location(str(weights)),
        fix="Load it with `load_inference_model`.",
        severity="warning" if any_loader else "error",
    )
    for table in dense if any_loader else ():
        names = job.members.get(("dense", table.id), ())
        if not names:
            message = f"No TrainerDesc names the variables of {table.label}, so their files were not checked."
            yield rules.CHECKPOINT_UNCHECKED.finding(message, Location(str(weights)), severity="note")
            continue
        if missing := [name for name in names if not (weights / name).is_file()]:
            message = f"There is no file for {listed(missing)}, so `load_inference_model` raises."
        elif (size := sum(_floats_in(weights / name) for name in names)) != table.fea_dim:
            message = f"These files hold {size:,} values, but {table.label} has {table.fea_dim:,}."
        else:
            continue
        fix = "Load a checkpoint of the same dense parameters, or convert it with `psdesc migrate`."
        yield rules.CHECKPOINT_FILES.finding(message, Location(str(weights)), fix=fix, table=table.key)


def _floats_in(tensor: Path) -> int:
    """A saved tensor has 16 bytes of versions, the length of its description, that, and the values."""
    with opened(tensor) as file:
        described = int.from_bytes(file.read(20)[16:], "little")
        return max(0, file.seek(0, os.SEEK_END) - 20 - described) // 4


def _check_table(table: Table, folder: Path, servers: int | None) -> Iterator[Finding]:
    def wrong(message: str, fix: str, at: Location | None = None) -> Finding:
        return rules.CHECKPOINT_FILES.finding(message, at or Location(str(folder)), fix=fix, table=table.key)

    if table.kind == "geo" and folder.is_dir():
        message = (
            f"{sentence(table.label)} is a geo table, which ignores a load: the rows in {folder} are lost."
        )
        fix = "Restore the embedding in trainer 0, which uploads it at start."
        yield wrong(message, fix, table.node.at("table_class"))
    if table.kind not in ("sparse", "dense"):
        return
    sparse = table.kind == "sparse"
    outcome = "Paddle logs the refusal and trains on with an empty table" if sparse else "The server dies"
    # Paddle passes over sub-folders and links.
    entries = [folder / name for name in names_in(folder)] if folder.is_dir() else []
    names = [entry.name for entry in entries if not entry.is_dir() and not entry.is_symlink()]
    parts = [match for name in names if (match := PART_FILE.fullmatch(name))]
    if links := [entry for entry in entries if entry.is_symlink() and PART_FILE.fullmatch(entry.name)]:
        message = f"This part of {table.label} is a link, and Paddle counts only plain files. {outcome}."
        yield wrong(message, "Copy the parts, or link the table's whole folder.", Location(str(links[0])))
    elif not names:
        message = f"The checkpoint has no files for {table.label}. {outcome}."
        yield wrong(message, "Tables are matched by id: load a checkpoint of the same set of tables.")
    elif strays := [name for name in names if not PART_FILE.fullmatch(name)]:
        message = f"Paddle counts every file in the folder of {table.label} as a part, {listed(strays)} too."
        yield wrong(message, "Keep only the `part-` files there.")
    elif any((part["shard"] is not None) != sparse for part in parts):
        message = (
            f"{sentence(table.label)} is {table.kind}, but these files are of a "
            f"{'dense' if sparse else 'sparse'} table. Paddle matches tables by id alone."
        )
        yield wrong(message, "A table that is added, removed or renamed shifts the ids: rename the folders.")
    elif sparse and len(parts) != table.shard_num:
        message = (
            f"{sentence(table.label)} has `shard_num` {table.shard_num}, but {folder} holds "
            f"{counted(len(parts), 'file')}. {outcome}."
        )
        whole = sorted(int(part["shard"]) for part in parts) == list(range(len(parts)))
        fix = (
            f"Set `shard_num` to {len(parts)}."
            if whole
            else "Some shards are missing or there twice: copy it again."
        )
        yield wrong(message, fix, table.node.at("shard_num"))
    elif gaps := sorted(set(range(len(parts))) - {int(p["shard" if sparse else "server"]) for p in parts}):
        message = f"Part {gaps[0]} of {table.label} is missing, so Paddle gives later parts the wrong places."
        yield wrong(message, "Copy the checkpoint again.")
    elif reason := _why_unreadable(table):
        message = f"The files of {table.label} are all there, but their rows were not checked: {reason}."
        yield rules.CHECKPOINT_UNCHECKED.finding(message, Location(str(folder)), table=table.key)
    elif sparse:
        yield from _sparse_rows(table, [folder / name for name in names])
    else:
        yield from _dense_rows(table, [folder / name for name in names], servers)


def _why_unreadable(table: Table) -> str | None:
    if table.dialect == "pslib":
        return "PSLib's file format is not public"
    if any(s.param == 0 and s.deconverter for s in table.accessor_node.message.table_accessor_save_param):
        return "they pass through a `deconverter`, which psdesc does not run"
    if table.kind == "dense":
        return None if table.dense_rule.kind else "its rule is unknown"
    if table.row_layout is None:
        return "its accessor or rule is unknown"
    if table.accessor and table.accessor.inferred:
        return f"psdesc does not know how `{table.accessor_class}` lays them out"
    return None


def _first(read: Callable[[BinaryIO, str], Iterator[Line]], path: Path, limit: int) -> Iterator[Line]:
    with opened(path) as file:
        yield from islice(read(file, str(path)), limit)


def _sampled_rows(files: list[Path]) -> Iterator[tuple[Location, Row | None]]:
    """From files spread over the whole table, so over several of the servers that wrote it."""
    stride, used = max(1, len(files) // SAMPLED_FILES), 0
    for index in sorted(range(len(files)), key=lambda index: index % stride):
        lines = list(_first(read_sparse, files[index], SAMPLED_ROWS))
        yield from ((Location(str(files[index]), number), line) for number, line in enumerate(lines, 1))
        used += bool(lines)
        if used == SAMPLED_FILES:
            return


def _sparse_rows(table: Table, files: list[Path]) -> Iterator[Finding]:
    layout = table.row_layout or []
    (short, full), rows = row_widths(layout), list(_sampled_rows(files))
    widths = {len(row.values) for _, row in rows if row}
    for at, row in rows:
        fix = "Load it with the accessor and rules that saved it."
        if not row:
            message, fix = "This line is not a key followed by numbers.", "Save or copy the checkpoint again."
        elif len(row.values) not in (short, full):
            outcome = "overruns memory" if len(row.values) > full else "shifts or misreads the columns"
            message = (
                f"This row has {len(row.values)} values after its key, but {table.label} stores {full} "
                f"({' + '.join(f'{column.width} {column.name}' for column in layout)}), or {short} without "
                f"embedx. Paddle does not check, and {outcome}."
            )
            fix = _settings_that_fit(table, widths) or fix
        elif not all(map(math.isfinite, row.values)):
            message, fix = f"This row of {table.label} holds NaN or infinity.", "Use an earlier checkpoint."
        elif misread := _implausible(table, layout, row.values):
            message = f"This row is as wide as {table.label} expects, but of another layout: {misread}."
        else:
            continue
        yield rules.CHECKPOINT_ROWS.finding(message, at, fix=fix, table=table.key)
        return
    if full not in widths:
        what = "has embedx yet, so its width" if rows else "was found, so the width of rows"
        message = f"No sampled row of {table.label} {what} is unconfirmed."
        yield rules.CHECKPOINT_UNCHECKED.finding(message, Location(str(files[0].parent)), table=table.key)
    if table.on_disk:
        message = (
            f"`{table.table_class}` aborts on the checkpoint of a table that was held in memory, and the "
            "files do not say which class saved them."
        )
        yield rules.CHECKPOINT_UNCHECKED.finding(message, table.node.at("table_class"), table=table.key)


def _implausible(table: Table, layout: list[Column], row: Sequence[float]) -> str | None:
    """Two layouts can be equally wide. Then some column holds what it never could."""
    start, powers = 0, []
    for column in layout:
        for value in row[start : start + column.width]:
            whole = column.name in ("slot", "unseen_days")
            is_power = column.name.endswith("_pow")
            squares = column.name.endswith(("g2sum", "moment2"))
            if (whole and value % 1) or (is_power and not 0 <= value <= 1) or (squares and value < 0):
                return f"its `{column.name}` would be {value:g}"
            powers += [(column.part, value)] * is_power
        start += column.width
    for (part, first), (_, second) in zip(powers[::2], powers[1::2], strict=False):
        values = table.rule_of(part).values
        if values and values.message.beta1_decay_rate <= values.message.beta2_decay_rate and first > second:
            return f"its `{part}_beta1_pow` ({first:g}) would exceed its `{part}_beta2_pow` ({second:g})"
    return None


def _settings_that_fit(table: Table, widths: set[int]) -> str | None:
    """The single changes to the table that would give rows of the `widths` that were found."""
    accessor, embed, embedx = table.accessor, table.sparse_rules[0].kind, table.sparse_rules[-1].kind
    if not accessor or not embed or not embedx:
        return None
    options = {f"`embedx_dim` {dim}": (dim, embed, embedx) for dim in range(min(max(widths), 4096))}
    for name, kind in SPARSE_RULES[table.dialect].items():
        options[f"the embed rule `{name}`"] = table.embedx_dim, kind, embedx
        options[f"the embedx rule `{name}`"] = table.embedx_dim, embed, kind
        options[f"both rules `{name}`"] = table.embedx_dim, kind, kind
    fitting: dict[object, str] = {}
    for option, settings in options.items():
        if widths <= set(row_widths(accessor.row_layout(*settings))):
            fitting.setdefault(settings, option)
    return f"The rows fit {', or '.join(list(fitting.values())[:5])}." if fitting else None


def _dense_rows(table: Table, files: list[Path], servers: int | None) -> Iterator[Finding]:
    """`servers` is None where the count is not stated: then it is taken to be unchanged."""
    size = table.fea_dim

    def wrong(message: str, at: Location, fix: str) -> Finding:
        return rules.CHECKPOINT_ROWS.finding(message, at, fix=fix, table=table.key)

    # Full slices, then a shorter one, then empty ones: where each kind starts decides the total.
    block = dense_block(size, len(files))
    for rank in sorted({0, min(size // block, len(files) - 1), len(files) - 1}):
        held = len(dense_slice(size, len(files), rank))
        found = sum(1 for _ in _first(part_lines, files[rank], COUNTED_LINES))
        if found != min(held, COUNTED_LINES):
            message = (
                f"This file has {'at least ' * (found == COUNTED_LINES)}{counted(found, 'line')}, but the "
                f"{size:,} values of {table.label} in {counted(len(files), 'file')} give it {held:,}. Paddle "
                "does not count them, so the weights land in the wrong places."
            )
            fix = "Load a checkpoint of the same dense parameters."
            yield wrong(message, Location(str(files[rank])), fix)
            return
    servers = servers or len(files)
    for rank in sorted({0, max(size - 1, 0) // dense_block(size, servers)}):
        held_by_server = dense_slice(size, servers, rank)
        expected = len(dense_columns(table, lone=len(held_by_server) == 1, saving=False) or ())
        for position in sorted({*held_by_server[:1], *held_by_server[-1:]}):
            file = files[position // block]
            for number, row in enumerate(_first(read_dense, file, SAMPLED_ROWS), 1):
                at = Location(str(file), number)
                if row is None or not all(map(math.isfinite, row)):
                    message = f"This line of {table.label} is not all finite numbers."
                    yield wrong(message, at, "Use an earlier checkpoint, or copy this one again.")
                    return
                if len(row) != expected:
                    message = (
                        f"This line has {counted(len(row), 'column')}, but server {rank} expects {expected} "
                        f"for {table.label} with the rule `{table.dense_rule.name}`, and aborts."
                    )
                    lone = 1 in (len(held_by_server), len(dense_slice(size, len(files), position // block)))
                    yield wrong(message, at, _dense_fix(len(row), len(files), lone and servers != len(files)))
                    return
    if block > COUNTED_LINES:
        message = (
            f"{sentence(table.label)} has over {COUNTED_LINES:,} values to a file; they were not counted."
        )
        at = Location(str(files[0].parent))
        yield rules.CHECKPOINT_UNCHECKED.finding(message, at, table=table.key, severity="note")


def _dense_fix(columns: int, files: int, lone_value_moves: bool) -> str:
    if lone_value_moves:
        return f"A slice of one value is saved differently: load it on {counted(files, 'server')}."
    names = [name for name, kind in DENSE_RULES["one_ps"].items() if len(kind.saved_columns) == columns]
    return f"Keep the rule that saved it; so many columns fit {listed(names)}."
