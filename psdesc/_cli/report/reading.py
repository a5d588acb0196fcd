"""Findings in the order in which a person reads them. The formats for programs keep them as they are."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple, get_args

from psdesc._cli.report.outcome import Outcome
from psdesc._core.findings import Finding, Severity

_SEVERITIES = get_args(Severity)
MOST_FOLLOWERS = 8
"""More are counted, and not shown."""


class Reading(NamedTuple):
    outcome: Outcome
    """With one finding for each cause, the worst first."""
    followers: dict[Finding, list[Finding]]
    """The other changes that the same line causes."""

    def after(self, finding: Finding) -> list[Finding]:
        return self.followers.get(finding, [])

    def fixes(self, finding: Finding) -> list[str]:
        """Of the changes of its grade, each once."""
        alike = (
            each for each in (finding, *self.after(finding)[:MOST_FOLLOWERS]) if each.rule == finding.rule
        )
        return list(dict.fromkeys(each.fix for each in alike if each.fix))


def for_reading(outcome: Outcome) -> Reading:
    grades = []
    if outcome.command in ("diff", "check", "accept", "rehearse"):
        from psdesc._check.comparison.rules import GRADES

        grades = [rule.id for rule in GRADES]

    def gravity(finding: Finding) -> tuple[int, int]:
        return _SEVERITIES.index(finding.severity), grades.index(
            finding.rule
        ) if finding.rule in grades else 0

    causes: dict[Hashable, list[Finding]] = {}
    for index, finding in enumerate(sorted(outcome.report.findings, key=gravity)):
        is_traced = finding.rule in grades and finding.line
        causes.setdefault((finding.job, finding.file, finding.line) if is_traced else index, []).append(
            finding
        )
    report = replace(outcome.report, findings=tuple(first for first, *_ in causes.values()))
    return Reading(replace(outcome, report=report), {first: rest for first, *rest in causes.values() if rest})
