"""A served sparse table: the layout of its rows, its shards and its statistics."""

from collections import Counter
from collections.abc import Iterator

from psdesc._base.findings import Finding
from psdesc._base.wording import counted, sentence
from psdesc._catalog.accessors import ACCESSORS, CTR_ACCESSOR, PLAIN_ACCESSOR, Accessor
from psdesc._catalog.tables import shards_per_server
from psdesc._job.job import Job
from psdesc._job.tables import JobTable
from psdesc._validate import rules
from psdesc._validate.sparse_statistics import check_statistics
from psdesc._validate.sparse_updates import check_updates


def check_sparse(job: Job, table: JobTable) -> Iterator[Finding]:
    if (accessor := table.accessor) is None:
        return
    if job.pslib:
        yield from _pslib_width(job, table, accessor)
    else:
        yield from list(_counters(job, table, accessor)) or _width(table, accessor)
        yield from _one_ps_caveats(job, table)
    yield from check_no_shards(table)
    yield from _idle_servers(table, job.descriptors.servers)
    yield from check_updates(table, accessor)
    if accessor.has_embed_w:
        yield from check_statistics(job, table)


def _one_ps_caveats(job: Job, table: JobTable) -> Iterator[Finding]:
    if table.accessor and table.accessor.gpu_only and job.mode != "gpubox":
        message = (
            f"{{Table}} has the `accessor_class` {table.accessor_class}, which never trains "
            "embedx outside gpubox."
        )
        fix = f"Use {CTR_ACCESSOR}."
        yield table.finding(rules.ACCESSOR_UNFIT, table.accessor_node, "accessor_class", message, fix)
    if table.wanted and table.name not in (None, table.wanted.name):
        message = (
            f"The `table_name` of table {table.id} is `{table.name}`, but the program keeps "
            f"{table.wanted.label} under that `table_id`, and so trains it with these settings."
        )
        fix = "Correct the name, or the id."
        yield table.finding(rules.UNREAD_VALUE, table.node.child("common"), "table_name", message, fix)
    if (entry := table.node.message.common.entry).startswith("count_filter_entry"):
        message = f"{{Table}} has the `entry` `{entry}`, but Paddle creates every row at its first push."
        fix = "Use `embedx_threshold` to keep rare keys small."
        yield table.finding(rules.UNREAD_VALUE, table.node.child("common"), "entry", message, fix)
    if table.on_disk and job.mode != "gpubox":
        message = (
            "{Table} is an SSDSparseTable. It trains, but on Paddle 2.6.2 for CPU its save does not return."
        )
        fix = "Try a save before you rely on it, or use MemorySparseTable."
        yield table.finding(rules.STORAGE_SETTING, table.node, "table_class", message, fix)


def _counters(job: Job, table: JobTable, accessor: Accessor) -> Iterator[Finding]:
    """Paddle lays out the pushes of each program on its own."""
    uses = job.uses_of(table) if job.mode != "gpubox" else []
    use = next((use for use in uses if use.counter_misfit(accessor)), None)
    if use is None or use.group is None:
        return
    has, several = f"the `accessor_class` {table.accessor_class}", len(job.programs) > 1
    program = f"program {use.program_index}" if several else "the program"
    match use.counter_misfit(accessor):
        case "not in the row":
            message = (
                f"A `cvm` op{f' of {program}' * several} reads show and click from {{table}}, but with "
                f"{has} a row has neither. Two weights are taken for them, and the gradients land two "
                "columns off."
            )
            fix = _use(CTR_ACCESSOR, use.group.width)
        case "not read":
            message = (
                f"{sentence(program)} has a `cvm` op, so Paddle pushes the first two gradient columns of "
                f"{{table}} as show and click too, although no `cvm` op reads that table (it has {has})."
            )
            fix = f"Pass its rows through `cvm` too, with {CTR_ACCESSOR}."
        case _:
            message = (
                f"With {has}, rows of {{table}} start with show and click, but no `cvm` op"
                f"{f' of {program}' * several} reads them. The counts reach the network as features, and the "
                "gradients land two columns off."
            )
            fix = f"{_use(PLAIN_ACCESSOR, use.group.width)} Or pass the rows through `cvm`."
    if len({each.counts_by_gradient for each in uses}) > 1:
        fix = (
            f"The programs share the table: pass its rows through `cvm` in all of them, with {CTR_ACCESSOR}."
        )
    yield table.finding(rules.CVM_LAYOUT, table.accessor_node, "accessor_class", message, fix)


def _use(accessor_class: str, width: int) -> str:
    accessor = ACCESSORS[accessor_class]
    if (embedx_dim := accessor.embedx_dim_for(width)) < 0:
        return f"Use {accessor_class}, and make the embedding at least {accessor.pull_width(0)} wide."
    fea_dim = accessor.fea_dim_for(embedx_dim)
    return f"Use {accessor_class} with `embedx_dim` {embedx_dim} and `fea_dim` {fea_dim}."


