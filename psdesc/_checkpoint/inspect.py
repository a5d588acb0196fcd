"""`inspect`: what a checkpoint holds."""

import contextlib
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from psdesc._checkpoint.damage import once_copied
from psdesc._core.arguments import OnProgress, require_unset, require_whole
from psdesc._core.errors import PsdescError, cannot_run, reporting_paths
from psdesc._core.files import StrPath
from psdesc._core.findings import Finding, Report
from psdesc._core.folders import unwinding_on_sigterm
from psdesc._core.limits import MOST_KEYS
from psdesc._core.wording import counted, listed, suggest
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.tables import Table
from psdesc._job.inputs import DescriptorSource

if TYPE_CHECKING:
    from psdesc._checkpoint.online import ListedSave, OnlineRoot
    from psdesc._checkpoint.saved import SavedCheckpoint
    from psdesc._checkpoint.storage import StoredPath
    from psdesc._checkpoint.survey import SavedRows
    from psdesc._checkpoint.vectors import Vectors
    from psdesc._checkpoint.workers import Workers

_DESCRIPTORS = "`--descriptors`"


@reporting_paths()
@unwinding_on_sigterm()
def inspect(
    checkpoint: StrPath,
    descriptors: DescriptorSource | None = None,
    *,
    table: str | int | None = None,
    keys: Sequence[int] = (),
    export: StrPath | None = None,
    scheduler: str | None = None,
    on_progress: OnProgress | None = None,
) -> Report:
    """Describe each table of a checkpoint, or only `table`, in `details["tables"]`.

    With `keys`, look those up instead, into `details["lookups"]`. With `export`, write the keys and vectors
    of a sparse table to that file. `details["kind"]` says whether the save holds every row.
    `descriptors` default to the record. Of the root of an online trainer's saves, `details["saves"]` lists
    each save, keys are looked up in the last checkpoint, and an export merges the last base with its deltas.
    Paths may be Hadoop paths or URLs, and `scheduler` is the address of a Dask cluster.

    Raises `InputError` for a damaged file, and `CannotRunError` if a file or a table is missing.
    """
    from psdesc._checkpoint.online import OnlineRoot
    from psdesc._checkpoint.opening import given_descriptors, last_checkpoint
    from psdesc._checkpoint.saved import SavedCheckpoint
    from psdesc._checkpoint.storage import StoredPath
    from psdesc._checkpoint.workers import workers

    keys = _as_keys(keys)
    if keys or export is not None:
        require_unset("on a look-up or an export", scheduler=scheduler)
    folder = StoredPath.of("checkpoint", checkpoint)
    target = None if export is None else StoredPath.of("export", export)
    root = OnlineRoot.at(folder)
    given = None if descriptors is None else given_descriptors(descriptors)
    if root and target:
        require_unset("on an export from a root of online saves", keys=keys or None)
        return _export_for_serving(root, given, table, target, on_progress)
    if root and not keys:
        with workers(scheduler, on_progress) as pool:
            return _list_saves(root, given, table, pool)
    saved = last_checkpoint(root) if root else SavedCheckpoint(folder)
    if keys or target:
        return _read_rows(_Contents(saved, given, table), keys, target, on_progress)
    contents = _Contents(saved, given, table)
    with workers(scheduler, on_progress) as pool:
        return _survey(contents, pool)


class _Contents:
    """The tables of a save that were asked for, each with its descriptor if that is given or recorded."""

    def __init__(self, saved: "SavedCheckpoint", given: Descriptors | None, wanted: str | int | None) -> None:
        from psdesc._checkpoint.opening import recorded_descriptors
        from psdesc._checkpoint.survey import SavedRows

        self.saved = saved
        self.descriptors = given or (saved.record and recorded_descriptors(saved, _DESCRIPTORS)) or None
        self.tables, self.tensors = _chosen(saved, self.descriptors, wanted, is_given=given is not None)
        self.sparse = {
            i: SavedRows(saved, i, known)
            for i, known in self.tables.items()
            if (known.kind == "sparse" if known else saved.is_sparse(i))
        }

    def details(self) -> dict[str, Any]:
        from psdesc._checkpoint.save_kinds import save_kind

        saved, record = self.saved, self.saved.record
        return {
            "layout": "inference" if saved.is_inference_model else "persistables",
            "kind": save_kind(saved, {i: each.table for i, each in self.sparse.items()}),
            "record": record and {"written_by": record.written_by, "save_mode": record.save_mode},
        }

    def require_sparse(self) -> None:
        if not self.sparse:
            raise cannot_run("Only sparse tables have keys, and this is none.", self.saved.folder.at())

    def to_export(self) -> "SavedRows":
        self.require_sparse()
        if self.descriptors is None:
            self.saved.require_record(_DESCRIPTORS)
        if len(self.sparse) > 1:
            raise cannot_run("The checkpoint has several sparse tables.", fix="Choose one with `--table`.")
        (table,) = self.sparse.values()
        if not table.form:
            message = f"The descriptors have no table {table.id}, so its weights are not known."
            raise cannot_run(message, self.saved.folder.at())
        return table


