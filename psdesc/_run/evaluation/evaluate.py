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
from psdesc._job.inputs import DataOptions, DescriptorSource, load_descriptors, load_model
from psdesc._job.job import Job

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

    `descriptors` and `program` are of the job that saved it. `data` is MultiSlot text, or what the shell
    command `reader` turns into that. `out` is a new `.txt` or `.parquet` file for each example's predictions.
    `against` is a checkpoint to compare with, by default of the same job, and an AUC that is more than
    `max_auc_drop` below its own is an error. Paths may be Hadoop paths or URLs, and `scheduler` is the
    address of a Dask cluster that reads the parts.

    Raises `InputError` for a checkpoint that is damaged or lacks what the model needs, and for a wrong line
    of data. Raises `CannotRunError` if a file, PyTorch or one of the model's ops is missing.
    """
    from psdesc._checkpoint.saved import SavedCheckpoint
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
    saved = SavedCheckpoint(StoredPath.of("checkpoint", checkpoint))
    if descriptors is None:
        message = "A checkpoint does not say what its numbers mean: that takes the job that saved it."
        raise cannot_run(message, saved.folder.at(), fix="Give `--descriptors` and `--program`.")
    job = _job(descriptors, program, loss, slots, "--program")
    weights = [SavedWeights(job, saved)]
    if against is not None:
        if against_descriptors is not None or against_program is not None:
            job = _job(
                against_descriptors or descriptors, against_program, None, None, "--against-program", job
            )
        weights.append(SavedWeights(job, SavedCheckpoint(StoredPath.of("against", against))))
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


def _job(
    source: DescriptorSource,
    program: object,
    loss: str | Sequence[str] | None,
    slots: Sequence[str] | None,
    option: str,
    like: Job | None = None,
) -> Job:
    """Without a program of its own, it has that of the job `like`."""
    descriptors = load_descriptors(source)
    model = load_model(source, descriptors, program, loss, slots) or (like and like.model)
    if not model:
        at = Location(descriptors.documents[0].file)
        raise cannot_run("Descriptors do not hold the network.", at, fix=f"Give `{option}`.")
    return Job(descriptors, model)
