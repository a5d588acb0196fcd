"""The lines of a checkpoint's files, against what a table expects. Paddle takes columns by position."""

import math
from collections.abc import Iterator
from pathlib import Path

from psdesc._base.findings import Finding, Location
from psdesc._base.limits import MIB
from psdesc._base.wording import counted, listed, sentence
from psdesc._catalog.accessors import Column
from psdesc._catalog.tables import dense_block, dense_slice
from psdesc._catalog.update_rules import DENSE_RULES, SPARSE_RULES
from psdesc._descriptors.tables import Table
from psdesc._program.lines import first_lines
from psdesc._validate import rules

SAMPLED_FILES = 8
"""Of each sparse table, not counting empty ones."""
SAMPLED_ROWS = 250
"""Of each of those files."""
COUNTED_LINES = 500_000
"""Of a dense file; a longer one is not read to its end."""


def _lines(path: Path, limit: int) -> Iterator[str]:
    return first_lines(path, limit=limit, line_bytes=MIB)


def _numbers(line: str) -> list[float] | None:
    try:
        return [float(word) for word in line.split()]
    except ValueError:
        return None


def _sampled_rows(files: list[Path]) -> Iterator[tuple[Location, str]]:
    """From files spread over the whole table, so over several of the servers that wrote it."""
    stride, used = max(1, len(files) // SAMPLED_FILES), 0
    for index in sorted(range(len(files)), key=lambda index: index % stride):
        lines = list(_lines(files[index], SAMPLED_ROWS))
        yield from ((Location(str(files[index]), number), line) for number, line in enumerate(lines, 1))
        used += bool(lines)
        if used == SAMPLED_FILES:
            return


def sparse_rows(table: Table, files: list[Path]) -> Iterator[Finding]:
    layout = table.row_layout or []
    full = sum(column.width for column in layout)
    short = sum(column.width for column in layout if column.part != "embedx")
    rows = [(at, _numbers(line)) for at, line in _sampled_rows(files)]
    widths = {len(row) - 1 for _, row in rows if row}
    for at, row in rows:
        fix = "Load it with the accessor and rules that saved it."
        if not row:
            message, fix = "This line is not a key followed by numbers.", "Save or copy the checkpoint again."
        elif len(row) - 1 not in (short, full):
            outcome = "overruns memory" if len(row) - 1 > full else "shifts or misreads the columns"
            message = (
                f"This row has {len(row) - 1} values after its key, but {table.label} stores {full} "
                f"({' + '.join(f'{column.width} {column.name}' for column in layout)}), or {short} without "
                f"embedx. Paddle does not check, and {outcome}."
            )
            fix = _settings_that_fit(table, widths) or fix
        elif not all(map(math.isfinite, row)):
            message, fix = f"This row of {table.label} holds NaN or infinity.", "Use an earlier checkpoint."
        elif misread := _implausible(table, layout, row[1:]):
            message = f"This row is as wide as {table.label} expects, but of another layout: {misread}."
        else:
            continue
        yield rules.CHECKPOINT_ROWS.finding(message, at, fix=fix, table=table.key)
        return
    if full not in widths:
        what = "has embedx yet, so its width" if rows else "was found, so the width of rows"
        message = f"No sampled row of {table.label} {what} is unconfirmed."
        yield rules.CHECKPOINT_UNCHECKED.finding(message, Location(str(files[0].parent)), table=table.key)
    if table.on_disk:
        message = (
            f"`{table.table_class}` aborts on the checkpoint of a table that was held in memory, and the "
            "files do not say which class saved them."
        )
        yield rules.CHECKPOINT_UNCHECKED.finding(message, table.node.at("table_class"), table=table.key)


def _implausible(table: Table, layout: list[Column], row: list[float]) -> str | None:
    """Two layouts can be equally wide. Then some column holds what it never could."""
    start, powers = 0, []
    for column in layout:
        for value in row[start : start + column.width]:
            whole = column.name in ("slot", "unseen_days")
            is_power = column.name.endswith("_pow")
            squares = column.name.endswith(("g2sum", "moment2"))
            if (whole and value % 1) or (is_power and not 0 <= value <= 1) or (squares and value < 0):
                return f"its `{column.name}` would be {value:g}"
            powers += [(column.part, value)] * is_power
        start += column.width
    for (part, first), (_, second) in zip(powers[::2], powers[1::2], strict=False):
        values = table.rule_of(part).values
        if values and values.message.beta1_decay_rate <= values.message.beta2_decay_rate and first > second:
            return f"its `{part}_beta1_pow` ({first:g}) would exceed its `{part}_beta2_pow` ({second:g})"
    return None


def _settings_that_fit(table: Table, widths: set[int]) -> str | None:
    """The single changes to the table that would give rows of the `widths` that were found."""
    accessor, embed, embedx = table.accessor, table.sparse_rules[0].kind, table.sparse_rules[-1].kind
    if not accessor or not embed or not embedx:
        return None
    options = {f"`embedx_dim` {dim}": (dim, embed, embedx) for dim in range(min(max(widths), 4096))}
    for name, kind in SPARSE_RULES[table.dialect].items():
        options[f"the embed rule `{name}`"] = table.embedx_dim, kind, embedx
        options[f"the embedx rule `{name}`"] = table.embedx_dim, embed, kind
        options[f"both rules `{name}`"] = table.embedx_dim, kind, kind
    fitting: dict[object, str] = {}
    for option, settings in options.items():
        layout = accessor.row_layout(*settings)
        short = sum(column.width for column in layout if column.part != "embedx")
        if widths <= {short, sum(column.width for column in layout)}:
            fitting.setdefault(settings, option)
    return f"The rows fit {', or '.join(list(fitting.values())[:5])}." if fitting else None


def dense_rows(table: Table, files: list[Path], servers: int | None) -> Iterator[Finding]:
    """`servers` is None where the count is not stated: then it is taken to be unchanged."""
    rule, size = table.dense_rule.kind, table.fea_dim
    if rule is None:
        return

    def wrong(message: str, at: Location, fix: str) -> Finding:
        return rules.CHECKPOINT_ROWS.finding(message, at, fix=fix, table=table.key)

    # Full slices, then a shorter one, then empty ones: where each kind starts decides the total.
    block = dense_block(size, len(files))
    for rank in sorted({0, min(size // block, len(files) - 1), len(files) - 1}):
        held = len(dense_slice(size, len(files), rank))
        found = sum(1 for _ in _lines(files[rank], COUNTED_LINES))
        if found != min(held, COUNTED_LINES):
            message = (
                f"This file has {'at least ' * (found == COUNTED_LINES)}{counted(found, 'line')}, but the "
                f"{size:,} values of {table.label} in {counted(len(files), 'file')} give it {held:,}. Paddle "
                "does not count them, so the weights land in the wrong places."
            )
            fix = "Load a checkpoint of the same dense parameters."
            yield wrong(message, Location(str(files[rank])), fix)
            return
    servers = servers or len(files)
    for rank in sorted({0, max(size - 1, 0) // dense_block(size, servers)}):
        held_by_server = dense_slice(size, servers, rank)
        # A slice of one value takes every scalar for a column too.
        expected = len(rule.saved_columns) + len(rule.scalars) * (len(held_by_server) == 1)
        for position in sorted({*held_by_server[:1], *held_by_server[-1:]}):
            file = files[position // block]
            for number, line in enumerate(_lines(file, SAMPLED_ROWS), 1):
                row, at = _numbers(line), Location(str(file), number)
                if row is None or not all(map(math.isfinite, row)):
                    message = f"This line of {table.label} is not all finite numbers."
                    yield wrong(message, at, "Use an earlier checkpoint, or copy this one again.")
                    return
                if len(row) != expected:
                    message = (
                        f"This line has {counted(len(row), 'column')}, but server {rank} expects {expected} "
                        f"for {table.label} with the rule `{table.dense_rule.name}`, and aborts."
                    )
                    lone = 1 in (len(held_by_server), len(dense_slice(size, len(files), position // block)))
                    yield wrong(message, at, _dense_fix(len(row), len(files), lone and servers != len(files)))
                    return
    if block > COUNTED_LINES:
        message = (
            f"{sentence(table.label)} has over {COUNTED_LINES:,} values to a file; they were not counted."
        )
        at = Location(str(files[0].parent))
        yield rules.CHECKPOINT_UNCHECKED.finding(message, at, table=table.key, severity="note")


def _dense_fix(columns: int, files: int, lone_value_moves: bool) -> str:
    if lone_value_moves:
        return f"A slice of one value is saved differently: load it on {counted(files, 'server')}."
    names = [name for name, kind in DENSE_RULES["one_ps"].items() if len(kind.saved_columns) == columns]
    return f"Keep the rule that saved it; so many columns fit {listed(names)}."
