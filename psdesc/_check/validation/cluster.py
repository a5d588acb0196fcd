"""What all of a file's tables must agree on: the mode, the number of trainers and the service."""

from collections.abc import Iterator

from psdesc._check.validation import rules
from psdesc._check.validation.update_rules import DENSE_ADAM, DENSE_SGD, judge_rate
from psdesc._core.catalog.tables import BRPC_SERVICE, COORDINATOR_CLIENT, LOCAL_SERVICE, SERVICES, Service
from psdesc._core.findings import Finding
from psdesc._core.wording import counted, listed, unregistered
from psdesc._job.descriptors.document import Document
from psdesc._job.descriptors.tables import SERVICE
from psdesc._job.job import Job
from psdesc._job.tables import JobTable

_PORTS = 2**16


def check_cluster(job: Job, document: Document) -> Iterator[Finding]:
    yield from _service(job, document)
    if not job.pslib:
        yield from _sync_flags(job, job.sides[document])
        yield from _trainer_counts(job, job.sides[document])


def _service(job: Job, document: Document) -> Iterator[Finding]:
    node, services = document.root.child(SERVICE), SERVICES[job.descriptors.dialect]
    graph = any(table.kind == "graph" for table in job.sides[document])
    right = services[0] if job.pslib else LOCAL_SERVICE if job.mode == "gpubox" else BRPC_SERVICE
    outcome = "Paddle does not take the schema's defaults, and crashes as it starts"
    if job.pslib:
        outcome = "Paddle's open server does not take the schema's defaults, and PSLib may not either"
    if not node.message.ListFields():
        names = ", ".join(f"`{field}` {name}" for field, name in right._asdict().items() if name)
        message = f"`service_param` is missing or empty. {outcome}."
        fix = f"Add it, with {names}."
        yield rules.MISSING_FIELD.finding(message, node.at(), fix=fix, severity=rules.warning_if(job.pslib))
        return
    if absent := [field for field, name in right._asdict().items() if name and not node.has(field)]:
        message = f"`service_param` lacks {listed(absent)}. {outcome}."
        fix = f"Add {listed(f'{field}: {getattr(right, field)!r}' for field in absent)}."
        yield rules.MISSING_FIELD.finding(
            message, node.at(absent[0]), fix=fix, severity=rules.warning_if(job.pslib)
        )
    for field in Service._fields:
        name, wanted = getattr(node.message, field), getattr(right, field)
        known = [getattr(service, field) for service in services]
        if field == "client_class":
            known.append(COORDINATOR_CLIENT)
        if wanted in (None, name) or not node.has(field) or (graph and name in known):
            continue
        fix = f'Write `{field}: "{wanted}"`.'
        if name in known:
            message = (
                f"The `{field}` {name} is not for a job of mode {job.mode}: trainers do not "
                "reach the servers."
            )
            yield rules.MODE_MISMATCH.finding(message, node.at(field), fix=fix)
        else:
            anywhere = [getattr(service, field) for each in SERVICES.values() for service in each]
            message = unregistered(f"`{field}`", name, [wanted], anywhere)[0]
            yield rules.UNKNOWN_CLASS.finding(message, node.at(field), fix=fix)
    if node.message.start_server_port >= _PORTS:
        message = f"`start_server_port` is {node.message.start_server_port}, which is no port."
        yield rules.UNREAD_VALUE.finding(message, node.at("start_server_port"), fix="Write 0.")
    if not node.message.server_thread_num:
        message = "`server_thread_num` is 0. Paddle's servers choose their number of threads themselves."
        yield rules.UNREAD_VALUE.finding(message, node.at("server_thread_num"), fix="Write 12.")


