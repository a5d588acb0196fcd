"""One table on its own: first what it is, and only then whether its values suit that."""

from collections.abc import Collection, Iterator

from psdesc._base.findings import Finding
from psdesc._base.wording import either, nearest
from psdesc._catalog.accessors import ACCESSORS, DENSE_ACCESSORS, sparse_accessors
from psdesc._catalog.tables import TABLE_CLASSES, TABLE_TYPES, TableKind, default_table_class
from psdesc._descriptors.document import Node
from psdesc._descriptors.tables import Table
from psdesc._job.job import Job
from psdesc._job.tables import JobTable
from psdesc._validate import rules
from psdesc._validate.dense import check_dense
from psdesc._validate.geo import check_geo
from psdesc._validate.sparse import check_sparse
from psdesc._validate.wording import unregistered


def check_table(job: Job, table: JobTable) -> Iterator[Finding]:
    kind = job.meant_kind(table)
    if table.kind != kind:
        yield _wrong_class(job, table, kind)
    if kind == "graph" or (table.kind not in (kind, None) and not _has_accessor_of(table, kind)):
        # It is another kind of table throughout.
        return
    if table.type_name != TABLE_TYPES[kind]:
        fatal = kind in ("sparse", "dense")
        outcome = (
            "Clients open the wrong queue for it, and crash at the first push"
            if fatal
            else "Nothing reads it"
        )
        yield table.finding(
            rules.TABLE_KIND if fatal else rules.UNREAD_VALUE,
            table.node,
            "type",
            f"{{Table}} is a {kind} table, but its `type` is {table.type_name}. {outcome}.",
            f"Set `type` to {TABLE_TYPES[kind]}.",
        )
    if not _has_accessor_of(table, kind):
        yield _wrong_accessor(table, kind)
        if kind == "sparse" or not table.node.has("accessor"):
            return
    if kind == "sparse":
        yield from check_sparse(job, table)
    elif kind == "geo":
        yield from check_geo(table)
    elif kind == "dense":
        yield from check_dense(job, table)


def _has_accessor_of(table: Table, kind: TableKind) -> bool:
    return (
        bool(table.accessor) if kind == "sparse" else table.accessor_class == DENSE_ACCESSORS[table.dialect]
    )


def _wrong_class(job: Job, table: JobTable, kind: TableKind) -> Finding:
    has = f"{{Table}} has the `table_class` {table.table_class}"
    if table.kind is None:
        entries = TABLE_CLASSES.items()
        valid = [name for name, entry in entries if entry.dialect == table.dialect and entry.kind == kind]
        if foreign := TABLE_CLASSES.get(table.table_class):
            valid = [name for name in valid if TABLE_CLASSES[name].on_disk == foreign.on_disk] or valid
        return _unknown(table, table.node, "table_class", valid, TABLE_CLASSES)
    fix = f"Use {default_table_class(table.dialect, kind)}"
    fix += "." if _has_accessor_of(table, kind) else ", with the accessor and the rules that go with it."
    if (table.kind, kind) == ("geo", "sparse"):
        message = f"{has} in a job of mode {job.mode}. It adds the gradients to the weights."
    elif (table.kind, kind) == ("sparse", "geo"):
        message = f"{has} in a geo job. It cannot take the trainers' differences, and the server crashes."
    else:
        asker = "the program needs" if table.wanted and not job.pslib else "its other fields are those of"
        message = f"{has}, but {asker} a {kind} table. Paddle crashes when it is first used."
        return table.finding(rules.TABLE_KIND, table.node, "table_class", message, fix)
    return table.finding(rules.MODE_MISMATCH, table.node, "table_class", message, fix)


def _wrong_accessor(table: JobTable, kind: TableKind) -> Finding:
    name = table.accessor_class
    valid = list(sparse_accessors(table.dialect)) if kind == "sparse" else [DENSE_ACCESSORS[table.dialect]]
    if not table.accessor and name != DENSE_ACCESSORS[table.dialect]:
        if (foreign := ACCESSORS.get(name)) and kind == "sparse":
            alike = [own for own in valid if ACCESSORS[own].counters == foreign.counters]
            valid = [max(alike, key=lambda own: ACCESSORS[own].layout == foreign.layout)]
        return _unknown(
            table, table.accessor_node, "accessor_class", valid, [*ACCESSORS, *DENSE_ACCESSORS.values()]
        )
    message = f"The `accessor_class` of {{table}} is {name}, on which a {kind} table crashes."
    return table.finding(
        rules.TABLE_KIND, table.accessor_node, "accessor_class", message, f"Use {either(valid)}."
    )


def _unknown(table: JobTable, node: Node, field: str, valid: list[str], known: Collection[str]) -> Finding:
    name = getattr(node.message, field)
    message, fix = unregistered(f"`{field}` of {{table}}", name, valid, known)
    unlisted = (
        table.dialect == "pslib" and name.startswith("Downpour") and not nearest(name, valid, cutoff=0.92)
    )
    if unlisted:
        message = (
            f"The `{field}` of {{table}} is `{name}`, which psdesc does not know. PSLib's classes "
            "are not public."
        )
        fix = f"Check that your build has it, or use {either(valid)}."
    return table.finding(rules.UNKNOWN_CLASS, node, field, message, fix, rules.warning_if(unlisted))