def _report(findings: Iterable[Finding], details: dict[str, Any], said: Iterable[str]) -> Report:
    return Report(findings=tuple(dict.fromkeys(findings)), details={**details, "summary": " ".join(said)})


def _survey(contents: _Contents, pool: "Workers") -> Report:
    from psdesc._checkpoint import survey

    saved, sparse, details = contents.saved, contents.sparse, contents.details()
    details["tables"] = [
        sparse[i].survey(pool) if i in sparse else survey.dense_table(saved, i, known)
        for i, known in contents.tables.items()
    ]
    details["tables"] += [survey.tensor(saved, name) for name in contents.tensors]
    rows, values = (sum(each.get(n, 0) for each in details["tables"]) for n in ("rows", "values"))
    said = [f"{counted(rows, 'sparse row')} and {counted(values, 'dense value')}."]
    if any(each.table is None for each in sparse.values()):
        said.append("Without a table's descriptor, the layout of its rows is a guess, and is not checked.")
    if details["kind"] in ("base", "delta"):
        said.append(f"This is a {details['kind']}, which holds only some rows.")
    return _report(saved.findings, details, said)


def _read_rows(
    contents: _Contents, keys: Sequence[int], target: "StoredPath | None", on_progress: OnProgress | None
) -> Report:
    """Look-ups, an export, or both."""
    saved, details, said = contents.saved, contents.details(), []
    contents.require_sparse()
    if keys:
        details["lookups"] = [each.row(key) for key in keys for each in contents.sparse.values()]
        found = {row["key"] for row in details["lookups"] if row["line"]}
        said.append(f"Found {len(found):,} of {counted(len(keys), 'key')}. Only their shards were read.")
    if target:
        details["export"] = _export([contents], target, on_progress)
        said.append(f"Wrote {counted(details['export']['rows'], 'vector')} to {target.shown}.")
    return _report(once_copied(saved.findings) if target else saved.findings, details, said)


def _job_of_root(root: "OnlineRoot", saves: Sequence["ListedSave"]) -> Descriptors | None:
    """The newest that is recorded, in `saves` or else in the last checkpoint."""
    from psdesc._checkpoint.opening import listed_save, recorded_descriptors

    for save in reversed([*root.checkpoints[-1:], *saves]):
        with contextlib.suppress(PsdescError):  # reported where the save is read
            return recorded_descriptors(listed_save(root, save), _DESCRIPTORS)
    return None


def _list_saves(
    root: "OnlineRoot", given: Descriptors | None, wanted: str | int | None, pool: "Workers"
) -> Report:
    from psdesc._checkpoint.online_survey import saves_in
    from psdesc._checkpoint.opening import last_checkpoint

    if wanted is not None and root.checkpoints:
        # Saves from before the first record name no table.
        known = given or _job_of_root(root, root.saves)
        contents = _Contents(last_checkpoint(root), known, wanted)
        contents.require_sparse()
        (wanted,) = contents.sparse
    saves, findings = saves_in(root, lambda saved: [*_Contents(saved, given, wanted).sparse.values()], pool)
    last = root.folder_of(root.last_checkpoint).shown if root.checkpoints else None
    kinds = Counter(save["kind"] for save in saves)
    said = [
        f"An online trainer's saves of {counted(len({save['day'] for save in saves}), 'day')}:",
        f"{listed((counted(count, kind) for kind, count in kinds.items()), quote='')}.",
        f"It resumes from {last}." if last else "It has no checkpoint to resume from.",
        "Only sparse rows were read: inspect one save for its figures.",
    ]
    return _report(findings, {"saves": saves, "last_checkpoint": last}, said)


