"""The lists of table ids in a TrainerDesc, which must agree with each other and with the servers."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from psdesc._base.findings import Finding
from psdesc._base.wording import listed
from psdesc._descriptors.document import Node
from psdesc._validate import trainer_rules
from psdesc._validate.job import Job
from psdesc._validate.placement import Family, family_of
from psdesc._validate.rules import warning_if


class IdList(NamedTuple):
    node: Node
    field: str
    """A repeated id, or a repeated block that has a `table_id`."""
    needed: Set[int]
    outcome: str
    """What follows when a needed id is absent."""

    @property
    def ids(self) -> list[int]:
        return [getattr(item, "table_id", item) for item in self.node.child(self.field).message]

    @property
    def name(self) -> str:
        return self.field if self.field.endswith("_id") else f"{self.field}.table_id"

    def path(self, table_id: int) -> str:
        return f"{self.field}[{self.ids.index(table_id)}]" + (
            "" if self.field.endswith("_id") else ".table_id"
        )


def served_ids(job: Job, family: Family) -> set[int] | None:
    """None where nothing says. A one-PS table that servers lack has a finding of its own, and counts."""
    if not job.placed and (job.pslib or not job.model):
        return None
    if job.model and not job.pslib:
        return {group.id for group in job.groups if (group.kind == "sparse") == (family == "sparse")}
    return {table_id for table_id, placed in job.by_id.items() if family_of(placed.table) == family}


def check_id_lists(lists: Sequence[IdList], served: Set[int] | None, family: Family) -> Iterator[Finding]:
    """Lists that are wrong in the same way give one finding."""
    alike: dict[tuple[tuple[int, ...], tuple[int, ...]], list[IdList]] = {}
    for each in lists:
        ids = set(each.ids)
        stray = () if served is None else tuple(sorted(ids - served))
        if (absent := tuple(sorted(each.needed - ids))) or stray:
            alike.setdefault((stray, absent), []).append(each)
    for (stray, absent), (first, *others) in alike.items():
        names = listed(each.name for each in (first, *others))
        table = str((stray or absent)[0])
        if stray:
            # An entry does nothing until one of the id lists names it.
            used = any(each.field.endswith("_id") for each in (first, *others))
            outcome = (
                "Paddle crashes on it" if used else first.outcome if absent else "Nothing uses the entry"
            )
            message = f"Servers have no {family} table {listed(stray, quote='')}, as in {names}. {outcome}."
            fix = (
                f"Write {listed(absent, quote='')}."
                if absent
                else "Add it to the servers' tables, or remove it here."
            )
            at, severity = first.node.at(first.path(stray[0])), warning_if(not (used or absent))
            yield trainer_rules.TABLE_REFERENCE.finding(message, at, fix=fix, table=table, severity=severity)
        else:
            message = (
                f"The {family} table {listed(absent, quote='')} is missing from {names}. {first.outcome}."
            )
            fix = f"Add {listed(absent, quote='')} there."
            yield trainer_rules.TABLE_NOT_EXCHANGED.finding(
                message, first.node.at(first.field), fix=fix, table=table
            )


def entries_by_id(root: Node, field: str) -> Mapping[int, Node]:
    """Paddle takes the first entry that has an id."""
    return {entry.message.table_id: entry for entry in reversed(root.children(field))}
