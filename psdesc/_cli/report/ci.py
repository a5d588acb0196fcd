"""The formats that CI servers read: GitHub's annotations, GitLab's code quality, SARIF and JUnit XML."""

import hashlib
import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from psdesc._cli.report.outcome import Outcome, ReportSection, place_of
from psdesc._cli.report.smoke import curve_of, describe_run
from psdesc._cli.report.user_text import clipped, printable
from psdesc._core import __version__
from psdesc._core.arguments import PROJECT_FILE
from psdesc._core.findings import Finding, Rule
from psdesc._core.repository import repository_root
from psdesc._core.rules import CANNOT_RUN


def _from_root(file: str, root: Path) -> Path:
    """Code hosts want paths from the root of the checkout. One that lies outside it is absolute."""
    path = Path(os.path.normpath(Path(file).absolute()))
    return path.relative_to(root) if path.is_relative_to(root) else path


# The limits of GitHub's annotations and of its code scanning.
_SHOWN_ANNOTATIONS, _TITLE_CHARACTERS, _MESSAGE_CHARACTERS = 10, 255, 4096
_SHOWN_RESULTS, _DESCRIPTION_CHARACTERS = 5000, 1024
_FIX_CHARACTERS = 1000


def _worst_first(outcome: Outcome) -> list[Finding]:
    return sorted(outcome.report.findings, key=lambda finding: list(_LEVELS).index(finding.severity))


def _with_fix(finding: Finding, separator: str) -> str:
    """A long message is cut, so that the fix is still shown."""
    fix = f"{separator}Fix: {clipped(printable(finding.fix), _FIX_CHARACTERS)}" if finding.fix else ""
    return clipped(printable(finding.message), _MESSAGE_CHARACTERS - len(fix)) + fix


_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def render_github(outcome: Outcome) -> str:
    """Workflow commands, which GitHub Actions shows as annotations on a pull request."""
    root = repository_root(Path.cwd())
    findings = _worst_first(outcome)
    lines = [_annotation(finding, root) for finding in findings]
    log = []
    if max(Counter(finding.severity for finding in findings).values(), default=0) > _SHOWN_ANNOTATIONS:
        log.append(
            f"GitHub shows only {_SHOWN_ANNOTATIONS} annotations of each level. This log has them all."
        )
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
        properties["file"] = _from_root(finding.file, root).as_posix()
        properties |= {"line": finding.line} if finding.line else {}
    title = f"psdesc {finding.rule}" + (f" ({finding.job})" if finding.job else "")
    properties["title"] = clipped(title, _TITLE_CHARACTERS)
    listed = ",".join(
        f"{key}={printable(value).translate(_IN_PROPERTY)}" for key, value in properties.items()
    )
    message = _with_fix(finding, "\n")
    return f"::{_LEVELS[finding.severity]} {listed}::{message.translate(_IN_MESSAGE)}"


def _anchor(outcome: Outcome) -> str:
    """The file for a finding that has none. Code hosts refuse a whole report for one such entry."""
    project = (folder / PROJECT_FILE for folder in (Path.cwd(), *Path.cwd().parents))
    named = [*filter(Path.is_file, project), *(f.file for f in outcome.report.findings if f.file)]
    return str(next(iter(named), PROJECT_FILE))


_GITLAB_SEVERITIES = {"error": "critical", "warning": "minor", "note": "info"}


def render_gitlab(outcome: Outcome) -> str:
    """A code-quality report, which GitLab shows in a merge request."""
    root, anchor = repository_root(Path.cwd()), _anchor(outcome)
    seen: Counter[tuple[str | None, ...]] = Counter()
    entries = []
    for finding in _worst_first(outcome):
        path = printable(_from_root(finding.file or anchor, root).as_posix())
        # GitLab knows a finding again by its fingerprint, so that has no line and no measured figure.
        identity = (finding.job, finding.rule, path, finding.field, finding.table)
        seen[identity] += 1
        job = f"Job {printable(finding.job)}: " if finding.job else ""
        entries.append(
            {
                "description": job + _with_fix(finding, " "),
                "check_name": finding.rule,
                "fingerprint": hashlib.sha256(json.dumps([identity, seen[identity]]).encode()).hexdigest(),
                "severity": _GITLAB_SEVERITIES[finding.severity],
                "location": {"path": path, "lines": {"begin": (finding.file and finding.line) or 1}},
            }
        )
    return json.dumps(entries, indent=2) + "\n"


