"""Changes to the job as a whole: its cluster, and what only the manifest holds."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from psdesc._check.comparison.changes import STILL_LOADS, Change, Effect, Place
from psdesc._check.comparison.outline import Delta, list_change
from psdesc._core.catalog.tables import TRAINER_SIDE_MODES, is_dense_slice
from psdesc._core.findings import Location
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.manifest import MANIFEST_FILE, Manifest

_EFFECTS = {
    "servers": Effect("behaviour", "Saved tables are spread over the new servers as they load."),
    "trainers": Effect("behaviour", f"Another number of trainers push updates. {STILL_LOADS}"),
    "heter_trainers": Effect("behaviour", "The pipeline runs on another number of heter trainers."),
    "mode": Effect("behaviour", "Trainers and servers exchange updates in another way."),
    "rank": Effect("none", "The files describe another member of the same cluster."),
    "target": Effect("behaviour", "The files are written for another release of Paddle."),
    "geo_step": Effect("behaviour", f"It caps the batches that one geo exchange takes. {STILL_LOADS}"),
    "losses": Effect("behaviour", "The job minimises something else."),
    "slots": Effect(
        "behaviour", "The columns of the data are read in this order.", "Check the data's order."
    ),
    "optimizer": Effect("behaviour", "In geo and gpubox modes trainers apply this optimizer themselves."),
}
_IDLE_OPTIMIZER = Effect("none", "In this mode the servers' rules update the weights, not this optimizer.")


@dataclass
class JobChanges:
    """A change here moves fields in many tables. Those are absorbed, so that it is reported once."""

    old: Descriptors
    new: Descriptors
    values: dict[str, tuple[Any, Any]] = field(init=False)
    _absorbed: dict[str, dict[str, Place]] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.values = {"servers": _server_counts(self.old, self.new)}
        self.values |= {role: _counts(self.old, self.new, role) for role in ("trainers", "heter_trainers")}
        if self.old.manifest and self.new.manifest:
            for name in ("mode", "rank", "target", "geo_step", "losses", "slots"):
                self.values[name] = getattr(self.old.manifest, name), getattr(self.new.manifest, name)
            before, after = _optimizer(self.old.manifest), _optimizer(self.new.manifest)
            shared = [name for name in after if name in before]
            self.values |= {name: (before[name], after[name]) for name in shared}
        elif _is_sync(self.old) != _is_sync(self.new):
            self.values["mode"] = self.old.mode, self.new.mode

    def differs(self, name: str) -> bool:
        # As text, so that NaN equals itself.
        return name in self.values and repr(self.values[name][0]) != repr(self.values[name][1])

    def absorbs(self, delta: Delta) -> bool:
        """Whether `delta` only restates a change of the job."""
        if not (delta.old and delta.new):
            return False
        leaf, values = delta.key[-1], (delta.old.value, delta.new.value)
        trainers, heter = self.values["trainers"], self.values["heter_trainers"]
        cause = None
        if leaf in ("trainer_num", "mpi_size") and values == trainers:
            cause = "trainers"
        elif leaf == "trainer_num" and values == (trainers[0] + heter[0], trainers[1] + heter[1]):
            cause = "trainers" if self.differs("trainers") else "heter_trainers"
        elif leaf == "sparse_table_cache_file_num":
            follows = tuple(min(count, delta.new.field.default_value) for count in self.values["servers"])
            cause = "servers" if values == follows else None
        elif leaf == "mpi_rank" and values == self.values.get("rank"):
            cause = "rank"
        elif leaf == "sync" and values == tuple(mode == "sync" for mode in self.values.get("mode", ())):
            cause = "mode"
        return cause is not None and self.absorb(cause, leaf, delta.place)

    def absorb(self, cause: str, field_name: str, place: Place) -> bool:
        if self.differs(cause):
            self._absorbed.setdefault(cause, {}).setdefault(field_name, place)
        return self.differs(cause)

    def changes(self) -> Iterator[Change]:
        """Call this last, when all has been absorbed."""
        for name in filter(self.differs, self.values):
            before, after = self.values[name]
            if isinstance(before, tuple):
                what = f"`{name}` {list_change([f'`{x}`' for x in before], [f'`{x}`' for x in after])}"
            else:
                what = f"`{name}` {before} -> {after}"
            effect = _EFFECTS[name.partition(".")[0]]
            if name.startswith("optimizer") and {self.old.mode, self.new.mode}.isdisjoint(TRAINER_SIDE_MODES):
                effect = _IDLE_OPTIMIZER
            absorbed = self._absorbed.get(name, {})
            place = self._in_manifest(name) or next(iter(absorbed.values()), None)
            yield Change(what + following(list(absorbed)), effect, place or Place(self.new.documents[0], ""))

    def _in_manifest(self, name: str) -> Location | None:
        if self.new.manifest is None:
            return None
        line = self.new.manifest.line_of(name)
        return Location(str(Path(self.new.documents[0].file).with_name(MANIFEST_FILE)), line, name)


def following(fields: list[str]) -> str:
    """Names the fields that change as a consequence."""
    names = ", ".join(f"`{name}`" for name in dict.fromkeys(fields))
    return f", and with it {names}" if names else ""


def _is_sync(job: Descriptors) -> bool:
    return (
        any(t.dialect == "one_ps" and t.node.message.common.sync for t in job.tables) and job.mode == "sync"
    )


def _optimizer(manifest: Manifest) -> dict[str, Any]:
    values = manifest.optimizer._asdict() if manifest.optimizer else {"kind": "none"}
    kind = values.pop("kind")
    return {"optimizer": kind} | {f"optimizer.{name}": float(value) for name, value in values.items()}


def _server_counts(old: Descriptors, new: Descriptors) -> tuple[int, int]:
    """A count that is not stated is the other side's, unless the dense slices show that it differs."""

    def fits(job: Descriptors, servers: int) -> bool:
        dense = (table for table in job.tables if table.kind == "dense" and table.dialect == "one_ps")
        return all(
            is_dense_slice(table.dims.get("Param"), table.fea_dim, servers, job.rank) for table in dense
        )

    before, after = old.cluster.servers, new.cluster.servers
    if new.servers is None and (fits(new, before) or not fits(new, after)):
        after = before
    elif old.servers is None and (fits(old, after) or not fits(old, before)):
        before = after
    return before, after


def _counts(old: Descriptors, new: Descriptors, role: str) -> tuple[int, int]:
    """A count that is not stated is the other side's, unless the files show that it differs."""
    before, after = getattr(old.cluster, role), getattr(new.cluster, role)
    if before == after or None not in (getattr(old, role), getattr(new, role)):
        return before, after
    shown = [getattr(replace(job, trainers=None, heter_trainers=None).cluster, role) for job in (old, new)]
    return (after, after) if shown[0] == shown[1] else (before, after)
