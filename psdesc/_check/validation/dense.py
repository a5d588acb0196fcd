"""A dense table: its size, its server's slice, and the params of its rule."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from psdesc._check.validation import rules
from psdesc._check.validation.update_rules import check_initializers, check_pslib_values
from psdesc._core.catalog.tables import MESSAGE_VALUES, dense_block, dense_slice, is_dense_slice
from psdesc._core.catalog.update_rules import DENSE_RULES, DenseRuleKind
from psdesc._core.findings import Finding, Severity
from psdesc._core.limits import MIB
from psdesc._core.wording import counted, either, listed, nearest, suggest
from psdesc._job.job import Job
from psdesc._job.tables import JobTable


def check_dense(job: Job, table: JobTable) -> Iterator[Finding]:
    rule = table.dense_rule
    size = list(_size(job, table))
    yield from size or _too_large(job, table)
    if not rule.kind and job.pslib and _may_be_pslibs_own(rule.name):
        message = (
            f"{{Table}} has the rule `name` `{rule.name}`, which psdesc does not know. PSLib is not public."
        )
        advice = f"Check that your build has it, or use {either(DENSE_RULES['pslib'])}."
        yield table.finding(rules.UNKNOWN_CLASS, rule.node, "name", message, advice, "warning")
    elif not rule.kind:
        valid = list(DENSE_RULES[table.dialect])
        message = f"{{Table}} has the rule `name` `{rule.name}`, which Paddle lacks. The first push crashes."
        fitting = [] if job.pslib else _rules_that_fit(list(rule.node.message.params))
        fix = f"Use `{fitting[0]}`, whose params these are." if fitting else suggest(rule.name, valid)
        yield table.finding(rules.UNKNOWN_CLASS, rule.node, "name", message, fix)
    elif unfit := _unfit_rule(job, table, rule.kind):
        yield unfit
    elif job.pslib:
        yield from check_pslib_values(table)
    elif unpaired := list(_lists(table, rule.kind)):
        yield from unpaired
    else:
        yield from check_initializers(table, rule.kind)
        yield from _dims(job, table, rule.kind, check_slice=not any(f.severity == "error" for f in size))
    if not job.pslib and table.embedx_dim != 1:
        tolerated = table.embedx_dim > 1 and job.descriptors.servers == 1
        outcome = "one server happens to get away with" if tolerated else "scrambles the weights or crashes"
        message = (
            f"{{Table}} has `embedx_dim` {table.embedx_dim}. Each dense value is one float, and Paddle sizes "
            f"its pulls by this field, which {outcome}."
        )
        fix, severity = "Set `embedx_dim` to 1.", rules.warning_if(tolerated)
        yield table.finding(rules.DENSE_SIZE, table.accessor_node, "embedx_dim", message, fix, severity)


def _may_be_pslibs_own(name: str) -> bool:
    """It is no misspelling, and no rule of the other dialect."""
    return (
        bool(name)
        and name not in DENSE_RULES["one_ps"]
        and not nearest(name, DENSE_RULES["pslib"], cutoff=0.75)
    )


def _too_large(job: Job, table: JobTable) -> Iterator[Finding]:
    servers, size = job.descriptors.cluster.servers, table.fea_dim
    held = len(dense_slice(size, servers, 0))
    if job.pslib or held < MESSAGE_VALUES:
        return
    outcome = "Trainers abort in `init_worker`"
    if job.mode == "geo":
        outcome = "Trainers only log the failure, and never exchange their dense weights"
    message = (
        f"On {counted(servers, 'server')}, a slice of {{table}} has {held:,} values, or "
        f"{held * 4 / MIB:,.0f} MiB, and one message takes less than 64 MiB. {outcome}."
    )
    fix = f"Use at least {size // (MESSAGE_VALUES - 64) + 1} servers."
    group = next((group for group in job.groups if group.id == table.meant_id and group.parameters), None)
    finding = table.finding(rules.DENSE_TOO_LARGE, table.accessor_node, "fea_dim", message, fix)
    if group:
        largest, program = max(group.parameters, key=lambda var: var.size), job.programs[group.program]
        if largest.name in program.lookups_by_table:
            fix += f" Or make `{largest.name}` ({largest.size:,} values) a sparse table, with `sparse=True`."
            finding = replace(finding, fix=fix)
    yield finding


def _size(job: Job, table: JobTable) -> Iterator[Finding]:
    wanted = table.in_program
    if table.size_left_open:
        message = (
            "The `fea_dim` of {table} is not set. Paddle fills it in where this file is the "
            "`fleet_desc_file`, and servers that get it as it is have the wrong size."
        )
        fix = f"For servers, set `fea_dim` to {wanted.size}." if wanted else None
        # With a TrainerDesc, this is no template any more.
        severity: Severity = "warning" if job.descriptors.trainer_descs else "note"
        yield table.finding(rules.DENSE_SIZE, table.accessor_node, "fea_dim", message, fix, severity)
        return
    common = None if job.pslib else table.node.child("common")
    recorded = common.message.table_num if common else 0
    if job.pslib and job.descriptors.trainer_descs:
        # The TrainerDesc says which variables the table holds.
        return
    if wanted and wanted.family == "dense":
        size, source = wanted.size, "its parameters in the program have"
    elif common and recorded and _holds_a_slice_of(job, table, recorded):
        size, source = recorded, "`table_num` and `dims` are for"
    else:
        size, source = table.fea_dim, ""
    if table.fea_dim != size:
        outcome = "Paddle aborts"
        if table.fea_dim > (size or 0):
            outcome = "On several servers the slices are cut at the wrong places, and one is never trained"
        message = f"{{Table}} has `fea_dim` {table.fea_dim:,}, but {source} {size:,} values. {outcome}."
        fix = f"Set `fea_dim` to {size}"
        if common and size and not _holds_a_slice_of(job, table, size):
            share = dense_slice(size, job.descriptors.servers or 1, job.rank or 0)
            fix += f", and the `dims` of `Param` and its moments to {len(share)}"
        yield table.finding(rules.DENSE_SIZE, table.accessor_node, "fea_dim", message, f"{fix}.")
    elif common and recorded not in (0, size):
        message = f"{{Table}} has `table_num` {recorded:,}, but Paddle goes by `fea_dim`, which is {size:,}."
        yield table.finding(rules.UNREAD_VALUE, common, "table_num", message, f"Set `table_num` to {size}.")


def _holds_a_slice_of(job: Job, table: JobTable, size: int) -> bool:
    held = table.dims.get("Param")
    return held is not None and _is_slice(job, held, size)


def _is_slice(job: Job, held: int, size: int) -> bool:
    """Whether `held` is right for some cluster and rank that nothing contradicts."""
    servers, rank = job.descriptors.servers, job.rank
    if servers:
        # A worker whose rank is past the servers' may also have been given any server's file.
        unsure = rank is not None and rank >= servers
        return is_dense_slice(held, size, servers, rank) or (unsure and is_dense_slice(held, size, servers))
    if rank == 0:
        return held == size or (held > 0 and dense_block(size, size // held + 1) == held)
    return held == size or held <= dense_block(size, 2)


def _rules_that_fit(params: list[str]) -> list[str]:
    return [name for name, kind in DENSE_RULES["one_ps"].items() if set(kind.params) == set(params)]


def _unfit_rule(job: Job, table: JobTable, kind: DenseRuleKind) -> Finding | None:
    rule, wanted = table.dense_rule, table.in_program
    has = f"{{Table}} has the rule `name` `{rule.name}`"
    if job.mode == "geo":
        if kind.formula == "sum":
            return None
        message = f"{has}, but geo trainers push differences of weights, which must be added."
        return table.finding(
            rules.MODE_MISMATCH, rule.node, "name", message, 'Use "sum", with `Param` alone.'
        )
    adds = kind.sums_statistics
    own = [] if job.pslib else _rules_that_fit(list(rule.node.message.params))
    optimizers = [n for n, k in DENSE_RULES[table.dialect].items() if "LearningRate" in k.scalars]
    fix = f"Use {either([name for name in own if name in optimizers] or optimizers)}."
    if kind.formula == "sum" and not (wanted and wanted.statistics):
        message = f"{has} in a job of mode {job.mode}. It adds the gradients, so the weights move uphill."
        return table.finding(rules.MODE_MISMATCH, rule.node, "name", message, fix)
    if not wanted or wanted.family != "dense" or kind.formula == "sum" or adds == wanted.statistics:
        return None
    if adds:
        message = f"{has}, which adds what it is sent. These are weights, so they move uphill."
    else:
        message = f"{has}, but it holds the sums of `data_norm`, which must be added up."
        fix = "Use `summary`."
    return table.finding(rules.TABLE_KIND, rule.node, "name", message, fix)


def _lists(table: JobTable, kind: DenseRuleKind) -> Iterator[Finding]:
    node = table.dense_rule.node
    common = node.message
    params = list(common.params)
    # The decay of `summary` is built in.
    needed = kind.vectors if kind.sums_statistics else kind.params
    if missing := [name for name in needed if name not in params]:
        message = (
            f"{{Table}} has the rule `name` `{common.name}`, but its `params` lack {listed(missing)}. The "
            "server crashes at the first push."
        )
        field, fix = "params", f"List {', '.join(kind.params)}, each with its dim and initializer."
        if fitting := [name for name in _rules_that_fit(params) if name != "sum"]:
            field = "name"
            fix = f"These params are those of `{fitting[0]}`: use that rule. {fix.replace('List', 'Or list')}"
        elif misspelt := nearest(missing[0], [name for name in params if name not in kind.params]):
            fix = f"Write `{missing[0]}` for `{misspelt}`."
        yield table.finding(rules.DENSE_PARAMS, node, field, message, fix)
    elif twice := [name for name, count in Counter(params).items() if count > 1]:
        message = f"The `params` of {{table}} have {listed(twice)} twice, and Paddle mixes the entries up."
        yield table.finding(rules.DENSE_PARAMS, node, "params", message, "List each once.")
    else:
        for field in ("dims", "initializers"):
            if (count := len(getattr(common, field))) < len(params):
                message = (
                    f"{{Table}} has {len(params)} `params` but only {count} `{field}`. The server reads past "
                    "the end of the list, and crashes."
                )
                fix = f"Give one for each of {', '.join(params[:8])}."
                yield table.finding(rules.DENSE_PARAMS, node, field, message, fix)


def _dims(job: Job, table: JobTable, kind: DenseRuleKind, *, check_slice: bool) -> Iterator[Finding]:
    node, size = table.dense_rule.node, table.fea_dim
    params = list(node.message.params)
    dims = table.dims
    held = dims["Param"]
    if check_slice and not _is_slice(job, held, size):
        servers, rank = job.descriptors.servers, job.rank or 0
        right = len(dense_slice(size, servers or 1, rank))
        share = f"that is no server's share of `fea_dim` {size:,}"
        if servers == 1:
            share = f"the one server holds all of `fea_dim` {size:,}"
        elif servers:
            block = dense_block(size, servers)
            share = (
                f"rank {rank} of {servers} servers holds {right:,} of `fea_dim` {size:,} (slices of {size} "
                f"// {servers} + 1 = {block})"
            )
        outcome = "Paddle aborts" if held > right else "The rest is never trained"
        message = f"In {{table}}, `dims` has {held:,} where `params` has `Param`, but {share}. {outcome}."
        fix = f"Set the dim of {listed(kind.vectors)} to {right}{'' if servers else ' for one server'}."
        yield table.finding(rules.DENSE_SIZE, node, "dims", message, fix, index=params.index("Param"))
        return
    least = {name: held if name in kind.vectors else 1 for name in kind.params if name in dims}
    short = [name for name in least if dims[name] < least[name]]
    if wrong := short or [name for name in least if dims[name] != least[name]]:
        name = wrong[0]
        outcome = "The update runs past its end, giving NaN or a crash" if short else "The rest is not used"
        message = (
            f"In {{table}}, `dims` has {dims[name]:,} where `params` has `{name}`, which needs "
            f"{least[name]:,}. {outcome}."
        )
        fix = f"Set {listed((f'the dim of `{name}` to {least[name]}' for name in wrong), quote='')}."
        rule = rules.DENSE_SIZE if short else rules.UNREAD_VALUE
        yield table.finding(rule, node, "dims", message, fix, index=params.index(name))
    for field in ("dims", "initializers"):
        if len(getattr(node.message, field)) > len(params):
            message = f"{{Table}} has more `{field}` than its {len(params)} `params`; the last are not read."
            yield table.finding(rules.UNREAD_VALUE, node, field, message, "Remove them.", index=len(params))
    if unused := [name for name in params if name not in kind.params]:
        message = (
            f"{{Table}} has the rule `name` `{node.message.name}`, which does not use the `params` "
            f"{listed(unused)}."
        )
        yield table.finding(
            rules.UNREAD_VALUE, node, "name", message, "Remove them, or name the rule that they are for."
        )
