"""Changes to a model of which a manifest holds only digests, as those of the first two releases do."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from psdesc._check.comparison.changes import Change, Effect
from psdesc._check.comparison.matching import Matching
from psdesc._check.comparison.model_changes import MODEL_FIELD
from psdesc._core.findings import Location
from psdesc._core.wording import listed
from psdesc._job.descriptors.manifest import MANIFEST_FILE
from psdesc._job.job import Job
from psdesc._model.wiring import Wiring, packed_wiring, unpacked_dataflow, unpacked_wiring

_OTHER_INPUTS = Effect(
    "checkpoint",
    "The checkpoint loads without an error, but saved weights then meet other values than they were "
    "trained on.",
)
_OTHER_COMPUTATION = Effect(
    "checkpoint",
    "One side has only a digest of its model, so nothing shows that saved weights predict what they did.",
    "Give the old program to `psdesc diff --old-program`, to see the op and its grade.",
    inferred=True,
)


def _digests(job: Job) -> tuple[Mapping[str, Wiring], str | None]:
    """Of each dense parameter's inputs, and of the whole model."""
    manifest = job.descriptors.manifest
    lines = manifest.wiring if manifest else ()
    if job.model:
        lines = packed_wiring(job.model, [t.known_name or "" for t in job.tables if t.family == "sparse"])
    dataflow = unpacked_dataflow(lines, ())
    # Those releases took the inputs of a branch in the order of a set.
    is_steady = all(len(program.blocks) == 1 for program in job.programs)
    return unpacked_wiring(lines), dataflow.digest if dataflow and is_steady else None


def wiring_changes(old: Job, new: Job, tables: Matching) -> Iterator[Change]:
    """Nothing where the descriptors already show that dense weights move."""
    dense = [(was, now) for was, now in tables.pairs if now.family == "dense"]
    moved = tables.added or tables.removed or any(was.id != now.id for was, now in tables.pairs)
    if moved or not dense or any(was.fea_dim != now.fea_dim for was, now in dense):
        return
    before, had = _digests(old)
    after, has = _digests(new) if before else ({}, None)
    if before.keys() != after.keys():
        return
    if names := [name for name in after if after[name] != before[name]]:
        what = f"{listed(names)} would read other inputs, or in another order or shape"
        yield Change(what, _OTHER_INPUTS, _place(new, names[0]))
    elif had and has and had != has:
        yield Change("the model computes something else", _OTHER_COMPUTATION, _place(new, ""))


def _place(job: Job, name: str) -> Location:
    if job.programs:
        program = next((program for program in job.programs if name in program.variables), job.programs[0])
        return program.source(name)._replace(field=MODEL_FIELD)
    manifest, file = job.descriptors.manifest, Path(job.descriptors.documents[0].file)
    return Location(
        str(file.with_name(MANIFEST_FILE)), manifest.line_of("wiring") if manifest else None, MODEL_FIELD
    )
