"""`record`: a record for a checkpoint that was saved without one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from psdesc._checkpoint.rules import CHECKPOINT_RECORD, CHECKPOINT_UNUSED
from psdesc._core.arguments import require_whole
from psdesc._core.errors import CannotRunError, cannot_run, reporting_paths
from psdesc._core.files import StrPath
from psdesc._core.findings import Finding, Report, has_error
from psdesc._job.baseline import baseline_files
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.inputs import DescriptorSource, load_model
from psdesc._job.job import Job
from psdesc._model.model import Model

if TYPE_CHECKING:
    from psdesc._checkpoint.saved import SavedCheckpoint


@reporting_paths()
def record(
    checkpoint: StrPath,
    descriptors: DescriptorSource,
    *,
    program: object = None,
    loss: str | Sequence[str] | None = None,
    slots: Sequence[str] | None = None,
    save_mode: int | None = None,
) -> Report:
    """Add to `checkpoint` a record of the job that saved it, so that other calls need nothing else.

    `descriptors` and `program` are that job's, and `save_mode` is Paddle's. The files are first checked
    against them, as `validate` checks a checkpoint; if the report has not `passed`, nothing was written.

    Raises `CannotRunError` if the checkpoint has a true record of another job, or cannot be written to.
    """
    from psdesc._checkpoint.folder import RECORD_FILE
    from psdesc._checkpoint.loading import check_checkpoint
    from psdesc._checkpoint.opening import given_descriptors, open_checkpoint
    from psdesc._checkpoint.record import is_of_a_later_release, record_save
    from psdesc._checkpoint.save_kinds import KIND_OF_MODE

    if save_mode is not None:
        require_whole("save_mode", save_mode, 0, len(KIND_OF_MODE) - 1)
    saved, given = open_checkpoint("checkpoint", checkpoint), given_descriptors(descriptors)
    model = load_model(descriptors, given, program, loss, slots, must_run=False)
    job, file = baseline_files(given, model), saved.folder / RECORD_FILE
    if saved.record and saved.record.job == job and save_mode in (None, saved.record.save_mode):
        return Report(details={"summary": f"{saved.folder.shown} has this record already."})
    if saved.record:
        message = "This save has a record already, and it says something else. Nothing was changed."
        raise cannot_run(message, file.at(), fix="If it is wrong, delete it first.")
    if RECORD_FILE in saved.names and is_of_a_later_release(file):
        raise cannot_run(
            "A later release wrote this record. Nothing was changed.", file.at(), fix="Upgrade psdesc."
        )
    findings = [
        # A job saves no table that it does not have.
        replace(each, severity="error") if each.rule == CHECKPOINT_UNUSED.id else each
        for each in check_checkpoint(saved.folder, given, any_loader=True)
        if each.rule != CHECKPOINT_RECORD.id
    ]
    if model:
        findings += _other_model(given, model)
    if save_mode is not None and not has_error(findings):
        findings += _other_mode(saved, given, save_mode)
    if has_error(findings):
        return Report(findings=tuple(findings), details={"summary": "No record was written."})
    record_save(
        saved.folder, job, save_mode=saved.save_mode if save_mode is None else save_mode, written_by="record"
    )
    summary = f"Wrote {file.shown}."
    if not model:
        summary += " It holds no model, so `evaluate` still needs `--program`."
    return Report(findings=tuple(findings), details={"summary": summary})


def _other_model(descriptors: Descriptors, model: Model) -> Sequence[Finding]:
    """Errors if the model's tables are not those of the descriptors."""
    from psdesc._checkpoint.migration.parameters import parameters_of

    try:
        parameters_of(None, Job(descriptors, model))
    except CannotRunError as error:
        return error.findings
    return ()


def _other_mode(saved: "SavedCheckpoint", descriptors: Descriptors, mode: int) -> Iterator[Finding]:
    """A base or a delta that passed for a checkpoint would lose rows without a word."""
    from psdesc._checkpoint.save_kinds import KIND_OF_MODE, save_kind

    sparse = {table.id: table for table in descriptors.tables if table.kind == "sparse"}
    shown = save_kind(saved, {i: table if table.row_layout else None for i, table in sparse.items()})
    # The rows of a save of mode 4 or 5 can look like those of any other.
    if sparse and mode < 4 and shown not in ("unknown", KIND_OF_MODE[mode]):
        message = f"Save mode {mode} writes a {KIND_OF_MODE[mode]}, and these files are those of a {shown}."
        fix = "Leave out `--save-mode`, or give the mode of the script's call."
        yield CHECKPOINT_RECORD.finding(message, saved.folder.at(), fix=fix, severity="error")
