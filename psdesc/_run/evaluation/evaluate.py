"""`evaluate`: what a saved model predicts on the user's data."""

import importlib
import math
from collections.abc import Sequence
from typing import get_args

from psdesc._core.arguments import Device, OnProgress, require_choice, require_unset, require_whole
from psdesc._core.errors import cannot_run, reporting_paths
from psdesc._core.extras import install_command
from psdesc._core.files import StrPath
from psdesc._core.findings import Location, Report
from psdesc._core.folders import unwinding_on_sigterm
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.inputs import DataOptions, DescriptorSource, load_model
from psdesc._job.job import Job
from psdesc._model.model import Model
from psdesc._model.stored import stored

_MOST_EXAMPLES_IN_A_BATCH = 1_000_000


@reporting_paths()
@unwinding_on_sigterm()
def evaluate(
    checkpoint: StrPath,
    data: StrPath,
    descriptors: DescriptorSource | None = None,
    *,
    program: object = None,
    loss: str | Sequence[str] | None = None,
    slots: Sequence[str] | None = None,
    out: StrPath | None = None,
    against: StrPath | None = None,
    against_descriptors: DescriptorSource | None = None,
    against_program: object = None,
    max_auc_drop: float | None = None,
    parse_ins_id: bool = False,
    parse_content: bool = False,
    reader: str | None = None,
    batch_size: int | None = None,
    device: Device = "auto",
    scheduler: str | None = None,
    on_progress: OnProgress | None = None,
) -> Report:
    """Run the model in `checkpoint` on all of `data`, and give its figures in `details["evaluation"]`.

    `descriptors` and `program` are of the job that saved it, and default to its record. The root of an online
    trainer's saves stands for its last checkpoint. `data` is MultiSlot text, or what the shell
    command `reader` turns into that. `out` is a new `.txt` or `.parquet` file for each example's predictions.
    `against` is a checkpoint to compare with, by default of its recorded job or else of the same one, and an
    AUC that is more than `max_auc_drop` below its own is an error. Paths may be Hadoop paths or URLs, and
    `scheduler` is the address of a Dask cluster that reads the parts.

    Raises `InputError` for a checkpoint that is damaged or lacks what the model needs, and for a wrong line
    of data. Raises `CannotRunError` if a file, PyTorch or one of the model's ops is missing.
    """
    from psdesc._checkpoint.opening import descriptors_of, open_checkpoint
    from psdesc._checkpoint.storage import StoredPath
    from psdesc._run.evaluation.output import check_output
    from psdesc._run.evaluation.weights import SavedWeights

    require_choice("device", device, get_args(Device))
    if batch_size is not None:
        require_whole("batch_size", batch_size, 1, _MOST_EXAMPLES_IN_A_BATCH)
    if against is None:
        others = {"against_descriptors": against_descriptors, "against_program": against_program}
        require_unset("without `against`", max_auc_drop=max_auc_drop, **others)
    if max_auc_drop is not None and not (
        isinstance(max_auc_drop, int | float) and math.isfinite(max_auc_drop)
    ):
        raise cannot_run(f"`max_auc_drop` must be a number, not {max_auc_drop!r}.")
    saved = open_checkpoint("checkpoint", checkpoint)
    own = descriptors_of(saved, descriptors, "--descriptors")
    job = _job(own, load_model(descriptors or checkpoint, own, program, loss, slots), "--program")
    weights = [SavedWeights(job, saved)]
    if against is not None:
        other = open_checkpoint("against", against)
        if against_descriptors is not None or other.record or (other.record_fault and descriptors is None):
            own = descriptors_of(other, against_descriptors, "--against-descriptors")
        if own is not job.descriptors or against_program is not None:
            source = against_descriptors or against
            job = _job(own, _model_against(job, source, own, against_program), "--against-program")
        weights.append(SavedWeights(job, other))
    target = None if out is None else StoredPath.of("out", out)
    if target:
        check_output(target)
        if any(each.saved.holds(target) for each in weights):
            raise cannot_run("This file lies in the checkpoint.", target.at(), fix="Give a name beside it.")
    if why := without_torch():
        raise cannot_run(f"The model cannot be run: {why}.", fix=f"Run {install_command('smoke')}.")
    from psdesc._run.evaluation.verdict import evaluation_of

    return evaluation_of(
        weights,
        DataOptions(data, parse_ins_id, parse_content, reader),
        out=target,
        max_auc_drop=max_auc_drop,
        batch_size=batch_size,
        device=device,
        scheduler=scheduler,
        on_progress=on_progress,
    )


def without_torch() -> str | None:
    """Why PyTorch cannot be used, if it cannot."""
    try:
        importlib.import_module("torch")
    except (ImportError, OSError) as error:
        return f"PyTorch cannot be imported ({error})"
    return None


def _job(descriptors: Descriptors, model: Model | None, option: str) -> Job:
    if model:
        return Job(descriptors, model)
    at = Location(descriptors.documents[0].file)
    if descriptors.stored_model:
        message = "A PyTorch model is stored only in outline, and runs from its source."
        raise cannot_run(message, at, fix=f"Give `{option} model.py:build`.")
    raise cannot_run("These descriptors do not hold the network.", at, fix=f"Give `{option}`.")


def _model_against(
    first: Job, source: DescriptorSource, descriptors: Descriptors, program: object
) -> Model | None:
    """Its own; or else that of the `first` job, unless it is known to be another."""
    if own := load_model(source, descriptors, program, None, None):
        return own
    assert first.model
    outline = descriptors.stored_model
    return first.model if not outline or outline.text == stored(first.model).text else None
