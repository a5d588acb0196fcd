"""A server table, read the same way in both dialects. Unknown class names read as None."""

from functools import cached_property
from typing import Literal, NamedTuple

from psdesc._core.catalog.accessors import Accessor, Column, sparse_accessors
from psdesc._core.catalog.initializers import Initializer
from psdesc._core.catalog.tables import (
    BARRIER_TABLE_NAME,
    DENSE_TABLE_NAME,
    DOUBLE_SUMMARY,
    TABLE_CLASSES,
    TABLE_TYPES,
    Dialect,
    TableKind,
)
from psdesc._core.catalog.update_rules import (
    ADAGRAD,
    DENSE_RULES,
    PSLIB_DENSE_FIELDS,
    SPARSE_RULES,
    DenseRuleKind,
    SparseRuleKind,
)
from psdesc._core.findings import Finding, Rule, Severity
from psdesc._core.schema.printer import format_value
from psdesc._core.wording import sentence
from psdesc._job.descriptors.document import Document, Node

SERVER_TABLES = "server_param.downpour_server_param.downpour_table_param"
WORKER_TABLES = "worker_param.downpour_worker_param.downpour_table_param"
SERVICE = "server_param.downpour_server_param.service_param"
PULLED_TABLES, PUSHED_TABLES = "pull_dense_param.dense_table", "downpour_param.dense_table"
SPARSE_TABLES, PROGRAM_CONFIG = "downpour_param.sparse_table", "downpour_param.program_config"
"""The lists of a TrainerDesc."""
Family = Literal["sparse", "dense", "barrier"]
"""Geo tables count as sparse."""
_FAMILIES: dict[str | None, Family] = {
    "sparse": "sparse",
    "geo": "sparse",
    "dense": "dense",
    "barrier": "barrier",
}


class SparseRule(NamedTuple):
    name: str
    kind: SparseRuleKind | None
    node: Node
    """The rule's message."""
    values: Node | None
    """The block that the rule reads: `learning_rate`, `initial_range`, `weight_bounds` and so on."""


class DenseRule(NamedTuple):
    name: str
    kind: DenseRuleKind | None
    node: Node
    """`common`, or PSLib's `dense_sgd_param`."""
    scalars: dict[str, float]
    """`LearningRate` and the like, by their one-PS names. One that is not a constant is left out."""