def _width(table: JobTable, accessor: Accessor) -> Iterator[Finding]:
    common = table.node.child("common")
    pulled = accessor.pull_width(table.embedx_dim)
    stored = table.dims.get("Param")
    # Paddle reads none of these, but each records the width that the files were made for.
    records = [
        (table.accessor_node, "fea_dim", table.fea_dim, accessor.fea_dim_for(0) - accessor.pull_width(0)),
        (common, "dims", stored, 0),
        (common, "table_dim", common.message.table_dim or None, 0),
    ]
    recorded = Counter(value - extra for _, _, value, extra in records if value is not None)
    agreed = next((width for width, votes in recorded.items() if votes == len(records)), pulled)
    width = table.wanted.size if table.wanted and table.wanted.size else agreed
    if pulled != width:
        source = (
            "its embedding is" if table.wanted else "`fea_dim`, `dims` and `table_dim` are for rows that are"
        )
        outcome = (
            "Rows overwrite their neighbours" if pulled > width else "The last columns stay uninitialised"
        )
        message = (
            f"{{Table}} has `embedx_dim` {table.embedx_dim}, so {table.accessor_class} pulls "
            f"{accessor.pull_width(0)} + {table.embedx_dim} = {pulled} floats, but {source} {width} wide. "
            f"{outcome}."
        )
        right = accessor.embedx_dim_for(width)
        fix = f"Set `embedx_dim` to {right}." if right >= 0 else _use(PLAIN_ACCESSOR, width)
        yield table.finding(rules.ROW_WIDTH, table.accessor_node, "embedx_dim", message, fix)
    elif stale := [record for record in records if record[2] not in (None, width + record[3])]:
        values = " and ".join(f"`{name}` {value}" for _, name, value, _ in stale)
        message = (
            f"{{Table}} has {values}, which does not go with rows that are {width} wide. Paddle "
            "takes the width "
            f"from `embedx_dim` alone{'' if table.wanted else '; only `--program` can confirm it'}."
        )
        fix = f"Set {' and '.join(f'`{name}` to {width + extra}' for _, name, _, extra in stale)}."
        yield table.finding(rules.UNREAD_VALUE, stale[0][0], stale[0][1], message, fix)


def _pslib_width(job: Job, table: JobTable, accessor: Accessor) -> Iterator[Finding]:
    """How much of a row reaches the program is the TrainerDesc's to say."""
    if table.fea_dim != (pulled := accessor.pull_width(table.embedx_dim)):
        message = (
            f"{{Table}} has `embedx_dim` {table.embedx_dim}, so servers send {accessor.pull_width(0)} + "
            f"{table.embedx_dim} = {pulled} floats a row, but workers make room for `fea_dim` "
            f"{table.fea_dim}."
        )
        fix = (
            f"Set `fea_dim` to {pulled}, or `embedx_dim` to {max(accessor.embedx_dim_for(table.fea_dim), 0)}."
        )
        yield table.finding(rules.ROW_WIDTH, table.accessor_node, "embedx_dim", message, fix)
    elif table.wanted and not job.descriptors.trainer_descs:
        width = table.wanted.size or 0
        if pulled not in (width, width + accessor.counters):
            message = (
                f"{{Table}} has `embedx_dim` {table.embedx_dim}, so a row has {pulled} floats. "
                "With or without "
                f"`use_cvm`, that does not fit {table.wanted.label}, which is {width} wide."
            )
            whole = any(use.reads_counters for use in job.uses_of(table))
            fix = (
                "Set `embedx_dim` to "
                f"{max(accessor.embedx_dim_for(width + accessor.counters * (not whole)), 0)}."
            )
            yield table.finding(rules.ROW_WIDTH, table.accessor_node, "embedx_dim", message, fix)


def check_no_shards(table: JobTable) -> Iterator[Finding]:
    shards = table.shard_num
    if not 0 < shards < 2**31:
        outcome = (
            "Paddle divides by it at the first pull" if not shards else "Paddle counts shards in 32 bits"
        )
        message = f"{{Table}} has `shard_num` {shards}. {outcome}, and crashes."
        fix = "Use a multiple of the number of servers; the default is 1000."
        yield table.finding(rules.SHARD_COUNT, table.node, "shard_num", message, fix)


def _idle_servers(table: JobTable, servers: int | None) -> Iterator[Finding]:
    shards = table.shard_num
    if not shards or not servers:
        return
    each = shards_per_server(shards, servers)
    if idle := servers - shards_per_server(shards, each):
        message = (
            f"{{Table}} has `shard_num` {shards}. Servers take ceil({shards} / {servers}) = {each} each, "
            f"which leaves {counted(idle, 'server')} of {servers} without a row of it."
        )
        fix = f"Use a multiple of {servers}, such as {each * servers}."
        yield table.finding(rules.SHARD_COUNT, table.node, "shard_num", message, fix, "warning")
