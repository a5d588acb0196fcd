"""`inspect`: what a checkpoint holds."""

import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from psdesc._checkpoint.damage import once_copied
from psdesc._core.arguments import OnProgress, require_unset, require_whole
from psdesc._core.errors import cannot_run, reporting_paths
from psdesc._core.files import StrPath
from psdesc._core.findings import Report
from psdesc._core.folders import unwinding_on_sigterm
from psdesc._core.limits import MOST_KEYS
from psdesc._core.wording import counted, suggest
from psdesc._job.descriptors.tables import Table
from psdesc._job.inputs import DescriptorSource, load_descriptors

if TYPE_CHECKING:
    from psdesc._checkpoint.saved import SavedCheckpoint
    from psdesc._checkpoint.storage import StoredPath
    from psdesc._checkpoint.survey import SavedRows
    from psdesc._checkpoint.vectors import Vectors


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
    Paths may be Hadoop paths or URLs, and `scheduler` is the address of a Dask cluster.

    Raises `InputError` for a damaged file, and `CannotRunError` if a file or a table is missing.
    """
    from psdesc._checkpoint import survey
    from psdesc._checkpoint.save_kinds import save_kind
    from psdesc._checkpoint.saved import SavedCheckpoint
    from psdesc._checkpoint.storage import StoredPath
    from psdesc._checkpoint.workers import workers

    keys = _as_keys(keys)
    if keys or export is not None:
        require_unset("on a look-up or an export", scheduler=scheduler)
    saved = SavedCheckpoint(StoredPath.of("checkpoint", checkpoint))
    tables, tensors = _chosen(saved, descriptors, table)
    sparse = {
        i: survey.SavedRows(saved, i, known)
        for i, known in tables.items()
        if (known.kind == "sparse" if known else saved.is_sparse(i))
    }
    details: dict[str, Any] = {"layout": "inference" if saved.is_inference_model else "persistables"}
    details["kind"] = save_kind(saved, {i: each.table for i, each in sparse.items()})
    said = []
    if (keys or export is not None) and not sparse:
        raise cannot_run("Only sparse tables have keys, and this is none.", saved.folder.at())
    if keys:
        details["lookups"] = [each.row(key) for key in keys for each in sparse.values()]
        found = {row["key"] for row in details["lookups"] if row["line"]}
        said.append(f"Found {len(found):,} of {counted(len(keys), 'key')}. Only their shards were read.")
    if export is not None:
        target = StoredPath.of("export", export)
        if descriptors is None:
            raise cannot_run(
                "Only the descriptors say which numbers are weights.", fix="Give `--descriptors`."
            )
        details["export"] = _export(saved, list(sparse.values()), target, on_progress)
        saved.findings[:] = once_copied(saved.findings)
        said.append(f"Wrote {counted(details['export']['rows'], 'vector')} to {target.shown}.")
    if not said:
        with workers(scheduler, on_progress) as pool:
            details["tables"] = [
                sparse[i].survey(pool) if i in sparse else survey.dense_table(saved, i, known)
                for i, known in tables.items()
            ]
        details["tables"] += [survey.tensor(saved, name) for name in tensors]
        rows, values = (sum(each.get(n, 0) for each in details["tables"]) for n in ("rows", "values"))
        said.append(f"{counted(rows, 'sparse row')} and {counted(values, 'dense value')}.")
        if any(each.table is None for each in sparse.values()):
            said.append(
                "Without a table's descriptor, the layout of its rows is a guess, and is not checked."
            )
        if details["kind"] in ("base", "delta"):
            said.append(f"This is a {details['kind']}, which holds only some rows.")
    return Report(
        findings=tuple(dict.fromkeys(saved.findings)), details={**details, "summary": " ".join(said)}
    )


def _as_keys(keys: Any) -> list[int]:
    try:
        found = [operator.index(key) for key in (keys if hasattr(keys, "__len__") else [keys])]
    except TypeError:
        raise cannot_run("`keys` are whole numbers.") from None
    for key in found:
        require_whole("key", key, 0, MOST_KEYS - 1)
    return list(dict.fromkeys(found))


def _chosen(
    saved: "SavedCheckpoint", source: DescriptorSource | None, wanted: str | int | None
) -> tuple[dict[int, Table | None], list[str]]:
    """The tables by id, each with its descriptor, and the tensors that are saved by name."""
    from psdesc._checkpoint.saved import require_known_format

    tables: dict[int, Table | None] = dict.fromkeys(saved.table_ids)
    described = [] if source is None else load_descriptors(source).tables
    if described and wanted is None:
        saved.check_ids(described)
    for table in described:
        by_name = table.kind == "dense" and saved.is_inference_model and table.id not in tables
        if table.kind not in ("barrier", "geo") and not by_name:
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
    hint = " Tables have names only with `--descriptors`." if source is None else ""
    raise cannot_run(f"The checkpoint has no table `{wanted}`.{hint}", saved.folder.at(), fix=fix)


def _export(
    saved: "SavedCheckpoint",
    tables: list["SavedRows"],
    target: "StoredPath",
    on_progress: OnProgress | None,
) -> dict[str, Any]:
    from psdesc._checkpoint.export import write_vectors
    from psdesc._checkpoint.workers import interleaved

    if len(tables) > 1:
        raise cannot_run("The checkpoint has several sparse tables.", fix="Choose one with `--table`.")
    if saved.holds(target):
        raise cannot_run("This file lies in the checkpoint.", target.at(), fix="Give a name beside it.")
    (table,) = tables
    if not table.form:
        raise cannot_run(
            f"The descriptors have no table {table.id}, so its weights are not known.", saved.folder.at()
        )
    written: dict[str, Any] = {
        "table": table.id,
        "file": target.shown,
        "rows": 0,
        "width": len(table.form.weights),
    }

    def shards() -> Iterator[Iterator["Vectors"]]:
        for shard in table.shards:
            if on_progress:
                on_progress("exporting", shard.number, shard.of)
            yield table.vectors(shard)

    def batches() -> Iterator["Vectors"]:
        for batch in interleaved(shards()):
            written["rows"] += len(batch.keys)
            yield batch

    write_vectors(target, batches(), written["width"])
    return written