class Table:
    """One table, in either dialect."""

    def __init__(self, node: Node, dialect: Dialect) -> None:
        self.node, self.dialect = node, dialect

    @property
    def id(self) -> int:
        return int(self.node.message.table_id)

    @property
    def table_class(self) -> str:
        return str(self.node.message.table_class)

    @property
    def kind(self) -> TableKind | None:
        entry = TABLE_CLASSES.get(self.table_class)
        return entry.kind if entry and entry.dialect == self.dialect else None

    @property
    def on_disk(self) -> bool:
        return bool(self.kind) and TABLE_CLASSES[self.table_class].on_disk

    @cached_property
    def type_name(self) -> str:
        message = self.node.message
        return format_value(message.DESCRIPTOR.fields_by_name["type"], message.type)

    @cached_property
    def family(self) -> Family | None:
        """What most of its fields say that it is, so that one wrong field is outvoted. None for a graph."""
        if self.kind == "graph":
            return None
        by_type = _FAMILIES[next(kind for kind, name in TABLE_TYPES.items() if name == self.type_name)]
        if (by_class := _FAMILIES.get(self.kind)) in (by_type, None):
            return by_type
        if self.dialect == "pslib":
            return "sparse" if self.accessor else "dense"
        by_name = {DENSE_TABLE_NAME: "dense", BARRIER_TABLE_NAME: "barrier"}.get(self.name or "", "sparse")
        return by_type if self.name and by_name == by_type else by_class

    @property
    def name(self) -> str | None:
        """PSLib tables have none, and all one-PS dense tables share one."""
        return (self.node.message.common.table_name or None) if self.dialect == "one_ps" else None

    @property
    def key(self) -> str:
        """For `Finding.table`."""
        return self.name or str(self.id)

    @property
    def label(self) -> str:
        """For messages: "table `emb` (id 0)"."""
        return f"table `{self.name}` (id {self.id})" if self.name else f"table {self.id}"

    @property
    def shard_num(self) -> int:
        return int(self.node.message.shard_num)

    @cached_property
    def accessor_node(self) -> Node:
        return self.node.child("accessor")

    @property
    def accessor_class(self) -> str:
        return str(self.accessor_node.message.accessor_class)

    @cached_property
    def accessor(self) -> Accessor | None:
        """None for dense, geo and barrier tables too."""
        return sparse_accessors(self.dialect).get(self.accessor_class)

    @property
    def fea_dim(self) -> int:
        return int(self.accessor_node.message.fea_dim)

    @property
    def size_left_open(self) -> bool:
        """A PSLib template leaves a dense `fea_dim` out, and as `fleet_desc_file` gets it filled in."""
        return self.dialect == "pslib" and self.family == "dense" and not self.accessor_node.has("fea_dim")

    @property
    def embedx_dim(self) -> int:
        return int(self.accessor_node.message.embedx_dim)

    @property
    def dims(self) -> dict[str, int]:
        """One-PS: by param."""
        common = self.node.message.common
        return dict(zip(common.params, common.dims, strict=False))

    @property
    def statistics(self) -> Node:
        """The block with `nonclk_coeff`, `click_coeff` and the save and shrink thresholds."""
        return self.accessor_node.child(
            "ctr_accessor_param" if self.dialect == "one_ps" else "downpour_accessor_param"
        )

    @cached_property
    def sparse_rules(self) -> tuple[SparseRule, ...]:
        """The rules that the accessor reads: embed first and embedx last, or one for both."""
        return tuple(map(self._sparse_rule, self.accessor.rule_fields)) if self.accessor else ()

    def _sparse_rule(self, field: str) -> SparseRule:
        node = self.accessor_node.child(field)
        if field == "sparse_sgd_param":
            return SparseRule("adagrad", ADAGRAD, node, node)
        kind = SPARSE_RULES[self.dialect].get(node.message.name)
        return SparseRule(node.message.name, kind, node, node.child(kind.block) if kind else None)

    def rule_of(self, part: str) -> SparseRule:
        """The rule that trains `embed` or `embedx`. Some accessors have one for both."""
        return self.sparse_rules[0 if part == "embed" else -1]

    @property
    def row_layout(self) -> list[Column] | None:
        kinds = [rule.kind for rule in self.sparse_rules]
        if not self.accessor or not kinds[0] or not kinds[-1]:
            return None
        return self.accessor.row_layout(self.embedx_dim, kinds[0], kinds[-1])

    @cached_property
    def dense_rule(self) -> DenseRule:
        """The rule of a dense or geo table."""
        node = self.node.child("common" if self.dialect == "one_ps" else "accessor.dense_sgd_param")
        rule = node.message
        double = self.dialect == "pslib" and rule.name == DOUBLE_SUMMARY
        block = "summary" if double else rule.name
        kind = DENSE_RULES[self.dialect].get(block)
        wanted = kind.scalars if kind else ()
        if self.dialect == "pslib":
            scalars = {name: getattr(getattr(rule, block), PSLIB_DENSE_FIELDS[name]) for name in wanted}
        else:
            given = zip(rule.params, map(Initializer.unpack, rule.initializers), strict=False)
            scalars = {name: i.constant for name, i in given if name in wanted and i.constant is not None}
        return DenseRule(rule.name, kind, node, scalars)

    def finding(
        self,
        rule: Rule,
        node: Node,
        field: str | None,
        message: str,
        fix: str | None,
        severity: Severity | None = None,
        index: int | None = None,
    ) -> Finding:
        """`message` names the table as `{table}`, or as `{Table}` at the start of a sentence."""
        label = self.label
        text = message.replace("{table}", label).replace("{Table}", sentence(label))
        return rule.finding(text, node.at(field, index), fix=fix, table=self.key, severity=severity)


def tables_of(document: Document, path: str = SERVER_TABLES) -> list[Table]:
    """A client, too, runs on the tables under `server_param` of its own file."""
    dialect: Dialect = "pslib" if document.role == "fleet" else "one_ps"
    return [Table(node, dialect) for node in document.root.children(path)]
