"""`migrate`: a checkpoint of one job, rewritten for another."""

import contextlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, get_args

from psdesc._checkpoint import Layout
from psdesc._checkpoint.damage import once_copied
from psdesc._checkpoint.folder import DOWNLOAD_IT, table_folder
from psdesc._checkpoint.rules import CHECKPOINT_INFERENCE, CHECKPOINT_RECORD
from psdesc._core.arguments import OnProgress, as_names, require_choice, require_unset
from psdesc._core.errors import InputError, cannot_run, reporting_paths
from psdesc._core.files import StrPath
from psdesc._core.findings import Finding, Location, Report, has_error
from psdesc._core.folders import unwinding_on_sigterm
from psdesc._core.wording import counted
from psdesc._job.baseline import baseline_files
from psdesc._job.inputs import DataOptions, DescriptorSource, at_origin, load_model
from psdesc._job.job import Job

if TYPE_CHECKING:
    from psdesc._checkpoint.saved import SavedCheckpoint


@reporting_paths()
@unwinding_on_sigterm()
def migrate(
    checkpoint: StrPath | None,
    old: DescriptorSource | None = None,
    new: DescriptorSource | None = None,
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
    validate: bool = True,
    data: StrPath | None = None,
    parse_ins_id: bool = False,
    parse_content: bool = False,
    reader: str | None = None,
    dry_run: bool = False,
    scheduler: str | None = None,
    on_progress: OnProgress | None = None,
) -> Report:
    """Write to `out` a checkpoint on which the job `new` predicts what `old` did on `checkpoint`.

    `old` defaults to the checkpoint's record, and each program to the model that its job holds. Of the root
    of an online trainer's saves, the last checkpoint is taken, and `out` becomes a root to resume from.

    `rename` maps old names of tables, parameters or slots to new ones, and `reset` names what may be lost.
    `features` says which old feature each column of a feed holds, as in `{"dense": "0,new,1-3"}`.
    `same_order` vouches that dense weights keep their positions where psdesc cannot show it.
    `vectors` fills embeddings from files; with it, `checkpoint` and `old` may be None. `layout` defaults
    to the checkpoint's. With `validate`, a `new` job with errors that `old` lacks is refused. Paths may be
    Hadoop paths or URLs, and `scheduler` is the address of a Dask cluster.

    Before `out` appears, both jobs are run and their predictions compared: on made-up examples, or on
    `data`, which has the slots of `new` and is read as `evaluate` reads it.

    Returns the plan in `details["plan"]`, the rows counted in `details["rows"]`, and that comparison in
    `details["verification"]`. If the report has not `passed`, something was refused and nothing was written.
    Raises `InputError` for a damaged checkpoint or an `old` job that its record contradicts, and
    `CannotRunError` if a file or a name is missing or `out` is in use; a rerun then resumes.
    """
    from psdesc._checkpoint.migration import refusals
    from psdesc._checkpoint.migration.matching.moves import Hints
    from psdesc._checkpoint.migration.migration import Migration
    from psdesc._checkpoint.migration.output import Output
    from psdesc._checkpoint.migration.parameters import parameters_of
    from psdesc._checkpoint.migration.plan import SavedFiles, plan
    from psdesc._checkpoint.migration.steps import steps_of
    from psdesc._checkpoint.online import NewRoot
    from psdesc._checkpoint.opening import open_checkpoint
    from psdesc._checkpoint.save_kinds import mode_of, save_kind
    from psdesc._checkpoint.storage import StoredPath
    from psdesc._checkpoint.workers import workers
    from psdesc._run.evaluation.verification import Verifier

    if layout is not None:
        require_choice("layout", layout, get_args(Layout))
    files = {name: StoredPath.of("vectors", file) for name, file in _mapping("vectors", vectors).items()}
    if new is None:
        raise cannot_run("`new` is needed: the job that is to load the checkpoint.")
    if checkpoint is None and (old is not None or not files):
        raise cannot_run("Give a checkpoint, or else no old job and vectors to start from.")
    if checkpoint is None:
        require_unset(
            "without a checkpoint",
            old_program=old_program,
            rename=rename or None,
            reset=as_names(reset),
            features=features or None,
            same_order=same_order or None,
        )
    options = DataOptions(data, parse_ins_id, parse_content, reader).check()
    if dry_run:
        require_unset("in a dry run", data=data)
    if out is None and not dry_run:
        raise cannot_run("`out` is needed, except in a dry run.")
    target = None if out is None else StoredPath.of("out", out)
    saved = None if checkpoint is None else open_checkpoint("checkpoint", checkpoint)
    if target:
        refusals.require_apart(target, saved, files.values())
    root = NewRoot(target, saved.listed_as) if target and saved and saved.listed_as else None
    target = root.checkpoint if root else target
    old_job, new_job = _jobs(saved, old, new, old_program, program, servers)
    if saved and old_job and (old is not None or old_program is not None):
        _require_recorded_job(saved, old_job)
    refusals.require_known_formats(old_job, new_job)
    old_parameters, parameters = parameters_of(old_job, new_job, as_names(reset))
    refused = [*(_new_errors(old_job, new_job, new) if validate else ()), *refusals.of_shards(new_job)]
    if has_error(refused):
        return Report(
            findings=tuple(refused), details={"summary": "The new job has errors. Nothing was written."}
        )
    old_tables = old_job.tables if old_job else []
    unnamed = set(map(table_folder, saved.unused(old_tables))) if saved else set()
    was_by_name = bool(saved and saved.is_inference_model)
    by_name = layout == "inference" if layout else was_by_name
    if by_name and not was_by_name and not parameters.network:
        raise cannot_run("The inference layout has a file for each parameter.", fix="Give the programs.")
    hints = Hints(
        renames=_mapping("rename", rename),
        resets=[name for name in as_names(reset) if name not in unnamed],
        features=_mapping("features", features),
        same_order=same_order,
        vectors=files,
    )
    saved_files = SavedFiles(saved_by_name=saved.tensor_names if saved else (), writes_by_name=by_name)
    planned = plan(old_parameters, parameters, hints, saved_files)
    sparse = {table.id: table for table in old_tables if table.kind == "sparse"}
    read = {move.old.table.id for move in planned.moves.values() if move.old and move.old.table}
    kind = save_kind(saved, {i: sparse[i] for i in sparse if i in read}) if saved else "checkpoint"
    if saved:
        refused += refusals.of_source(saved, old_tables, as_names(reset), kind, by_name=by_name)
    layout = "inference" if by_name else "persistables"
    details: dict[str, Any] = {"plan": steps_of(planned), "layout": layout, "kind": kind}

    def report(ending: str, *more: Finding) -> Report:
        counts = Counter(step["action"] for step in details["plan"])
        summary = f"Plan: {', '.join(f'{count:,} {action}' for action, count in counts.items())}. {ending}"
        findings = [*refused, *planned.findings, *once_copied([*(saved.findings if saved else ()), *more])]
        return Report(findings=tuple(dict.fromkeys(findings)), details={**details, "summary": summary})

    if has_error([*refused, *planned.findings]):
        return report("Nothing was written.")
    migration = Migration(planned, parameters, saved, by_name=by_name, kind=kind)
    if dry_run or target is None:
        return report("This is a dry run: nothing was written, and sparse rows were not checked.")
    job = baseline_files(new_job.descriptors, new_job.model)
    output = Output(target, migration.fingerprint(job), shared=scheduler is not None)
    verifier = Verifier(
        old=old_job,
        new=new_job,
        source=saved.folder if saved else None,
        renames=hints.renames,
        resets=hints.resets,
        features=hints.features,
        vectors=files,
        on_progress=on_progress,
    )
    with (
        verifier.reading(options) as examples,
        root.filling() if root else contextlib.nullcontext(),
        output.held() as earlier,
        workers(scheduler, on_progress) as pool,
    ):
        if earlier:
            output.finish(earlier, read=True)
            details["rows"] = earlier.migration["rows"]
            found = [Finding(**each) for each in earlier.migration["findings"]]
        else:
            output.begin()
            details["rows"], found = migration.write(output, pool)
            output.check_work()
        details["verification"], wrong = verifier.verify(target if earlier else output.staged, examples, pool)
        verified = details["verification"]["summary"]
        if wrong and not earlier:
            output.remove_work()
            return report(f"Nothing was written. {verified}", *found, *wrong)
        if not earlier:
            result = {key: details["verification"][key] for key in ("verified", "summary")}
            recorded = list(map(asdict, once_copied(found)))
            output.publish(
                job, mode_of(kind, saved), {**details, "verification": result, "findings": recorded}
            )
        if root and not wrong:
            root.publish()
    rows = counted(sum(count["out"] for count in details["rows"].values()), "sparse row")
    ending = f"Wrote {target.shown}, with all {rows}."
    if earlier:
        ending = f"An earlier run had written {target.shown}, with all {rows}, and no byte has changed."
    if root:
        ending += f" The online trainer resumes from it with `runner.model_save_path: {root.folder.shown}`."
    if kind in ("base", "delta"):
        ending += f" It is a {kind}, as its source was."
    if by_name and not migration.keeps_the_program:
        ending += " It has no `__model__` for serving: the new job's first save writes one."
    if by_name and not target.is_local:
        message = "Paddle does not read the dense weights of the inference layout from remote storage."
        found.append(CHECKPOINT_INFERENCE.finding(message, target.at(), fix=DOWNLOAD_IT))
    return report(f"{ending} {verified}", *found, *wrong)


