"""Accessors decide what a sparse row holds, and what a pull and a push carry."""

from typing import Literal, NamedTuple

from psdesc._core.catalog.tables import Dialect
from psdesc._core.catalog.update_rules import NAIVE, STD_ADAGRAD, SparseRuleKind

DENSE_ACCESSORS: dict[Dialect, str] = {"one_ps": "CommMergeAccessor", "pslib": "DownpourDenseValueAccessor"}
"""One-PS geo and barrier tables use it too."""
COUNTER_COLUMNS = 2
"""Show and click."""
NOT_IN_DYMF = (NAIVE, STD_ADAGRAD)
"""For the embedx of these rules, CtrDymfAccessor saves one float of state. The first then gains a number from
beyond the row, and the second loses weights."""


class Column(NamedTuple):
    """A run of floats in a stored row."""

    name: str
    width: int
    part: Literal["statistics", "embed", "embedx"]
    """The embedx part is stored only once the row has earned it."""
    formula: str | None = None
    """For optimizer state, the formula that gives it its meaning."""


class Accessor(NamedTuple):
    dialect: Dialect
    counters: int
    """How many show and click columns lead a pulled row."""
    layout: Literal["common", "double", "dymf", "no_slot", "values"] = "common"
    rule_fields: tuple[str, ...] = ("embed_sgd_param", "embedx_sgd_param")
    """The fields of the accessor's message that hold its rules. A single one serves both parts."""
    inferred: bool = False
    """Its pulls and pushes were not observed on a running server, nor in PSLib its saved rows."""
    gpu_only: bool = False
    """A CPU server never gives its rows an embedx."""

    @property
    def has_embed_w(self) -> bool:
        return self.layout != "values"

    @property
    def pushes_slot(self) -> bool:
        return self.layout in ("common", "double", "dymf")

    def pull_width(self, embedx_dim: int) -> int:
        return self.counters + (1 if self.has_embed_w else 0) + embedx_dim

    def push_width(self, embedx_dim: int) -> int:
        return (1 if self.pushes_slot else 0) + self.fea_dim_for(embedx_dim)

    def embedx_dim_for(self, pull_width: int) -> int:
        return pull_width - self.pull_width(0)

    def fea_dim_for(self, embedx_dim: int) -> int:
        return (COUNTER_COLUMNS + 1 if self.has_embed_w else 0) + embedx_dim

    def row_layout(self, embedx_dim: int, embed: SparseRuleKind, embedx: SparseRuleKind) -> list[Column]:
        """The columns of a row as a checkpoint holds them, after the key."""
        statistics = [
            Column(name, 1, "statistics") for name in ("unseen_days", "delta_score", "show", "click")
        ]
        slot, embed_w = Column("slot", 1, "statistics"), Column("embed_w", 1, "embed")
        embedx_w = Column("embedx_w", embedx_dim, "embedx")
        if self.layout == "double":
            # One state float per part, whatever the rule needs.
            embed_state = Column("embed_g2sum", 1, "embed", embed.formula)
            return [
                *statistics,
                embed_w,
                embed_state,
                slot,
                Column("embedx_g2sum", 1, "embedx", embedx.formula),
                embedx_w,
            ]
        first = [embed_w, *(Column(f"embed_{name}", n, "embed", embed.formula) for name, n in embed.state(1))]
        state = [
            Column(f"embedx_{name}", n, "embedx", embedx.formula) for name, n in embedx.state(embedx_dim)
        ]
        if self.layout == "values":
            return [embedx_w, *state]
        if self.layout == "dymf":
            # `mf_dim` is the row's own `embedx_dim`, which may be below the table's.
            return [*statistics, *first, slot, Column("mf_dim", 1, "statistics"), *state, embedx_w]
        leading = [slot] if self.pushes_slot else []
        return [*leading, *statistics, *first, embedx_w, *state]


_ONE_ADAGRAD = ("sparse_sgd_param",)
PLAIN_ACCESSOR, CTR_ACCESSOR, GPU_ACCESSOR = "SparseAccessor", "CtrCommonAccessor", "CtrDymfAccessor"
"""The ones that the one-PS generator chooses."""
ACCESSORS = {
    PLAIN_ACCESSOR: Accessor("one_ps", 0),
    CTR_ACCESSOR: Accessor("one_ps", COUNTER_COLUMNS),
    "CtrDoubleAccessor": Accessor("one_ps", COUNTER_COLUMNS, "double"),
    GPU_ACCESSOR: Accessor("one_ps", COUNTER_COLUMNS, "dymf", inferred=True, gpu_only=True),
    "DownpourFeatureValueAccessor": Accessor(
        "pslib", COUNTER_COLUMNS, "no_slot", _ONE_ADAGRAD, inferred=True
    ),
    "DownpourCtrAccessor": Accessor("pslib", COUNTER_COLUMNS, "common", _ONE_ADAGRAD, inferred=True),
    "DownpourCtrDoubleAccessor": Accessor("pslib", COUNTER_COLUMNS, "double", _ONE_ADAGRAD, inferred=True),
    "DownpourCtrDymfAccessor": Accessor("pslib", COUNTER_COLUMNS, inferred=True),
    "DownpourUnitAccessor": Accessor("pslib", COUNTER_COLUMNS, inferred=True),
    "DownpourDoubleUnitAccessor": Accessor("pslib", COUNTER_COLUMNS, inferred=True),
    "DownpourSparseValueAccessor": Accessor("pslib", 0, "values", ("sparse_commonsgd_param",), inferred=True),
}


def sparse_accessors(dialect: Dialect) -> dict[str, Accessor]:
    return {name: accessor for name, accessor in ACCESSORS.items() if accessor.dialect == dialect}


def dropped_counters(*, use_cvm: bool, no_cvm: bool) -> int:
    """How many columns a Downpour worker cuts off a pulled row before the program gets it."""
    return 0 if use_cvm or no_cvm else COUNTER_COLUMNS


CounterMisfit = Literal["not in the row", "not read", "not pushed"]


def counter_misfit(accessor: Accessor, *, read: bool, pushed: bool) -> CounterMisfit | None:
    """Show and click must be in a row, be `read` by the program and be `pushed` back: all three, or none."""
    if read and not accessor.counters:
        return "not in the row"
    if pushed and not read:
        return "not read"
    return "not pushed" if accessor.counters and not pushed else None
