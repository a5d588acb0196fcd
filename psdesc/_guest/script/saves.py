"""Keeping a copy of each kind of save, with what the servers held as it was written."""

from __future__ import annotations

import contextlib
import inspect
import math
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from psdesc._guest import live
from psdesc._guest.plan import SNAPSHOT
from psdesc._guest.script.journal import here, kept_surroundings, record, settings
from psdesc._guest.script.learning import TRAINED_ROWS, dense_names
from psdesc._guest.script.remote import stand_in
from psdesc._guest.tables import DenseTableClient, SparseTableClient

if TYPE_CHECKING:
    from psdesc._guest.tables import Array

CALLS = {
    "_save_distributed_persistables": "save_persistables",
    "_ps_inference_save_inference_model": "save_inference_model",
    "_save_one_table": "save_one_table",
}
"""The runtime's methods in which trainer 0 saves tables, each with the call of `fleet` that leads there."""
_MOST_FILES, _MOST_BYTES = 2500, 256 * 2**20
"""Of one save. The tables that do not fit are not loaded back."""
_PATCH_MODE = 5
"""It is written in the background, and only ever loaded over another save."""
_INFERENCE_FOLDER = "dnn_plugin"
_LATEST: dict[tuple[Any, ...], Path] = {}


def watching(original: Any, runtime: Any, *given: Any, **named: Any) -> Any:
    bound = inspect.signature(original).bind(runtime, *given, **named)
    bound.apply_defaults()
    arguments = bound.arguments
    path, mode = arguments.get("dirname", arguments.get("path")), arguments["mode"]
    is_valid = isinstance(path, str) and isinstance(mode, int) and runtime._send_ctx is not None
    if not is_valid or mode == _PATCH_MODE or settings().role != "trainer 0" or settings().listing_s:
        return original(runtime, *given, **named)
    layout = _dense_layout(runtime)
    before = _held(runtime, layout)
    result = original(runtime, *given, **named)
    # What a push has changed meanwhile may have been saved either way.
    held = {name: np.where(x == before[name], x, np.nan) for name, x in _held(runtime, layout).items()}
    kind = (CALLS[original.__name__], mode, arguments.get("table_id"))
    with contextlib.suppress(OSError):  # the check of its files tells of a save that wrote nothing
        _keep(runtime, kind, str(path), held, layout)
    return result


def _dense_layout(runtime: Any) -> dict[int, dict[str, int]]:
    """For each dense table, the sizes of its variables."""
    return {
        table_id: {name: math.prod(main.global_block().var(name).shape) for name in names}
        for main, _ in live.fleet_programs(runtime)
        for table_id, names in dense_names(runtime, main).items()
    }


def _held(runtime: Any, layout: dict[int, dict[str, int]]) -> dict[str, Array]:
    client = runtime._worker
    held = {
        f"dense-{i}": DenseTableClient(client, i, sum(sizes.values())).read() for i, sizes in layout.items()
    }
    for table_id, rows in TRAINED_ROWS.items():
        held[f"rows-{table_id}"] = SparseTableClient(client, table_id, rows.width).read(rows.ids)
    return held


def _keep(runtime: Any, kind: tuple[Any, ...], path: str, held: dict[str, Array], layout: Any) -> None:
    """The script may change or delete its own. The copy keeps its name, which Paddle gives to a shell."""
    call, mode, only_table = kind
    folder = Path(tempfile.mkdtemp(prefix="save-", dir=settings().folder))
    name = Path("copy", *(part for part in Path(path).parts if part not in ("/", "..")))
    saved = Path(stand_in(path)[0])
    sources = {int(each.name): each for each in saved.iterdir() if each.name.isdecimal() and each.is_dir()}
    # The folder may hold tables of an earlier save of another kind.
    is_inference = call == "save_inference_model"
    written = [i for i in sources if only_table in (None, i) and not (is_inference and i in layout)]
    tables = _fitting({table_id: sources[table_id] for table_id in written})
    for table_id in tables:
        shutil.copytree(sources[table_id], folder / name / sources[table_id].name)
    if is_inference:
        shutil.copytree(runtime._get_inference_model_path(path), folder / name / _INFERENCE_FOLDER)
    ids: dict[str, Any] = {f"ids-{table_id}": rows.ids for table_id, rows in TRAINED_ROWS.items()}
    np.savez(folder / SNAPSHOT, **{**ids, **held})
    if kind in _LATEST:
        shutil.rmtree(_LATEST[kind])
    _LATEST[kind] = folder
    record(
        "kept_save",
        call=call,
        mode=mode,
        table=only_table,
        shown=path,
        at=here(),
        kept_in=folder.name,
        name=str(name),
        tables=tables,
        left_out=sorted(set(written) - set(tables)),
        variables=layout if is_inference else {},
        first_weight={table_id: rows.first_weight for table_id, rows in TRAINED_ROWS.items()},
        surroundings=kept_surroundings(),
    )


def _fitting(folders: dict[int, Path]) -> list[int]:
    """The ids of the tables to keep, the smallest first."""
    sizes = {i: [file.stat().st_size for file in folder.iterdir()] for i, folder in folders.items()}
    fitting, files, size = [], 0, 0
    for table_id in sorted(sizes, key=lambda each: sum(sizes[each])):
        files, size = files + len(sizes[table_id]), size + sum(sizes[table_id])
        if settings().all_data or (files <= _MOST_FILES and size <= _MOST_BYTES):
            fitting.append(table_id)
    return fitting
