"""The ids and class labels of real data, against the sizes of what they index."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from psdesc._check.validation.rules import DATA_ID_RANGE
from psdesc._core.catalog.ops import ONE_PS_LOOKUPS
from psdesc._core.findings import Finding, Location, Rule
from psdesc._core.wording import counted
from psdesc._job.job import Job
from psdesc._model.graph import Op
from psdesc._model.model import Program
from psdesc._model.rules import DATA_LINE

_KEEP_ALL = frozenset(
    ("assign", "concat", "flatten_contiguous_range", "reshape2", "squeeze2", "stack", "unsqueeze2")
)
"""Every value of `X` reaches the output as it is. What happens behind other ops, only a run can tell."""


class _Range(NamedTuple):
    rule: Rule
    variable: str
    size: int
    what: str
    fix: str
    ignored: int | None = None


def out_of_range(
    job: Job, columns: Mapping[str, Sequence[Sequence[float]]], places: Sequence[Location]
) -> list[Finding]:
    """The first line of each slot on which an operator raises. `columns` has a slot's values on each line."""
    found: dict[str, Finding] = {}
    for index, program in enumerate(job.programs):
        for slot, op, bound in _ranges(program, columns, _served_tables(job, index)):
            wrong = [
                (at, outside[0])
                for at, values in zip(places, columns[slot], strict=True)
                if (outside := [x for x in values if not 0 <= x < bound.size and x != bound.ignored])
            ]
            if wrong and slot not in found:
                at, value = wrong[0]
                message = (
                    f"Slot `{slot}` holds {value}, outside the {bound.size:,} {bound.what}. "
                    f"Paddle's `{op.type}` raises on it."
                )
                if len(wrong) > 1:
                    message += f" The same goes for {counted(len(wrong) - 1, 'more sampled line')}."
                found[slot] = bound.rule.finding(message, at._replace(field=slot), fix=bound.fix)
    return list(found.values())


def _served_tables(job: Job, index: int) -> set[str]:
    """They take any 64-bit id."""
    trainer = job.trainer_of(index) or job.trainers[0]
    return {name for name, use in trainer.sparse.items() if not use.local}


def _ranges(program: Program, slots: Collection[str], served: set[str]) -> Iterator[tuple[str, Op, _Range]]:
    sources = {name: {name} for name in slots}
    for op in program.forward_ops:
        if bound := _range_of(op, program, served):
            yield from ((slot, op, bound) for slot in sorted(sources.get(bound.variable, ())))
        kept = [sources.get(name, set()) for name in op.inputs.get("X", ()) if op.type in _KEEP_ALL]
        sources.update({name: set().union(*kept) for name in op.output_names})


def _range_of(op: Op, program: Program, served: set[str]) -> _Range | None:
    def shape(slot: str) -> tuple[int, ...]:
        var = program.variables.get(op.input(slot) or "")
        return var.shape if var else ()

    if op.type in ONE_PS_LOOKUPS and op.input("W") not in served:
        rows, padding = shape("W")[0], op.attrs.get("padding_idx", -1)
        fix = f"Have the reader map the ids to 0 to {rows - 1}, or give the embedding more rows."
        what = f"rows of `{op.input('W')}`"
        return _Range(DATA_ID_RANGE, op.inputs["Ids"][0], rows, what, fix, None if padding == -1 else padding)
    if op.type == "softmax_with_cross_entropy" and not op.attrs.get("soft_label") and shape("Logits"):
        classes, fix = shape("Logits")[op.attrs.get("axis", -1)], "Number the classes from 0."
        if classes > 0:
            return _Range(
                DATA_LINE, op.inputs["Label"][0], classes, "classes", fix, op.attrs.get("ignore_index")
            )
    return None
