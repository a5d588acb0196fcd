"""A served one-PS sparse table and its two update rules: the user's section, filled in as Paddle does."""

from psdesc._core.catalog.accessors import ACCESSORS, CTR_ACCESSOR, GPU_ACCESSOR, PLAIN_ACCESSOR
from psdesc._core.catalog.initializers import Initializer
from psdesc._core.catalog.pslib_defaults import RULE_BLOCKS
from psdesc._core.catalog.tables import TABLE_CLASSES, Mode, default_table_class
from psdesc._core.catalog.update_rules import (
    ADAGRAD,
    ADAGRAD_V2,
    ADAM,
    ADAM_DEFAULTS,
    NAIVE,
    SPARSE_RULES,
    SparseRuleKind,
    sparse_rule_name,
)
from psdesc._core.findings import Location, Rule, Severity
from psdesc._core.rules import WRONG_VALUE
from psdesc._core.schema.printer import float32, shortest_float32
from psdesc._core.settings import Setting, Values
from psdesc._generate.plan import rules
from psdesc._generate.plan.model_checks import note_pretrained, rate_factor
from psdesc._generate.plan.optimizer import OptimizerChoice
from psdesc._generate.plan.plan import TABLES, Fields, PlanRequest, derived
from psdesc._generate.strategy.keys import SAVE_PARAMS
from psdesc._generate.strategy.reader import unknown_key
from psdesc._model.tables import TableGroup

_ZERO_INIT = "accessor.ctr_accessor_param.zero_init"
_CACHE_FILES = 16
_DEFAULTS: Fields = {
    "table_class": Setting(default_table_class("one_ps", "sparse")),
    "accessor.embedx_threshold": Setting(0),
    "accessor.graph_sgd_param.nodeid_slot": Setting(9008),
    "accessor.graph_sgd_param.feature_learning_rate": Setting(0.05),
    **{
        f"accessor.ctr_accessor_param.{name}": Setting(value)
        for name, value in {
            "nonclk_coeff": 0.1,
            "click_coeff": 1,
            "base_threshold": 0,
            "delta_threshold": 0,
            "delta_keep_days": 16,
            "show_click_decay_rate": 1,
            "delete_threshold": 0,
            "delete_after_unseen_days": 30,
            "ssd_unseenday_threshold": 1,
        }.items()
    },
}


def dims_for(accessor_class: str, width: int) -> dict[str, int]:
    """Any name but the plain one, a misspelt one too, gets the dims of a CTR accessor."""
    accessor = ACCESSORS[PLAIN_ACCESSOR if accessor_class == PLAIN_ACCESSOR else CTR_ACCESSOR]
    embedx_dim = accessor.embedx_dim_for(width)
    return {"fea_dim": accessor.fea_dim_for(embedx_dim), "embedx_dim": embedx_dim}


def default_accessor(mode: Mode) -> str:
    return GPU_ACCESSOR if mode == "gpubox" else PLAIN_ACCESSOR


