"""How a row of one sparse table becomes a row of another. Numbers are moved as text, as written."""

import math
from dataclasses import dataclass, replace

import numpy as np

from psdesc._checkpoint.arrow import pa
from psdesc._checkpoint.blocks import Block, Texts, bytes_of, offsets_of, texts, to_arrow
from psdesc._checkpoint.layout import overflows, row_meaning
from psdesc._checkpoint.migration.labels import hashed
from psdesc._checkpoint.row_format import RowFormat
from psdesc._core.catalog.accessors import Column
from psdesc._job.descriptors.tables import Table

_NOISE_VALUES = 16
_MOST_SHOWS = 1e37
"""It must fit a float32."""
_PARTS = ("embed", "embedx")


@dataclass(frozen=True)
class Conversion:
    old: RowFormat
    new: RowFormat
    words: tuple[int | bytes, ...]
    """For each word of a whole new line: its place in the old line, or the word itself."""
    noise: float = 0
    """How far off zero new weights start, each row in its own way."""
    narrower: tuple["Conversion", ...] = ()
    """Where rows have an `mf_dim`: for those of 1, of 2 and so on."""

    @property
    def changes_nothing(self) -> bool:
        return self.old.words == self.new.words and self.words == tuple(range(len(self.words)))

    def __call__(self, block: Block) -> Texts:
        """The new lines. A row that had no embedx gets none."""
        if self.changes_nothing:
            return block.lines
        groups = list(self.old.groups(block))
        if len(groups) == 1:
            return self._converted(block)
        pieces = []
        for form, rows in groups:
            if rows.size:
                own = self if form == self.old else self.narrower[len(form.place("embedx_w")) - 1]
                lines = Block(bytes_of(block.lines.take(to_arrow(rows))).data, block.file, 1)
                pieces.append(replace(own, noise=self.noise)._converted(lines))
        return pa.concat_arrays(pieces).take(to_arrow(np.argsort(np.concatenate([r for _, r in groups]))))

    def _converted(self, block: Block) -> Texts:
        runs = [self._runs(0, self.new.words[0]), self._runs(*self.new.words)]
        every = [*runs[0], *runs[1]]
        bounds = {end for run in every if isinstance(run, range) for end in (run.start, run.stop)}
        ends = sorted((bounds | {self.old.words[1]}) - {0})
        more = [b"", *(b"%.2g " % x for x in np.linspace(-self.noise, self.noise, _NOISE_VALUES))]
        more += [run for run in every if isinstance(run, bytes)]
        first, past = np.arange(len(block)) * len(ends), len(block) * len(ends)
        picks = np.empty((len(block), len(every)), np.int64)
        for index, run in enumerate(every):
            if isinstance(run, range):
                picks[:, index] = first + ends.index(run.stop)
            else:
                picks[:, index] = past + (
                    more.index(run) if run else 1 + hashed(block.keys, index) // 2 % _NOISE_VALUES
                )
        picks[block.widths == self.old.words[0], len(runs[0]) :] = past
        pieces = block.cut(ends, more).take(to_arrow(picks))
        data, line_ends = bytes_of(pieces).copy(), offsets_of(pieces)[len(every) :: len(every)]
        data[line_ends - 1] = ord("\n")
        return texts(data, line_ends)

    def _runs(self, start: int, stop: int) -> list[range | bytes | None]:
        """Neighbours that stay neighbours are moved in one piece. None is a weight that gets noise."""
        runs: list[range | bytes | None] = []
        for place, word in enumerate(self.words[start:stop], start):
            last = runs[-1] if runs else None
            if isinstance(word, int):
                if isinstance(last, range) and last.stop == word:
                    runs[-1] = range(last.start, word + 1)
                else:
                    runs.append(range(word, word + 1))
            elif self.noise and place in self.new.place("embedx_w"):
                runs.append(None)
            elif isinstance(last, bytes):
                runs[-1] = last + word + b" "
            else:
                runs.append(word + b" ")
        return runs


def format_of(table: Table) -> RowFormat:
    return RowFormat.of(table)


def restarted_parts(old: Table, new: Table) -> list[str]:
    """Those whose optimizer state means something else now. State is kept whole or not at all."""

    def state(table: Table, part: str, weights: int) -> object:
        kind = table.rule_of(part).kind
        return kind and kind.state(weights)

    sizes = {"embed": [1], "embedx": [old.embedx_dim, new.embedx_dim]}
    return [part for part in _PARTS if any(state(old, part, n) != state(new, part, n) for n in sizes[part])]


def between(old: Table, new: Table) -> Conversion:
    restarted = restarted_parts(old, new)
    if overflows(old) and row_meaning(old) == row_meaning(new):
        restarted = []
    was, now = format_of(old), format_of(new)
    narrower = [
        _conversion(was.with_dim(dim), now.with_dim(dim) if now.place("mf_dim") else now, new, restarted, {})
        for dim in (range(1, old.embedx_dim) if was.place("mf_dim") else ())
    ]
    return replace(_conversion(was, now, new, restarted, {}), narrower=tuple(narrower))


def from_vectors(width: int, new: Table) -> Conversion:
    """For lines of a key and its weights."""
    old = RowFormat((Column("embed_w", 1, "embed"), Column("embedx_w", width - 1, "embedx")))
    return _conversion(old, format_of(new), new, [], _lasting_counters(new))


def _lasting_counters(table: Table) -> dict[str, float]:
    """With these, a row that is never seen keeps its vector until Paddle deletes it for its age.

    Each day's `shrink` decays the score. Below one threshold a save drops the embedx, and below another the
    `shrink` drops the row.
    """
    limits = table.statistics.message
    score = max(table.accessor_node.message.embedx_threshold, limits.delete_threshold)
    coefficient = limits.nonclk_coeff if limits.nonclk_coeff > 0 else limits.click_coeff
    if score <= 0 or coefficient <= 0:
        return {}
    left = min(max(limits.show_click_decay_rate, 0), 1) ** (max(limits.delete_after_unseen_days, 0) + 1)
    show = math.ceil(min(1.001 * score / coefficient / max(left, 1 / _MOST_SHOWS), _MOST_SHOWS))
    return {"show": show} if limits.nonclk_coeff > 0 else {"show": show, "click": show}


def _conversion(
    old: RowFormat, new: RowFormat, table: Table, restarted: list[str], starts: dict[str, float]
) -> Conversion:
    starts["mf_dim"] = dim = len(new.place("embedx_w"))
    for part in _PARTS:
        rule = table.rule_of(part)
        if rule.kind and rule.kind.block == "adam" and rule.values:
            starts |= {
                f"{part}_beta{n}_pow": getattr(rule.values.message, f"beta{n}_decay_rate") for n in (1, 2)
            }
    words: list[int | bytes] = [0]
    for column in new.columns:
        kept = () if column.formula and column.part in restarted else old.place(column.name)[: column.width]
        if column.name == "mf_dim" and dim != len(old.place("embedx_w")):
            kept = ()
        words += [*kept, *[b"%.6g" % starts.get(column.name, 0)] * (column.width - len(kept))]
    return Conversion(old, new, tuple(words))
