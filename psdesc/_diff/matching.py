"""Which old table is which new one."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from psdesc._job.tables import JobTable


class Matching(NamedTuple):
    pairs: list[tuple[JobTable, JobTable]]
    removed: list[JobTable]
    added: list[JobTable]


def match(old: Sequence[JobTable], new: Sequence[JobTable]) -> Matching:
    """Each pass pairs what is left by weaker evidence than the pass before."""
    partners: dict[JobTable, JobTable] = {}
    left, right = sorted(old, key=_order), sorted(new, key=_order)
    for evidence, must_be_unique in _PASSES:
        waiting: defaultdict[Hashable, deque[JobTable]] = defaultdict(deque)
        for table in left:
            waiting[evidence(table)].append(table)
        wanted = Counter(map(evidence, right))
        for table in right:
            key = evidence(table)
            if key and waiting[key] and not (must_be_unique and len(waiting[key]) + wanted[key] > 2):
                partners[table] = waiting[key].popleft()
        left = sorted((table for rest in waiting.values() for table in rest), key=_order)
        right = [table for table in right if table not in partners]
    pairs = [(partners[table], table) for table in sorted(new, key=_order) if table in partners]
    return Matching(pairs, left, right)


def _order(table: JobTable) -> tuple[int, bytes]:
    """Never the position in the file, which means nothing."""
    return table.id, table.content


def _shape(table: JobTable) -> Hashable:
    if table.family == "dense":
        return "dense", table.fea_dim, table.dense_rule.name
    return table.family, table.accessor_class, table.embedx_dim


_PASSES: list[tuple[Callable[[JobTable], Hashable], bool]] = [
    (lambda table: (table.content, table.known_name, table.members), False),
    (lambda table: table.known_name, True),
    (lambda table: table.members and (table.family, table.members), True),
    (lambda table: (table.id, _shape(table)), False),
    (_shape, True),
    (lambda table: (table.id, table.family), False),
    (_shape, False),
    # All one-PS dense tables have one name.
    (lambda table: table.family != "sparse" and (table.family, table.known_name), False),
    (lambda table: (table.id, table.known_name), False),
]
