"""A sample of MultiSlot text, against the program's slots."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from psdesc._check.validation.ranges import out_of_range
from psdesc._check.validation.slot_lengths import wrong_lengths
from psdesc._core.findings import Finding, Location
from psdesc._core.wording import counted, listed
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.job import Job
from psdesc._model.data_files import DataText
from psdesc._model.model import Model
from psdesc._model.multislot import Sample, read_samples
from psdesc._model.reader import ordered_slots
from psdesc._model.rules import DATA_LINE

SAMPLED_LINES = 10_000
"""What `validate`, `smoke` and `rehearse` read of the data."""


def check_data(data: DataText, model: Model, descriptors: Descriptors) -> list[Finding]:
    """One finding for each slot that goes wrong, at its first line."""
    names = ordered_slots(model, "Checking data")
    feeds = {var.name: var for program in model.programs for var in program.feeds}
    samples: list[Sample] = []
    by_cause: dict[tuple[str, str | None], list[Finding]] = {}
    for item in read_samples(data, [feeds[name] for name in names]):
        if isinstance(item, Finding):
            by_cause.setdefault((item.rule, item.field), []).append(item)
        else:
            samples.append(item)
    findings = [*data.misnamed[:1], *_slots_left_out(model, data.name)]
    for first, *later in by_cause.values():
        lines = listed((finding.line for finding in later), quote="")
        more = f" The same goes for {counted(len(later), 'more sampled line')}: {lines}." if later else ""
        findings.append(replace(first, message=first.message + more))
    columns = {name: [sample.values[i] for sample in samples] for i, name in enumerate(names)}
    return findings + check_values(Job(descriptors, model), columns, [sample.at for sample in samples])


def check_values(
    job: Job, columns: Mapping[str, Sequence[Sequence[float]]], places: Sequence[Location]
) -> list[Finding]:
    """Of lines that parse. `columns` has a slot's values on each of them."""
    assert job.model
    return [*out_of_range(job, columns, places), *wrong_lengths(job.model, columns, places)]


def _slots_left_out(model: Model, file: str) -> Iterator[Finding]:
    read = {name for program in model.programs for op in program.forward_ops for name in op.input_names}
    feeds = dict.fromkeys(var.name for program in model.programs for var in program.feeds)
    given = set(model.slots)
    if missing := [name for name in feeds if name in read and name not in given]:
        message = f"The program reads {listed(missing)}, which no slot of the data fills."
        yield DATA_LINE.finding(
            message, Location(file), fix="List every feed in the dataset's `use_var` and in `--slots`."
        )
