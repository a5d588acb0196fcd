"""The findings of planning. What holds for many tables is said once."""

from psdesc._base.errors import InputError
from psdesc._base.findings import Finding, Location, Rule, Severity
from psdesc._base.wording import listed

TABLES = "<tables>"
"""In a message, stands for the tables that it was said of."""


class Remarks:
    def __init__(self) -> None:
        self._tables: dict[Finding, dict[str, None]] = {}
        self._refused = False

    def add(self, finding: Finding, table: str | None = None) -> None:
        self._tables.setdefault(finding, {}).update({table: None} if table else {})

    def say(
        self,
        rule: Rule,
        at: Location,
        message: str,
        fix: str | None = None,
        *,
        table: str | None = None,
        severity: Severity | None = None,
    ) -> None:
        self.add(rule.finding(message, at, fix=fix, severity=severity), table)

    def refuse(
        self, rule: Rule, at: Location, message: str, fix: str | None = None, *, table: str | None = None
    ) -> None:
        """There will be no descriptors, but planning goes on so that every cause is found."""
        self.say(rule, at, message, fix, table=table)
        self._refused = True

    def add_refusal(self, finding: Finding) -> None:
        self.add(finding)
        self._refused = True

    def stop_if_refused(self) -> None:
        if self._refused:
            raise InputError(*self.findings)

    @property
    def findings(self) -> list[Finding]:
        return [_naming(finding, list(tables)) for finding, tables in self._tables.items()]


def _naming(finding: Finding, tables: list[str]) -> Finding:
    if not tables:
        return finding
    named = f"table{'s' * (len(tables) > 1)} {listed(tables)}"
    changes = {"message": finding.message.replace(TABLES, named), "table": None if tables[1:] else tables[0]}
    return Finding(**{**vars(finding), **changes})