def _require_recorded_job(saved: "SavedCheckpoint", old: Job) -> None:
    """Under another job than saved them, weights of the right sizes would be moved to the wrong places."""
    from psdesc._check.comparison.compare import compare
    from psdesc._checkpoint.opening import recorded_descriptors

    if not saved.record:
        return
    recorded = recorded_descriptors(saved, "`--from`")
    # The files show how many servers saved them, so the old job's count does not matter.
    given = old.descriptors.on_cluster(recorded.cluster.servers, None, None)
    changes = compare(recorded, given, "checkpoint", passwords=False, models=(None, old.model))
    if change := next((each for each in changes if each.severity == "error"), None):
        message = f"The old job is not the one in the checkpoint's record. Since that one: {change.message}"
        fix = "Leave out `--from` and `--old-program`. If the record is wrong, delete it."
        at = Location(change.file, change.line, change.field)
        raise InputError(CHECKPOINT_RECORD.finding(message, at, fix=fix, severity="error"))


def _new_errors(old: Job | None, new: Job, source: DescriptorSource) -> list[Finding]:
    """One that the old job has too is a warning: that job has trained and saved on the user's Paddle."""
    from psdesc._check.validation.checks import check_descriptors

    def errors(job: Job) -> list[Finding]:
        return [each for each in check_descriptors(job.descriptors, job.model) if each.severity == "error"]

    found = [at_origin(each, source) for each in errors(new)]
    tolerated = {(each.rule, each.table) for each in errors(old)} if old and found else set()
    return [
        replace(each, severity="warning") if (each.rule, each.table) in tolerated else each for each in found
    ]


def _mapping(name: str, given: object) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(
        isinstance(x, str | os.PathLike) for x in (*given, *given.values())
    ):
        raise cannot_run(f"`{name}` maps names to text, and this {type(given).__name__} does not.")
    return given


def _jobs(
    saved: "SavedCheckpoint | None",
    old: DescriptorSource | None,
    new: DescriptorSource,
    old_program: object,
    program: object,
    servers: int | None,
) -> tuple[Job | None, Job]:
    """The old job and the new one. Raises `CannotRunError` if a program is given for only one."""
    from psdesc._checkpoint.opening import descriptors_of, given_descriptors

    before = None
    if saved:
        descriptors = descriptors_of(saved, old, "--from")
        model = load_model(old or saved.folder.shown, descriptors, old_program, None, None, must_run=False)
        before = Job(descriptors, model)
    descriptors = given_descriptors(new, servers)
    after = Job(descriptors, load_model(new, descriptors, program, None, None, must_run=False))
    jobs = [after] if before is None else [before, after]
    if not all(job.model for job in jobs) and (old_program is not None or program is not None):
        at = Location(next(job for job in jobs if not job.model).descriptors.documents[0].file)
        raise cannot_run("This job has no program, and the other has.", at, fix="Give both, or neither.")
    return before, after
