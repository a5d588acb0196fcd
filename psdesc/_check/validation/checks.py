"""Every check of a job's descriptors that needs no training, starting with the fields that Paddle parses."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from psdesc._check.validation import rules
from psdesc._check.validation.cluster import check_trainer_side_rate, mode_caveats
from psdesc._check.validation.misfits import unexplained_misfits
from psdesc._check.validation.model_limits import check_model_limits
from psdesc._check.validation.releases import check_release, fields_of_other_release, older_release
from psdesc._check.validation.trainer import check_trainers
from psdesc._check.validation.worker_and_server import check_tables, check_worker_param
from psdesc._core.errors import InputError
from psdesc._core.findings import Finding, Location, has_error
from psdesc._core.schema.messages import Target
from psdesc._core.schema.parser import UnknownField
from psdesc._core.wording import elsewhere, nearest, suggest
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.document import Document, enclosing
from psdesc._job.descriptors.reader import refused_mark
from psdesc._job.descriptors.tables import SERVER_TABLES
from psdesc._job.job import Job
from psdesc._model.model import Model
from psdesc._model.rules import OPTIMIZER_UNSEEN


def check_descriptors(
    descriptors: Descriptors, model: Model | None, *, name_both: bool = False, target: Target | None = None
) -> list[Finding]:
    """All findings. Without a `model`, those that the files alone can show.

    A mistake in both the worker's and the server's file is one finding; `name_both` makes it name both.
    `target` stands in for the manifest's.
    """
    if older := older_release(descriptors):
        return [older]
    findings: list[Finding] = []
    embedded: list[Document] = []
    for trainer in descriptors.trainer_descs:
        try:
            embedded += filter(None, [trainer.embedded_fleet])
        except InputError as error:
            findings += error.findings
    documents = [*descriptors.documents, *embedded]
    if embedded and not (descriptors.fleet or descriptors.server or descriptors.worker):
        descriptors = replace(descriptors, fleet=embedded[0])
    findings += _unknown_fields(documents)
    job = Job(descriptors, model, target)
    findings += fields_of_other_release(documents, job.target)
    try:
        job.groups  # noqa: B018 (laying the program out may fail)
    except InputError as error:
        findings += error.findings
        job = Job(descriptors, None, target)
    checked = [finding for document in descriptors.documents for finding in _whole_file(job, document)]
    checked += check_tables(job, name_both=name_both)
    checked += check_trainers(job, embedded)
    checked += check_trainer_side_rate(job)
    checked += check_model_limits(job)
    checked += check_release(job)
    checked += check_worker_param(job, checked)
    if not has_error([*findings, *checked]):
        checked += unexplained_misfits(job)
    meant = _misspelt_paths(documents)
    findings += [*(f for f in checked if not _follows_from(f, meant)), *mode_caveats(job)]
    return findings + list(_unseen_optimizer(job))


def _unseen_optimizer(job: Job) -> Iterator[Finding]:
    """PSLib adds no optimizer ops, and a PyTorch model has no `minimize`."""
    forward = [program for program in job.programs if program.serialized and not program.optimizer_ops]
    if forward and job.model and not job.pslib and not has_error(job.model.findings):
        message = (
            "This program is from before `minimize`. So the verdict does not cover the script's optimizer: "
            "whether `minimize` raises, and any clipping, regularizer, rate factor or AMP."
        )
        fix = "Save the program after `minimize`, give the PaddleRec folder, or use `psdesc rehearse`."
        yield OPTIMIZER_UNSEEN.finding(message, Location(forward[0].file), fix=fix)


def _whole_file(job: Job, document: Document) -> Iterator[Finding]:
    if document.mark:
        yield refused_mark(document.mark, document.file)
    yield from _missing_required_fields(document)
    if document.role != "trainer" and document not in job.sides:
        field = SERVER_TABLES if document.message.HasField("server_param") else "server_param"
        readers = (
            "Clients take their tables from there too" if document.role == "worker" else "Nothing is served"
        )
        message = f"There is no `downpour_table_param` under `server_param`. {readers}, and Paddle crashes."
        fix = "Copy `server_param` from the server descriptor." if job.sides else "Generate the file again."
        yield rules.MISSING_FIELD.finding(message, document.locate(field), fix=fix)
    elif document is next(iter(job.sides), None):
        for entry in (node for node in document.root.children(SERVER_TABLES) if not node.message.ByteSize()):
            message = (
                "This `downpour_table_param` is empty, so it has no `table_class`, and Paddle "
                "crashes as it starts."
            )
            fix = "Paddle writes one where `data_norm` has the only dense parameters: add a dense weight."
            yield rules.MISSING_FIELD.finding(message, entry.at(), fix=fix)


def _unknown_fields(documents: list[Document]) -> Iterator[Finding]:
    """One finding for each wrong name, however often it is written."""
    places: dict[tuple[str, tuple[str, ...]], list[tuple[Document, UnknownField]]] = {}
    for document in documents:
        for field in document.unknown:
            places.setdefault((field.name, field.known), []).append((document, field))
    for (name, known), ((document, field), *others) in places.items():
        at = document.locate(field.path)._replace(line=field.line)
        also = elsewhere([Location(other.file, entry.line) for other, entry in others])
        if not known:
            message = f"Paddle has no field number {name} here, and ignores it.{also}"
            yield rules.UNKNOWN_FIELD.finding(message, at, severity="warning")
            continue
        meant = f" (the nearest is `{likely}`)" if (likely := nearest(name, known)) else ""
        outcome = (
            "refuses the file" if document.role == "trainer" else "drops the rest of the file and crashes"
        )
        message = f"There is no field `{name}` here{meant}, so Paddle {outcome}.{also}"
        yield rules.UNKNOWN_FIELD.finding(message, at, fix=suggest(name, known))


def once_across_files(mistakes: Iterable[Finding]) -> list[Finding]:
    """Of files that do not parse. The copies of a table are edited together, so they break together."""
    alike: dict[tuple[str, str], list[Finding]] = {}
    for found in mistakes:
        in_table = (found.field or "").partition(".downpour_table_param")[2]
        alike.setdefault((found.message, in_table or f"{found.file}:{found.line}"), []).append(found)
    return [
        replace(first, message=first.message + elsewhere([Location(f.file, f.line) for f in others]))
        for first, *others in alike.values()
    ]


def _misspelt_paths(documents: list[Document]) -> set[str]:
    """The fields that unknown ones stand for. That they are absent is no second mistake."""
    meant = {(field.name, field.known) for doc in documents for field in doc.unknown}
    names = {key: nearest(*key) for key in meant}
    return {
        f"{block}{dot}{name}"
        for document in documents
        for field in document.unknown
        for block, dot, written in [field.path.rpartition(".")]
        if (name := names[written, field.known])
    }


def _follows_from(finding: Finding, misspelt: set[str]) -> bool:
    """Whether `finding` is about one of `misspelt_paths`, or a field inside one."""
    path = finding.field or ""
    while misspelt and path and path not in misspelt:
        path = enclosing(path)
    return path in misspelt


def _missing_required_fields(document: Document) -> Iterator[Finding]:
    for path in document.message.FindInitializationErrors():
        name = path.rpartition(".")[2]
        message = f"`{name}` is required, and Paddle cannot pass on a message that lacks it."
        yield rules.MISSING_FIELD.finding(message, document.locate(path), fix=f"Add `{name}`.")
