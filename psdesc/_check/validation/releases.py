"""What depends on the release of Paddle that the files are for."""

from collections.abc import Iterator

from psdesc._check.validation import rules
from psdesc._core.catalog.releases import EARLY_CLASSES, MISSING_OPS
from psdesc._core.findings import Finding, Location, Severity
from psdesc._core.schema.messages import FIELDS_NEW_IN_3, FIELDS_RENAMED_IN_3, Target
from psdesc._core.wording import elsewhere, listed
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.document import Document
from psdesc._job.descriptors.tables import SERVER_TABLES, tables_of
from psdesc._job.job import Job
from psdesc._model.graph import forward_ops


def older_release(descriptors: Descriptors) -> Finding | None:
    """Such a file differs from today's in many fields, none of which is a mistake of its own."""
    tables = [table for table in descriptors.tables if table.kind != "barrier"]
    early = [table for table in tables if table.table_class in EARLY_CLASSES]
    if not early or (len(early) < len(tables) and any(table.accessor for table in tables)):
        return None
    message = (
        f"This descriptor is from an older Paddle release, which had "
        f"{listed(dict.fromkeys(table.table_class for table in early))}. Paddle 2.6 and later crash on it as "
        "they start, so nothing else was checked."
    )
    fix = "Generate the files again from the program and the strategy."
    return rules.OLDER_RELEASE.finding(message, early[0].node.at("table_class"), fix=fix)


def check_release(job: Job) -> Iterator[Finding]:
    target = job.target
    if target in (None, "2.6"):
        return
    at = job.manifest_at("target")
    if target == "3.3":
        message = (
            "Paddle's CPU wheel cannot run this job after release 3.0.0: it has no parameter server. The "
            "descriptors are for a build of your own."
        )
        yield rules.TARGET_RELEASE.finding(
            message, at, fix="To train on the CPU wheel, use target 2.6 or 3.0."
        )
    # What a build of the user's own has is not known.
    severity = rules.warning_if(target == "3.3" or job.pslib)
    for program in (program for program in job.programs if not program.module):
        if ops := {
            op.type: op for op in forward_ops(program.blocks) if op.type in MISSING_OPS[target or "2.6"]
        }:
            yield rules.RELEASE_UNFIT.finding(
                f"Paddle {target} has no {listed(ops, joint='or')} op, so it cannot build this model.",
                program.source(next(iter(ops.values()))),
                fix="Use target 2.6, or do without.",
                severity=severity,
            )
    if target == "3.0" and not job.pslib:
        yield from _several_losses(job)


def _several_losses(job: Job) -> Iterator[Finding]:
    losses = [(program, loss) for program in job.programs for loss in program.losses]
    if len(job.programs) > 1:
        cause = "With several programs, `minimize` damages the first startup program, which then crashes"
    elif len(losses) > 1 and job.mode != "geo":
        cause = "A job that minimizes a list of losses raises as its descriptors are written"
    else:
        return
    at = losses[-1][0].source(losses[-1][1]) if losses else job.manifest_at("target")
    fix = "Add the losses up into one, or use target 2.6."
    yield rules.RELEASE_UNFIT.finding(f"{cause} on Paddle 3.0.", at, fix=fix)


def fields_of_other_release(documents: list[Document], target: Target | None) -> Iterator[Finding]:
    """Without a `target`, what only Paddle 3 parses is a warning."""
    severity: Severity | None = None if target else "warning"
    for document in documents:
        for old, new in FIELDS_RENAMED_IN_3.items():
            wrong, right = (old, new) if target not in (None, "2.6") else (new, old)
            if wrong in document.spellings:
                yield rules.OTHER_RELEASE.finding(
                    f"Paddle {target or '2.6'} does not parse `{wrong}`: it spells that field `{right}`.",
                    Location(document.file, document.spellings[wrong], wrong),
                    fix=f"Write `{right}`, or generate the files for the other target.",
                    severity=severity,
                )
    for name in sorted(FIELDS_NEW_IN_3) if target in (None, "2.6") else ():
        if places := [place for document in documents for place in _places_of(name, document)]:
            yield rules.OTHER_RELEASE.finding(
                f"`{name}` is new in Paddle 3, and 2.6 does not parse a file that has "
                f"it.{elsewhere(places[1:])}",
                places[0],
                fix="Remove it, or generate the files for target 3.0.",
                severity=severity,
            )


def _places_of(name: str, document: Document) -> list[Location]:
    nodes = [document.root]
    if document.role != "trainer":
        nodes = [table.node for table in tables_of(document, SERVER_TABLES)]
    return [n.at(name) for n in nodes if name in n.message.DESCRIPTOR.fields_by_name and n.has(name)]
