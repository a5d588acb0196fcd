"""A sparse or geo table: the layout of its rows, its shards, and what it does with show and click."""

import math
from collections import Counter
from collections.abc import Iterator

from psdesc._check.validation import rules
from psdesc._check.validation.update_rules import check_updates
from psdesc._core.catalog.accessors import ACCESSORS, CTR_ACCESSOR, NOT_IN_DYMF, PLAIN_ACCESSOR, Accessor
from psdesc._core.catalog.ops import show_click_names
from psdesc._core.catalog.tables import shards_per_server
from psdesc._core.catalog.update_rules import ADAGRAD, sparse_rule_name
from psdesc._core.findings import Finding
from psdesc._core.wording import counted, sentence
from psdesc._job.job import Job
from psdesc._job.tables import JobTable


def check_sparse(job: Job, table: JobTable) -> Iterator[Finding]:
    if (accessor := table.accessor) is None:
        return
    if job.pslib:
        yield from _pslib_width(job, table, accessor)
    else:
        yield from list(_counters(job, table, accessor)) or _width(table, accessor)
        yield from _one_ps_caveats(job, table)
    yield from _no_shards(table)
    yield from _idle_servers(table, job.descriptors.servers)
    yield from check_updates(table, accessor)
    if accessor.has_embed_w:
        yield from _statistics(job, table)


