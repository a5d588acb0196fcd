"""Which table of a descriptor stands for which table of the program, even where its id is wrong."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

from psdesc._job.descriptors.tables import Family, Table
from psdesc._model.tables import TableGroup


class TableIdentity(NamedTuple):
    """What tells a table from the others, in a program and in a descriptor alike."""

    id: int
    family: Family | None
    name: str | None = None
    """Of a sparse table's parameter."""
    size: int | None = None
    """The width of a sparse table, or the number of a dense one's values."""
    statistics: bool = False
    """It holds the sums of `data_norm`."""

    @classmethod
    def of(cls, group: TableGroup) -> "TableIdentity":
        if group.kind == "sparse":
            return cls(group.id, "sparse", group.name, group.width)
        return cls(group.id, "dense", None, group.size, group.kind == "data_norm")

    @property
    def label(self) -> str:
        return f"`{self.name}`" if self.name else f"the {self.family or 'unnamed'} table {self.id}"


class JobTable(Table):
    """A descriptor's table, with what the rest of the job says about it."""

    def __init__(self, table: Table, known_name: str | None, members: tuple[str, ...]) -> None:
        super().__init__(table.node, table.dialect)
        self.known_name = known_name
        """Its own name, or the one that the manifest gives a PSLib table."""
        self.members = members
        """The slots that use it, or the variables that it holds, as the descriptors list them."""
        self.in_program: TableIdentity | None = None
        """What the program asks of it."""
        self.meant_id = self.id

    @property
    def identity(self) -> TableIdentity:
        if self.family == "dense":
            return TableIdentity(self.id, self.family, None, self.fea_dim)
        width = self.accessor.pull_width(self.embedx_dim) if self.accessor else self.embedx_dim
        return TableIdentity(self.id, self.family, self.name if self.family == "sparse" else None, width)

    @cached_property
    def content(self) -> bytes:
        return bytes(self.node.message.SerializePartialToString(deterministic=True))


_CLUES: tuple[Callable[[TableIdentity], Hashable], ...] = (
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


def match(tables: Sequence[JobTable], wanted: Sequence[TableIdentity]) -> list[TableIdentity | None]:
    """For each table, the wanted one that it stands for."""
    found: list[TableIdentity | None] = [None] * len(tables)
    unplaced = {index: table.identity for index, table in enumerate(tables)}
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
