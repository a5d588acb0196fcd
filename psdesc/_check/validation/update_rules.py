"""The update rules of sparse and dense tables, and the ranges in which their numbers work."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from psdesc._check.validation import rules
from psdesc._core.catalog.accessors import Accessor
from psdesc._core.catalog.initializers import CONSTANT, INITIALIZER_ARGUMENTS, Initializer, unpack_attr
from psdesc._core.catalog.tables import DOUBLE_SUMMARY
from psdesc._core.catalog.update_rules import (
    ADAGRAD,
    ADAM_DEFAULTS,
    PSLIB_DENSE_FIELDS,
    SPARSE_RULES,
    SUMMARY_DECAY,
    DenseRuleKind,
    SparseRuleKind,
    sparse_rule_name,
)
from psdesc._core.findings import Finding, Rule, Severity
from psdesc._core.wording import suggest, unregistered
from psdesc._job.descriptors.tables import SparseRule
from psdesc._job.tables import JobTable


class Complaint(NamedTuple):
    rule: Rule
    outcome: str
    fix: str
    severity: Severity = "error"


class RateLimits(NamedTuple):
    usual: float
    unusual_above: float
    ruinous_from: float


# Adam moves every weight by about its rate, whatever the gradient, so it bears less than the others.
# Sparse rows bear more, since their bounds hold them.
DENSE_ADAM = RateLimits(0.001, 0.1, 1)
DENSE_SGD = RateLimits(0.01, 0.5, 2)
SPARSE_ADAM = RateLimits(0.001, 0.5, 20)
SPARSE_OTHER = RateLimits(0.05, 1, 20)
_NEGLIGIBLE_RATE = 1e-8
"""Such a step is lost when it is added to a float32 weight of ordinary size."""


def judge_rate(rate: float, limits: RateLimits) -> Complaint | None:
    severity: Severity = "error"
    if not math.isfinite(rate):
        outcome = "The weights become NaN"
    elif rate < 0:
        outcome = "The weights move uphill"
    elif rate <= _NEGLIGIBLE_RATE:
        outcome = "The weights never move, although the loss may fall"
    elif rate >= limits.ruinous_from:
        outcome = "Every step overshoots, and the model does not learn"
    elif rate > limits.unusual_above:
        outcome, severity = "Steps of that size are likely to overshoot", "warning"
    else:
        return None
    rule = rules.LEARNING_RATE_HIGH if limits.unusual_above < rate < math.inf else rules.LEARNING_RATE
    return Complaint(rule, outcome, f"Use a small positive rate, such as {limits.usual:g}.", severity)


def _judge_decay(value: float, usual: float, *, may_be_one: bool = False) -> Complaint | None:
    if 0 <= value < 1 or (may_be_one and value == 1):
        return None
    outcome = (
        "No gradient enters the average, so the weights never move"
        if value == 1
        else ("The running average grows or flips its sign at every step")
    )
    fix = f"Use a value from 0 to {'' if may_be_one else 'below '}1, such as {usual:g}."
    return Complaint(rules.OPTIMIZER_VALUE, outcome, fix)


def _judge_epsilon(value: float, *, zero_tolerated: bool) -> Complaint | None:
    fix = "Use a tiny positive value, such as 1e-8."
    if value == 0:
        return Complaint(
            rules.OPTIMIZER_VALUE, "A gradient of zero then gives NaN", fix, rules.warning_if(zero_tolerated)
        )
    if not value > 0:
        return Complaint(rules.OPTIMIZER_VALUE, "The step's divisor can be zero or negative", fix)
    if value > 1:
        severity = rules.warning_if(value < 1000)
        return Complaint(
            rules.OPTIMIZER_VALUE, "It swamps the divisor, and the steps all but vanish", fix, severity
        )
    return None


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
    limits = SPARSE_ADAM if kind.block == "adam" else SPARSE_OTHER
    yield "learning_rate", judge_rate(settings.learning_rate, limits)
    yield "initial_range", _judge_range(settings.initial_range)
    yield "weight_bounds", _judge_bounds(list(settings.weight_bounds))
    if kind.block == "adam":
        yield "beta1_decay_rate", _judge_decay(settings.beta1_decay_rate, ADAM_DEFAULTS["beta1"])
        yield "beta2_decay_rate", _judge_decay(settings.beta2_decay_rate, ADAM_DEFAULTS["beta2"])
        yield "ada_epsilon", _judge_epsilon(settings.ada_epsilon, zero_tolerated=True)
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


_SUMS_OF_SQUARES = ("Moment2", "G2Sum", "D2Sum")


def check_initializers(table: JobTable, kind: DenseRuleKind) -> Iterator[Finding]:
    node = table.dense_rule.node
    common = node.message
    for index, (name, text) in enumerate(zip(common.params, common.initializers, strict=False)):
        if complaint := _judge_initializer(name, Initializer.unpack(text), kind):
            message = (
                f"In {{table}}, `initializers` has `{text or '(empty)'}` where `params` has `{name}`. "
                f"{complaint.outcome}."
            )
            yield table.finding(
                complaint.rule, node, "initializers", message, complaint.fix, complaint.severity, index
            )
    if malformed := [name for name, text in unpack_attr(common.attr).items() if not text]:
        message = (
            f"The `attr` of {{table}} has `{malformed[0]}`, which is not `name&value`. Servers "
            "do not read it."
        )
        fix = "Write it like `beta1&0.9#beta2&0.999`."
        yield table.finding(rules.UNREAD_VALUE, node, "attr", message, fix)


def _judge_initializer(name: str, initializer: Initializer, kind: DenseRuleKind) -> Complaint | None:
    arguments = INITIALIZER_ARGUMENTS.get(initializer.op)
    if arguments is None:
        fix = suggest(initializer.op, INITIALIZER_ARGUMENTS) or ""
        if name == "Param":
            fix = f"Use `{CONSTANT}&0`: trainer 0 uploads the real values. Paddle copies this from the "
            fix += "table's first parameter, so give that a constant, uniform or normal initializer."
        return Complaint(rules.DENSE_PARAMS, "Servers have no such initializer, and crash as they start", fix)
    numbers = initializer.values
    if numbers is None:
        fix = f"Write `{'&'.join((initializer.op, *(f'<{argument}>' for argument in arguments)))}`."
        return Complaint(rules.DENSE_PARAMS, "A number is missing or malformed, and servers crash on it", fix)
    if name == "Param" or name not in kind.params or kind.sums_statistics:
        return None
    if initializer.constant is not None:
        return _judge_value(name, initializer.constant, kind)
    if name in kind.vectors and (name not in _SUMS_OF_SQUARES or numbers.get("min", -1) >= 0):
        return Complaint(
            rules.OPTIMIZER_VALUE, "The first steps are then noise", f"Use `{CONSTANT}&0`.", "warning"
        )
    rule = rules.LEARNING_RATE if name == "LearningRate" else rules.OPTIMIZER_VALUE
    fix = f"Use `{CONSTANT}&<value>`, and check the order against `params`."
    return Complaint(rule, "Each server draws it at random, and it may be negative", fix)


def check_pslib_values(table: JobTable) -> Iterator[Finding]:
    rule = table.dense_rule
    for name, value in rule.scalars.items():
        if rule.kind and (complaint := _judge_value(name, value, rule.kind)):
            field = PSLIB_DENSE_FIELDS[name]
            message = f"In the `{rule.name}` rule of {{table}}, `{field}` is {value:g}. {complaint.outcome}."
            node = rule.node.child("summary" if rule.name == DOUBLE_SUMMARY else rule.name)
            yield table.finding(complaint.rule, node, field, message, complaint.fix, complaint.severity)


def _judge_value(name: str, value: float, kind: DenseRuleKind) -> Complaint | None:
    match name:
        case "LearningRate":
            return judge_rate(value, DENSE_SGD if kind.formula == "sgd" else DENSE_ADAM)
        case "MomentDecayRate" | "Momentum":
            return _judge_decay(value, 0.99)
        case "AdaDecayRate":
            return _judge_decay(value, 0.9999, may_be_one=True)
        case "SummaryDecayRate":
            return _judge_decay(value, SUMMARY_DECAY, may_be_one=True)
        case "AdaEpsilon":
            return _judge_epsilon(value, zero_tolerated=False)
        case "Beta1Pow" | "Beta2Pow":
            return _judge_power(value, "beta1" if name == "Beta1Pow" else "beta2")
    if not math.isfinite(value) or (name in _SUMS_OF_SQUARES and value < 0):
        return Complaint(rules.OPTIMIZER_VALUE, "The first step gives NaN", "Start it at 0.")
    if value:
        severity = rules.warning_if(abs(value) <= 1)
        return Complaint(
            rules.OPTIMIZER_VALUE,
            "It distorts the steps until it has decayed",
            "Start it at 0.",
            severity,
        )
    return None


def _judge_power(value: float, beta: str) -> Complaint | None:
    if 0 <= value <= 1:
        return None
    fix = f"Start it at {beta}, {ADAM_DEFAULTS[beta]:g}."
    if not math.isfinite(value) or (beta == "beta2" and value > 1):
        return Complaint(
            rules.OPTIMIZER_VALUE,
            "The step has the factor sqrt(1 - Beta2Pow) / (1 - Beta1Pow), which is NaN",
            fix,
        )
    return Complaint(rules.OPTIMIZER_VALUE, "The first steps have the wrong size or sign", fix, "warning")
