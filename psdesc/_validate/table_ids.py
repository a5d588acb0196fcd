"""Whether each file has the tables that the job uses, under the ids that it asks for."""

from collections import Counter
from collections.abc import Iterator

from psdesc._base.findings import Finding
from psdesc._base.wording import listed
from psdesc._descriptors.document import Document
from psdesc._descriptors.tables import SERVER_TABLES
from psdesc._validate import rules
from psdesc._validate.job import Job
from psdesc._validate.placement import Placed, Wanted, as_wanted, family_of
from psdesc._validate.wording import file_name, sentence


def check_ids(job: Job, document: Document) -> Iterator[Finding]:
    side = job.sides[document]
    missing = _missing(job, side)
    yield from _wrong_ids(job, document, side, removed=any(e.family != "barrier" for e in missing))
    for entry in missing:
        yield _missing_table(job, document, entry)
    if job.model and not job.pslib:
        for placed in side:
            if not placed.wanted and family_of(placed.table) in ("sparse", "dense"):
                message = "The program has nothing for {table} to hold."
                fix = "Remove it, or check that the files belong to this program."
                yield placed.finding(rules.TABLE_UNUSED, placed.table.node, None, message, fix)


def _missing(job: Job, side: list[Placed]) -> list[Wanted]:
    present = {placed.meant_id for placed in side}
    if job.pslib:
        # With a TrainerDesc, it is that which says what is needed.
        needed = [] if job.descriptors.trainer_descs else job.wanted
        return [entry for entry in needed if entry.id not in present]
    if job.model:
        present = {placed.wanted.id for placed in side if placed.wanted}
        return [entry for entry in job.wanted if entry.id not in present]
    missing = [as_wanted(placed.table) for i, placed in job.by_id.items() if i not in present]
    if all(family_of(placed.table) not in ("barrier", None) for placed in job.by_id.values()):
        missing.append(Wanted(max(job.by_id) + 1, "barrier"))
    return missing


def _waits_at_barrier(job: Job, document: Document) -> bool:
    """Only the servers' barrier table counts."""
    return job.mode in ("geo", "sync") and document is next(iter(job.sides))


def _missing_table(job: Job, document: Document, entry: Wanted) -> Finding:
    at = document.locate(SERVER_TABLES)
    holder = job.by_id.get(entry.id)
    if holder and holder.table.node.document is not document:
        fix = f"Copy table {entry.id} from {file_name(holder.table.node.document.file)}."
    else:
        fix = f"Add it with `table_id: {entry.id}`, or generate the files again."
    if entry.family == "barrier":
        fatal = _waits_at_barrier(job, document)
        outcome = (
            "`init_worker` raises at its barrier" if fatal else "Training does without, but barriers fail"
        )
        message = f"No `downpour_table_param` is a BarrierTable. {outcome}."
        return rules.TABLE_MISSING.finding(message, at, fix=fix, severity=rules.warning_if(not fatal))
    if any(all(placed.meant_id != entry.id for placed in job.sides.get(doc, ())) for doc in _clients(job)):
        outcome = "The trainer crashes when it first asks for it"
    else:
        outcome = "Every pull fails, and trainers sleep for 300 s after each"
    message = f"No `downpour_table_param` has the `table_id` {entry.id} of {entry.label}. {outcome}."
    return rules.TABLE_MISSING.finding(message, at, fix=fix, table=entry.name or str(entry.id))


def _clients(job: Job) -> list[Document]:
    return [doc for doc in (job.descriptors.worker, job.descriptors.fleet) if doc in job.sides]


def _wrong_ids(job: Job, document: Document, side: list[Placed], *, removed: bool) -> Iterator[Finding]:
    """With a table `removed`, the later ids have often moved up, which is the same mistake."""
    uses = Counter(placed.table.id for placed in side)
    moved = [placed for placed in side if placed.meant_id != placed.table.id]
    if moved and not removed:
        first = moved[0]
        asker = "the program" if job.model else "the other file"
        harmless = all(uses[p.table.id] == 1 and family_of(p.table) == "barrier" for p in moved)
        harmless = harmless and not _waits_at_barrier(job, document)
        shared = ", as another table does" * (uses[first.table.id] > 1)
        outcome = "Barriers fail" if harmless else "Trainers reach the wrong table or none, and crash or hang"
        message = (
            f"`{first.table.key}` has the `table_id` {first.table.id}{shared}, but {asker} numbers it "
            f"{first.meant_id}. {outcome}."
        )
        fix = f"Set `table_id` to {listed((f'{p.meant_id} for `{p.table.key}`' for p in moved), quote='')}."
        yield first.finding(
            rules.TABLE_ID, first.table.node, "table_id", message, fix, rules.warning_if(harmless)
        )
    explained, seen = {placed.table.id for placed in moved}, set()
    free = (i for i in range(2 * len(side)) if i not in uses)
    for placed in side:
        table = placed.table
        if table.id in seen and table.id not in explained:
            message = (
                f"{sentence(table.label)} has the `table_id` of an earlier table. Only one of them is built."
            )
            yield placed.finding(
                rules.TABLE_ID, table.node, "table_id", message, f"Give it the free id {next(free)}."
            )
        seen.add(table.id)
