"""Findings are data; only `_report` renders them. A login is masked as it enters a finding or a report."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from psdesc._core.logins import masked

Severity = Literal["error", "warning", "note"]


class Location(NamedTuple):
    """A place in a user's file. `field` is a dotted path, with `[i]` for repeated fields."""

    file: str | None = None
    line: int | None = None
    field: str | None = None


NOWHERE = Location()


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One thing that psdesc has to say."""

    rule: str
    severity: Severity
    message: str
    file: str | None = None
    line: int | None = None
    field: str | None = None
    fix: str | None = None
    table: str | None = None
    """The name of the table concerned, or its id where it has no name of its own."""
    job: str | None = None
    """The job of the project file that this came from."""

    def __post_init__(self) -> None:
        for name in ("message", "file", "field", "fix", "table"):
            object.__setattr__(self, name, masked("", getattr(self, name)))

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        fix = f" Fix: {self.fix}" if self.fix else ""
        return f"{place}{': ' if place else ''}{self.message}{fix}"


class Rule(NamedTuple):
    """A kind of finding. Each package declares its own in a module named `rules`."""

    id: str
    severity: Severity
    summary: str
    detail: str
    """What Paddle does, and the usual remedy. Shown by `psdesc explain` and in the docs."""

    def finding(
        self,
        message: str,
        at: Location = NOWHERE,
        *,
        fix: str | None = None,
        table: str | None = None,
        severity: Severity | None = None,
    ) -> Finding:
        return Finding(
            rule=self.id,
            severity=severity or self.severity,
            message=message,
            file=at.file,
            line=at.line,
            field=at.field,
            fix=fix,
            table=table,
        )


@dataclass(frozen=True, kw_only=True)
class Report:
    """The outcome of a call that ran."""

    findings: tuple[Finding, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON-ready extras, printed beside `findings` by `--format json`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "details", masked("", self.details))

    @property
    def passed(self) -> bool:
        """True when no finding is an error."""
        return not has_error(self.findings)


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
