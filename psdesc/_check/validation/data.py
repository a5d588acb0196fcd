"""A sample of MultiSlot text, against the program's slots."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from psdesc._check.validation import rules
from psdesc._core.findings import Finding, Location
from psdesc._core.wording import counted, listed
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._model.data_files import DataText
from psdesc._model.model import Model
from psdesc._model.multislot import Sample, read_samples
from psdesc._model.reader import ordered_slots
from psdesc._model.rules import DATA_LINE

SAMPLED_LINES = 1000


def check_data(data: DataText, model: Model, descriptors: Descriptors) -> list[Finding]:
    """One finding for each slot that goes wrong, at its first line."""
    names = ordered_slots(model, "Checking data")
    feeds = {var.name: var for program in model.programs for var in program.feeds}
    limits = _row_limits(model, {table.name for table in descriptors.tables if table.kind == "geo"})
    by_cause: dict[tuple[str, str | None], list[Finding]] = {}
    for item in read_samples(data, [feeds[name] for name in names]):
        for finding in _ids_out_of_range(item, names, limits) if isinstance(item, Sample) else [item]:
            by_cause.setdefault((finding.rule, finding.field), []).append(finding)
    findings = [*data.misnamed[:1], *_slots_left_out(model, data.name)]
    for first, *later in by_cause.values():
        lines = listed((finding.line for finding in later), quote="")
        more = f" The same goes for {counted(len(later), 'more sampled line')}: {lines}." if later else ""
        findings.append(replace(first, message=first.message + more))
    return findings


def _slots_left_out(model: Model, file: str) -> Iterator[Finding]:
    read = {name for program in model.programs for op in program.forward_ops for name in op.input_names}
    feeds = dict.fromkeys(var.name for program in model.programs for var in program.feeds)
    given = set(model.slots)
    if missing := [name for name in feeds if name in read and name not in given]:
        message = f"The program reads {listed(missing)}, which no slot of the data fills."
        yield DATA_LINE.finding(
            message, Location(file), fix="List every feed in the dataset's `use_var` and in `--slots`."
        )


def _row_limits(model: Model, local_tables: Collection[str | None]) -> dict[str, tuple[str, int]]:
    """For each id slot, the smallest embedding that trainers index directly, and its rows."""
    limits: dict[str, tuple[str, int]] = {}
    for program in model.programs:
        for lookup in program.lookups:
            hashed = lookup.op.attrs.get("remote_prefetch") or lookup.op.attrs.get("is_distributed")
            rows = program.variables[lookup.table].shape[0]
            local = not hashed or lookup.table in local_tables
            if local and (lookup.ids not in limits or rows < limits[lookup.ids][1]):
                limits[lookup.ids] = lookup.table, rows
    return limits


def _ids_out_of_range(
    sample: Sample, names: tuple[str, ...], limits: dict[str, tuple[str, int]]
) -> Iterator[Finding]:
    for name, values in zip(names, sample.values, strict=True):
        if name in limits:
            table, rows = limits[name]
            if wrong := [value for value in values if not 0 <= value < rows]:
                yield rules.DATA_ID_RANGE.finding(
                    f"Slot `{name}` has the id {wrong[0]}, but `{table}` has only {counted(rows, 'row')}. "
                    "The lookup raises an error.",
                    sample.at._replace(field=name),
                    fix=f"Keep its ids from 0 to {rows - 1}, or enlarge the embedding.",
                )
