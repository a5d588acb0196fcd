"""A graded change, and how changes become findings."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from psdesc._base.arguments import FailOn
from psdesc._base.findings import Finding, Location, Severity
from psdesc._base.wording import counted, listed
from psdesc._descriptors.document import Document
from psdesc._diff.rules import BREAKS_CHECKPOINT, CHANGES_BEHAVIOUR, NO_EFFECT
from psdesc._job.tables import JobTable

Grade = Literal["checkpoint", "behaviour", "none"]

RULES = {"checkpoint": BREAKS_CHECKPOINT, "behaviour": CHANGES_BEHAVIOUR, "none": NO_EFFECT}
"""By grade, gravest first."""
SEVERITIES: dict[FailOn, dict[Grade, Severity]] = {
    "any": {"checkpoint": "error", "behaviour": "error", "none": "error"},
    "behaviour": {"checkpoint": "error", "behaviour": "error", "none": "note"},
    "checkpoint": {"checkpoint": "error", "behaviour": "warning", "none": "note"},
}
MOST_LISTED = 8
"""Longer lists are cut short, and a change made to more tables than this is reported once."""
CHECK_INTENT = "Check that this is intended."
_DEFAULT_FIXES: dict[Grade, str | None] = {
    "checkpoint": "Undo the change, convert the checkpoint, or train from scratch.",
    "behaviour": CHECK_INTENT,
    "none": None,
}


class Effect(NamedTuple):
    grade: Grade
    reason: str
    fix: str | None = None
    inferred: bool = False
    """The grade was not observed on a running server."""


class Place(NamedTuple):
    """Finding a line means reading the file again, so that waits until the change is reported."""

    document: Document
    path: str

    def locate(self) -> Location:
        at = self.document.locate(self.path)
        lines = (unknown.line for unknown in self.document.unknown if unknown.path == self.path)
        return at._replace(line=next(lines, at.line))


class Change(NamedTuple):
    what: str
    """A clause such as "`shard_num` 6 -> 12"."""
    effect: Effect
    place: Place | Location
    table: JobTable | None = None

    @property
    def subject(self) -> str:
        if self.table is None:
            return ""
        name = self.table.known_name
        return f"`{name}` (id {self.table.id})" if name else str(self.table.id)


def to_findings(changes: Iterable[Change], fail_on: FailOn) -> list[Finding]:
    """Gravest first."""
    alike: dict[tuple[str, Effect, bool], list[Change]] = {}
    for change in changes:
        alike.setdefault((change.what, change.effect, change.table is None), []).append(change)
    groups = [
        part for group in alike.values() for part in ([group] if _is_many(group) else [[c] for c in group])
    ]
    groups.sort(key=lambda group: list(RULES).index(group[0].effect.grade))
    return [_finding(group, fail_on) for group in groups]


def _is_many(group: Sequence[Change]) -> bool:
    return len(group) > MOST_LISTED


def _finding(group: Sequence[Change], fail_on: FailOn) -> Finding:
    what, effect, place, table = group[0]
    key = None
    if table is None:
        opening = what[0].upper() + what[1:]
    elif _is_many(group):
        names = listed((change.subject for change in group), quote="", most=MOST_LISTED)
        opening = f"Each of {len(group):,} tables, {names}: {what}"
    else:
        opening, key = f"Table {group[0].subject}: {what}", table.known_name or table.key
    inferred = ""
    if effect.inferred:
        closed = table is not None and table.dialect == "pslib"
        inferred = f" This grade is inferred{': the PSLib server is closed' if closed else ', not observed'}."
    return RULES[effect.grade].finding(
        f"{opening}. {effect.reason}{inferred}",
        place.locate() if isinstance(place, Place) else place,
        fix=effect.fix or _DEFAULT_FIXES[effect.grade],
        table=key,
        severity=SEVERITIES[fail_on][effect.grade],
    )


def summarise(findings: Sequence[Finding]) -> str:
    """As in "3 changes: 1 breaks checkpoints, 2 have no effect."."""
    verbs = {
        BREAKS_CHECKPOINT.id: ("breaks checkpoints", "break checkpoints"),
        CHANGES_BEHAVIOUR.id: ("changes behaviour", "change behaviour"),
        NO_EFFECT.id: ("has no effect", "have no effect"),
    }
    counts = {rule: sum(finding.rule == rule for finding in findings) for rule in verbs}
    total = sum(counts.values())
    parts = [f"{count:,} {verbs[rule][count > 1]}" for rule, count in counts.items() if count]
    return f"{counted(total, 'change')}: {', '.join(parts)}." if total else "No changes."
