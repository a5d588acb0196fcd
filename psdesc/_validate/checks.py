"""Every check of a job's descriptors that needs no training."""

from collections.abc import Iterator
from dataclasses import replace

from psdesc._base.errors import InputError
from psdesc._base.findings import Finding, has_error
from psdesc._descriptors.descriptors import Descriptors
from psdesc._descriptors.document import Document
from psdesc._descriptors.tables import SERVER_TABLES
from psdesc._job.job import Job
from psdesc._program.model import Model
from psdesc._validate import fields, rules
from psdesc._validate.cluster import check_trainer_side_rate, mode_caveats
from psdesc._validate.misfits import unexplained_misfits
from psdesc._validate.model_limits import check_model_limits
from psdesc._validate.trainer import check_trainers
from psdesc._validate.worker_and_server import check_tables, check_worker_param


def check_descriptors(
    descriptors: Descriptors, model: Model | None, *, name_both: bool = False
) -> list[Finding]:
    """All findings. Without a `model`, those that the files alone can show.

    A mistake in both the worker's and the server's file is one finding; `name_copies` makes it name both.
    """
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
    findings += fields.unknown_fields(documents)
    findings += fields.fields_of_other_release(
        documents, descriptors.manifest.target if descriptors.manifest else None
    )
    job = Job(descriptors, model)
    try:
        job.groups  # noqa: B018 (laying the program out may fail)
    except InputError as error:
        findings += error.findings
        job = Job(descriptors, None)
    checked = [finding for document in descriptors.documents for finding in _whole_file(job, document)]
    checked += check_tables(job, name_both=name_both)
    checked += check_trainers(job, embedded)
    checked += check_trainer_side_rate(job)
    checked += check_model_limits(job)
    checked += check_worker_param(job, checked)
    if not has_error([*findings, *checked]):
        checked += unexplained_misfits(job)
    meant = fields.misspelt_paths(documents)
    return [*findings, *(f for f in checked if not fields.follows_from(f, meant)), *mode_caveats(job)]


def _whole_file(job: Job, document: Document) -> Iterator[Finding]:
    yield from fields.missing_required_fields(document)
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