_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def render_sarif(outcome: Outcome) -> str:
    """SARIF 2.1.0, for code scanning."""
    findings, root = list(outcome.report.findings), repository_root(Path.cwd())
    if len(findings) > _SHOWN_RESULTS:
        findings = _worst_first(outcome)[:_SHOWN_RESULTS]
    anchor = _anchor(outcome)
    indexes = {rule: index for index, rule in enumerate(dict.fromkeys(f.rule for f in findings))}
    rules = [_rule(rule, outcome.rules.get(rule)) for rule in indexes]
    invocation = {
        "executionSuccessful": outcome.exit_code < 2,
        "exitCode": outcome.exit_code,
        "exitCodeDescription": printable(outcome.headline),
    }
    run: dict[str, Any] = {
        "tool": {"driver": {"name": "psdesc", "version": __version__, "rules": rules}},
        "invocations": [invocation],
        "results": [_result(finding, indexes[finding.rule], root, anchor) for finding in findings],
    }
    smoke_runs = [
        {"job": section.job, "run": describe_run(section.smoke), "checks": section.smoke.get("checks")}
        for section in outcome.sections
        if section.smoke
    ]
    jobs, left_out = (
        {job.job: job.status for job in outcome.jobs},
        len(outcome.report.findings) - len(findings),
    )
    if properties := _present(jobs=jobs, smoke=smoke_runs, findingsLeftOut=left_out):
        run["properties"] = properties
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _present(**values: object) -> dict[str, object]:
    return {key: value for key, value in values.items() if value}


def _rule(rule_id: str, rule: Rule | None) -> dict[str, Any]:
    if rule is None:
        return {"id": rule_id}
    return {
        "id": rule_id,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": clipped(rule.detail, _DESCRIPTION_CHARACTERS)},
        "help": {"text": rule.detail},
        "defaultConfiguration": {"level": rule.severity},
    }


def _result(finding: Finding, rule_index: int, root: Path, anchor: str) -> dict[str, Any]:
    text = _with_fix(finding, " ")
    # In a message, `{0}` is a placeholder and `[text](target)` a link.
    text = re.sub(r"\{\d+\}", r"{\g<0>}", text)
    text = re.sub(r"[\[\]\\]", r"\\\g<0>", text) if "](" in text else text
    path = _from_root(finding.file or anchor, root)
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    region = {"startLine": (finding.file and finding.line) or 1}
    location: dict[str, Any] = {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
    if finding.field:
        location["logicalLocations"] = [{"fullyQualifiedName": printable(finding.field)}]
    result = {"ruleId": finding.rule, "ruleIndex": rule_index, "level": finding.severity}
    properties = _present(job=finding.job, table=finding.table)
    return result | _present(message={"text": text}, locations=[location], properties=properties)


_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(outcome: Outcome) -> str:
    """JUnit XML: a suite for each job, and a case for each finding and each smoke check."""
    root = Element("testsuites", name=f"psdesc {outcome.command}")
    root.extend([_Suite(outcome, section).element for section in outcome.sections])
    for element in (root, *root):
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(list(element.iter(tag)))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


class _Suite:
    def __init__(self, outcome: Outcome, section: ReportSection) -> None:
        self.name = printable(f"psdesc.{outcome.command}" + (f".{section.job}" if section.job else ""))
        self.element = Element("testsuite", name=self.name)
        self._names: Counter[str] = Counter()
        if section.status == "passed":
            # Without a case, CI servers report that no tests ran.
            self._case(outcome.command)
        for finding in section.findings:
            self._finding(finding, fails=outcome.fails(finding))
        log = [section.summary if section.job else outcome.summary]
        if smoke := section.smoke:
            for check in smoke.get("checks") or ():
                case = self._case(f"smoke: {check['name']}")
                if tag := {"failed": "failure", "skipped": "skipped"}.get(check["status"]):
                    SubElement(case, tag, message=printable(check.get("detail") or check["status"]))
            log += [describe_run(smoke), curve.caption if (curve := curve_of(smoke)) else ""]
        if any(log):
            SubElement(self.element, "system-out").text = _lines(log)

    def _case(self, name: str) -> Element:
        # Cases of one name would be merged.
        self._names[name] += 1
        suffix = f" ({self._names[name]})" if self._names[name] > 1 else ""
        return SubElement(self.element, "testcase", classname=self.name, name=printable(name + suffix))

    def _finding(self, finding: Finding, *, fails: bool) -> None:
        case = self._case(f"{finding.rule} {finding.field or finding.table or ''}".rstrip())
        for attribute, value in (("file", finding.file), ("line", finding.line)):
            if value:
                case.set(attribute, printable(value))
        if fails:
            tag = "error" if finding.rule == CANNOT_RUN.id else "failure"
            body = SubElement(case, tag, message=printable(finding.message), type=finding.rule)
        else:
            body = SubElement(case, "system-out")
        fix = f"Fix: {finding.fix}" if finding.fix else ""
        body.text = _lines([f"{finding.severity}: {finding.message}", place_of(finding), fix])


def _lines(lines: list[str]) -> str:
    return "\n".join(printable(line) for line in lines if line)
