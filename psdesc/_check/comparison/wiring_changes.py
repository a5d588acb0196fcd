"""Changes to a model that keep every name and size, and so show in no descriptor."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from psdesc._check.comparison.changes import Change, Effect
from psdesc._check.comparison.matching import Matching
from psdesc._core.findings import Location
from psdesc._core.wording import listed
from psdesc._job.descriptors.manifest import MANIFEST_FILE
from psdesc._job.job import Job
from psdesc._model.wiring import Wiring, scrambled, unpacked_wiring, wiring_of

_SCRAMBLED = Effect(
    "checkpoint",
    "The checkpoint loads without an error, but saved weights then meet other values than they were "
    "trained on.",
)
_OTHER_INPUTS = Effect(
    "behaviour",
    "The saved weights load, and go on with these inputs in place of the old ones.",
    "Unless a slot only has a new name, see what `psdesc migrate --dry-run` makes of it.",
)


def _wiring(job: Job) -> Mapping[str, Wiring]:
    if job.model is None:
        return unpacked_wiring(job.descriptors.manifest.wiring if job.descriptors.manifest else ())
    return wiring_of(job.model, {group.name: group.id for group in job.groups if group.kind == "sparse"})


def wiring_changes(old: Job, new: Job, tables: Matching) -> Iterator[Change]:
    """Nothing where the descriptors already show that dense weights move."""
    dense = [(was, now) for was, now in tables.pairs if now.family == "dense"]
    moved = tables.added or tables.removed or any(was.id != now.id for was, now in tables.pairs)
    if moved or not dense or any(was.fea_dim != now.fea_dim for was, now in dense):
        return
    before = _wiring(old)
    after = _wiring(new) if before else {}
    if before.keys() != after.keys():
        return
    misread = scrambled(before, after)
    others = [name for name in after if after[name] != before[name] and name not in misread]
    for names, what, effect in (
        (misread, "the inputs of {} are in another order or shape, or are another layer's", _SCRAMBLED),
        (others, "other slots or layers feed {}", _OTHER_INPUTS),
    ):
        if names:
            yield Change(what.format(listed(names)), effect, _place(new, names[0]))


def _place(job: Job, name: str) -> Location:
    program = next((program for program in job.programs if name in program.variables), None)
    if program:
        return program.source(name)._replace(field="wiring")
    manifest, file = job.descriptors.manifest, Path(job.descriptors.documents[0].file)
    return Location(
        str(file.with_name(MANIFEST_FILE)), manifest.line_of("wiring") if manifest else None, "wiring"
    )
