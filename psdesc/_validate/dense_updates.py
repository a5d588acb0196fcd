"""The numbers of a dense table's rule. One-PS keeps them in its initializers."""

import math
from collections.abc import Iterator

from psdesc._base.findings import Finding
from psdesc._base.wording import suggest
from psdesc._catalog.initializers import CONSTANT, INITIALIZER_ARGUMENTS, Initializer, unpack_attr
from psdesc._catalog.update_rules import ADAM_DEFAULTS, PSLIB_DENSE_FIELDS, SUMMARY_DECAY, DenseRuleKind
from psdesc._job.tables import JobTable
from psdesc._validate import rules, values
from psdesc._validate.values import Complaint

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
            node = rule.node.child(rule.name)
            yield table.finding(complaint.rule, node, field, message, complaint.fix, complaint.severity)


def _judge_value(name: str, value: float, kind: DenseRuleKind) -> Complaint | None:
    match name:
        case "LearningRate":
            return values.judge_rate(value, values.DENSE_SGD if kind.formula == "sgd" else values.DENSE_ADAM)
        case "MomentDecayRate" | "Momentum":
            return values.judge_decay(value, 0.99)
        case "AdaDecayRate":
            return values.judge_decay(value, 0.9999, may_be_one=True)
        case "SummaryDecayRate":
            return values.judge_decay(value, SUMMARY_DECAY, may_be_one=True)
        case "AdaEpsilon":
            return values.judge_epsilon(value, zero_tolerated=False)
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
