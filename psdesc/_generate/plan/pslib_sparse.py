"""A PSLib sparse table, from its section of the strategy."""

from typing import Any

from psdesc._core.catalog import pslib_defaults as defaults
from psdesc._core.catalog.accessors import ACCESSORS, COUNTER_COLUMNS, Accessor
from psdesc._core.catalog.tables import TABLE_TYPES
from psdesc._core.catalog.update_rules import SPARSE_RULES, STD_ADAGRAD
from psdesc._core.findings import Location
from psdesc._core.settings import Setting, Values
from psdesc._generate.plan import rules
from psdesc._generate.plan.plan import TABLES, Fields, PlanRequest, derived
from psdesc._generate.strategy.reader import unknown_key
from psdesc._generate.strategy.rules import UNKNOWN_KEY
from psdesc._model.graph import Variable


class PslibSparseTable:
    def __init__(self, request: PlanRequest, parameter: Variable, *, pulled_by_ops: bool) -> None:
        self.request, self.name, self.width = request, parameter.name, parameter.shape[-1]
        self.pulled_by_ops = pulled_by_ops
        self.section: Values | None = request.strategy.tables.get(self.name)
        self.unread = dict(self.section.settings) if self.section else {}
        self.fields: Fields = {}

    def _take(self, key: str, default: Any) -> Setting:
        return self.unread.pop(key, None) or Setting(default)

    def _copy(self, keys: defaults.Keys) -> None:
        self.fields |= {path: self._take(key, default) for key, (path, default) in keys.items()}

    def fill(self, table_id: int, *, in_file: bool) -> Fields:
        """Paddle does not look at the section of a table that is in `fleet_desc_file`."""
        self.fields |= {
            "table_id": derived(table_id, "the order of lookups"),
            "type": Setting(TABLE_TYPES["sparse"]),
        }
        self._refuse_keys(in_file=in_file)
        self._copy(defaults.SPARSE_TABLE)
        accessor_class = self.fields["accessor.accessor_class"]
        accessor = ACCESSORS[accessor_class.value]
        embedx_dim = self._embedx_dim(accessor_class, accessor)
        self.fields["accessor.embedx_dim"] = embedx_dim
        self.fields["accessor.fea_dim"] = derived(
            accessor.fea_dim_for(embedx_dim.value), "`embedx_dim`", embedx_dim.at
        )
        if accessor.counters:
            self._copy(defaults.STATISTICS)
        for field in accessor.rule_fields:
            self._fill_rule(field)
        commands = {
            name: self._take(f"sparse_{name}", default) for name, default in defaults.CONVERTERS.items()
        }
        for index, mode in enumerate(defaults.SAVE_MODES):
            entry = {"param": Setting(mode), **commands}
            self.fields |= {f"accessor.table_accessor_save_param[{index}].{k}": v for k, v in entry.items()}
        for key, setting in self.unread.items():
            message = f"`{key}` is dropped: {accessor_class.value} with its rules does not read it."
            self.request.say(
                rules.KEY_DROPPED, setting.at, message, self._counterpart(key, accessor), table=self.name
            )
        return self.fields

    def _counterpart(self, key: str, accessor: Accessor) -> str:
        tail = key.partition("sparse_")[2]
        read = [defaults.RULE_KEY_PREFIXES[field] + tail for field in accessor.rule_fields]
        if key not in read and any(tail in block for block in defaults.RULE_BLOCKS.values()):
            return f"Write {' and '.join(f'`{name}`' for name in read)}."
        return "Remove it."

    def _refuse_keys(self, *, in_file: bool) -> None:
        for key in self.section.unknown if self.section else ():
            if self.section and (finding := unknown_key(key, self.section, self.name, refused=not in_file)):
                (self.request.add if in_file else self.request.add_refusal)(finding)
        for name in () if self.request.as_written or in_file else defaults.REFUSED_KEYS:
            if setting := self.unread.pop(name, None):
                message = f"Paddle refuses the key `{name}`."
                fix = "Remove it (the value is 1e-08), or use `--as-written`."
                finding = UNKNOWN_KEY.finding(message, setting.at, fix=fix, table=self.name, severity="error")
                self.request.add_refusal(finding)

    def _embedx_dim(self, accessor_class: Setting, accessor: Accessor) -> Setting:
        values = self.request.strategy.values
        use_cvm, no_cvm = values.get("pslib.use_cvm"), values.get("pslib.no_cvm", False)
        given = self.unread.pop("sparse_embedx_dim", None)
        whole_row = use_cvm.value or self.pulled_by_ops or not accessor.counters

        def fitting(*, whole: bool) -> int:
            return accessor.embedx_dim_for(self.width if whole else self.width + COUNTER_COLUMNS)

        right = fitting(whole=whole_row or no_cvm.value)
        needed, at = fitting(whole=whole_row), use_cvm.at if accessor.counters else accessor_class.at
        if self.request.as_written:
            needed = right
        elif accessor_class.value == defaults.UNCHECKED_ACCESSOR:
            return self._unchecked(
                given, right, accessor_class.at, f"{accessor_class.value} ignores the width"
            )
        elif use_cvm.value is None and not whole_row:
            return self._unchecked(
                given, right, values.where("pslib.use_cvm"), "Without `use_cvm` the width is ignored"
            )
        elif use_cvm.value is False and self.pulled_by_ops and accessor.counters:
            message = (
                "Paddle refuses `use_cvm: false` with `pull_sparse` ops, whose rows include show and click."
            )
            self.request.refuse(rules.REFUSED_DIMS, use_cvm.at, message, "Remove `use_cvm`.")
        elif needed != right:
            message = (
                f"`no_cvm` plays no part in `embedx_dim`: {TABLES} gets {needed}, where {right} would fit."
            )
            self.request.say(
                rules.WIDTH_UNCHECKED,
                no_cvm.at,
                message,
                "Remove `no_cvm`.",
                table=self.name,
                severity="error",
            )
            at = no_cvm.at
        arithmetic = f"rows {self.width} wide need {self.width} - {self.width - needed} = {needed}"
        if needed < 0:
            message = f"`{self.name}` is too narrow for {accessor_class.value}: {arithmetic} as `embedx_dim`."
            fix = "Widen it, or set `use_cvm: false` if its rows hold no show and click."
            self.request.refuse(
                rules.REFUSED_DIMS, at if at.file else values.where("pslib"), message, fix, table=self.name
            )
        elif given and given.value != needed:
            message = f"Paddle refuses `sparse_embedx_dim` {given.value}: {arithmetic}."
            self.request.refuse(
                rules.REFUSED_DIMS, given.at, message, f"Write {needed}, or leave it out.", table=self.name
            )
        return given or derived(needed, f"the width, {self.width}", at)

    def _unchecked(self, given: Setting | None, right: int, at: Location, cause: str) -> Setting:
        if given:
            return given
        used = defaults.DEFAULT_EMBEDX_DIM
        self.request.say(
            rules.WIDTH_UNCHECKED,
            at,
            f"{cause}: {TABLES} gets `embedx_dim` {used}, "
            + ("which happens to fit." if used == right else f"where rows {self.width} wide need {right}."),
            "Write `sparse_embedx_dim: "
            f"{right}`{'' if 'Accessor' in cause else ', or say `use_cvm: false`'}.",
            table=self.name,
            severity="note" if used == right else "error",
        )
        return Setting(used, at=at)

    def _fill_rule(self, field: str) -> None:
        prefix, path = defaults.RULE_KEY_PREFIXES[field], f"accessor.{field}"
        if field == "sparse_sgd_param":
            block = "adagrad"
            self._copy(defaults.SSD_STATISTICS)
        else:
            values_only = field == "sparse_commonsgd_param"
            name = self.fields[f"{path}.name"] = self._take(
                f"{prefix}optimizer", "adam" if values_only else "adagrad"
            )
            kind = SPARSE_RULES["pslib"].get(name.value)
            if kind == STD_ADAGRAD and values_only and not self.request.as_written:
                message = (
                    "Paddle writes no values for `std_adagrad` under this accessor, so "
                    f"{TABLES} has no bounds."
                )
                self.request.say(rules.RULE_UNFILLED, name.at, message, "Use `adagrad`.", table=self.name)
                return
            if kind is None:
                # Validation names the mistake; the keys that went unread because of it are no second one.
                self.unread = {key: value for key, value in self.unread.items() if not key.startswith(prefix)}
                return
            block, path = kind.block, f"{path}.{kind.block}"
        self._copy(
            {prefix + key: (f"{path}.{key}", default) for key, default in defaults.RULE_BLOCKS[block].items()}
        )
        spread = self.fields[f"{path}.initial_range"]
        if (
            field == "embed_sgd_param"
            and block == "adagrad"
            and not (self.request.as_written and spread.at.field)
        ):
            self.fields[f"{path}.initial_range"] = Setting(0.0)
            if spread.origin == "written" and spread.value:
                message = (
                    f"Under an AdaGrad rule Paddle replaces `{prefix}initial_range` {spread.value} with 0."
                )
                self.request.say(
                    rules.KEY_DROPPED, spread.at, message, "Use `--as-written`.", table=self.name
                )
