"""Which table of a descriptor stands for which table of the program, even where its id is wrong."""

from collections.abc import Callable, Hashable, Sequence
from typing import Literal, NamedTuple

from psdesc._base.findings import Finding, Rule, Severity
from psdesc._descriptors.document import Node
from psdesc._descriptors.tables import Table

Family = Literal["sparse", "dense", "barrier"]


class Wanted(NamedTuple):
    """A table that the program asks for or, without a program, that another file has."""

    id: int
    family: Family | None
    name: str | None = None
    """Of a sparse table's parameter."""
    size: int | None = None
    """The width of a sparse table, or the number of a dense one's values."""
    statistics: bool = False
    """It holds the sums of `data_norm`."""

    @property
    def label(self) -> str:
        return f"`{self.name}`" if self.name else f"the {self.family or 'unnamed'} table {self.id}"


class Placed(NamedTuple):
    """A table with its place in the program."""

    table: Table
    wanted: Wanted | None
    """What the program asks of it."""
    meant_id: int

    def finding(
        self,
        rule: Rule,
        node: Node,
        field: str | None,
        message: str,
        fix: str | None,
        severity: Severity | None = None,
        index: int | None = None,
    ) -> Finding:
        """`message` names the table as `{table}`, or as `{Table}` at the start of a sentence."""
        label = self.table.label
        text = message.replace("{table}", label).replace("{Table}", label[0].upper() + label[1:])
        return rule.finding(text, node.at(field, index), fix=fix, table=self.table.key, severity=severity)


def family_of(table: Table) -> Family | None:
    """What most of the table's fields say that it is, so that one wrong field is outvoted."""
    message = table.node.message
    by_class: dict[str | None, Family] = {
        "sparse": "sparse",
        "geo": "sparse",
        "dense": "dense",
        "barrier": "barrier",
    }
    families: tuple[Family, ...] = ("sparse", "dense", "barrier")
    claimed, typed = by_class.get(table.kind), families[int(message.type)]
    if table.kind == "graph":
        return None
    if claimed in (typed, None):
        return typed
    if table.dialect == "pslib":
        return "sparse" if table.accessor else "dense"
    common = message.common
    named: dict[str, Family] = {"MergedDense": "dense", "barrier_table": "barrier"}
    return typed if common.table_name and named.get(common.table_name, "sparse") == typed else claimed


def as_wanted(table: Table) -> Wanted:
    family = family_of(table)
    if family == "dense":
        return Wanted(table.id, family, None, table.fea_dim)
    width = table.accessor.pull_width(table.embedx_dim) if table.accessor else table.embedx_dim
    return Wanted(table.id, family, table.name if family == "sparse" else None, width)


_CLUES: tuple[Callable[[Wanted], Hashable], ...] = (
    lambda w: (w.id, w.family, w.name, w.size),
    lambda w: (w.id, w.family, w.size),
    lambda w: (w.id, w.family, w.name) if w.name else None,
    lambda w: w.name,
    lambda w: (w.family, w.size),
    lambda w: (w.id, w.family),
    lambda w: w.id,
    lambda w: w.family,
)
"""What makes two tables the same one, the surest first."""


def match(tables: Sequence[Table], wanted: Sequence[Wanted]) -> list[Wanted | None]:
    """For each table, the wanted one that it stands for."""
    found: list[Wanted | None] = [None] * len(tables)
    unplaced = {index: as_wanted(table) for index, table in enumerate(tables)}
    free = dict(enumerate(wanted))
    for clue in _CLUES:
        waiting: dict[Hashable, list[int]] = {}
        for position, entry in reversed(free.items()):
            waiting.setdefault(clue(entry), []).append(position)
        waiting.pop(None, None)
        for index, entry in list(unplaced.items()):
            candidates = waiting.get(clue(entry))
            # A table that has moved up into a removed one's id is no stand-in for it.
            if candidates and (entry.family == "barrier") == (free[candidates[-1]].family == "barrier"):
                found[index] = free.pop(candidates.pop())
                del unplaced[index]
    return found
