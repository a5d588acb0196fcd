"""The words of a sparse table's lines, and whether a block of lines has them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psdesc._checkpoint import damage
from psdesc._checkpoint.blocks import Block, Counts
from psdesc._checkpoint.layout import overflows, row_widths
from psdesc._core.catalog.accessors import Accessor, Column
from psdesc._core.catalog.update_rules import SPARSE_RULES, SparseRuleKind
from psdesc._job.descriptors.tables import Table

_WIDEST_SUGGESTED = 4096


class RowSettings(NamedTuple):
    """All that decides the columns of a row."""

    accessor: Accessor
    embedx_dim: int
    embed: SparseRuleKind
    embedx: SparseRuleKind

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(self.accessor.row_layout(self.embedx_dim, self.embed, self.embedx))


class RowFormat(NamedTuple):
    """The columns of a sparse table's rows. It can be sent to another machine."""

    columns: tuple[Column, ...]
    settings: RowSettings | None = None
    label: str = "the table"
    slower_beta2: tuple[str, ...] = ("embed", "embedx")
    """The parts in which Adam's second power never falls below its first."""
    overflows: bool = False
    """Its rule writes state over the neighbouring columns, so those can hold anything."""

    @classmethod
    def of(cls, table: Table) -> "RowFormat":
        embed, embedx = table.rule_of("embed").kind, table.rule_of("embedx").kind
        assert table.accessor and embed and embedx, "the table's format is known"
        settings = RowSettings(table.accessor, table.embedx_dim, embed, embedx)
        adams = {
            part: rule.values.message
            for part in ("embed", "embedx")
            if (rule := table.rule_of(part)).kind and rule.kind.block == "adam" and rule.values
        }
        slower = tuple(part for part, adam in adams.items() if adam.beta1_decay_rate <= adam.beta2_decay_rate)
        return cls(settings.columns, settings, table.label, slower, overflows(table))

    def place(self, name: str) -> range:
        """Of a column among the words of a line, which start with the key. Empty if there is none."""
        start = 1
        for column in self.columns:
            if column.name == name:
                return range(start, start + column.width)
            start += column.width
        return range(0)

    @property
    def words(self) -> tuple[int, int]:
        """In a line without its embedx, and in a whole one."""
        short, whole = row_widths(self.columns)
        return 1 + short, 1 + whole

    @property
    def trained_words(self) -> int | None:
        """Those that training reads, if not all. SharedAdam saves NaN as the state of no weights."""
        return None if self.place("embedx_w") else self.words[0]

    @property
    def weights(self) -> NDArray[np.int64]:
        return np.array([*self.place("embed_w"), *self.place("embedx_w")])

    def with_dim(self, embedx_dim: int) -> "RowFormat":
        assert self.settings
        settings = self.settings._replace(embedx_dim=embedx_dim)
        return self._replace(columns=settings.columns, settings=settings)

    def groups(self, block: Block) -> Iterator[tuple["RowFormat", Counts]]:
        """The rows of `block` by format. Only where rows have an `mf_dim` can their embedx be narrower."""
        short, whole = self.words
        usual = (block.widths == short) | (block.widths == whole)
        yield self, np.flatnonzero(usual)
        others = np.flatnonzero(~usual)
        if not others.size:
            return
        if not self.settings or not (place := self.place("mf_dim")):
            raise self._wrong_width(block, others[0])
        dims = np.nan_to_num(block.matrix(others, np.array(place))[:, 0])
        for dim in np.unique(dims):
            if dim not in range(1, self.settings.embedx_dim):
                raise self._wrong_width(block, others[dims == dim][0])
            form, rows = self.with_dim(int(dim)), others[dims == dim]
            if (wrong := rows[block.widths[rows] != form.words[1]]).size:
                raise form._wrong_width(block, wrong[0])
            yield form, rows

    def check(self, block: Block) -> None:
        """Raises `InputError` for a line of another width."""
        for _ in self.groups(block):
            pass

    def vectors(self, block: Block) -> NDArray[np.float32]:
        """The weights of each row, as a pull gives them without show and click."""
        groups = list(self.groups(block))
        if len(groups) == 1:
            return block.matrix(groups[0][1], self.weights)
        values = np.zeros((len(block), len(self.weights)), np.float32)
        for form, rows in groups:
            values[rows, : len(form.weights)] = block.matrix(rows, form.weights)
        return values

    def _wrong_width(self, block: Block, row: int) -> Exception:
        short, whole = row_widths(self.columns)
        message = (
            f"This row has {block.widths[row] - 1:,} values after its key, but {self.label} stores {whole:,} "
            f"({' + '.join(f'{column.width} {column.name}' for column in self.columns)}), or {short:,} "
            "without embedx."
        )
        fix = self._settings_that_fit(set((np.unique(block.widths) - 1).tolist()))
        return damage.ROW_WIDTH.error(message, block.at(row), fix)

    def _settings_that_fit(self, widths: set[int]) -> str | None:
        """The single changes to the table that would give rows of the `widths` that were found."""
        if not (now := self.settings):
            return None
        dims = range(min(max(widths), _WIDEST_SUGGESTED))
        options = {f"`embedx_dim` {dim}": now._replace(embedx_dim=dim) for dim in dims}
        for name, kind in SPARSE_RULES[now.accessor.dialect].items():
            options[f"the embed rule `{name}`"] = now._replace(embed=kind)
            options[f"the embedx rule `{name}`"] = now._replace(embedx=kind)
            options[f"both rules `{name}`"] = now._replace(embed=kind, embedx=kind)
        fitting: dict[RowSettings, str] = {}
        for option, settings in options.items():
            if widths <= set(row_widths(settings.columns)):
                fitting.setdefault(settings, option)
        return f"The rows fit {', or '.join(list(fitting.values())[:5])}." if fitting else None

    def misfit(self, block: Block) -> tuple[int, str] | None:
        """A row with a value that its column never holds, and why. Two layouts can be equally wide."""
        for form, rows in self.groups(block):
            values = block.matrix(rows, np.arange(form.words[1]))
            finite = np.isfinite(values).all(1)
            rows, values = rows[finite], values[finite]
            for name, wrong in form._impossible(values, block.widths[rows] == form.words[1]):
                if wrong.any():
                    row, column = np.argwhere(wrong)[0]
                    return rows[row], f"its `{name}` would be {values[row, form.place(name)[column]]:g}"
        return None

    def _impossible(
        self, values: NDArray[np.float32], whole: NDArray[np.bool_]
    ) -> Iterator[tuple[str, NDArray[np.bool_]]]:
        for column in () if self.overflows else self.columns:
            name, own = column.name, values[:, self.place(column.name)]
            if name in ("slot", "unseen_days"):
                yield name, own % 1 != 0
            elif name == "mf_dim":
                yield name, (own != len(self.place("embedx_w"))) & whole[:, None]
            elif name.endswith(("g2sum", "moment2")) and column.formula != "naive":
                yield name, own < 0
            elif name.endswith("_pow"):
                yield name, (own < 0) | (own > 1)
            if name.endswith("beta1_pow") and column.part in self.slower_beta2:
                yield name, own > values[:, self.place(name.replace("beta1", "beta2"))]
