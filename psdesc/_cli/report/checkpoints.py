"""The plan of `migrate` and the figures of `inspect`, as tables and plots that any format can show."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from psdesc._cli.report.outcome import Outcome
from psdesc._cli.report.smoke import BLOCKS
from psdesc._core.wording import counted

_MARKS = {"kept": "=", "converted": "~", "new": "+", "lost": "-", "unsaved": "?"}
_MOST_BARS = 64


class Plot(NamedTuple):
    title: str
    bars: list[tuple[str, int]]
    """A label and a count for each."""
    first: str
    last: str
    """The two ends of the axis."""
    note: str

    @property
    def most(self) -> int:
        return max(1, *(count for _, count in self.bars))

    @property
    def sparkline(self) -> str:
        return "".join(BLOCKS[-(-count * (len(BLOCKS) - 1) // self.most)] for _, count in self.bars)


class Exhibit(NamedTuple):
    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    plots: Sequence[Plot] = ()


def exhibits_of(outcome: Outcome) -> list[Exhibit]:
    details = outcome.report.details
    if outcome.command == "migrate" and "plan" in details:
        return [_plan(details["plan"], details.get("rows", {}))]
    if outcome.command == "inspect" and "saves" in details:
        return [_saves(details["saves"])]
    if outcome.command == "inspect":
        return [*_tables(details.get("tables", ())), *map(_lookup, details.get("lookups", ()))]
    return []


def _plan(steps: Sequence[Mapping[str, Any]], counts: Mapping[str, Mapping[str, int]]) -> Exhibit:
    rows = []
    for step in steps:
        changes = list(step["changes"])
        if step["action"] != "lost" and (count := counts.get(step["name"])) and count["in"]:
            changes.append(f"{counted(count['in'], 'row')} in, {count['out']:,} out")
        table = step["kind"] if step["table"] is None else f"{step['kind']} {step['table']}"
        rows.append([f"{_MARKS[step['action']]} {step['action']}", step["name"], table, "; ".join(changes)])
    return Exhibit("Plan", ["Action", "Name", "Table", "Changes"], rows)


def _saves(saves: Sequence[Mapping[str, Any]]) -> Exhibit:
    rows = [
        [
            *(str(save[key]) for key in ("day", "pass", "kind", "name")),
            _number(save["rows"]) if save["state"] == "saved" else save["state"],
            "yes" if save["recorded"] else "no",
        ]
        for save in saves
    ]
    return Exhibit("Saves", ["Day", "Pass", "Kind", "Folder", "Rows", "Record"], rows)


def _number(value: float | None) -> str:
    return "?" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def _name(table: Mapping[str, Any]) -> str:
    return " ".join(str(part) for part in (table["id"], table["name"]) if part is not None)


def _tables(tables: Sequence[Mapping[str, Any]]) -> Iterator[Exhibit]:
    sparse = [table for table in tables if table["kind"] == "sparse"]
    dense = [table for table in tables if table["kind"] != "sparse"]
    if sparse:
        figures = ("rows", "width", "without_embedx", "never_trained", "not_finite", "bytes")
        header = ["Table", *(name.replace("_", " ").capitalize() for name in figures)]
        yield Exhibit(
            "Sparse tables", header, [[_name(t), *(_number(t[n]) for n in figures)] for t in sparse]
        )
    for table in (table for table in sparse if table["rows"]):
        plots = [_balance(kind, table[f"rows_by_{kind}"]) for kind in ("shard", "server")]
        plots += [_spread(name, table[name]) for name in ("show", "click", "norm") if table[name]]
        yield Exhibit(f"Table {_name(table)}", plots=plots)
    if dense:
        rows = [
            [
                _name(table),
                " x ".join(map(_number, table.get("shape") or [table["values"]])),
                *map(_number, (table["l2_norm"], (table["magnitude"] or {}).get("max"), table["not_finite"])),
            ]
            for table in dense
        ]
        plots = [
            _spread(f"weights of {_name(t)}", t["magnitude"])
            for t in dense
            if t["id"] is not None and t["magnitude"]
        ]
        yield Exhibit(
            "Dense weights", ["Table or file", "Values", "L2 norm", "Largest", "Not finite"], rows, plots
        )


def _balance(kind: str, counts: Sequence[int]) -> Plot:
    """Past `_MOST_BARS`, a bar shows the fullest of its neighbours."""
    step = -(-len(counts) // _MOST_BARS)
    starts = range(0, len(counts), step)
    bars = [
        (f"{kind} {i}" if step == 1 else f"fullest from {kind} {i}", max(counts[i : i + step]))
        for i in starts
    ]
    ratio = max(counts) * len(counts) / sum(counts)
    note = f"{min(counts):,} to {max(counts):,} rows; the fullest has {ratio:.2f}x the mean"
    return Plot(f"rows by {kind}", bars, "0", str(len(counts) - 1), note)


def _spread(title: str, spread: Mapping[str, Any]) -> Plot:
    """Each bar is twice as wide as the one before."""
    counts = {entry["to"]: entry["count"] for entry in spread["histogram"]}
    bars = [("0", counts.pop(0))] if 0 in counts else []
    bound = least = max(min(counts, default=1), max(counts, default=0) / 2**_MOST_BARS)
    while counts and bound <= max(counts):
        count = sum(n for to, n in counts.items() if to <= bound) if bound == least else counts.get(bound, 0)
        bars.append((f"{_number(bound / 2)} to {_number(float(bound))}", count))
        bound *= 2
    note = ", ".join(f"{name} {_number(spread[name])}" for name in ("min", "mean", "max"))
    return Plot(title, bars, _number(spread["min"]), _number(spread["max"]), note)


def _lookup(row: Mapping[str, Any]) -> Exhibit:
    title = f"Key {row['key']} of table {row['table']}"
    if row["line"] is None:
        return Exhibit(f"{title} is not in {row['file']}, so it is pulled as zeros")
    rows = [[name, " ".join(f"{value:g}" for value in values)] for name, values in row["columns"].items()]
    return Exhibit(f"{title}, at {row['file']}:{row['line']}", ["Column", "Values"], rows)
