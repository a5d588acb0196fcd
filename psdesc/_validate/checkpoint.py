"""Whether a saved model loads correctly under a job's descriptors. Reads a bounded sample of each table."""

import os
from collections.abc import Iterator
from pathlib import Path

from psdesc._base.errors import InputError, cannot_run
from psdesc._base.findings import Finding, Location
from psdesc._base.wording import counted, listed, sentence
from psdesc._catalog.checkpoints import PART_FILE, table_folder
from psdesc._descriptors.job import Descriptors
from psdesc._descriptors.tables import Table
from psdesc._validate import rules
from psdesc._validate.checkpoint_rows import dense_rows, sparse_rows


def check_checkpoint(folder: Path, descriptors: Descriptors) -> list[Finding]:
    if not descriptors.tables:
        message = "A checkpoint is checked against the server's tables, and these descriptors have none."
        raise cannot_run(message, Location(str(folder)), fix="Give the server or fleet descriptor too.")
    entries = _names(folder)
    saved = [name for name in entries if name.isdecimal() and (folder / name).is_dir()]
    stored = [table for table in descriptors.tables if table.kind in ("sparse", "dense")]
    if stored and not saved:
        inner = next(
            (name for name in entries if (folder / name / table_folder(stored[0].id)).is_dir()), None
        )
        fix = (
            f"Did you mean {folder / inner}?"
            if inner
            else "Give the folder that holds `000`, `001` and so on."
        )
        raise cannot_run("This folder holds no table of a checkpoint.", Location(str(folder)), fix=fix)
    findings: list[Finding] = []
    for table in descriptors.tables:
        try:
            findings += _check_table(table, folder / table_folder(table.id), descriptors.servers)
        except InputError as error:
            findings += error.findings
    loaded = {table_folder(table.id) for table in descriptors.tables if table.kind != "barrier"}
    if unused := [name for name in saved if name not in loaded]:
        message = (
            f"No table loads {listed(unused)}. Tables are matched by id alone, so if one was removed, the "
            "later ones load their neighbours' rows."
        )
        findings.append(rules.CHECKPOINT_UNUSED.finding(message, Location(str(folder / unused[0]))))
    return findings


def _names(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208 (there may be many, and only names are needed)
    except OSError as error:
        raise cannot_run(f"Cannot read this folder: {error.strerror}.", Location(str(folder))) from None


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
    names = _names(folder) if folder.is_dir() else []
    parts = [match for name in names if (match := PART_FILE.fullmatch(name))]
    if not names:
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
        yield from sparse_rows(table, [folder / name for name in names])
    else:
        yield from dense_rows(table, [folder / name for name in names], servers)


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
