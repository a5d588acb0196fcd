"""`accept`: making the jobs' current descriptors their baselines."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from psdesc._check.comparison.rules import (
    BASELINE_MISSING,
    BASELINE_ORPHANED,
    BREAKS_CHECKPOINT,
    NOT_ACCEPTED,
    PASSWORD_IN_BASELINE,
)
from psdesc._core.arguments import as_names
from psdesc._core.errors import InputError, reporting_paths
from psdesc._core.files import StrPath, names_in
from psdesc._core.findings import Finding, Location, Report
from psdesc._core.folders import FolderUpdate, commit, one_writer
from psdesc._core.logins import REDACTED, masked
from psdesc._core.wording import counted
from psdesc._job.baseline import baseline_files
from psdesc._job.descriptors.manifest import written_files
from psdesc._job.descriptors.reader import FILE_NAME
from psdesc._job.descriptors.secrets import may_hold_secret
from psdesc._job.inputs import Generated, at_origin
from psdesc._project.diff import diff_job, orphan_findings, orphaned_folders
from psdesc._project.jobs import Project, ProjectJob
from psdesc._project.stages import for_each_job, generate_job, load_project

_FLAG = "--break-checkpoints"


@reporting_paths()
def accept(
    project: StrPath | None = None,
    *,
    jobs: str | Sequence[str] = (),
    break_checkpoints: bool = False,
    prune: bool = False,
    strict: bool = False,
) -> Report:
    """Make the current descriptors of the named `jobs`, or of all, their baselines.

    `project` is a project file or its folder; by default `psdesc.yaml`, here or in a folder above. Nothing is
    written if a job has an error (with `strict`, a warning), or would break checkpoints without
    `break_checkpoints`: see `passed`. `prune` removes the baselines that no job uses.

    Raises `InputError` for a wrong project file, and `CannotRunError` for a missing one or a failed write.
    """
    return _accept(load_project(project), as_names(jobs), break_checkpoints, prune, strict)


def _accept(
    project: Project, names: Sequence[str], break_checkpoints: bool, prune: bool, strict: bool
) -> Report:
    jobs = project.select(names)
    built: dict[str, Generated] = {}
    wanted: dict[Path, Mapping[str, bytes]] = {}

    def build(job: ProjectJob) -> Report:
        generated = built[job.name] = generate_job(job)
        wanted[job.baseline] = {
            name: text.encode() for name, text in baseline_files(generated._descriptors).items()
        }
        return Report(findings=(*generated.findings, *_stray_passwords(generated)))

    def review(job: ProjectJob) -> Report:
        written_files(job.baseline)  # refuses a manifest.json that is someone else's
        return Report(findings=tuple(_changes(job, built[job.name], break_checkpoints)))

    def refusals(findings: Iterable[Finding]) -> list[Finding]:
        return [f for f in findings if f.severity == "error" or (strict and f.severity == "warning")]

    report = for_each_job(jobs, build)
    orphans = [folder for folder in orphaned_folders(project) if _is_all_ours(folder)] if prune else []
    # What was reviewed must be what is replaced. Locking creates folders, so a refused run does without.
    with one_writer([] if refusals(report.findings) else [*wanted, *orphans]):
        reviewed = for_each_job((job for job in jobs if job.name in built), review)
        report = replace(report, findings=(*report.findings, *reviewed.findings))
        if refused := refusals(report.findings):
            return replace(report, findings=(*report.findings, _refusal(refused, project)))
        before = _replace_baselines(wanted | {folder: {} for folder in orphans})
    results = {job.name: {"summary": _result(job, before.get(job.baseline))} for job in jobs}
    findings = (
        [*report.findings, *_orphans(project, orphans, prune)] if prune or not names else report.findings
    )
    written = sum(job.baseline in before for job in jobs)
    summary = f"Wrote {counted(written, 'baseline')}." if written else "The baselines are up to date."
    return Report(findings=tuple(findings), details={"jobs": results, "summary": summary})


def _stray_passwords(generated: Generated) -> Iterator[Finding]:
    """What looks like one, in no form of a login that could be masked."""
    document = generated._descriptors.server or generated._descriptors.fleet
    for field, value in document.message.fs_client_param.ListFields() if document else ():
        if document and REDACTED not in str(masked(field.name, value)) and may_hold_secret("", str(value)):
            message = f"`{field.name}` seems to hold a password, and goes into the baseline as it is."
            at = Location(document.file, field=f"fs_client_param.{field.name}")
            fix = "Move the password to its own key before you commit the baseline."
            yield at_origin(PASSWORD_IN_BASELINE.finding(message, at, fix=fix), generated)


def _replace_baselines(wanted: Mapping[Path, Mapping[str, bytes]]) -> dict[Path, dict[str, bytes]]:
    """All or none. Returns what psdesc had in each folder that changed. One that is left empty is removed."""
    with contextlib.ExitStack() as stack:
        changed = {f: held for f in wanted if (held := _own_files(f)) != wanted[f]}
        updates = [stack.enter_context(FolderUpdate(folder, held)) for folder, held in changed.items()]
        for update, folder in zip(updates, changed, strict=True):
            update.write(wanted[folder])
        commit(*updates)
        for folder in changed:
            with contextlib.suppress(OSError):
                folder.rmdir()
    return changed


def _own_files(folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in written_files(folder) if (folder / name).is_file()}


def _changes(job: ProjectJob, generated: Generated, break_checkpoints: bool) -> Iterator[Finding]:
    """What accepting records. Only an unconfirmed break of checkpoints is an error."""
    try:
        findings = diff_job(job, generated).findings
    except InputError as error:
        first = error.findings[0]
        message = f"The baseline is damaged, so a break of checkpoints cannot be ruled out: {first.message}"
        at = Location(first.file, first.line)
        findings = (BREAKS_CHECKPOINT.finding(message, at, fix="Restore it from version control."),)
    for finding in findings:
        if finding.rule == BREAKS_CHECKPOINT.id:
            yield replace(finding, severity="note" if break_checkpoints else "error")
        elif finding.rule not in (BASELINE_MISSING.id, PASSWORD_IN_BASELINE.id):
            yield replace(finding, severity="note", fix=None)


def _refusal(refusals: Sequence[Finding], project: Project) -> Finding:
    if all(finding.rule == BREAKS_CHECKPOINT.id for finding in refusals):
        message = "No baseline was written, because existing checkpoints would no longer load rightly."
        fix = f"If you are ready to convert them or to train from scratch, add `{_FLAG}`."
    else:
        failed = ", ".join(dict.fromkeys(f"`{finding.job}`" for finding in refusals))
        message = f"No baseline was written, because of the findings in {failed}."
        fix = "Fix them, or name only the other jobs."
    return NOT_ACCEPTED.finding(message, Location(str(project.file)), fix=fix)


def _is_all_ours(folder: Path) -> bool:
    """Descriptors that psdesc did not write are not its to remove."""
    try:
        return set(filter(FILE_NAME.fullmatch, names_in(folder))) <= set(written_files(folder))
    except InputError:
        return False


def _result(job: ProjectJob, before: Mapping[str, bytes] | None) -> str:
    return "Up to date." if before is None else f"{'Updated' if before else 'Created'} {job.baseline}."


def _orphans(project: Project, pruned: Sequence[Path], prune: bool) -> Iterator[Finding]:
    for folder in pruned:
        message = "Removed this baseline, which no job used."
        yield BASELINE_ORPHANED.finding(message, Location(str(folder)), severity="note")
    for finding in orphan_findings(project):
        by_hand = "It holds descriptors that psdesc did not write. Move or remove it yourself."
        yield replace(finding, severity="warning", fix=by_hand if prune else finding.fix)
