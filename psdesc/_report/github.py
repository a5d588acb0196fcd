"""Workflow commands, which GitHub Actions shows as annotations on a pull request."""

from pathlib import Path

from psdesc._base.findings import Finding
from psdesc._report.outcome import Outcome
from psdesc._report.repository import from_root, repository_root
from psdesc._report.smoke import curve_of, describe_run
from psdesc._report.wording import printable

_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def render(outcome: Outcome) -> str:
    root = repository_root()
    lines = [_annotation(finding, root) for finding in outcome.report.findings]
    log = []
    for section in outcome.sections:
        if section.job is not None:
            log.append(f"job {section.job} {section.status}. {section.summary}")
        if smoke := section.smoke:
            log.append(f"smoke run: {describe_run(smoke)}")
            for check in smoke.get("checks") or ():
                log.append(f"  {check['status']} {check['name']}. {check.get('detail') or ''}")
            log += [f"  {curve.caption}"] if (curve := curve_of(smoke)) else []
    log.append(f"{outcome.headline}. {outcome.summary}")
    # The runner obeys `::` only at the start of a line, but its older `##[` anywhere.
    lines += [printable(line).replace("##[", "## [").rstrip() for line in log]
    return "\n".join(lines) + "\n"


def _annotation(finding: Finding, root: Path) -> str:
    properties: dict[str, object] = {}
    if finding.file:
        properties["file"] = from_root(finding.file, root).as_posix()
        properties |= {"line": finding.line} if finding.line else {}
    properties["title"] = f"psdesc {finding.rule}" + (f" ({finding.job})" if finding.job else "")
    listed = ",".join(
        f"{key}={printable(value).translate(_IN_PROPERTY)}" for key, value in properties.items()
    )
    message = printable(finding.message) + (f"\nFix: {printable(finding.fix)}" if finding.fix else "")
    return f"::{_LEVELS[finding.severity]} {listed}::{message.translate(_IN_MESSAGE)}"
