"""The user's own samples, from MultiSlot text."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from psdesc._base.errors import InputError, cannot_run
from psdesc._base.findings import Finding, Location
from psdesc._program.graph import needed_for
from psdesc._program.model import Model, Program
from psdesc._program.multislot import read_samples
from psdesc._program.reader import ordered_slots
from psdesc._smoke.network import Batch, Data, FeedValues

SAMPLES = 10_000
"""A smoke run uses fewer than these, so the rest of a file is not read."""
_FINDINGS = 10


def file_data(path: Path, model: Model, program: Program) -> Data:
    """Batches follow the file's order, and start again at its end. Raises `InputError` for a bad line."""
    slots = ordered_slots(model, "`--data`")
    needed = needed_for(program.blocks, program.losses).names
    if missing := [v.name for v in program.fed_variables if v.name in needed and v.name not in slots]:
        raise cannot_run(
            f"The loss needs the feed `{missing[0]}`, which is not among the slots.",
            Location(program.file),
            fix="List every feed with `--slots` (in a job, `slots`), in the data's order.",
        )
    # Several programs read the same lines, each its own slots.
    declared = {var.name: var for each in (*model.programs, program) for var in each.feeds}
    samples = []
    findings: list[Finding] = []
    for item in read_samples(Path(path), [declared[name] for name in slots], limit=SAMPLES):
        if not isinstance(item, Finding):
            samples.append(item.values)
        elif len(findings) < _FINDINGS:
            findings.append(item)
    if findings:
        raise InputError(*findings)
    own = {var.name for var in program.feeds}
    columns = {name: [sample[i] for sample in samples] for i, name in enumerate(slots) if name in own}
    return _Samples(columns, len(samples))


@dataclass
class _Samples:
    columns: dict[str, list[Any]]
    count: int

    def batch(self, size: int, index: int) -> Batch:
        lines = [line % self.count for line in range(index * size, (index + 1) * size)]
        picked = {name: [column[line] for line in lines] for name, column in self.columns.items()}
        return {
            name: FeedValues(list(chain.from_iterable(samples)), list(map(len, samples)))
            for name, samples in picked.items()
        }
