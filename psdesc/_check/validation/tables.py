"""The tables of one file: whether those that the job uses are there, and what kind each one is."""

from collections import Counter
from collections.abc import Collection, Iterator

from psdesc._check.validation import rules
from psdesc._check.validation.dense import check_dense
from psdesc._check.validation.sparse import check_geo, check_sparse
from psdesc._core.catalog.accessors import ACCESSORS, DENSE_ACCESSORS, sparse_accessors
from psdesc._core.catalog.tables import (
    DOUBLE_DENSE_ACCESSOR,
    DOUBLE_DENSE_TABLE,
    TABLE_CLASSES,
    TABLE_TYPES,
    TableKind,
    default_table_class,
)
from psdesc._core.findings import Finding
from psdesc._core.wording import either, file_name, listed, nearest, sentence, unregistered
from psdesc._job.descriptors.document import Document, Node
from psdesc._job.descriptors.tables import SERVER_TABLES, Table
from psdesc._job.job import Job
from psdesc._job.tables import JobTable, TableIdentity


def check_ids(job: Job, document: Document) -> Iterator[Finding]:
    side = job.sides[document]
    missing = _missing(job, side)
    yield from _wrong_ids(job, document, side, removed=any(e.family != "barrier" for e in missing))
    for entry in missing:
        yield _missing_table(job, document, entry)
    if job.model and not job.pslib:
        for table in side:
            if not table.in_program and table.family in ("sparse", "dense"):
                message = "The program has nothing for {table} to hold."
                fix = "Remove it, or check that the files belong to this program."
                yield table.finding(rules.TABLE_UNUSED, table.node, None, message, fix)


def _missing(job: Job, side: list[JobTable]) -> list[TableIdentity]:
    present = {table.meant_id for table in side}
    if job.pslib:
        # With a TrainerDesc, it is that which says what is needed.
        needed = [] if job.descriptors.trainer_descs else job.program_tables
        return [entry for entry in needed if entry.id not in present]
    if job.model:
        present = {table.in_program.id for table in side if table.in_program}
        return [entry for entry in job.program_tables if entry.id not in present]
    missing = [table.identity for i, table in job.by_id.items() if i not in present]
    if all(table.family not in ("barrier", None) for table in job.by_id.values()):
        missing.append(TableIdentity(max(job.by_id) + 1, "barrier"))
    return missing


def _waits_at_barrier(job: Job, document: Document) -> bool:
    """Only the servers' barrier table counts."""
    return job.mode in ("geo", "sync") and document is next(iter(job.sides))


def _missing_table(job: Job, document: Document, entry: TableIdentity) -> Finding:
    at = document.locate(SERVER_TABLES)
    holder = job.by_id.get(entry.id)
    if holder and holder.node.document is not document:
        fix = f"Copy table {entry.id} from {file_name(holder.node.document.file)}."
    else:
        fix = f"Add it with `table_id: {entry.id}`, or generate the files again."
    if entry.family == "barrier":
        fatal = _waits_at_barrier(job, document)
        outcome = (
            "`init_worker` raises at its barrier" if fatal else "Training does without, but barriers fail"
        )
        message = f"No `downpour_table_param` is a BarrierTable. {outcome}."
        return rules.TABLE_MISSING.finding(message, at, fix=fix, severity=rules.warning_if(not fatal))
    if any(all(table.meant_id != entry.id for table in job.sides.get(doc, ())) for doc in _clients(job)):
        outcome = "The trainer crashes when it first asks for it"
    else:
        outcome = "Every pull fails, and trainers sleep for 300 s after each"
    message = f"No `downpour_table_param` has the `table_id` {entry.id} of {entry.label}. {outcome}."
    return rules.TABLE_MISSING.finding(message, at, fix=fix, table=entry.name or str(entry.id))


def _clients(job: Job) -> list[Document]:
    return [doc for doc in (job.descriptors.worker, job.descriptors.fleet) if doc in job.sides]


def _wrong_ids(job: Job, document: Document, side: list[JobTable], *, removed: bool) -> Iterator[Finding]:
    """With a table `removed`, the later ids have often moved up, which is the same mistake."""
    uses = Counter(table.id for table in side)
    moved = [table for table in side if table.meant_id != table.id]
    if moved and not removed:
        first = moved[0]
        asker = "the program" if job.model else "the other file"
        harmless = all(uses[p.id] == 1 and p.family == "barrier" for p in moved)
        harmless = harmless and not _waits_at_barrier(job, document)
        shared = ", as another table does" if uses[first.id] > 1 else ""
        outcome = "Barriers fail" if harmless else "Trainers reach the wrong table or none, and crash or hang"
        message = (
            f"`{first.key}` has the `table_id` {first.id}{shared}, but {asker} numbers it "
            f"{first.meant_id}. {outcome}."
        )
        fix = f"Set `table_id` to {listed((f'{p.meant_id} for `{p.key}`' for p in moved), quote='')}."
        yield first.finding(rules.TABLE_ID, first.node, "table_id", message, fix, rules.warning_if(harmless))
    explained, seen = {table.id for table in moved}, set()
    free = (i for i in range(2 * len(side)) if i not in uses)
    for table in side:
        if table.id in seen and table.id not in explained:
            message = (
                f"{sentence(table.label)} has the `table_id` of an earlier table. Only one of them is built."
            )
            yield table.finding(
                rules.TABLE_ID, table.node, "table_id", message, f"Give it the free id {next(free)}."
            )
        seen.add(table.id)


def check_table(job: Job, table: JobTable) -> Iterator[Finding]:
    kind = job.meant_kind(table)
    if table.kind != kind and (table.dialect, table.table_class, kind) != (
        "pslib",
        DOUBLE_DENSE_TABLE,
        "dense",
    ):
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
    if kind == "sparse":
        return bool(table.accessor)
    double = (table.dialect, table.accessor_class) == ("pslib", DOUBLE_DENSE_ACCESSOR)
    return double or table.accessor_class == DENSE_ACCESSORS[table.dialect]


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
        asker = "the program needs" if table.in_program and not job.pslib else "its other fields are those of"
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
