"""`smoke`: train briefly from the descriptors, and judge what happened."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from psdesc._check.validation.data import SAMPLED_LINES
from psdesc._checkpoint.folder import SIDE_FILE
from psdesc._checkpoint.hadoop import is_url
from psdesc._checkpoint.rules import CHECKPOINT_ROWS, CHECKPOINT_SAMPLED, CHECKPOINT_UNCHECKED
from psdesc._core.arguments import (
    DEFAULT_BATCH_SIZE,
    Device,
    Engine,
    OnProgress,
    require_choice,
    require_whole,
    timeout_of,
)
from psdesc._core.errors import cannot_run, reporting_paths
from psdesc._core.files import StrPath
from psdesc._core.findings import Finding, Location, Report, has_error
from psdesc._core.folders import FolderUpdate, commit
from psdesc._job.baseline import baseline_files
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.inputs import DataOptions, DescriptorSource, at_origin, load_descriptors, load_model
from psdesc._run.data.batches import file_data
from psdesc._run.data.synthetic import synthetic_data
from psdesc._run.engines import run_and_judge
from psdesc._run.job import BATCH_SIZE, STEPS, SmokeJob, check_memory, cluster_of
from psdesc._run.paddle_engine.refusals import check_file_names
from psdesc._run.stand_in import stand_in_model
from psdesc._run.torch_engine.run import one_launcher as one_launcher
from psdesc._run.torch_engine.run import start_launcher


@reporting_paths()
def smoke(
    source: DescriptorSource,
    *,
    program: object = None,
    loss: str | Sequence[str] | None = None,
    slots: Sequence[str] | None = None,
    servers: int | None = None,
    trainers: int | None = None,
    heter_trainers: int | None = None,
    engine: Engine = "torch",
    device: Device = "auto",
    validate: bool = True,
    data: StrPath | None = None,
    seed: int = 0,
    steps: int | None = None,
    batch_size: int | None = None,
    timeout: float | None = None,
    save: StrPath | None = None,
    load: StrPath | None = None,
    paddle_python: StrPath | None = None,
    allow_open_ports: bool = False,
    on_progress: OnProgress | None = None,
    parse_ins_id: bool = False,
    parse_content: bool = False,
    reader: str | None = None,
    run_reader: bool = False,
) -> Report:
    """Start servers and trainers from the descriptors in `source`, train briefly, and judge the run.

    `source` is a folder, the files of one job, or what `generate` returned. Without a `program`, a stand-in
    model is trained. With `validate`, nothing is run if the descriptors or the checkpoint have an error.
    `data` is MultiSlot text, read as `validate` reads it; without it the samples are synthetic. The
    `batch_size` is by default the job's `train_batch_size`. `timeout` is in seconds. `save` gets a checkpoint
    of a run that passes, and `load` names one to start from. `on_progress` is called with a phase, the steps
    done and the steps planned.

    A failed run is a finding: see `passed`, and the checks and the loss curve in `details["smoke"]`. Raises
    `InputError` for a file that is wrong, and `CannotRunError` for a missing file, engine or device.
    """
    require_choice("engine", engine, get_args(Engine))
    if engine == "torch" and allow_open_ports:
        raise cannot_run("`--allow-open-ports` is for `--engine paddle`.")
    for folder in (str(each) for each in (save, load) if each is not None):
        if is_url(folder):
            message = "A smoke run loads and saves only local folders."
            raise cannot_run(
                message, Location(folder), fix="Copy the checkpoint with your storage's own client."
            )
    with one_launcher(), contextlib.ExitStack() as stack:
        if engine == "torch":
            start_launcher()
        job = prepare_job(
            source,
            program=program,
            loss=loss,
            slots=slots,
            servers=servers,
            trainers=trainers,
            heter_trainers=heter_trainers,
            device=device,
            data=DataOptions(data, parse_ins_id, parse_content, reader, run_reader).check(),
            seed=seed,
            steps=steps,
            batch_size=batch_size,
            timeout=timeout,
            load=load,
            paddle_python=paddle_python,
        )
        if engine == "paddle" and job.load:
            check_file_names(job.load)
        findings = [*job.model.findings, *(_validation(job, source, engine) if validate else ())]
        if has_error(findings):
            summary = "No smoke run, because of the errors; `--no-validate` runs it anyway."
            return Report(findings=tuple(dict.fromkeys(findings)), details={"summary": summary})
        update = None if save is None else stack.enter_context(_update_of(Path(save)))
        job = replace(job, save=update.staging if update else None, allow_open_ports=allow_open_ports)
        report = run_and_judge(job, engine, on_progress)
        if update and report.passed and any(update.staging.iterdir()):
            _record(update.staging, job)
            commit(update)
            report = replace(report, details={**report.details, "summary": f"Saved a checkpoint in {save}."})
        elif save is not None and not report.passed:
            report = replace(report, details={**report.details, "summary": "No checkpoint was saved."})
    findings += [at_origin(finding, source) for finding in report.findings]
    return replace(report, findings=tuple(dict.fromkeys(findings)))


def prepare_job(
    source: DescriptorSource,
    *,
    program: object = None,
    loss: str | Sequence[str] | None = None,
    slots: Sequence[str] | None = None,
    servers: int | None = None,
    trainers: int | None = None,
    heter_trainers: int | None = None,
    device: Device = "auto",
    data: DataOptions | None = None,
    seed: int = 0,
    steps: int | None = None,
    batch_size: int | None = None,
    timeout: float | None = None,
    load: StrPath | None = None,
    paddle_python: StrPath | None = None,
) -> SmokeJob:
    require_choice("device", device, get_args(Device))
    require_whole("seed", seed, 0, 2**32 - 1)
    for name, number, most in (("steps", steps, STEPS), ("batch_size", batch_size, BATCH_SIZE)):
        if number is not None:
            require_whole(name, number, 1, most)
    descriptors = _complete(load_descriptors(source, servers, trainers, heter_trainers))
    check_memory(descriptors)
    given = load_model(source, descriptors, program, loss, slots, paddle_python=paddle_python)
    if given is None and (loss or slots or (data and data.data is not None)):
        raise cannot_run(
            "`--loss`, `--slots` and `--data` describe a program, and there is none.", fix="Give `--program`."
        )
    model = given or stand_in_model(descriptors)
    if load is not None:
        _require_checkpoint(load)
    geo = descriptors.mode == "geo"
    text = data and data.read(source, descriptors, limit=SAMPLED_LINES)
    own_batch_size = min(descriptors.manifest.dataset.batch_size, BATCH_SIZE) if descriptors.manifest else 0
    return SmokeJob(
        descriptors=descriptors,
        model=model,
        stand_in=given is None,
        data=tuple(
            file_data(text, model, each) if text else synthetic_data(each, seed, within_rows=geo)
            for each in model.programs
        ),
        cluster=cluster_of(descriptors),
        device=device,
        seed=seed,
        steps=steps,
        batch_size=batch_size or own_batch_size or DEFAULT_BATCH_SIZE,
        timeout_s=timeout_of(timeout),
        load=None if load is None else Path(load),
        paddle_python=None if paddle_python is None else str(paddle_python),
    )


def _update_of(target: Path) -> FolderUpdate:
    """Storage is imported here and below, since a run that loads and saves nothing need not wait for it."""
    from psdesc._checkpoint.smoke_saves import checkpoint_update

    return checkpoint_update(target)


def _record(checkpoint: Path, job: SmokeJob) -> None:
    from psdesc._checkpoint.smoke_saves import record_smoke_save

    record_smoke_save(checkpoint, baseline_files(job.descriptors, None if job.stand_in else job.model))


def _require_checkpoint(folder: StrPath) -> None:
    from psdesc._checkpoint.saved import SavedCheckpoint
    from psdesc._checkpoint.storage import StoredPath

    SavedCheckpoint(StoredPath.of("load", folder))


def _complete(descriptors: Descriptors) -> Descriptors:
    """A PSLib TrainerDesc carries its fleet descriptor."""
    if descriptors.dialect == "pslib":
        embedded = (document.embedded_fleet for document in descriptors.trainer_descs)
        return replace(descriptors, fleet=descriptors.fleet or next(filter(None, embedded)))
    if missing := [role for role in ("server", "worker") if getattr(descriptors, role) is None]:
        raise cannot_run(
            f"A smoke run needs the {' and the '.join(missing)} descriptor too.",
            Location(descriptors.documents[0].file),
            fix="Give the folder that holds server.prototxt and worker.prototxt.",
        )
    return descriptors


def _has_dymf_rows(descriptors: Descriptors) -> bool:
    return any(table.accessor and table.accessor.layout == "dymf" for table in descriptors.tables)


def _validation(job: SmokeJob, source: DescriptorSource, engine: Engine) -> list[Finding]:
    from psdesc._check.validation.checks import check_descriptors

    found = check_descriptors(job.descriptors, None if job.stand_in else job.model)
    if job.load:
        from psdesc._checkpoint.loading import check_checkpoint

        # What the files alone leave open, the run will show.
        left_to_run = {CHECKPOINT_UNCHECKED.id}
        if engine == "torch":
            # It checks each row as it loads, and says itself where it takes a sample.
            left_to_run.add(CHECKPOINT_SAMPLED.id)
            # It also knows the layout in which psdesc 0.1 saved `CtrDymfAccessor` rows.
            if (job.load / SIDE_FILE).exists() and _has_dymf_rows(job.descriptors):
                left_to_run.add(CHECKPOINT_ROWS.id)
        found += [
            each for each in check_checkpoint(job.load, job.descriptors) if each.rule not in left_to_run
        ]
    return [at_origin(finding, source) for finding in found]
