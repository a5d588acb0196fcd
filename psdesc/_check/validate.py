"""Judging descriptors, or a strategy, without training."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from psdesc._check.validation.checks import check_descriptors, once_across_files
from psdesc._check.validation.rules import LEARNING_RATE_HIGH
from psdesc._core.arguments import Cluster, PaddleRecTrainer, as_names, require_choice, require_unset
from psdesc._core.errors import InputError, cannot_run, reporting_paths
from psdesc._core.files import StrPath, opened
from psdesc._core.findings import Finding, Location, Report
from psdesc._core.schema.messages import TARGETS, Target
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.reader import is_data_feed
from psdesc._job.inputs import (
    DataOptions,
    DescriptorSource,
    Generated,
    at_origin,
    holds_model,
    load_descriptors,
    load_model,
)
from psdesc._model.model import Model
from psdesc._model.reader import is_paddlerec, read_model

_STRATEGY_SUFFIXES = (".yaml", ".yml")
_DATA_FEED_START = 4096


@reporting_paths()
def validate(
    source: DescriptorSource,
    *,
    program: object = None,
    loss: str | Sequence[str] | None = None,
    slots: Sequence[str] | None = None,
    servers: int | None = None,
    trainers: int | None = None,
    heter_trainers: int | None = None,
    checkpoint: StrPath | None = None,
    data: StrPath | None = None,
    parse_ins_id: bool = False,
    parse_content: bool = False,
    reader: str | None = None,
    run_reader: bool = False,
    paddlerec_trainer: PaddleRecTrainer | None = None,
    target: Target | None = None,
) -> Report:
    """What Paddle would crash on, hang on or train wrong with, as far as it shows without training.

    `source` is a descriptor folder, a file, the files of one job, what `generate` returned, or the path of a
    strategy YAML. `program` is what `generate` takes. The counts and `target` default to the manifest's.
    `checkpoint` is a folder that Paddle saved, and `data` is MultiSlot text: a file, a folder, or `-`
    for standard input. `parse_ins_id` and `parse_content` are the dataset's. Raw data goes through the shell
    command `reader` or, with `run_reader`, the strategy's. `paddlerec_trainer` is as in `generate`.

    An input that is wrong, even one that does not parse, gives findings: see `passed`. Raises
    `CannotRunError` for a missing file, or for arguments that do not fit together.
    """
    counts = {"servers": servers, "trainers": trainers, "heter_trainers": heter_trainers}
    given = {role: count for role, count in counts.items() if count is not None}
    Cluster(**given)
    require_choice("target", target or TARGETS[0], TARGETS)
    sample = DataOptions(data, parse_ins_id, parse_content, reader, run_reader).check()
    options = _Options(
        program, as_names(loss), as_names(slots), given, checkpoint, sample, paddlerec_trainer, target
    )
    reports = [_validate_job(job, options) for job in _jobs_in(source)]
    if len(reports) == 1:
        return reports[0]
    return Report(findings=tuple(dict.fromkeys(finding for report in reports for finding in report.findings)))


class _Options(NamedTuple):
    program: object = None
    losses: tuple[str, ...] = ()
    slots: tuple[str, ...] = ()
    cluster: Mapping[str, Any] = {}
    """The counts that were given."""
    checkpoint: StrPath | None = None
    data: DataOptions = DataOptions()
    paddlerec_trainer: PaddleRecTrainer | None = None
    target: Target | None = None

    def require_no_program(self) -> None:
        if self.data.data is not None:
            raise cannot_run("Data is checked against the program's slots.", fix="Give `--program` too.")
        if self.losses or self.slots:
            raise cannot_run("Losses and slots name variables of a program.", fix="Give `--program` too.")


def _validate_job(source: DescriptorSource, options: _Options) -> Report:
    try:
        if _is_strategy(source):
            return _validate_strategy(source, options)
        if _is_data_feed(source):
            return _validate_data_feed(Path(source), options)
        descriptors = load_descriptors(source, **options.cluster)
    except InputError as error:
        return Report(findings=tuple(once_across_files(error.findings)))
    generated = isinstance(source, Generated)
    require_unset("on descriptors, which are generated already", paddlerec_trainer=options.paddlerec_trainer)
    if options.program is None and not generated and not holds_model(descriptors):
        options.require_no_program()
    earlier, findings = source.findings if isinstance(source, Generated) else (), list[Finding]()
    try:
        model = load_model(
            source, descriptors, options.program, options.losses, options.slots, must_run=False
        )
    except InputError as error:
        findings, model = list(error.findings), None
    if model and options.program is not None:
        findings += [finding for finding in model.findings if finding.severity != "note"]
    if not generated or options.program is not None or options.losses or options.cluster or options.target:
        findings += check_descriptors(descriptors, model, name_both=not generated, target=options.target)
    findings += checkpoint_findings(options.checkpoint, descriptors)
    findings += data_findings(options.data, source, descriptors, model)
    located = dict.fromkeys((*earlier, *(at_origin(finding, source) for finding in findings)))
    return Report(findings=tuple(located), details={"summary": _summary(descriptors, model)})


def _is_strategy(source: object) -> TypeGuard[StrPath]:
    return isinstance(source, str | os.PathLike) and str(source).lower().endswith(_STRATEGY_SUFFIXES)


def _is_data_feed(source: object) -> TypeGuard[StrPath]:
    """A pipe could not be read twice, so only a plain file is asked."""
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):  # noqa: PTH113 (never raises)
        return False
    with opened(Path(source)) as file:
        start = file.read(_DATA_FEED_START)
    return is_data_feed(start.replace(b"\0", b"").decode(errors="ignore"))


def _validate_data_feed(path: Path, options: _Options) -> Report:
    from psdesc._check.validation.data_feed import check_data_feed

    program, losses, slots = options[:3]
    model = None if program is None else read_model(program, losses=losses, slots=slots)
    summary = f"Checked the DataFeedDesc {path.name}."
    failed = [finding for finding in model.findings if finding.severity == "error"] if model else []
    return Report(findings=(*failed, *check_data_feed(path, model)), details={"summary": summary})


def _jobs_in(source: DescriptorSource) -> list[DescriptorSource]:
    """Each folder, strategy and DataFeedDesc is a job of its own, and all other files together are one."""
    if not isinstance(source, list | tuple) or not all(isinstance(x, str | os.PathLike) for x in source):
        return [source]
    whole = {p: _is_strategy(p) or os.path.isdir(p) or _is_data_feed(p) for p in source}  # noqa: PTH112 (never raises)
    jobs: list[DescriptorSource] = [path for path in whole if whole[path]]
    files = [path for path in whole if not whole[path]]
    return [*jobs, files] if files or not jobs else jobs


def _validate_strategy(path: StrPath, options: _Options) -> Report:
    program, losses, slots, cluster, checkpoint, data, trainer, target = options
    target = target or TARGETS[0]
    if program is None:
        options.require_no_program()
        require_unset("without a `program`", paddlerec_trainer=trainer)
    if checkpoint is None and data.data is None and not (trainer or is_paddlerec(program)):
        from psdesc._generate.strategy_check import check_strategy

        report = check_strategy(path, program, losses, slots, target=target, **cluster)
        return replace(report, findings=tuple(map(_if_dense, report.findings))) if program is None else report
    if program is None:
        message = "A strategy alone does not say what a checkpoint must hold."
        raise cannot_run(message, Location(str(path)), fix="Give `--program` too.")
    from psdesc._generate.generate import generate_from, plan_for

    plan = plan_for(
        program, path, loss=losses, slots=slots, paddlerec_trainer=trainer, target=target, **cluster
    )
    return _validate_job(generate_from(plan, plan.request.model), _Options(checkpoint=checkpoint, data=data))


def _if_dense(finding: Finding) -> Finding:
    """A rate that only dense weights cannot bear suits a model that has none, as word2vec."""
    if finding.rule != LEARNING_RATE_HIGH.id or "sgd_param" in (finding.field or ""):
        return finding
    message = f"{finding.message} Only `--program` can confirm that the model has dense weights."
    return replace(finding, severity="warning", message=message)


def checkpoint_findings(folder: StrPath | None, descriptors: Descriptors) -> list[Finding]:
    if folder is None:
        return []
    from psdesc._checkpoint.loading import check_checkpoint

    return check_checkpoint(folder, descriptors, any_loader=True)


def data_findings(
    options: DataOptions, source: DescriptorSource, descriptors: Descriptors, model: Model | None
) -> list[Finding]:
    from psdesc._check.validation.data import SAMPLED_LINES, check_data

    try:
        data = options.read(source, descriptors, limit=SAMPLED_LINES) if model else None
        return check_data(data, model, descriptors) if data and model else []
    except InputError as error:
        return list(error.findings)


def _summary(descriptors: Descriptors, model: Model | None) -> str:
    """What was checked, so that a pass is not taken for more than it is."""
    names = ", ".join(Path(document.file).name for document in descriptors.documents)
    inputs = {"--program": model, "--servers": descriptors.servers, "--trainers": descriptors.trainers}
    if unstated := [flag for flag, value in inputs.items() if value is None]:
        return f"Checked {names}. More can be checked with {', '.join(unstated)}."
    return f"Checked {names} against the program and the cluster."
