"""Changes to a model that keep every name and size, and so show in no descriptor."""

from collections.abc import Iterator, Mapping

from psdesc._base.findings import Location
from psdesc._base.wording import listed
from psdesc._diff.changes import Change, Effect, Place
from psdesc._diff.matching import Matching
from psdesc._job.job import Job
from psdesc._program.wiring import Wiring, wiring_of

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
        return {}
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
    changed = [name for name in after if after[name] != before[name]]
    known = {wiring.inputs for wiring in before.values()}
    scrambled = [name for name in changed if after[name].inputs in known]
    others = [name for name in changed if name not in scrambled]
    for names, what, effect in (
        (scrambled, "the inputs of {} are in another order or shape, or are another layer's", _SCRAMBLED),
        (others, "other slots or layers feed {}", _OTHER_INPUTS),
    ):
        if names:
            yield Change(
                what.format(listed(names)), effect, _place(new, names[0]) or Place(*dense[0][1].node[:2])
            )


def _place(job: Job, name: str) -> Location | None:
    program = next((program for program in job.programs if name in program.variables), None)
    return program.source(name)._replace(field="wiring") if program else None
