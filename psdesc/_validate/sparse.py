"""A served sparse table: the layout of its rows, its shards and its statistics."""

from collections import Counter
from collections.abc import Iterator

from psdesc._base.findings import Finding
from psdesc._base.wording import counted
from psdesc._catalog.accessors import ACCESSORS, Accessor
from psdesc._catalog.sharding import shards_per_server
from psdesc._validate import rules
from psdesc._validate.job import Job
from psdesc._validate.placement import Placed
from psdesc._validate.sparse_statistics import check_statistics
from psdesc._validate.sparse_updates import check_updates

_PLAIN, _CTR, _GPU_ONLY = "SparseAccessor", "CtrCommonAccessor", "CtrDymfAccessor"


def check_sparse(job: Job, placed: Placed) -> Iterator[Finding]:
    table = placed.table
    if (accessor := table.accessor) is None:
        return
    if job.pslib:
        yield from _pslib_width(job, placed, accessor)
    else:
        yield from list(_counters(job, placed, accessor)) or _width(placed, accessor)
        yield from _one_ps_caveats(job, placed)
    yield from check_no_shards(placed)
    yield from _idle_servers(placed, job.descriptors.servers)
    yield from check_updates(placed, accessor)
    if accessor.has_embed_w:
        yield from check_statistics(job, placed)


def _one_ps_caveats(job: Job, placed: Placed) -> Iterator[Finding]:
    table = placed.table
    if table.accessor_class == _GPU_ONLY and job.mode != "gpubox":
        message = f"{{Table}} has the `accessor_class` {_GPU_ONLY}, which never trains embedx outside gpubox."
        fix = f"Use {_CTR}."
        yield placed.finding(rules.ACCESSOR_UNFIT, table.accessor_node, "accessor_class", message, fix)
    if placed.wanted and table.name not in (None, placed.wanted.name):
        message = (
            f"The `table_name` of table {table.id} is `{table.name}`, but the program keeps "
            f"{placed.wanted.label} under that `table_id`, and so trains it with these settings."
        )
        fix = "Correct the name, or the id."
        yield placed.finding(rules.UNREAD_VALUE, table.node.child("common"), "table_name", message, fix)
    if (entry := table.node.message.common.entry).startswith("count_filter_entry"):
        message = f"{{Table}} has the `entry` `{entry}`, but Paddle creates every row at its first push."
        fix = "Use `embedx_threshold` to keep rare keys small."
        yield placed.finding(rules.UNREAD_VALUE, table.node.child("common"), "entry", message, fix)
    if table.table_class == "SSDSparseTable" and job.mode != "gpubox":
        message = (
            "{Table} is an SSDSparseTable. It trains, but on Paddle 2.6.2 for CPU its save does not return."
        )
        fix = "Try a save before you rely on it, or use MemorySparseTable."
        yield placed.finding(rules.STORAGE_SETTING, table.node, "table_class", message, fix)


def _counters(job: Job, placed: Placed, accessor: Accessor) -> Iterator[Finding]:
    table, wanted = placed.table, placed.wanted
    if not wanted or wanted.size is None or job.mode == "gpubox":
        return
    has, under_cvm = f"the `accessor_class` {table.accessor_class}", wanted.name in job.under_cvm
    if under_cvm and not accessor.counters:
        message = (
            f"A `cvm` op reads show and click from {{table}}, but with {has} a row has neither. Two weights "
            "are taken for them, and the gradients land two columns off."
        )
        fix = _use(_CTR, wanted.size)
    elif not under_cvm and job.has_cvm_op:
        message = (
            f"The program has a `cvm` op, so Paddle pushes the first two gradient columns of {{table}} as "
            f"show and click too, although no `cvm` op reads that table (it has {has})."
        )
        fix = f"Pass its rows through `cvm` too, with {_CTR}."
    elif not under_cvm and accessor.counters:
        message = (
            f"With {has}, rows of {{table}} start with show and click, but no `cvm` op reads them. The "
            "counts reach the network as features, and the gradients land two columns off."
        )
        fix = f"{_use(_PLAIN, wanted.size)} Or pass the rows through `cvm`."
    else:
        return
    yield placed.finding(rules.CVM_LAYOUT, table.accessor_node, "accessor_class", message, fix)


def _use(accessor_class: str, width: int) -> str:
    accessor = ACCESSORS[accessor_class]
    if (embedx_dim := accessor.embedx_dim_for(width)) < 0:
        return f"Use {accessor_class}, and make the embedding at least {accessor.pull_width(0)} wide."
    fea_dim = accessor.fea_dim_for(embedx_dim)
    return f"Use {accessor_class} with `embedx_dim` {embedx_dim} and `fea_dim` {fea_dim}."


