"""Saving a program, so that nothing needs Paddle or the model's code afterwards."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from psdesc._core.arguments import as_names, as_path
from psdesc._core.errors import InputError, PsdescError, cannot_run, reporting_paths
from psdesc._core.files import StrPath, read_text
from psdesc._core.findings import Finding, Location, Report, has_error
from psdesc._core.folders import one_writer, replace_files
from psdesc._core.limits import YAML_BYTES
from psdesc._model.fingerprint import (
    SOURCES_FILE,
    recorded_sources,
    source_of,
    sources_file,
    sources_in_call_stacks,
)
from psdesc._model.model import Model
from psdesc._model.paddlerec import build_paddlerec
from psdesc._model.reader import paddlerec_file, read_model
from psdesc._model.rules import SLOTS_NOT_SAVED
from psdesc._model.saved import (
    MAIN_FILE,
    PROGRAM_FILES,
    SLOTS_FILE,
    exported_files,
    is_exported,
    program_folders,
)


@reporting_paths()
def export(
    program: object,
    out: StrPath,
    *,
    strategy: object = None,
    loss: object = None,
    slots: Iterable[object] | None = None,
    paddle_python: StrPath | None = None,
    options: Mapping[str, object] | None = None,
) -> Report:
    """Save a program in the folder `out`, as main.pb, startup.pb and slots.txt: all of them, or none.

    `program` is a live Paddle `Program`, a (main, startup) pair, a list of pairs, a saved program, or a
    PaddleRec model folder. That is built from the config `strategy` (a path or a dict) in the interpreter
    `paddle_python`, which runs its code. `options` override keys of the config, as PaddleRec's `-o` does.
    `loss` and `slots` take names or Paddle variables; `slots` are the feeds in the data's order. A
    fingerprint of the sources goes into sources.json, by which `check` tells that the program is stale.

    Raises `InputError` if the program is damaged or its code fails, and `CannotRunError` without Paddle.
    """
    folder = as_path("out", out)
    # An earlier export into the model's own folder must not stand in for its code.
    source = isinstance(program, str | os.PathLike) and paddlerec_file(program, unless_saved=False)
    if not source and (strategy is not None or paddle_python is not None or options):
        raise cannot_run("`strategy`, `options` and `paddle_python` are for a PaddleRec model folder.")
    built = build_paddlerec(source, strategy, paddle_python, options=options) if source else None
    model = read_model(built.model if built else program, losses=as_names(loss), slots=as_names(slots))
    if has_error(model.findings):
        raise InputError(*model.findings)
    if built:
        sources = list(map(source_of, built.sources))
        sources += [source_of(built.config, built.keys)] if built.config else []
    elif isinstance(program, str | os.PathLike):
        sources = recorded_sources(Path(program))
    else:
        sources = sources_in_call_stacks(model)
    files, findings = exported_files(model, folder) | sources_file(sources, folder), model.findings
    with one_writer([folder]):
        earlier = [each for each in program_folders(folder) if is_exported(each / MAIN_FILE)]
        owned = [(each / name).relative_to(folder).as_posix() for each in earlier for name in PROGRAM_FILES]
        owned += [SOURCES_FILE] if earlier else []
        if model.slots or not _lists_the_feeds(folder / SLOTS_FILE, model):
            owned += [SLOTS_FILE] if earlier else []
            findings += () if model.slots else (_slots_not_saved(folder),)
        replace_files(folder, files, owned=owned)
        for emptied in set(earlier) - {folder}:
            with contextlib.suppress(OSError):
                emptied.rmdir()
    summary = f"Wrote {', '.join(files)} to {folder}."
    return Report(
        findings=findings, details={"summary": summary, "written": [str(folder / n) for n in files]}
    )


def _slots_not_saved(folder: Path) -> Finding:
    message = "The order of the feeds is not known, so it was not saved."
    fix = "Give `slots`: the feeds, in the order of the dataset's `use_var`."
    return SLOTS_NOT_SAVED.finding(message, Location(str(folder)), fix=fix)


def _lists_the_feeds(file: Path, model: Model) -> bool:
    """Such a file may be the user's own work, and still holds."""
    feeds = {var.name for program in model.programs for var in program.feeds}
    try:
        return set(read_text(file, limit=YAML_BYTES).split()) == feeds
    except PsdescError:
        return False
