"""Which old table is which new one."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from psdesc._catalog.classes import TABLE_TYPES
from psdesc._descriptors.document import Document
from psdesc._descriptors.job import Descriptors
from psdesc._descriptors.tables import Table
from psdesc._schema.printer import format_value

Members = dict[tuple[str, int], tuple[str, ...]]
"""By `sparse` or `dense` and table id: the slots that use the table, or the variables that it holds."""


class Known(NamedTuple):
    """A table, with all that its job says about its identity."""

    table: Table
    name: str | None
    family: str
    """`sparse` (geo too), `dense`, or another kind."""
    members: tuple[str, ...]
    content: bytes


class Matching(NamedTuple):
    pairs: list[tuple[Known, Known]]
    removed: list[Known]
    added: list[Known]


def members_of(job: Descriptors) -> Members:
    members: Members = {}
    for document in (*job.trainer_descs, *filter(None, [job.fleet])):
        for family, table_id, names in _member_lists(document):
            if names:
                members.setdefault((family, table_id), tuple(names))
    return members


def _member_lists(document: Document) -> Iterator[tuple[str, int, Sequence[str]]]:
    message = document.message
    if document.role == "trainer":
        for dense in (*message.pull_dense_param.dense_table, *message.downpour_param.dense_table):
            yield "dense", dense.table_id, dense.dense_value_name
        for sparse in message.downpour_param.sparse_table:
            yield "sparse", sparse.table_id, sparse.sparse_key_name
        return
    for program in message.trainer_param:
        yield from (("dense", dense.table_id, dense.dense_variable_name) for dense in program.dense_table)
        yield from (("sparse", sparse.table_id, sparse.slot_key) for sparse in program.sparse_table)


def identify(table: Table, names: Sequence[str], members: Members) -> Known:
    """`names` are the manifest's."""
    message = table.node.message
    kind = table.kind
    if kind is None:
        written = format_value(message.DESCRIPTOR.fields_by_name["type"], message.type)
        kind = next(known for known, its_type in TABLE_TYPES.items() if its_type == written)
    family = "sparse" if kind == "geo" else kind
    named_by_manifest = table.dialect == "pslib" and family == "sparse" and table.id < len(names)
    name = names[table.id] if named_by_manifest else table.name
    content = message.SerializePartialToString(deterministic=True)
    return Known(table, name or None, family, members.get((family, table.id), ()), content)


def match(old: Sequence[Known], new: Sequence[Known]) -> Matching:
    """Each pass pairs what is left by weaker evidence than the pass before."""
    partners: dict[Table, Known] = {}
    left, right = sorted(old, key=_order), sorted(new, key=_order)
    for evidence, must_be_unique in _PASSES:
        waiting: defaultdict[Hashable, deque[Known]] = defaultdict(deque)
        for known in left:
            waiting[evidence(known)].append(known)
        wanted = Counter(map(evidence, right))
        for known in right:
            key = evidence(known)
            if key and waiting[key] and not (must_be_unique and len(waiting[key]) + wanted[key] > 2):
                partners[known.table] = waiting[key].popleft()
        left = sorted((known for rest in waiting.values() for known in rest), key=_order)
        right = [known for known in right if known.table not in partners]
    pairs = [(partners[known.table], known) for known in sorted(new, key=_order) if known.table in partners]
    return Matching(pairs, left, right)


def _order(known: Known) -> tuple[int, bytes]:
    """Never the position in the file, which means nothing."""
    return known.table.id, known.content


def _shape(known: Known) -> Hashable:
    table = known.table
    if known.family == "dense":
        return "dense", table.fea_dim, table.dense_rule.name
    return known.family, table.accessor_class, table.embedx_dim


_PASSES: list[tuple[Callable[[Known], Hashable], bool]] = [
    (lambda known: (known.content, known.name, known.members), False),
    (lambda known: known.name, True),
    (lambda known: known.members and (known.family, known.members), True),
    (lambda known: (known.table.id, _shape(known)), False),
    (_shape, True),
    (lambda known: (known.table.id, known.family), False),
    (_shape, False),
    # All one-PS dense tables have one name.
    (lambda known: known.family != "sparse" and (known.family, known.name), False),
    (lambda known: (known.table.id, known.name), False),
]