def _one_ps_caveats(job: Job, table: JobTable) -> Iterator[Finding]:
    if table.accessor and table.accessor.gpu_only and job.mode != "gpubox":
        message = (
            f"{{Table}} has the `accessor_class` {table.accessor_class}, which never trains "
            "embedx outside gpubox."
        )
        fix = f"Use {CTR_ACCESSOR}."
        yield table.finding(rules.ACCESSOR_UNFIT, table.accessor_node, "accessor_class", message, fix)
    elif table.accessor and table.accessor.gpu_only and (rule := table.rule_of("embedx")).kind in NOT_IN_DYMF:
        message = (
            f"With {rule.name} on the embedx of {{table}}, {table.accessor_class} saves other columns "
            "than it loads. That was seen on Paddle's CPU build, and is inferred for gpubox."
        )
        fix = f"Use {sparse_rule_name(table.dialect, ADAGRAD)}."
        yield table.finding(rules.ACCESSOR_UNFIT, rule.node, "name", message, fix, "warning")
    if table.in_program and table.name not in (None, table.in_program.name):
        message = (
            f"The `table_name` of table {table.id} is `{table.name}`, but the program keeps "
            f"{table.in_program.label} under that `table_id`, and so trains it with these settings."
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
    of_program = f" of {program}" if several else ""
    match use.counter_misfit(accessor):
        case "not in the row":
            message = (
                f"A `cvm` op{of_program} reads show and click from {{table}}, but with {has} "
                "a row has neither. Two weights are taken for them, and the gradients land two columns off."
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
                f"{of_program} reads them. The counts reach the network as features, and the "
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
    width = table.in_program.size if table.in_program and table.in_program.size else agreed
    if pulled != width:
        source = (
            "its embedding is"
            if table.in_program
            else "`fea_dim`, `dims` and `table_dim` are for rows that are"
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
            f"{{Table}} has {values}, which does not go with rows that are {width} wide. Paddle takes the "
            f"width from `embedx_dim` alone{'' if table.in_program else '; only `--program` can confirm it'}."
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
    elif table.in_program and not job.descriptors.trainer_descs:
        width = table.in_program.size or 0
        if pulled not in (width, width + accessor.counters):
            message = (
                f"{{Table}} has `embedx_dim` {table.embedx_dim}, so a row has {pulled} floats. With or "
                f"without `use_cvm`, that does not fit {table.in_program.label}, which is {width} wide."
            )
            whole = any(use.reads_counters for use in job.uses_of(table))
            pulled_width = width if whole else width + accessor.counters
            fix = f"Set `embedx_dim` to {max(accessor.embedx_dim_for(pulled_width), 0)}."
            yield table.finding(rules.ROW_WIDTH, table.accessor_node, "embedx_dim", message, fix)


def _no_shards(table: JobTable) -> Iterator[Finding]:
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


_TOO_MANY_EVENTS = 1000
"""Clicks on one key, or shows where there are no clicks. The schema's defaults need 10, or 100."""
_RANGES = {
    "base_threshold": (-math.inf, math.inf, "decides which rows an export keeps"),
    "delta_threshold": (-math.inf, math.inf, "decides which rows a delta export keeps"),
    "delete_threshold": (-math.inf, math.inf, "decides which rows `shrink` keeps"),
    "delta_keep_days": (0, math.inf, "is the most unseen days of an exported row"),
    "delete_after_unseen_days": (0, math.inf, "is the most unseen days of a row that `shrink` keeps"),
    "ssd_unseenday_threshold": (0, math.inf, "is the most unseen days of a row in memory"),
    "show_click_decay_rate": (math.ulp(0), 1, "multiplies show and click at each `shrink`"),
}
_SAVE_MODES = range(8)


def _statistics(job: Job, table: JobTable) -> Iterator[Finding]:
    yield from _threshold(job, table)
    statistics = table.statistics
    for name, (least, most, meaning) in _RANGES.items():
        if not least <= (value := getattr(statistics.message, name)) <= most:
            default = statistics.message.DESCRIPTOR.fields_by_name[name].default_value
            message = f"`{name}` {meaning}, and is {value:g} in {{table}}."
            fix = f"The schema's default is {default:g}."
            yield table.finding(rules.STORAGE_SETTING, statistics, name, message, fix)
    settings = table.node.message
    for name in ("sparse_table_cache_rate", "sparse_table_mem_cache_rate"):
        if not 0 <= (value := getattr(settings, name, 0)) <= 1:
            message = f"`{name}` is a share of the rows, and is {value:g} in {{table}}."
            yield table.finding(rules.STORAGE_SETTING, table.node, name, message, "Use a value from 0 to 1.")
    if settings.enable_sparse_table_cache and not settings.sparse_table_cache_file_num:
        name, message = "sparse_table_cache_file_num", "{Table} saves its cache into 0 files."
        yield table.finding(rules.STORAGE_SETTING, table.node, name, message, "Use 1 or more.")
    if not job.pslib and settings.enable_revert and not 0 <= settings.shard_merge_rate <= 1:
        message = (
            f"{{Table}} has `enable_revert` with `shard_merge_rate` {settings.shard_merge_rate:g}, which is "
            "a share of the shards. The server aborts as it starts."
        )
        fix = "Use a value from 0 to 1."
        yield table.finding(rules.STORAGE_SETTING, table.node, "shard_merge_rate", message, fix, "error")
    yield from _save_params(table)


def _save_params(table: JobTable) -> Iterator[Finding]:
    seen = set()
    for entry in table.accessor_node.children("table_accessor_save_param"):
        mode = entry.message.param
        if mode in seen or mode not in _SAVE_MODES:
            state = "which an earlier entry has too" if mode in seen else "which does not exist"
            message = f"A `table_accessor_save_param` of {{table}} is for the save mode {mode}, {state}."
            yield table.finding(rules.STORAGE_SETTING, entry, "param", message, "Give each mode one entry.")
            return
        seen.add(mode)


def _threshold(job: Job, table: JobTable) -> Iterator[Finding]:
    statistics = table.statistics
    if not table.embedx_dim:
        return
    threshold = table.accessor_node.message.embedx_threshold
    gains = {name: getattr(statistics.message, name) for name in ("nonclk_coeff", "click_coeff")}
    entry = "" if job.pslib else table.node.message.common.entry
    clicks = job.pslib or show_click_names(entry) or any(use.counts_by_gradient for use in job.uses_of(table))
    no_clicks = bool(table.in_program) and not clicks
    event, field = ("shows", "nonclk_coeff") if no_clicks else ("clicks", "click_coeff")
    best = gains[field] if no_clicks else max(gains.values())
    zeros = f"{table.embedx_dim} of its weights read as zero"
    for name, gain in gains.items():
        if not 0 <= gain < math.inf:
            counts = name == field or name == "nonclk_coeff"
            message = (
                f"{{Table}} has `{name}` {gain:g}, so a row's score can fall below `embedx_threshold` "
                f"{threshold}. Until it gets there, {zeros}."
            )
            fix, severity = "Use a value of 0 or more.", rules.warning_if(not counts)
            yield table.finding(rules.EMBEDX_THRESHOLD, statistics, name, message, fix, severity)
            return
    if threshold and not best:
        cause = "the program pushes no clicks" if no_clicks else "`click_coeff` 0"
        message = (
            f"{{Table}} has `nonclk_coeff` 0 and {cause}, so no row ever scores the `embedx_threshold` "
            f"{threshold}, and {zeros}."
        )
        fix = "Set `nonclk_coeff` to 0.1, or `embedx_threshold` to 0."
        yield table.finding(rules.EMBEDX_THRESHOLD, statistics, "nonclk_coeff", message, fix)
    elif threshold and (needed := round(threshold / best)) > _TOO_MANY_EVENTS // 5:
        message = (
            f"{{Table}} has `embedx_threshold` {threshold}. With `nonclk_coeff` {gains['nonclk_coeff']:g} "
            f"and `click_coeff` {gains['click_coeff']:g}, a key needs {needed:,} {event}, and until then "
            f"{zeros}."
        )
        fix, severity = "Usual thresholds are 0 to 10.", rules.warning_if(needed < _TOO_MANY_EVENTS)
        yield table.finding(
            rules.EMBEDX_THRESHOLD, table.accessor_node, "embedx_threshold", message, fix, severity
        )


def check_geo(table: JobTable) -> Iterator[Finding]:
    common = table.node.child("common")
    stored, declared = next(iter(common.message.dims), 0), common.message.table_dim
    # Without a program, two of the three fields outvote the third.
    width = (
        table.in_program.size if table.in_program else declared if declared == stored else table.embedx_dim
    )
    fields = {"embedx_dim": (table.accessor_node, table.embedx_dim), "dims": (common, stored)}
    if wrong := {name: entry for name, entry in fields.items() if entry[1] != width}:
        values = " and ".join(f"`{name}` {value}" for name, (_, value) in wrong.items())
        message = (
            f"{{Table}} has {values}, but its embedding is {width} wide. Rows are cut at the wrong places, "
            "so they are scrambled or the server crashes."
        )
        name, (node, _) = next(iter(wrong.items()))
        fix = f"Set {' and '.join(f'`{name}`' for name in wrong)} to {width}."
        yield table.finding(rules.ROW_WIDTH, node, name, message, fix)
    elif declared not in (0, width):
        message = f"{{Table}} has `table_dim` {declared}, but its rows are {width} wide."
        yield table.finding(rules.UNREAD_VALUE, common, "table_dim", message, f"Set it to {width}.")
    if common.message.name != "sum":
        message = f"{{Table}} has the rule `name` `{common.message.name}`, but a geo table always adds."
        yield table.finding(rules.UNREAD_VALUE, common, "name", message, 'Write "sum".')
    yield from _no_shards(table)
