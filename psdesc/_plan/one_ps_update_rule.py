"""One of the two update rules of a one-PS sparse table."""

from psdesc._base.findings import Location, Rule, Severity
from psdesc._base.settings import Setting
from psdesc._catalog.initializers import Initializer
from psdesc._catalog.pslib_defaults import RULE_BLOCKS
from psdesc._catalog.update_rules import (
    ADAGRAD,
    ADAGRAD_V2,
    ADAM,
    ADAM_DEFAULTS,
    NAIVE,
    SPARSE_RULES,
    SparseRuleKind,
    sparse_rule_name,
)
from psdesc._plan import rules
from psdesc._plan.model_quirks import rate_factor
from psdesc._plan.optimizer import Choice
from psdesc._plan.plan import Fields, Request, derived
from psdesc._plan.remarks import TABLES
from psdesc._program.tables import TableGroup
from psdesc._schema.printer import float32, shortest_float32

_MOMENT_FIELDS = {"beta1": "beta1_decay_rate", "beta2": "beta2_decay_rate", "epsilon": "ada_epsilon"}
_BY_BLOCK = {"naive": NAIVE, "adagrad": ADAGRAD, "adam": ADAM}


class RuleFiller:
    def __init__(self, request: Request, group: TableGroup, fields: Fields, part: str) -> None:
        self.request, self.table, self.fields = request, group.name, fields
        self.program = request.model.programs[group.program]
        self.prefix = f"accessor.{part}_sgd_param"
        # A row of one weight has no embedx part, and embed starts at zero unless told otherwise.
        self.starts_rows = (part == "embed") == (fields["accessor.embedx_dim"].value == 0)

    def _say(
        self, rule: Rule, at: Location, message: str, fix: str, severity: Severity | None = None
    ) -> None:
        self.request.remarks.say(rule, at, message, fix, table=self.table, severity=severity)

    def _given(self, block: str) -> Fields:
        paths = (f"{self.prefix}.{block}.{name}" for name in RULE_BLOCKS[block])
        return {path: self.fields[path] for path in paths if path in self.fields}

    def fill(self, common: Fields, choice: Choice) -> None:
        name = self._settle_name(choice)
        kind = SPARSE_RULES["one_ps"].get(name.value)
        if kind is None:
            return
        for block in RULE_BLOCKS if name.origin == "written" else ():
            if block != kind.block and (given := self._given(block)):
                message = f"{name.value} reads `{kind.block}`, so the values under `{block}` have no effect."
                self._say(
                    rules.KEY_DROPPED, next(iter(given.values())).at, message, f"Move them to `{kind.block}`."
                )
        block = f"{self.prefix}.{kind.block}"
        if kind == ADAGRAD_V2 and not self.request.as_written:
            if f"{block}.weight_bounds" not in self.fields:
                message = (
                    f"Paddle fills in nothing for {name.value}, so no bounds clip the weights of {TABLES}."
                )
                self._say(rules.RULE_UNFILLED, name.at, message, "Write `adagrad.weight_bounds: [-10, 10]`.")
            return
        if f"{block}.initial_range" not in self.fields:
            self._settle_range(block, kind, name)
        if kind.block != "adagrad" and f"{block}.learning_rate" not in self.fields:
            self._settle_rate(block, common, choice)
        if kind.block == "adam":
            self._settle_moments(block, common, choice)
        for key, default in RULE_BLOCKS[kind.block].items():
            if self.fields.get(f"{block}.{key}", Setting([])).value == []:
                self.fields[f"{block}.{key}"] = Setting(default)

    def _settle_name(self, choice: Choice) -> Setting:
        path = f"{self.prefix}.name"
        if path in self.fields:
            return self.fields[path]
        given = {block: values for block in _BY_BLOCK if (values := self._given(block))}
        wanted, at, cause = ADAM, choice.lines["class"], ""
        if given and "adam" not in given:
            block, values = next(iter(given.items()))
            wanted, at = _BY_BLOCK[block], next(iter(values.values())).at
            cause = f"Without a `name`, the values under `{block}` are not used"
        elif not given and choice.optimizer.kind in ("sgd", "adagrad"):
            wanted = NAIVE if choice.optimizer.kind == "sgd" else ADAGRAD
            cause = f"The optimizer is {'SGD' if wanted == NAIVE else 'Adagrad'}"
        if self.request.as_written or wanted == ADAM:
            name = sparse_rule_name("one_ps", wanted)
            self.fields[path] = derived(name, "the optimizer", at) if cause else Setting(name)
        else:
            self.fields[path] = Setting(sparse_rule_name("one_ps", ADAM), at=at)
            fix = f"Write `name: {sparse_rule_name('one_ps', wanted)}` in its rules, or use `--as-written`."
            self._say(
                rules.RULE_REPLACED,
                at,
                f"{cause}: Paddle trains {TABLES} with {self.fields[path].value}.",
                fix,
            )
        return self.fields[path]

    def _settle_range(self, block: str, kind: SparseRuleKind, name: Setting) -> None:
        initializer, at = self.program.initializer(self.table), self.program.source(self.table)
        values = (initializer and initializer.values) or {}
        fix = "Write `initial_range` in its rules."
        if kind.block == "adagrad" and not (self.request.as_written and values):
            used = RULE_BLOCKS["adagrad"]["initial_range"]
            if self.starts_rows and float32(used) != values.get("max"):
                message = (
                    f"With an AdaGrad rule the initializer is not used: rows of {TABLES} start "
                    f"within ±{used}."
                )
                self._say(rules.INITIALIZER_LOST, name.at, message, fix, "note")
            return
        if initializer is None or not values:
            message = (
                f"Paddle takes `initial_range` from the initializer of {TABLES}, and crashes on this kind."
            )
            self.request.remarks.refuse(rules.REFUSED_MODEL, at, message, fix, table=self.table)
            return
        last = list(values.values())[-1]
        self.fields[f"{block}.initial_range"] = derived(last, f"the initializer, {initializer.op}", at)
        if self.starts_rows and (lost := _lost_shape(initializer, values)):
            message = f"Rows of {TABLES} start uniform within ±{shortest_float32(last)}, not {lost}."
            # A zero-mean normal keeps its scale, which is what matters.
            self._say(rules.INITIALIZER_LOST, at, message, fix, "note" if values.get("mean") == 0 else None)

    def _settle_rate(self, block: str, common: Fields, choice: Choice) -> None:
        rate, at = choice.optimizer.learning_rate, choice.lines["learning_rate"]
        if self.request.as_written:
            rate = float32(rate * rate_factor(self.program, self.table))
        elif common["common.name"].value == "sum":
            # The last initializer is the learning rate's, except here, where it is the parameter's.
            initializer = self.program.initializer(self.table)
            rate = next(iter(((initializer and initializer.values) or {}).values()), 0.0)
            at = self.request.strategy.values.where("runner.local_sparse")
            message = (
                f"With `local_sparse`, Paddle gives {TABLES} the first number of its initializer "
                "as the learning "
                f"rate: {shortest_float32(rate)}, not {shortest_float32(choice.optimizer.learning_rate)}."
            )
            self._say(
                rules.SEED_AS_RATE, at, message, "Write `learning_rate` in its rules, or use `--as-written`."
            )
        self.fields[f"{block}.learning_rate"] = derived(rate, "the optimizer", at)

    def _settle_moments(self, block: str, common: Fields, choice: Choice) -> None:
        as_written = self.request.as_written
        for key, field in _MOMENT_FIELDS.items():
            path, usual = f"{block}.{field}", ADAM_DEFAULTS[key]
            given, changed = self.fields.get(path), key in choice.changed_moments
            if given and (as_written or given.value == usual):
                continue
            if not given and (common["common.name"].value == "adam" or (as_written and changed)):
                self.fields[path] = derived(
                    getattr(choice.optimizer, key), "the optimizer", choice.lines[key]
                )
                continue
            self.fields[path] = Setting(usual)
            if given:
                fix = f"Set `{key}` on an Adam optimizer instead, or use `--as-written`."
                self._say(
                    rules.BETAS_LOST, given.at, f"Paddle replaces `{field}` {given.value} with {usual}.", fix
                )
            elif changed:
                message = f"In this mode `{key}` does not reach {TABLES}, which gets {usual}."
                self._say(rules.BETAS_LOST, choice.lines[key], message, "Use `--as-written`.")


def _lost_shape(initializer: Initializer, values: dict[str, float]) -> str | None:
    short = {name: shortest_float32(value) for name, value in values.items()}
    if "std" in short:
        return f"normal with mean {short['mean']} and std {short['std']}"
    if "max" in short:
        return f"between {short['min']} and {short['max']}" if short["min"] != -short["max"] else None
    return f"at the constant {short['value']}" if initializer.constant else None