def _export_for_serving(
    root: "OnlineRoot",
    given: Descriptors | None,
    wanted: str | int | None,
    target: "StoredPath",
    on_progress: OnProgress | None,
) -> Report:
    from psdesc._checkpoint.opening import listed_save

    saves, findings = root.for_serving()
    known = given or _job_of_root(root, saves)
    contents = [_Contents(listed_save(root, save), known, wanted) for save in saves]
    written = _export(contents, target, on_progress)
    written["saves"] = [save.name for save in saves]
    findings += once_copied(finding for each in contents for finding in each.saved.findings)
    said = (
        f"Wrote {counted(written['rows'], 'vector')} to {target.shown}, from the base {saves[0].name} and "
        f"{counted(len(saves) - 1, 'delta')}."
    )
    return _report(findings, {"export": written}, [said])


def _as_keys(keys: Any) -> list[int]:
    try:
        found = [operator.index(key) for key in (keys if hasattr(keys, "__len__") else [keys])]
    except TypeError:
        raise cannot_run("`keys` are whole numbers.") from None
    for key in found:
        require_whole("key", key, 0, MOST_KEYS - 1)
    return list(dict.fromkeys(found))


def _chosen(
    saved: "SavedCheckpoint", descriptors: Descriptors | None, wanted: str | int | None, *, is_given: bool
) -> tuple[dict[int, Table | None], list[str]]:
    """The tables by id, each with its descriptor, and the tensors that are saved by name."""
    from psdesc._checkpoint.layout import unknown_format
    from psdesc._checkpoint.saved import require_known_format

    tables: dict[int, Table | None] = dict.fromkeys(saved.table_ids)
    described = descriptors.tables if descriptors else []
    if described and wanted is None:
        saved.check_ids(described)
    for table in described:
        by_name = table.kind == "dense" and saved.is_inference_model and table.id not in tables
        # Where a recorded table's columns are not known, it is read as it would be without a record.
        is_readable = is_given or not (unknown_format(table) or table.on_disk)
        if table.kind not in ("barrier", "geo") and not by_name and is_readable:
            require_known_format(table)
            tables[table.id] = table
    if wanted is None:
        return dict(sorted(tables.items())), saved.tensor_names
    names = {table.name or "": i for i, table in tables.items() if table and table.kind == "sparse"}
    chosen = names.get(text := str(wanted), int(text) if text.isdecimal() and len(text) < 10 else -1)
    if chosen in tables:
        return {chosen: tables[chosen]}, []
    if text in saved.tensor_names:
        return {}, [text]
    fix = suggest(text, [*names, *map(str, tables), *saved.tensor_names])
    hint = " Tables have names only with `--descriptors`." if descriptors is None else ""
    raise cannot_run(f"The checkpoint has no table `{wanted}`.{hint}", saved.folder.at(), fix=fix)


def _export(
    saves: Sequence[_Contents], target: "StoredPath", on_progress: OnProgress | None
) -> dict[str, Any]:
    """Of a key that is in several `saves`, the last one's vector is written."""
    from psdesc._checkpoint.export import write_vectors
    from psdesc._checkpoint.online_survey import merged_vectors
    from psdesc._checkpoint.workers import interleaved

    tables = [each.to_export() for each in saves]
    if any(each.saved.holds(target) for each in saves):
        raise cannot_run("This file lies in the checkpoint.", target.at(), fix="Give a name beside it.")
    assert tables[0].form
    width = len(tables[0].form.weights)
    written: dict[str, Any] = {"table": tables[0].id, "file": target.shown, "rows": 0, "width": width}

    def shards() -> Iterator[Iterator["Vectors"]]:
        for shard in tables[0].shards:
            if on_progress:
                on_progress("exporting", shard.number, shard.of)
            yield merged_vectors(tables, shard.number)

    def batches() -> Iterator["Vectors"]:
        for batch in interleaved(shards()):
            written["rows"] += len(batch.keys)
            yield batch

    write_vectors(target, batches(), width)
    return written
