"""A finished command, arranged as every format needs it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from psdesc._core.findings import Finding, Report, Rule
from psdesc._core.rules import CANNOT_RUN
from psdesc._core.wording import counted

Status = Literal["passed", "failed", "could not run"]
_EXIT_CODES: dict[Status, int] = {"passed": 0, "failed": 1, "could not run": 2}


class ReportSection(NamedTuple):
    """One job's part of a report, or the part that belongs to no job."""

    job: str | None
    status: Status
    findings: list[Finding]
    summary: str
    smoke: Mapping[str, Any] | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Outcome:
    """How a command ended."""

    command: str
    report: Report
    strict: bool = False
    least_exit_code: int = 0
    """That of the error which ended the command, if one did."""
    rules: Mapping[str, Rule] = field(default_factory=dict)
    """By id, for the formats that describe them."""

    def fails(self, finding: Finding) -> bool:
        return finding.severity == "error" or (self.strict and finding.severity == "warning")

    def _status_of(self, findings: Iterable[Finding]) -> Status:
        failing = {finding.rule for finding in findings if self.fails(finding)}
        return "could not run" if CANNOT_RUN.id in failing else "failed" if failing else "passed"

    @cached_property
    def exit_code(self) -> int:
        return max(self.least_exit_code, _EXIT_CODES[self._status_of(self.report.findings)])

    @property
    def status(self) -> Status:
        return list(_EXIT_CODES)[self.exit_code]

    @property
    def summary(self) -> str:
        return str(self.report.details.get("summary") or "")

    @property
    def headline(self) -> str:
        """As in "psdesc diff failed: 1 error, 2 notes"."""
        counts = tally(self.report.findings) if self.exit_code < 2 else ""
        return f"psdesc {self.command} {self.status}{': ' if counts else ''}{counts}"

    @cached_property
    def sections(self) -> list[ReportSection]:
        """The jobs in order, then whatever belongs to none."""
        jobs = self.report.details.get("jobs")
        details: dict[str | None, Any] = dict(jobs) if isinstance(jobs, Mapping) else {}
        findings: dict[str | None, list[Finding]] = {job: [] for job in details}
        for finding in self.report.findings:
            findings.setdefault(finding.job, []).append(finding)
        details[None] = {"smoke": self.report.details.get("smoke")}
        loose = findings.pop(None, [])
        if loose or details[None]["smoke"] or not findings:
            findings[None] = loose
        sections = []
        for job, found in findings.items():
            own = details.get(job) or {}
            summary = str(own.get("summary") or "")
            sections.append(ReportSection(job, self._status_of(found), found, summary, own.get("smoke")))
        return sections

    @property
    def jobs(self) -> list[ReportSection]:
        return [section for section in self.sections if section.job is not None]


def tally(findings: Iterable[Finding]) -> str:
    counts: Counter[str] = Counter(finding.severity for finding in findings)
    return ", ".join(counted(counts[word], word) for word in ("error", "warning", "note") if counts[word])


def place_of(finding: Finding) -> str:
    return f"{finding.file}:{finding.line}" if finding.file and finding.line else finding.file or ""
