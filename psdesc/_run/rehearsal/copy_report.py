"""The report of a launch that ran in a copy of the project, as it would read had it run in place."""

import json
import re
from dataclasses import replace

from psdesc._core.findings import Finding, Report
from psdesc._core.rules import CANNOT_RUN
from psdesc._core.wording import listed
from psdesc._model.rules import READER_FAILS
from psdesc._run.rehearsal import rules
from psdesc._run.rehearsal.launch import Launch
from psdesc._run.rehearsal.project_copy import copy_root, with_real_paths

_REFUSED = re.compile(r"^.*(Permission denied|cross-device link|rmtree on a symbolic link).*$", re.M | re.I)
"""What programs say of a change that Landlock refused, or of a folder that is only linked."""
_OF_A_REFUSAL = {
    rule.id for rule in (READER_FAILS, rules.FAILED, rules.HANG, rules.NO_DATA, rules.LOAD, rules.SAVE)
}
"""The errors that a refused change can lead to."""


def as_if_in_place(launch: Launch, report: Report) -> Report:
    """With the user's own paths. A failure that the confinement may have caused is no verdict."""
    if not (copied := launch.first("copied")):
        return report
    findings = [_with_real_paths(launch, finding) for finding in report.findings]
    if suspects := [each for each in findings if each.severity == "error" and each.rule in _OF_A_REFUSAL]:
        said = (*(each.message for each in suspects), *map(launch.log, launch.roles))
        if refused := next(filter(None, map(_REFUSED.search, said)), None):
            unjudged = _unjudged(launch, suspects[0], refused[0], copied["too_large"])
            findings = [unjudged, *(each for each in findings if each not in suspects)]
    root = json.dumps(str(copy_root(launch.folder)))[1:-1]
    details = json.loads(json.dumps(dict(report.details)).replace(root, ""))
    return replace(report, findings=tuple(findings), details=details)


def _with_real_paths(launch: Launch, finding: Finding) -> Finding:
    file = finding.file
    if file and file.startswith(str(copy_root(launch.folder))):
        file = launch.place([file, None]).file
    message = with_real_paths(finding.message, launch.folder)
    fix = finding.fix and with_real_paths(finding.fix, launch.folder)
    return replace(finding, message=message, fix=fix, file=file)


def _unjudged(launch: Launch, error: Finding, refused: str, too_large: list[str]) -> Finding:
    message = f"Here the script may write only to a copy of the project. {error.message}"
    line = launch.without_logins(with_real_paths(refused, launch.folder)).strip()[:300]
    if not _REFUSED.search(error.message):
        message += f' It had logged "{line}".'
    if too_large:
        message += f" Too large to copy, and so read-only: {listed(too_large)}."
    fix = (
        "Have it write to a new path in the project or in $TMPDIR, or rehearse where there are user "
        "namespaces. With `--allow-unisolated` (in a job, `allow_unisolated`) its writes are real."
    )
    return replace(error, rule=CANNOT_RUN.id, message=message, fix=fix)
