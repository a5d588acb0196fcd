"""`diff`: two jobs, compared by meaning."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from psdesc._check.comparison.changes import summarise
from psdesc._check.comparison.compare import compare
from psdesc._check.comparison.repair import CHECKPOINT, Repair, repair_of, with_repair
from psdesc._checkpoint.folder import RECORD_FILE
from psdesc._core.arguments import FailOn, require_choice
from psdesc._core.errors import reporting_paths
from psdesc._core.files import names_in
from psdesc._core.findings import Finding, Report
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.reader import FILE_NAME, bundle
from psdesc._job.inputs import (
    DescriptorSource,
    Generated,
    at_origin,
    captured_program,
    load_descriptors,
    load_model,
)
from psdesc._model.model import Model


@reporting_paths()
def diff(
    old: DescriptorSource,
    new: DescriptorSource,
    *,
    old_program: object = None,
    program: object = None,
    fail_on: FailOn = "any",
    old_servers: int | None = None,
    servers: int | None = None,
    trainers: int | None = None,
    heter_trainers: int | None = None,
) -> Report:
    """Compare two folders, files, checkpoints with a record, or results of `generate` by meaning.

    Returns a finding for each change, whose `rule` is its grade: `breaks-checkpoint`, `changes-behaviour`
    or `no-effect`. Those at or above `fail_on` are errors. The counts describe the new cluster, and
    `old_servers` the one that saved the checkpoint; each defaults to what the files show. A program is
    compared in place of the model that its side holds. If checkpoints break,
    `details["repair"]` is the `migrate` command for it.

    Raises `InputError` if a descriptor does not parse, and `CannotRunError` if one is missing or the two
    have no kind of file in common.
    """
    require_choice("fail_on", fail_on, get_args(FailOn))
    (before, is_saved), (after, _) = _read(old), _read(new)
    before = before.on_cluster(old_servers, None, None)
    after = after.on_cluster(servers, trainers, heter_trainers)
    (before, old_model), (after, model) = (
        _with_model(old, before, old_program),
        _with_model(new, after, program),
    )
    models, whole = (old_model, model), (before, after)
    if _is_whole_job(old) != _is_whole_job(new):
        before, after = (
            (_like(before, after), after) if _is_whole_job(old) else (before, _like(after, before))
        )
    if isinstance(old, Generated):
        before = _named_old(before)
    findings = [at_origin(finding, new) for finding in compare(before, after, fail_on, models=models)]
    words = [_path(old, CHECKPOINT)] if is_saved else [CHECKPOINT, "--from", _path(old, "OLD")]
    words += ["--to", _path(new, "NEW")]
    for option, given, name in (("--old-program", old_program, "OLD"), ("--program", program, "NEW")):
        if given is not None:
            words += [option, _path(given, f"{name}_PROGRAM")]
    if servers:
        words += ["--servers", str(servers)]
    return diff_report(findings, before, repair_of(*whole, models, findings, words))


def _read(source: DescriptorSource) -> tuple[Descriptors, bool]:
    """The job, and whether it is the one that a checkpoint records."""
    if not _may_be_a_checkpoint(source):
        return load_descriptors(source), False
    from psdesc._checkpoint.opening import given_descriptors, is_checkpoint

    return given_descriptors(source), is_checkpoint(source)


def _may_be_a_checkpoint(source: DescriptorSource) -> bool:
    """The readers of checkpoints take longer to import than most jobs take to compare."""
    if not isinstance(source, str | os.PathLike) or os.path.isfile(source):  # noqa: PTH113 (never raises)
        return False
    names = names_in(Path(source)) if os.path.isdir(source) else []  # noqa: PTH112
    return RECORD_FILE in names or not any(map(FILE_NAME.fullmatch, names))


def _with_model(
    source: DescriptorSource, descriptors: Descriptors, program: object
) -> tuple[Descriptors, Model | None]:
    """The model comes back only where it has its source lines. A stored one is read later, if it differs."""
    if program is not None:
        descriptors = replace(descriptors, stored_model=None)
    elif not isinstance(source, Generated) and not captured_program(descriptors):
        return descriptors, None
    return descriptors, load_model(source, descriptors, program, None, None)


def _path(given: object, stand_in: str) -> str:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else stand_in


def _named_old(job: Descriptors) -> Descriptors:
    """Two results of `generate` have the same file names, and a removed table lies in the old one."""
    documents = [replace(document, file=f"old/{document.file}") for document in job.documents]
    named = bundle(documents, job.manifest).on_cluster(job.servers, job.trainers, job.heter_trainers)
    return replace(named, stored_model=job.stored_model)


def _is_whole_job(source: DescriptorSource) -> bool:
    if isinstance(source, Generated | Descriptors):
        return True
    paths = [source] if isinstance(source, str) or not isinstance(source, Sequence) else source
    return Path(paths[0]).is_dir() or not Path(paths[0]).exists()  # a remote checkpoint


def _like(job: Descriptors, files: Descriptors) -> Descriptors:
    """Against single files, the rest of a folder is not a change."""
    absent = {role: None for role in ("worker", "server", "fleet") if getattr(files, role) is None}
    names = {Path(document.file).stem for document in files.trainer_descs}
    twins = tuple(document for document in job.trainer_descs if Path(document.file).stem in names)
    part = replace(job, trainer_descs=twins or job.trainer_descs[: len(files.trainer_descs)], **absent)
    return part if part.documents else job


def diff_report(findings: Sequence[Finding], old: Descriptors, repair: Repair | None) -> Report:
    summary = summarise(findings)
    if findings and any(table.kind == "geo" for table in old.tables):
        summary += " Geo tables are in no checkpoint, so a restart loses them whatever changes."
    details = {"summary": summary} | ({"repair": repair.command} if repair else {})
    return Report(findings=tuple(with_repair(finding, repair) for finding in findings), details=details)