def _width(placed: Placed, accessor: Accessor) -> Iterator[Finding]:
    table, common = placed.table, placed.table.node.child("common")
    pulled = accessor.pull_width(table.embedx_dim)
    stored = dict(zip(common.message.params, common.message.dims, strict=False)).get("Param")
    # Paddle reads none of these, but each records the width that the files were made for.
    records = [
        (table.accessor_node, "fea_dim", table.fea_dim, accessor.fea_dim_for(0) - accessor.pull_width(0)),
        (common, "dims", stored, 0),
        (common, "table_dim", common.message.table_dim or None, 0),
    ]
    recorded = Counter(value - extra for _, _, value, extra in records if value is not None)
    agreed = next((width for width, votes in recorded.items() if votes == len(records)), pulled)
    width = placed.wanted.size if placed.wanted and placed.wanted.size else agreed
    if pulled != width:
        source = (
            "its embedding is" if placed.wanted else "`fea_dim`, `dims` and `table_dim` are for rows that are"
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
        fix = f"Set `embedx_dim` to {right}." if right >= 0 else _use(_PLAIN, width)
        yield placed.finding(rules.ROW_WIDTH, table.accessor_node, "embedx_dim", message, fix)
    elif stale := [record for record in records if record[2] not in (None, width + record[3])]:
        values = " and ".join(f"`{name}` {value}" for _, name, value, _ in stale)
        message = (
            f"{{Table}} has {values}, which does not go with rows that are {width} wide. Paddle "
            "takes the width "
            f"from `embedx_dim` alone{'' if placed.wanted else '; only `--program` can confirm it'}."
        )
        fix = f"Set {' and '.join(f'`{name}` to {width + extra}' for _, name, _, extra in stale)}."
        yield placed.finding(rules.UNREAD_VALUE, stale[0][0], stale[0][1], message, fix)


def _pslib_width(job: Job, placed: Placed, accessor: Accessor) -> Iterator[Finding]:
    """How much of a row reaches the program is the TrainerDesc's to say."""
    table = placed.table
    if table.fea_dim != (pulled := accessor.pull_width(table.embedx_dim)):
        message = (
            f"{{Table}} has `embedx_dim` {table.embedx_dim}, so servers send {accessor.pull_width(0)} + "
            f"{table.embedx_dim} = {pulled} floats a row, but workers make room for `fea_dim` "
            f"{table.fea_dim}."
        )
        fix = (
            f"Set `fea_dim` to {pulled}, or `embedx_dim` to {max(accessor.embedx_dim_for(table.fea_dim), 0)}."
        )
        yield placed.finding(rules.ROW_WIDTH, table.accessor_node, "embedx_dim", message, fix)
    elif placed.wanted and not job.descriptors.trainer_descs:
        width = placed.wanted.size or 0
        if pulled not in (width, width + accessor.counters):
            message = (
                f"{{Table}} has `embedx_dim` {table.embedx_dim}, so a row has {pulled} floats. "
                "With or without "
                f"`use_cvm`, that does not fit {placed.wanted.label}, which is {width} wide."
            )
            whole = placed.wanted.name in job.under_cvm
            fix = (
                "Set `embedx_dim` to "
                f"{max(accessor.embedx_dim_for(width + accessor.counters * (not whole)), 0)}."
            )
            yield placed.finding(rules.ROW_WIDTH, table.accessor_node, "embedx_dim", message, fix)


def check_no_shards(placed: Placed) -> Iterator[Finding]:
    shards = placed.table.shard_num
    if not 0 < shards < 2**31:
        outcome = (
            "Paddle divides by it at the first pull" if not shards else "Paddle counts shards in 32 bits"
        )
        message = f"{{Table}} has `shard_num` {shards}. {outcome}, and crashes."
        fix = "Use a multiple of the number of servers; the default is 1000."
        yield placed.finding(rules.SHARD_COUNT, placed.table.node, "shard_num", message, fix)


def _idle_servers(placed: Placed, servers: int | None) -> Iterator[Finding]:
    shards = placed.table.shard_num
    if not shards or not servers:
        return
    each = shards_per_server(shards, servers)
    if idle := servers - shards_per_server(shards, each):
        message = (
            f"{{Table}} has `shard_num` {shards}. Servers take ceil({shards} / {servers}) = {each} each, "
            f"which leaves {counted(idle, 'server')} of {servers} without a row of it."
        )
        fix = f"Use a multiple of {servers}, such as {each * servers}."
        yield placed.finding(rules.SHARD_COUNT, placed.table.node, "shard_num", message, fix, "warning")
