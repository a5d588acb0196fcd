"""The ids and class labels of real data, against the sizes of what they index."""

from collections.abc import Iterator
from typing import NamedTuple

from psdesc._core.catalog.ops import ONE_PS_LOOKUPS
from psdesc._core.errors import InputError
from psdesc._core.findings import Finding
from psdesc._model.graph import Op
from psdesc._model.model import Program
from psdesc._model.rules import DATA_LINE
from psdesc._run.data.batches import Samples
from psdesc._run.job import SmokeJob

_KEEP_ALL = frozenset(
    ("assign", "concat", "flatten_contiguous_range", "reshape2", "squeeze2", "stack", "unsqueeze2")
)
"""Every value of `X` reaches the output as it is. What happens behind other ops, only a run can tell."""


class _Range(NamedTuple):
    variable: str
    size: int
    what: str
    fix: str
    ignored: int | None = None


def check_ranges(job: SmokeJob) -> None:
    """Raises `InputError` with the first line of each slot that Paddle's operator would raise on."""
    findings: list[Finding] = []
    for index, (program, data) in enumerate(zip(job.programs, job.data, strict=True)):
        trainer = job.trainer_of(index) if isinstance(data, Samples) and program.module is None else None
        if trainer and isinstance(data, Samples):
            served = {name for name, use in trainer.sparse.items() if not use.local}
            findings += _outside(program, data, served)
    if findings:
        raise InputError(*{(finding.line, finding.field): finding for finding in findings}.values())


def _outside(program: Program, data: Samples, served: set[str]) -> Iterator[Finding]:
    sources = {name: {name} for name in data.columns}
    for op in program.forward_ops:
        bound = _range_of(op, program, served)
        for slot in sorted(sources.get(bound.variable, ())) if bound else ():
            assert bound
            wrong = (
                (at, value)
                for at, values in zip(data.places, data.columns[slot], strict=True)
                for value in values
                if not 0 <= value < bound.size and value != bound.ignored
            )
            if first := next(wrong, None):
                message = (
                    f"Slot `{slot}` holds {first[1]}, outside the {bound.size:,} {bound.what}. "
                    f"Paddle's `{op.type}` raises on it."
                )
                yield DATA_LINE.finding(message, first[0]._replace(field=slot), fix=bound.fix)
        kept = [sources.get(name, set()) for name in op.inputs.get("X", ()) if op.type in _KEEP_ALL]
        sources.update({name: set().union(*kept) for name in op.output_names})


def _range_of(op: Op, program: Program, served: set[str]) -> _Range | None:
    def shape(slot: str) -> tuple[int, ...]:
        var = program.variables.get(op.input(slot) or "")
        return var.shape if var else ()

    if op.type in ONE_PS_LOOKUPS and op.input("W") not in served:
        fix = "Have the reader map the ids into that range, or give the embedding more rows."
        padding = op.attrs.get("padding_idx", -1)
        rows = f"rows of `{op.input('W')}`"
        return _Range(op.inputs["Ids"][0], shape("W")[0], rows, fix, None if padding == -1 else padding)
    if op.type == "softmax_with_cross_entropy" and not op.attrs.get("soft_label") and shape("Logits"):
        classes, fix = shape("Logits")[op.attrs.get("axis", -1)], "Number the classes from 0."
        if classes > 0:
            return _Range(op.inputs["Label"][0], classes, "classes", fix, op.attrs.get("ignore_index"))
    return None
