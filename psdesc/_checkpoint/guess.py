"""What the first rows of a sparse table suggest where no descriptor says: its shards, and its layout."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from psdesc._checkpoint import damage
from psdesc._checkpoint.blocks import Block
from psdesc._checkpoint.reader import Shard, first_rows, spread_over
from psdesc._checkpoint.row_format import RowFormat, RowSettings
from psdesc._checkpoint.rules import CHECKPOINT_UNCHECKED
from psdesc._checkpoint.saved import SavedCheckpoint
from psdesc._core.catalog.accessors import sparse_accessors
from psdesc._core.catalog.update_rules import SPARSE_RULES
from psdesc._core.wording import counted

_ROWS_AGAINST_CHANCE = 16
"""So many random keys share a further factor once in 30,000 tables."""


def check_part_count(saved: SavedCheckpoint, table_id: int, shards: Sequence[Shard]) -> None:
    """Without its last parts a table looks like one of fewer shards, but its keys still show how many."""
    sample = [(shard.number, block.keys.tolist()) for shard, block in first_rows(shards)]
    offsets = [key - number for number, keys in sample for key in keys]
    common, at = math.gcd(*offsets), saved.table_folder(table_id).at()
    if common <= len(shards):
        return
    message = (
        f"Table {table_id} has {counted(len(shards), 'part')}, but the {counted(len(offsets), 'key')} that "
        f"were sampled fit {common:,} shards"
    )
    if common % len(shards):
        raise damage.PART_COUNT.error(f"{message} and not {len(shards):,}: parts are missing.", at)
    if len(offsets) >= _ROWS_AGAINST_CHANCE and len(sample) == len(spread_over(shards)):
        message += " too. Unless the ids are made so, the last parts are missing."
        saved.findings.append(CHECKPOINT_UNCHECKED.finding(message, at, fix="Give `--descriptors`."))


def guessed_format(shards: Sequence[Shard]) -> RowFormat | None:
    """Of the layouts that the first rows fit, the one that explains most columns, if only one does."""
    blocks = [block for _, block in first_rows(shards)]
    widths = {int(width) for block in blocks for width in np.unique(block.widths)}
    if not 0 < len(widths) <= 2:
        return None
    fitting = [form for form in _formats(min(widths), max(widths)) if all(_fits(form, b) for b in blocks)]
    # A column that always holds the embedx's own width is no chance.
    fitting = [form for form in fitting if form.place("mf_dim")] or fitting
    fewest = min((len(form.weights) for form in fitting), default=0)
    best = [form for form in fitting if len(form.weights) == fewest]
    return best[0] if len({(*form.weights, *form.place("show")) for form in best}) == 1 else None


def _formats(short: int, whole: int) -> Iterator[RowFormat]:
    accessors = {each.layout: each for each in sparse_accessors("one_ps").values()}.values()
    rules = SPARSE_RULES["one_ps"].values()
    for accessor, embed, embedx in product(accessors, rules, rules):
        settings = RowSettings(accessor, 0, embed, embedx)
        none = RowFormat(settings.columns, settings)
        dim, rest = divmod(whole - none.words[1], none.with_dim(1).words[1] - none.words[1])
        if dim >= 0 and not rest and short in (none.words[0], whole):
            yield none.with_dim(dim)


def _fits(form: RowFormat, block: Block) -> bool:
    """Stricter than what counts as damage: these hold for all but odd tables."""
    if form.misfit(block):
        return False
    values = block.matrix(np.arange(len(block)), np.arange(form.words[1]))
    whole = values[block.widths == form.words[1]]
    show, click = (values[:, form.place(name)] for name in ("show", "click"))
    powers = [whole[:, form.place(c.name)] for c in form.columns if c.name.endswith("beta2_pow")]
    wrong_powers = any((each >= 1).any() or (each.size and not each.any()) for each in powers)
    return not ((click < 0).any() or (show < click).any() or wrong_powers)
