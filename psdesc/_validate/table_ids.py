"""Whether each file has the tables that the job uses, under the ids that it asks for."""

from collections import Counter
from collections.abc import Iterator

from psdesc._base.findings import Finding
from psdesc._base.wording import listed, sentence
from psdesc._descriptors.document import Document
from psdesc._descriptors.tables import SERVER_TABLES
from psdesc._job.job import Job
from psdesc._job.tables import JobTable, TableIdentity
from psdesc._validate import rules
from psdesc._validate.wording import file_name


def check_ids(job: Job, document: Document) -> Iterator[Finding]:
    side = job.sides[document]
    missing = _missing(job, side)
    yield from _wrong_ids(job, document, side, removed=any(e.family != "barrier" for e in missing))
    for entry in missing:
        yield _missing_table(job, document, entry)
    if job.model and not job.pslib:
        for table in side:
            if not table.wanted and table.family in ("sparse", "dense"):
                message = "The program has nothing for {table} to hold."
                fix = "Remove it, or check that the files belong to this program."
                yield table.finding(rules.TABLE_UNUSED, table.node, None, message, fix)


def _missing(job: Job, side: list[JobTable]) -> list[TableIdentity]:
    present = {table.meant_id for table in side}
    if job.pslib:
        # With a TrainerDesc, it is that which says what is needed.
        needed = [] if job.descriptors.trainer_descs else job.wanted
        return [entry for entry in needed if entry.id not in present]
    if job.model:
        present = {table.wanted.id for table in side if table.wanted}
        return [entry for entry in job.wanted if entry.id not in present]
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
        shared = ", as another table does" * (uses[first.id] > 1)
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
