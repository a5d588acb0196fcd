"""What a server expects of a checkpoint. Nothing in one is labelled: columns are read by position."""

from collections.abc import Sequence

from psdesc._core.catalog.accessors import NOT_IN_DYMF, Column
from psdesc._core.catalog.tables import dense_block
from psdesc._core.catalog.update_rules import DENSE_RULES
from psdesc._job.descriptors.tables import Table

RESUMABLE_SAVE_MODES = (0, 3)
"""The modes that keep every row. The others write exports for serving."""

_SCALARS = frozenset(name for kind in DENSE_RULES["one_ps"].values() for name in kind.scalars)
Meaning = tuple[str, int]
"""The name and width of a run of columns."""


def row_widths(layout: Sequence[Column]) -> tuple[int, int]:
    """How many numbers follow a key: in a row without its embedx, and in a whole one."""
    return sum(c.width for c in layout if c.part != "embedx"), sum(column.width for column in layout)


def row_meaning(table: Table, *, rules_of: Sequence[Table] = ()) -> list[Meaning] | None:
    """Equal for two tables exactly when one can resume from the other's rows.

    State of one name and width means the same under every rule: each AdaGrad sums squared gradients,
    and on a single weight per-weight and shared state coincide.
    `rules_of` swaps in the embed rule of one table and the embedx rule of another.
    """
    (first, last), accessor, embedx_dim = rules_of or (table, table), table.accessor, table.embedx_dim
    embed = first.rule_of("embed").kind if first.sparse_rules else None
    embedx = last.rule_of("embedx").kind if last.sparse_rules else None
    if not (accessor and embed and embedx):
        return None
    meaning = [(c.name, c.width) for c in accessor.row_layout(embedx_dim, embed, embedx) if c.width]
    if accessor.layout != "double":
        return meaning
    # This layout has one float for each part's state, and a rule that needs more spills into the weights.
    states = {"embed_g2sum": embed.state(1), "embedx_g2sum": embedx.state(embedx_dim)}
    spilling = {name: state for name, state in states.items() if sum(width for _, width in state) > 1}
    for index, (name, width) in enumerate(meaning):
        if name in spilling:
            kept = "+".join(part for part, _ in spilling[name])
            meaning[index] = (f"{name.partition('_')[0]}_{kept} (overflowing)", width)
    return meaning


def overflows(table: Table) -> bool:
    """Whether its rule writes state over its weights."""
    return any("overflowing" in name for name, _ in row_meaning(table) or ())


def unknown_format(table: Table) -> str | None:
    """Why psdesc cannot read the rows of its checkpoint, if it cannot."""
    if table.dialect == "pslib":
        return "PSLib's file format is not public"
    if any(s.param == 0 and s.deconverter for s in table.accessor_node.message.table_accessor_save_param):
        return "its files pass through a `deconverter`, which psdesc does not run"
    if table.kind == "sparse":
        if table.accessor and table.accessor.layout == "dymf" and table.rule_of("embedx").kind in NOT_IN_DYMF:
            return f"under this rule, `{table.accessor_class}` saves other columns than it loads"
        return None if table.row_layout else "the layout of its accessor or rule is not known"
    if table.kind in (None, "graph") or (table.kind == "dense" and not table.dense_rule.kind):
        return "its class or rule is not known"
    return None


def dense_columns(table: Table, *, single: bool, saving: bool) -> list[str] | None:
    """The columns of one line of a dense table, as it is written or as it is read. None for an unknown rule.

    A one-PS server takes each param that is as long as `Param` for a column. Where its slice is a `single`
    value, that includes the scalars.
    """
    kind = table.dense_rule.kind
    if kind is None or table.dialect == "pslib" or (saving and kind.sums_statistics):
        return list(kind.saved_columns) if kind else None
    dims = table.dims
    length = dims.get("Param", 0)
    # In a slice of one value or none, the dims cannot tell a vector from a scalar.
    vectors = [name for name in dims if (dims[name] == length if length > 1 else name not in _SCALARS)]
    columns = list((dims if single else vectors) or kind.vectors)
    for index, name in enumerate(kind.saved_columns):
        if name not in kind.vectors:
            columns.insert(index, name)
    return columns


def is_only_value(position: int, values: int, servers: int) -> bool:
    """Whether the dense value at `position` is the only one on its server."""
    block = dense_block(values, servers)
    return block == 1 or (position == values - 1 and values % block == 1)
