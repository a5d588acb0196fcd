"""What a server expects of a checkpoint. Nothing in one is labelled: columns are read by position."""

from collections.abc import Sequence

from psdesc._catalog.accessors import Accessor
from psdesc._catalog.tables import dense_block
from psdesc._catalog.update_rules import DENSE_RULES, DenseRuleKind, SparseRuleKind

RESUMABLE_SAVE_MODES = (0, 3)
"""The modes that keep every row. The others write exports for serving."""
DENSE_SCALARS = frozenset(name for kind in DENSE_RULES["one_ps"].values() for name in kind.scalars)

Meaning = tuple[str, int]
"""The name and width of a run of columns."""


def row_meaning(
    accessor: Accessor, embedx_dim: int, embed: SparseRuleKind, embedx: SparseRuleKind
) -> list[Meaning]:
    """Equal for two tables exactly when one can resume from the other's rows.

    State of one name and width means the same under every rule: each AdaGrad sums squared gradients,
    and on a single weight per-weight and shared state coincide.
    """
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


def dense_columns(
    kind: DenseRuleKind, vectors: Sequence[str], scalars: Sequence[str], *, lone: bool, saving: bool
) -> list[str]:
    """The columns of one line of a one-PS dense table, as it is written or as it is read.

    A server takes each param that is as long as `Param` for a column. Where its slice is one `lone`
    value, that includes the scalars.
    """
    if saving and kind.formula == "summary":
        return list(kind.saved_columns)
    columns = [*vectors, *scalars] if lone else list(vectors)
    for index, name in enumerate(kind.saved_columns):
        if name not in kind.vectors:
            columns.insert(index, name)
    return columns


def is_lone(position: int, values: int, servers: int) -> bool:
    """Whether the dense value at `position` is the only one on its server."""
    block = dense_block(values, servers)
    return block == 1 or (position == values - 1 and values % block == 1)