def _sync_flags(job: Job, side: list[JobTable]) -> Iterator[Finding]:
    sync = job.mode == "sync"
    if job.mode == "heter":
        # Such a job may be sync or async underneath.
        sync = all(table.node.message.common.sync for table in side)
    differing = [p for p in side if p.node.has("common") and p.node.message.common.sync != sync]
    if not differing:
        return
    dense = [table for table in differing if table.kind == "dense"]
    first = (dense or differing)[0]
    outcome = "Only dense tables read it."
    if dense and sync:
        outcome = "It applies each push at once, so the job is not synchronous."
    elif dense:
        outcome = "It collects pushes for a barrier that never comes, so its weights never move."
    yield first.finding(
        rules.MODE_MISMATCH if dense else rules.UNREAD_VALUE,
        first.node.child("common"),
        "sync",
        f"{{Table}} has `sync: {str(not sync).lower()}` in a job of mode {job.mode}. {outcome}",
        f"Set `sync` to {str(sync).lower()} in {listed((table.label for table in differing), quote='')}.",
        rules.warning_if(sync or not dense),
    )


def _trainer_counts(job: Job, side: list[JobTable]) -> Iterator[Finding]:
    """One finding for all tables, as the cluster's shape is the usual cause."""
    cluster, stated = job.descriptors.cluster, job.descriptors.trainers is not None
    wrong: list[tuple[JobTable, int, int, str | None]] = []
    for table in side:
        right = cluster.trainers
        if table.kind == "barrier":
            right += cluster.heter_trainers
        count = table.node.message.common.trainer_num
        if count != right and table.node.has("common") and table.kind != "graph":
            wrong.append((table, count, right, _harm(job, table, count, right)))
    if not wrong:
        return
    table, count, right, harm = next((entry for entry in wrong if entry[3]), wrong[0])
    source = "the job has" if stated else "the other fields are for"
    message = f"{{Table}} has `trainer_num` {count}, but {source} {counted(right, 'trainer')}. "
    message += harm or "Training goes on, but the files were made for another cluster."
    fix = f"Set `trainer_num` to {right}"
    fix += f", and correct it in {counted(len(wrong) - 1, 'more table')}." if wrong[1:] else "."
    common = table.node.child("common")
    yield table.finding(
        rules.TRAINER_COUNT, common, "trainer_num", message, fix, rules.warning_if(not (harm and stated))
    )


def _harm(job: Job, table: JobTable, count: int, right: int) -> str | None:
    kind = table.kind
    if kind == "barrier" and job.mode in ("geo", "sync") and count > right:
        return "The barrier never releases, and trainers hang in `init_worker`."
    if kind == "barrier" and job.mode == "sync":
        return "The barrier releases before all gradients are in."
    if kind == "geo" and count < right:
        return "The server aborts when a trainer of a higher rank pulls."
    return None


def mode_caveats(job: Job) -> Iterator[Finding]:
    """What is wrong with a mode as such, however right the files are."""
    tables = job.tables
    if job.mode == "sync" and tables:
        at = tables[-1].node.child("common").at("sync")
        message = "This is a sync job, and Paddle for CPU crashes in `send_barrier` on its first batch."
        if inferred := job.descriptors.cluster.heter_trainers:
            message += " With heter trainers that is only inferred."
        fix = "Use async or geo mode. If your own build trains it, ignore `sync-mode` in the project file."
        yield rules.SYNC_MODE.finding(message, at, fix=fix, severity=rules.warning_if(inferred))
    if geo := [table for table in tables if table.kind == "geo" and job.mode == "geo"]:
        message = f"Paddle saves nothing for geo tables, so a checkpoint lacks {listed(t.key for t in geo)}."
        fix = "Save the embedding from a trainer, which holds all of it."
        yield rules.GEO_UNSAVED.finding(message, geo[0].node.at("table_class"), fix=fix)


def check_trainer_side_rate(job: Job) -> Iterator[Finding]:
    """In a geo job trainers run the optimizer, which only the manifest records."""
    manifest = job.descriptors.manifest
    if job.mode == "geo" and manifest and manifest.optimizer:
        rate = manifest.optimizer.learning_rate
        if complaint := judge_rate(rate, DENSE_ADAM if "adam" in manifest.optimizer.kind else DENSE_SGD):
            yield complaint.rule.finding(
                f"The trainers' `learning_rate` is {rate:g}. {complaint.outcome}.",
                job.manifest_at("optimizer.learning_rate"),
                fix=complaint.fix,
                severity=complaint.severity,
            )
