"""`migrate`: a checkpoint of one job, rewritten for another."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, get_args

from psdesc._checkpoint import Layout
from psdesc._core.arguments import OnProgress, as_names, require_choice, require_unset
from psdesc._core.errors import InputError, cannot_run, reporting_paths
from psdesc._core.files import StrPath
from psdesc._core.findings import Finding, Location, Report, has_error
from psdesc._core.wording import counted
from psdesc._job.inputs import DescriptorSource, load_descriptors, load_model
from psdesc._job.job import Job

_EXTRA = ("numpy", "pyarrow", "isal", "fsspec")


@contextlib.contextmanager
def needing_the_extra(command: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (missing := (error.name or "").partition(".")[0]) not in _EXTRA:
            raise
        raise cannot_run(f"`{command}` needs `{missing}`.", fix="Install `psdesc[checkpoints]`.") from None


@reporting_paths()
@needing_the_extra("migrate")
def migrate(
    checkpoint: StrPath | None,
    old: DescriptorSource | None,
    new: DescriptorSource,
    out: StrPath | None = None,
    *,
    old_program: object = None,
    program: object = None,
    rename: Mapping[str, str] | None = None,
    reset: str | Sequence[str] = (),
    features: Mapping[str, str] | None = None,
    same_order: bool = False,
    vectors: Mapping[str, StrPath] | None = None,
    layout: Layout | None = None,
    servers: int | None = None,
    dry_run: bool = False,
    scheduler: str | None = None,
    on_progress: OnProgress | None = None,
) -> Report:
    """Write to `out` a checkpoint on which the job `new` predicts what `old` did on `checkpoint`.

    `rename` maps old names of tables, parameters or slots to new ones, and `reset` names what may be lost.
    `features` says which old feature each column of a feed holds, as in `{"dense": "0,new,1-3"}`.
    `same_order` vouches that dense weights keep their positions where psdesc cannot show it.
    `vectors` fills embeddings from files; with it, `checkpoint` and `old` may be None. `layout` defaults
    to the checkpoint's. Paths may be fsspec URLs, and `scheduler` is the address of a Dask cluster.

    Returns the plan in `details["plan"]`, and the rows counted in `details["rows"]`. If the report has not
    `passed`, something was refused and nothing was written. Raises `InputError` for a damaged checkpoint,
    and `CannotRunError` if a file or a name is missing or `out` is in use; a rerun then resumes.
    """
    from psdesc._checkpoint.migration.matching.moves import Hints
    from psdesc._checkpoint.migration.migration import Migration
    from psdesc._checkpoint.migration.output import Output, sole_use_of
    from psdesc._checkpoint.migration.parameters import parameters_of
    from psdesc._checkpoint.migration.plan import SavedFiles, plan
    from psdesc._checkpoint.migration.steps import steps_of
    from psdesc._checkpoint.saved import SavedCheckpoint
    from psdesc._checkpoint.storage import StoredPath
    from psdesc._checkpoint.workers import workers

    if layout is not None:
        require_choice("layout", layout, get_args(Layout))
    files = {name: StoredPath.of("vectors", file) for name, file in _mapping("vectors", vectors).items()}
    if (checkpoint is None) != (old is None) or (checkpoint is None and not files):
        raise cannot_run("Give a checkpoint with the job that saved it, or vectors to start from.")
    if checkpoint is None:
        require_unset(
            "without a checkpoint",
            old_program=old_program,
            rename=rename or None,
            reset=as_names(reset),
            features=features or None,
            same_order=same_order or None,
        )
    if out is None and not dry_run:
        raise cannot_run("`out` is needed, except in a dry run.")
    target = None if out is None else StoredPath.of("out", out)
    saved = None if checkpoint is None else SavedCheckpoint(StoredPath.of("checkpoint", checkpoint))
    if saved and target and (saved.folder.holds(target) or target.holds(saved.folder)):
        message = "The output and the checkpoint lie in one another, and the checkpoint is never written to."
        raise cannot_run(message, target.at(), fix="Give a folder beside it.")
    old_parameters, parameters = parameters_of(*_jobs(old, new, old_program, program, servers))
    was_by_name = bool(saved and saved.is_inference_model)
    by_name = layout == "inference" if layout else was_by_name
    if by_name and not was_by_name and not parameters.network:
        raise cannot_run("The inference layout has a file for each parameter.", fix="Give the programs.")
    hints = Hints(
        renames=_mapping("rename", rename),
        resets=as_names(reset),
        features=_mapping("features", features),
        same_order=same_order,
        vectors=files,
    )
    saved_files = SavedFiles(saved_by_name=saved.tensor_names if saved else (), writes_by_name=by_name)
    planned = plan(old_parameters, parameters, hints, saved_files)
    details: dict[str, Any] = {"plan": steps_of(planned), "layout": get_args(Layout)[by_name]}

    def report(ending: str, *more: Finding) -> Report:
        counts = Counter(step["action"] for step in details["plan"])
        summary = f"Plan: {', '.join(f'{count:,} {action}' for action, count in counts.items())}. {ending}"
        findings = [*planned.findings, *(saved.findings if saved else ()), *more]
        return Report(findings=tuple(dict.fromkeys(findings)), details={**details, "summary": summary})

    if has_error(planned.findings):
        return report("Nothing was written.")
    migration = Migration(planned, parameters, saved, by_name=by_name)
    if dry_run or target is None:
        return report("This is a dry run: nothing was written.")
    with sole_use_of(target):
        output = Output(target, migration.fingerprint)
        if output.finished:
            output.finish()
            details["rows"], found = (
                output.finished["rows"],
                [Finding(**f) for f in output.finished["findings"]],
            )
        else:
            try:
                with workers(scheduler, on_progress) as pool:
                    output.begin()
                    details["rows"], found = migration.write(output, pool)
            except InputError:
                output.abandon()
                raise
            output.publish({**details, "findings": list(map(asdict, found))})
    rows = counted(sum(count["out"] for count in details["rows"].values()), "sparse row")
    ending = f"Wrote {target.shown}, with all {rows}."
    if by_name and not migration.keeps_the_program:
        ending += " It has no `__model__` for serving: the new job's first save writes one."
    return report(ending, *found)


def _mapping(name: str, given: object) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(
        isinstance(x, str | os.PathLike) for x in (*given, *given.values())
    ):
        raise cannot_run(f"`{name}` maps names to text, and this {type(given).__name__} does not.")
    return given


def _jobs(
    old: DescriptorSource | None,
    new: DescriptorSource,
    old_program: object,
    program: object,
    servers: int | None,
) -> tuple[Job | None, Job]:
    """The old job and the new one. Raises `CannotRunError` if a program is given for only one."""

    def job_of(source: DescriptorSource, given: object, count: int | None) -> Job:
        descriptors = load_descriptors(source, count)
        return Job(descriptors, load_model(source, descriptors, given, None, None))

    before, after = None if old is None else job_of(old, old_program, None), job_of(new, program, servers)
    jobs = [after] if before is None else [before, after]
    if not all(job.model for job in jobs) and (old_program is not None or program is not None):
        at = Location(next(job for job in jobs if not job.model).descriptors.documents[0].file)
        raise cannot_run("This job has no program, and the other has.", at, fix="Give both, or neither.")
    return before, after