class OnePsSparseTable:
    def __init__(self, request: PlanRequest, mode: Mode, group: TableGroup, section: Values | None) -> None:
        self.request, self.mode, self.group, self.section = request, mode, group, section
        self.program = request.model.programs[group.program]
        self.fields: Fields = dict(section.settings) if section else {}

    def fill(self, common: Fields, choice: OptimizerChoice) -> Fields:
        fields, servers = self.fields, self.request.cluster.servers
        if self.section:
            self._drop_unread(self.section)
            self._spread_save_params(self.section)
        self._apply_model_options()
        note_pretrained(self.request, self.program, self.group.name)
        fields.setdefault("accessor.accessor_class", Setting(default_accessor(self.mode)))
        fields.setdefault("shard_num", Setting(37 if self.mode == "gpubox" else 1000))
        if servers < _CACHE_FILES:
            fields.setdefault("sparse_table_cache_file_num", derived(servers, "the number of servers"))
        self._settle_dims()
        self._settle_zero_init()
        for part in ("embed", "embedx"):
            RuleFiller(self.request, self.group, fields, part).fill(common, choice)
        return _DEFAULTS | fields

    def _say(self, rule: Rule, at: Location, message: str, fix: str) -> None:
        self.request.say(rule, at, message, fix, table=self.group.name)

    def _drop_unread(self, section: Values) -> None:
        for unknown in section.unknown:
            if finding := unknown_key(unknown, section, self.group.name):
                self.request.add(finding)
        unread = {"table_id": ("Paddle numbers the tables itself", "Remove it.")}
        unread["type"] = ("the type follows from the parameter", "Remove it.")
        if not self.request.as_written:
            unread["compress_in_save"] = ("saves are always compressed", "Use `--as-written`.")
        if self.request.target == "2.6":
            unread["use_gpu_graph"] = ("Paddle 2.6 has no such field", "Use `--target 3.0`.")
        for key, (cause, fix) in unread.items():
            setting = self.fields.pop(key, None)
            if setting and (key, setting.value) not in (
                ("table_id", self.group.id),
                ("compress_in_save", True),
            ):
                self._say(rules.KEY_DROPPED, setting.at, f"`{key}` is dropped: {cause}.", fix)

    def _spread_save_params(self, section: Values) -> None:
        given = {key: self.fields.pop(key) for key in list(self.fields) if key.startswith(f"{SAVE_PARAMS}.")}
        count = given.pop(f"{SAVE_PARAMS}.num", None)
        if given and count is None:
            message = "Without `num`, `table_accessor_save_param` is dropped."
            self._say(rules.KEY_DROPPED, section.where(SAVE_PARAMS), message, "Add `num`: how many entries.")
        for index in range(count.value if count else 0):
            self.fields[f"{SAVE_PARAMS}[{index}]"] = Setting(None, "written", section.where(SAVE_PARAMS))
        for key, setting in given.items() if count else ():
            name, entries = key.rpartition(".")[2], count.value if count else 0
            items = setting.value * entries if key in section.single else setting.value
            message = f"`{name}` has {len(items)} values for {entries} entries"
            if len(items) < entries:
                self.request.refuse(
                    WRONG_VALUE, setting.at, f"{message}.", "Give one for each, or one in all."
                )
            elif len(items) > entries:
                self._say(rules.KEY_DROPPED, setting.at, f"{message}; the rest are dropped.", "Raise `num`.")
            for index, item in enumerate(items[:entries]):
                self.fields[f"{SAVE_PARAMS}[{index}].{name}"] = setting._replace(value=item)

    def _apply_model_options(self) -> None:
        op = self.program.lookups_by_table[self.group.name][0].op
        asked = op.attrs.get("table_class", "none")
        if asked not in ("none", _DEFAULTS["table_class"].value) and "table_class" not in self.fields:
            at = self.program.source(op)
            if self.request.as_written and asked in TABLE_CLASSES:
                self.fields["table_class"] = Setting(asked, "written", at)
            else:
                message = f"`table_class={asked}` is ignored: {TABLES} is a {_DEFAULTS['table_class'].value}."
                self._say(
                    rules.PARAMETER_OPTION_LOST, at, message, "Set `table_class` in `table_parameters`."
                )
        if "accessor.accessor_class" in self.fields or self.mode == "gpubox":
            return
        if self.program.pushes_counters and self.request.as_written:
            self.fields["accessor.accessor_class"] = derived(CTR_ACCESSOR, "the `cvm` op")
        elif self.program.pushes_counters:
            # Validation says what this does, at the line that is set here.
            self.fields["accessor.accessor_class"] = Setting(PLAIN_ACCESSOR, at=self.program.source(op))

    def _settle_dims(self) -> None:
        name, width = self.group.name, self.group.width
        accessor = self.fields["accessor.accessor_class"]
        needed = dims_for(accessor.value, width)
        given = {key: self.fields[f"accessor.{key}"] for key in needed if f"accessor.{key}" in self.fields}
        wrong = {key: setting for key, setting in given.items() if setting.value != needed[key]}
        if needed["embedx_dim"] < 0:
            least = width - needed["embedx_dim"]
            self.request.refuse(
                rules.REFUSED_DIMS,
                accessor.at if accessor.at.line else self.program.source(name),
                f"{accessor.value} needs rows at least {least} wide, but `{name}` is {width} wide.",
                f"Use {PLAIN_ACCESSOR}, or widen the table.",
                table=name,
            )
        elif wrong:
            written = " and ".join(f"`{key}` {setting.value}" for key, setting in wrong.items())
            fitting = " and ".join(f"`{key}: {value}`" for key, value in needed.items())
            fix = f"Write {fitting}, or leave both out."
            other = CTR_ACCESSOR if accessor.value == PLAIN_ACCESSOR else PLAIN_ACCESSOR
            if all(dims_for(other, width)[key] == setting.value for key, setting in given.items()):
                fix += f" The values as they are fit `accessor_class: {other}`."
            message = f"Paddle refuses {written}: rows {width} wide under {accessor.value} need {fitting}."
            self.request.refuse(rules.REFUSED_DIMS, next(iter(wrong.values())).at, message, fix, table=name)
        for key, value in needed.items():
            self.fields.setdefault(f"accessor.{key}", derived(value, f"the width, {width}", accessor.at))

    def _settle_zero_init(self) -> None:
        given = self.fields.get(_ZERO_INIT)
        if self.fields["accessor.embedx_dim"].value == 0 and not (given and self.request.as_written):
            if given and given.value:
                message = f"`zero_init` becomes false, since {TABLES} has only one weight per row."
                self._say(rules.KEY_DROPPED, given.at, message, "Use `--as-written`, or `initial_range: 0`.")
            self.fields[_ZERO_INIT] = derived(False, "`embedx_dim` 0")
        elif self.request.target != "2.6":
            self.fields.setdefault(_ZERO_INIT, Setting(True))


