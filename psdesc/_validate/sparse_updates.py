"""The update rules of a sparse table."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from psdesc._base.findings import Finding
from psdesc._catalog.accessors import Accessor
from psdesc._catalog.update_rules import (
    ADAGRAD,
    ADAM_DEFAULTS,
    SPARSE_RULES,
    SparseRuleKind,
    sparse_rule_name,
)
from psdesc._descriptors.tables import SparseRule
from psdesc._job.tables import JobTable
from psdesc._validate import rules, values
from psdesc._validate.values import Complaint
from psdesc._validate.wording import unregistered

_BLOCKS = ("naive", "adagrad", "adam")
_TINY_G2SUM = 1e-6
_WIDE_RANGE, _RUINOUS_RANGE = 2, 10
_NARROW_BOUNDS, _RUINOUS_BOUNDS = 0.1, 0.01
"""The distance between the bounds."""


def check_updates(table: JobTable, accessor: Accessor) -> Iterator[Finding]:
    """What is wrong with both of a table's rules is said once."""
    found = list[Finding]()
    for rule in table.sparse_rules:
        is_embedx = rule is not table.sparse_rules[0]
        for finding in _check_rule(table, accessor, rule, table.embedx_dim if is_embedx else 1):
            field = rule.node.path.rpartition(".")[2]
            twin = next((i for i, f in enumerate(found) if _same_but_for_the_part(f, finding)), None)
            if twin is None:
                found.append(finding)
            else:
                found[twin] = replace(found[twin], message=f"{found[twin].message} So it is in `{field}`.")
    return iter(found)


def _same_but_for_the_part(embed: Finding, embedx: Finding) -> bool:
    return embed.message.replace("embed_sgd_param", "embedx_sgd_param") == embedx.message


def _check_rule(table: JobTable, accessor: Accessor, rule: SparseRule, weights: int) -> Iterator[Finding]:
    dialect, where = table.dialect, f"`{rule.node.path.rpartition('.')[2]}` of {{table}}"
    if not rule.kind or not rule.values:
        known = {name: kind for kinds in SPARSE_RULES.values() for name, kind in kinds.items()}
        meant = known.get(rule.name) or known.get(rule.name.lower())
        valid = [name for name, kind in SPARSE_RULES[dialect].items() if kind == meant]
        message, fix = unregistered(
            f"rule `name` in {where}", rule.name, valid or list(SPARSE_RULES[dialect]), known
        )
        yield table.finding(rules.UNKNOWN_CLASS, rule.node, "name", message, fix)
        return
    needed = sum(width for _, width in rule.kind.state(weights))
    if accessor.layout == "double" and needed > 1:
        message = (
            f"The rule `name` in {where} is {rule.name}, which keeps several floats of state. The "
            f"`accessor_class` {table.accessor_class} has room for 1, so they overwrite the weights."
        )
        fix = f"Use {sparse_rule_name(dialect, ADAGRAD)}, or an accessor that is not a double one."
        yield table.finding(rules.ACCESSOR_UNFIT, rule.node, "name", message, fix)
        return
    block = rule.kind.block
    if rule.values is not rule.node and not rule.node.has(block):
        if others := [name for name in _BLOCKS if rule.node.has(name)]:
            message = (
                f"The rule `name` in {where} is {rule.name}, which reads the `{block}` block. Only "
                f"`{others[0]}` is written, so it runs on the schema's defaults, with no bounds."
            )
            fix = f"Move the values into `{block}`, or name a rule that reads `{others[0]}`."
            yield table.finding(rules.UNREAD_VALUE, rule.node, "name", message, fix)
        return
    settings = rule.values.message
    for field, complaint in _complaints(rule.kind, settings):
        # A rule for no weights only has to start.
        if complaint and (weights or (field == "weight_bounds" and len(settings.weight_bounds) == 1)):
            value = getattr(settings, field)
            shown = (
                f"[{', '.join(f'{x:g}' for x in value[:4])}]" if field == "weight_bounds" else f"{value:g}"
            )
            message = f"In {where}, `{field}` is {shown}. {complaint.outcome}."
            yield table.finding(
                complaint.rule, rule.values, field, message, complaint.fix, complaint.severity
            )


def _complaints(kind: SparseRuleKind, settings: Any) -> Iterator[tuple[str, Complaint | None]]:
    limits = values.SPARSE_ADAM if kind.block == "adam" else values.SPARSE_OTHER
    yield "learning_rate", values.judge_rate(settings.learning_rate, limits)
    yield "initial_range", _judge_range(settings.initial_range)
    yield "weight_bounds", _judge_bounds(list(settings.weight_bounds))
    if kind.block == "adam":
        yield "beta1_decay_rate", values.judge_decay(settings.beta1_decay_rate, ADAM_DEFAULTS["beta1"])
        yield "beta2_decay_rate", values.judge_decay(settings.beta2_decay_rate, ADAM_DEFAULTS["beta2"])
        yield "ada_epsilon", values.judge_epsilon(settings.ada_epsilon, zero_tolerated=True)
    elif kind.formula in ("adagrad", "std_adagrad") and not _TINY_G2SUM < settings.initial_g2sum < math.inf:
        tiny = 0 < settings.initial_g2sum <= _TINY_G2SUM
        outcome = (
            f"Steps are scaled by sqrt(G0 / (G0 + G)), which is then {'almost 0' if tiny else '0 or NaN'}"
        )
        yield (
            "initial_g2sum",
            Complaint(rules.OPTIMIZER_VALUE, outcome, "Use a value such as 3.", rules.warning_if(tiny)),
        )


def _judge_range(spread: float) -> Complaint | None:
    fix = "Use a small positive value, such as 0.0001."
    if not abs(spread) <= _WIDE_RANGE:
        outcome = "New rows start with weights of that size, which saturate the network"
        severity = rules.warning_if(abs(spread) < _RUINOUS_RANGE)
        return Complaint(rules.OPTIMIZER_VALUE, outcome, fix, severity)
    if spread < 0:
        return Complaint(rules.OPTIMIZER_VALUE, "Paddle ignores the sign", fix, "warning")
    return None


def _judge_bounds(bounds: list[float]) -> Complaint | None:
    if not bounds:
        return None
    fix = "Give a lower and an upper bound, such as [-10, 10]."
    if len(bounds) == 1:
        return Complaint(rules.WEIGHT_BOUNDS, "Paddle needs two values, and aborts as it starts", fix)
    lower, upper = bounds[:2]
    if lower > upper:
        return Complaint(
            rules.WEIGHT_BOUNDS, "Reversed bounds pin every weight", f"Write [{upper:g}, {lower:g}]."
        )
    if not upper - lower >= _RUINOUS_BOUNDS:
        return Complaint(rules.WEIGHT_BOUNDS, "Clipping leaves the weights no room to move", fix)
    if not lower < 0 < upper:
        return Complaint(rules.WEIGHT_BOUNDS, "Rows start near zero, so they stick to the nearer bound", fix)
    if upper - lower < _NARROW_BOUNDS:
        return Complaint(rules.WEIGHT_BOUNDS, "Many weights will stick to a bound", fix, "warning")
    if len(bounds) > 2:
        return Complaint(rules.WEIGHT_BOUNDS, "Paddle reads only the first two", fix, "warning")
    return None
