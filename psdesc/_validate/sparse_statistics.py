"""What a sparse table does with show and click: creating embedx, saving and shrinking."""

import math
from collections.abc import Iterator

from psdesc._base.findings import Finding
from psdesc._catalog.ops import show_click_names
from psdesc._job.job import Job
from psdesc._job.tables import JobTable
from psdesc._validate import rules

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


def check_statistics(job: Job, table: JobTable) -> Iterator[Finding]:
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
    no_clicks = bool(table.wanted) and not clicks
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
            f"{{Table}} has `embedx_threshold` {threshold}. With `nonclk_coeff` "
            f"{gains['nonclk_coeff']:g} and "
            f"`click_coeff` {gains['click_coeff']:g}, a key needs {needed:,} {event}, and until then {zeros}."
        )
        fix, severity = "Usual thresholds are 0 to 10.", rules.warning_if(needed < _TOO_MANY_EVENTS)
        yield table.finding(
            rules.EMBEDX_THRESHOLD, table.accessor_node, "embedx_threshold", message, fix, severity
        )
