"""The worker's and the server's tables, checked as one."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from psdesc._check.validation import rules
from psdesc._check.validation.cluster import check_cluster
from psdesc._check.validation.tables import check_ids, check_table
from psdesc._core.catalog.tables import shards_per_server
from psdesc._core.findings import Finding, Location
from psdesc._core.schema.messages import is_repeated
from psdesc._core.wording import elsewhere, file_name
from psdesc._job.descriptors.document import Document
from psdesc._job.descriptors.tables import SERVER_TABLES, WORKER_TABLES, Table, tables_of
from psdesc._job.job import Job
from psdesc._job.tables import JobTable

_READ_BY_CLIENTS = re.compile(
    r"\.(downpour_table_param|table_id|type|shard_num|accessor_class|embedx_dim|fea_dim|service_param|client_class)$"
)
_NOT_READ_BY_SERVERS = re.compile(r"\.(type|client_class)$")


def check_tables(job: Job, *, name_both: bool) -> list[Finding]:
    """With `name_copies`, a finding says where else the same is written."""
    server, worker = job.descriptors.server, job.descriptors.worker
    if not server or not worker or len(job.sides) < 2:
        return [finding for document in job.sides for finding in _check_side(job, document)]
    on_server = _check_side(job, server)
    if server.message.server_param == worker.message.server_param:
        if not name_both:
            return on_server
        return [_also_at(finding, worker.locate(finding.field or "")) for finding in on_server]
    on_worker = {_cause(finding): finding for finding in _check_side(job, worker)}
    shared, single = [], []
    for finding in on_server:
        if twin := on_worker.pop(_cause(finding), None):
            shared.append(_also_at(finding, Location(twin.file, twin.line)) if name_both else finding)
        else:
            single.append(
                _unread(finding, "Servers") if _NOT_READ_BY_SERVERS.search(finding.field or "") else finding
            )
    single += [f if _stops_a_client(f, worker) else _unread(f, "Clients") for f in on_worker.values()]
    return shared + _with_differences(job, server, worker, single)


def _check_side(job: Job, document: Document) -> list[Finding]:
    tables = (finding for table in job.sides[document] for finding in check_table(job, table))
    return [*check_ids(job, document), *tables, *check_cluster(job, document)]


def _cause(finding: Finding) -> tuple[str, str | None, str]:
    return finding.rule, finding.table, finding.message


def _also_at(finding: Finding, at: Location) -> Finding:
    return replace(finding, message=finding.message + elsewhere([at]))


def _unread(finding: Finding, readers: str) -> Finding:
    mistake = finding.message.partition(". ")[0].rstrip(".")
    message = f"{mistake}. {readers} do not read this, and only their file has it."
    return replace(finding, severity="warning", message=message) if finding.severity == "error" else finding


def _stops_a_client(finding: Finding, worker: Document) -> bool:
    field = finding.field or ""
    # Clients build the sparse rules too, though they never apply them.
    if field.endswith("sgd_param.name"):
        return finding.rule == rules.UNKNOWN_CLASS.id
    if field.endswith(".weight_bounds"):
        block: Any = worker.message
        for name, index in re.findall(r"(\w+)(?:\[(\d+)\])?", field):
            block = getattr(block, name)[int(index)] if index else getattr(block, name)
        return len(block) == 1
    return bool(_READ_BY_CLIENTS.search(field))


def _with_differences(job: Job, server: Document, worker: Document, single: list[Finding]) -> list[Finding]:
    """A difference in a field that both sides read is the finding. `single` says which side is wrong."""
    blamed = {(f.file, f.field): f for f in reversed(single)}
    clients = {table.meant_id: table for table in job.sides[worker]}
    findings, replaced = [], set()
    for table in job.sides[server]:
        client = clients.get(table.meant_id)
        if client is None or not (difference := _difference(job, table, client)):
            continue
        field, outcome, fatal = difference
        pair = table, client
        causes = [blamed.get((p.node.document.file, f"{p.node.path}.{field}")) for p in pair]
        wrong = int(causes[0] is None and causes[1] is not None)
        cause, side, other = causes[wrong], pair[wrong], pair[1 - wrong]
        other_kind = blamed.get((server.file, f"{table.node.path}.table_class"))
        if other_kind or (cause and not field.endswith("embedx_dim")):
            continue
        replaced.update(causes)
        name = field.rpartition(".")[2]
        here, there = (getattr(each, name) for each in (side, other))
        message = (
            f"{{Table}} has `{name}` {here} here, but {there} in {file_name(other.node.document.file)}. "
            f"{outcome}."
        )
        fix = cause.fix if cause else f"Give both files the same `{name}`."
        severity = rules.warning_if(not fatal)
        findings.append(side.finding(rules.COPIES_DIFFER, side.node, field, message, fix, severity))
    return findings + [finding for finding in single if finding not in replaced]


def _difference(job: Job, server: Table, client: Table) -> tuple[str, str, bool] | None:
    """The field, what Paddle does, and whether that is fatal."""
    counters = {table.accessor and table.accessor.counters for table in (server, client)}
    if len(counters) > 1:
        return "accessor.accessor_class", "The two sides size rows differently, and pulls fail", True
    if server.kind != "barrier" and server.embedx_dim != client.embedx_dim:
        outcome = "The server reads past the end of what is pushed, and trains on garbage or crashes"
        if server.embedx_dim < client.embedx_dim:
            outcome = (
                "Replies are shorter than clients expect, so trainers crash, or sleep 300 s after each pull"
            )
        return "accessor.embedx_dim", outcome, True
    if server.kind == "dense" and server.fea_dim != client.fea_dim:
        return "accessor.fea_dim", "Clients and servers cut the vector at different places", True
    if (
        server.kind == "sparse"
        and server.shard_num != client.shard_num
        and server.shard_num
        and client.shard_num
    ):
        servers = job.descriptors.servers or 1
        # A server folds any key into a full share of shards, but the last servers may hold fewer.
        full = server.shard_num // shards_per_server(server.shard_num, servers)
        reached = shards_per_server(client.shard_num, shards_per_server(client.shard_num, servers))
        if reached > full:
            return "shard_num", f"Server {full} gets keys for shards that it does not have, and crashes", True
        return (
            "shard_num",
            "On several servers, keys go to other servers than a checkpoint loads them on",
            False,
        )
    if server.accessor_class != client.accessor_class:
        return "accessor.accessor_class", "The server's is the one in force", False
    return None


def check_worker_param(job: Job, earlier: list[Finding]) -> Iterator[Finding]:
    """A client replaces `worker_param` with the tables of its `server_param`."""
    worker = job.descriptors.worker
    if worker is None or worker not in job.sides:
        return
    fix = "Make it a copy of the tables in `server_param`."
    if not worker.message.HasField("worker_param"):
        tolerated = job.target in (None, "2.6")
        outcome = "Clients of Paddle 2.6 do without, but those of 3.0" if tolerated else "Paddle 3's clients"
        message = f"The worker descriptor has no `worker_param`. {outcome} crash. Is this the server's file?"
        at, severity = worker.locate("worker_param"), rules.warning_if(tolerated)
        yield rules.COPIES_DIFFER.finding(message, at, fix=fix, severity=severity)
        return
    copies = worker.root.child(WORKER_TABLES).message
    if any(copies == document.root.child(SERVER_TABLES).message for document in job.sides):
        return
    # Where the copy that is read is wrong, it is no news that this one differs.
    reported = {finding.table for finding in earlier}
    if any(finding.rule in (rules.TABLE_ID.id, rules.TABLE_MISSING.id) for finding in earlier):
        return
    used: dict[int, JobTable] = {table.id: table for table in job.sides[worker]}
    for copy in tables_of(worker, WORKER_TABLES):
        original = used.pop(copy.id, None)
        field = first_difference(copy.node.message, original.node.message) if original else "table_id"
        if field and copy.key not in reported:
            message = (
                f"In `worker_param`, {copy.label} has another `{field}` than in `server_param`. Clients read "
                "only `server_param`."
            )
            yield rules.COPIES_DIFFER.finding(
                message, copy.node.at(field), fix=fix, table=copy.key, severity="warning"
            )
            return
    if used:
        message = (
            f"`worker_param` lacks table {min(used)} of `server_param`. Clients read only `server_param`."
        )
        yield rules.COPIES_DIFFER.finding(message, worker.locate(WORKER_TABLES), fix=fix, severity="warning")


def first_difference(one: Any, other: Any) -> str | None:
    """The path of the first field in which two messages mean different things."""
    if one == other:
        return None
    for field in one.DESCRIPTOR.fields:
        mine, theirs = getattr(one, field.name), getattr(other, field.name)
        if field.message_type and not is_repeated(field):
            if inner := first_difference(mine, theirs):
                return f"{field.name}.{inner}"
        elif mine != theirs:
            return str(field.name)
    return None
