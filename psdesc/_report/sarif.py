"""SARIF 2.1.0, for code scanning."""

import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from psdesc import __version__
from psdesc._base.findings import Finding, Rule
from psdesc._report.outcome import Outcome
from psdesc._report.repository import from_root, repository_root
from psdesc._report.smoke import describe_run
from psdesc._report.wording import printable

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def render(outcome: Outcome) -> str:
    findings, root = outcome.report.findings, repository_root()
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
        "results": [_result(finding, indexes[finding.rule], root) for finding in findings],
    }
    smoke_runs = [
        {"job": section.job, "run": describe_run(section.smoke), "checks": section.smoke.get("checks")}
        for section in outcome.sections
        if section.smoke
    ]
    if properties := _present(jobs={job.job: job.status for job in outcome.jobs}, smoke=smoke_runs):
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
        "fullDescription": {"text": rule.detail},
        "help": {"text": rule.detail},
        "defaultConfiguration": {"level": rule.severity},
    }


def _result(finding: Finding, rule_index: int, root: Path) -> dict[str, Any]:
    text = printable(finding.message + (f" Fix: {finding.fix}" if finding.fix else ""))
    # In a message, `{0}` is a placeholder and `[text](target)` a link.
    text = re.sub(r"\{\d+\}", r"{\g<0>}", text)
    text = re.sub(r"[\[\]\\]", r"\\\g<0>", text) if "](" in text else text
    location: dict[str, Any] = {}
    if finding.file:
        path = from_root(finding.file, root)
        uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
        region = _present(startLine=finding.line)
        location["physicalLocation"] = _present(artifactLocation={"uri": uri}, region=region)
    if finding.field:
        location["logicalLocations"] = [{"fullyQualifiedName": printable(finding.field)}]
    result = {"ruleId": finding.rule, "ruleIndex": rule_index, "level": finding.severity}
    properties = _present(job=finding.job, table=finding.table)
    return result | _present(message={"text": text}, locations=location and [location], properties=properties)