_MOMENT_FIELDS = {"beta1": "beta1_decay_rate", "beta2": "beta2_decay_rate", "epsilon": "ada_epsilon"}
_BY_BLOCK = {"naive": NAIVE, "adagrad": ADAGRAD, "adam": ADAM}


class RuleFiller:
    def __init__(self, request: PlanRequest, group: TableGroup, fields: Fields, part: str) -> None:
        self.request, self.table, self.fields = request, group.name, fields
        self.program = request.model.programs[group.program]
        self.prefix = f"accessor.{part}_sgd_param"
        # A row of one weight has no embedx part, and embed starts at zero unless told otherwise.
        self.starts_rows = (part == "embed") == (fields["accessor.embedx_dim"].value == 0)

    def _say(
        self, rule: Rule, at: Location, message: str, fix: str, severity: Severity | None = None
    ) -> None:
        self.request.say(rule, at, message, fix, table=self.table, severity=severity)

    def _given(self, block: str) -> Fields:
        paths = (f"{self.prefix}.{block}.{name}" for name in RULE_BLOCKS[block])
        return {path: self.fields[path] for path in paths if path in self.fields}

    def fill(self, common: Fields, choice: OptimizerChoice) -> None:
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

    def _settle_name(self, choice: OptimizerChoice) -> Setting:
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
            if self.starts_rows and values and float32(used) != values.get("max"):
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
            self.request.refuse(rules.REFUSED_MODEL, at, message, fix, table=self.table)
            return
        last = list(values.values())[-1]
        self.fields[f"{block}.initial_range"] = derived(last, f"the initializer, {initializer.op}", at)
        if self.starts_rows and (lost := _lost_shape(initializer, values)):
            message = f"Rows of {TABLES} start uniform within ±{shortest_float32(last)}, not {lost}."
            self._say(rules.INITIALIZER_LOST, at, message, fix)

    def _settle_rate(self, block: str, common: Fields, choice: OptimizerChoice) -> None:
        rate, at = choice.optimizer.learning_rate, choice.lines["learning_rate"]
        if self.request.as_written:
            rate = float32(rate * rate_factor(self.program, self.table))
        elif common["common.name"].value == "sum":
            # The last initializer is the learning rate's, except here, where it is the parameter's.
            initializer = self.program.initializer(self.table)
            rate = next(iter(((initializer and initializer.values) or {}).values()), 0.0)
            at = self.request.strategy.values.where("runner.local_sparse")
            message = (
                f"With `local_sparse`, Paddle gives {TABLES} the first number of its initializer as the "
                f"learning rate: {shortest_float32(rate)}, not "
                f"{shortest_float32(choice.optimizer.learning_rate)}."
            )
            fix = (
                "Write `learning_rate` in its rules, or use `--as-written`. If no table is a "
                "`sparse_embedding`, you can instead set `local_sparse: []` and `remote_sparse: []` under "
                "`runner`, so that the trainers hold them all."
            )
            self._say(rules.SEED_AS_RATE, at, message, fix)
        self.fields[f"{block}.learning_rate"] = derived(rate, "the optimizer", at)

    def _settle_moments(self, block: str, common: Fields, choice: OptimizerChoice) -> None:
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
        # Around zero it keeps its scale, which is what matters.
        return f"normal with mean {short['mean']} and std {short['std']}" if short["mean"] else None
    if "max" in short:
        return f"between {short['min']} and {short['max']}" if short["min"] != -short["max"] else None
    return f"at the constant {short['value']}" if initializer.constant else None
