"""The changes outside the server tables: services, the file system, and all of a TrainerDesc."""

from collections.abc import Iterator, Mapping, Sequence

from psdesc._check.comparison.changes import UNKNOWN_FIELD, Change, Effect, effect_of
from psdesc._check.comparison.job_changes import JobChanges, following
from psdesc._check.comparison.matching import Matching
from psdesc._check.comparison.outline import Delta, Key, Outline, UnknownFields, deltas_between
from psdesc._job.descriptors.document import Document
from psdesc._job.descriptors.secrets import REDACTED
from psdesc._job.descriptors.tables import SERVER_TABLES, WORKER_TABLES
from psdesc._job.job import Job
from psdesc._job.tables import JobTable

# The fleet file and the TrainerDesc hold the same lists under other names. With one wording for both, a
# change to both is reported once.
_VARIABLES = "dense variables"
_GRADIENTS = "dense gradients"
_LABELS = {
    "dense_variable_name": _VARIABLES,
    "dense_value_name": _VARIABLES,
    "dense_gradient_variable_name": _GRADIENTS,
    "dense_grad_name": _GRADIENTS,
    "slot_key": "slots",
    "sparse_key_name": "slots",
    "slot_value": "lookup outputs",
    "sparse_value_name": "lookup outputs",
    "slot_gradient": "lookup gradients",
    "sparse_grad_name": "lookup gradients",
    "skip_op": "skipped operators",
    "skip_ops": "skipped operators",
}
_COMPARED_ELSEWHERE = (SERVER_TABLES, WORKER_TABLES, "fleet_desc")
_WORKER_BLOCKS = ("hogwild_param", "pull_dense_param", "downpour_param", "heter_section_param")
_ONLY_NAMES = Effect("none", "The models show that each variable keeps its place, and only its name changes.")
_PASSWORD = "fs_client_param.passwd"


class SettingChanges:
    """`matching` lets a table's entry be recognised under its new id, so that a move is reported once.

    With `keeps_weights`, the two models show that each dense weight keeps its place.
    """

    def __init__(
        self, matching: Matching, jobs: Sequence[Job], job: JobChanges, *, keeps_weights: bool
    ) -> None:
        self.job, self.keeps_weights = job, keeps_weights
        self.tables: dict[int, JobTable] = {new.id: new for _, new in matching.pairs}
        self.old_ids: dict[int, int | None] = {old.id: None for old in matching.removed}
        self.old_ids |= {old.id: new.id for old, new in matching.pairs}
        self.new_ids: Mapping[int, None] = {new.id: None for new in matching.added}
        self.members = [side.members for side in jobs]

    def between(self, old: Document, new: Document, *, passwords: bool) -> Iterator[Change]:
        if old.message == new.message and not (old.unknown or new.unknown):
            return
        outlines = (
            Outline(document.root, UnknownFields(document), without=_COMPARED_ELSEWHERE, table_ids=ids)
            for document, ids in ((old, self.old_ids), (new, self.new_ids))
        )
        deltas = [delta for delta in deltas_between(*outlines) if not self.job.absorbs(delta)]
        new_variables = {delta.key[:-1] for delta in deltas if _LABELS.get(delta.key[-1]) == _VARIABLES}
        leaders = _leaders(deltas, old, new)
        for delta in deltas:
            values = [entry.value for entry in (delta.old, delta.new) if entry]
            if delta.name == _PASSWORD and (not passwords or REDACTED in values):
                continue
            if _LABELS.get(delta.key[-1]) == _GRADIENTS and delta.key[:-1] in new_variables:
                continue
            if delta.key not in leaders:
                change = self._change(delta)
                followers = [key[0] for key, leader in leaders.items() if leader == delta.name]
                yield change._replace(what=change.what + following(followers))

    def _change(self, delta: Delta) -> Change:
        label = _LABELS.get(delta.key[-1])
        effect = UNKNOWN_FIELD if delta.is_unknown else effect_of(delta.name, "settings")
        if label == _VARIABLES and delta.old and delta.new:
            effect = _variables_change(delta.old.value, delta.new.value)
            effect = effect._replace(inferred=effect.inferred or self.job.new.dialect == "pslib")
            if self.keeps_weights and _is_renaming(delta.old.value, delta.new.value):
                effect = _ONLY_NAMES
        table_id = _table_id(delta)
        if table_id is None:
            return Change(delta.described(label), effect, delta.place)
        if delta.new and not delta.old and delta.key[-2] == "dense_table":
            return self._added_dense(delta, table_id, effect)
        if label is None:
            return Change(delta.described(), effect, delta.place)
        if table := self.tables.get(table_id):
            return Change(delta.described(label), effect, delta.place, table)
        return Change(delta.described(f"table {table_id}: {label}"), effect, delta.place)

    def _added_dense(self, delta: Delta, table_id: int, effect: Effect) -> Change:
        """Without the server's tables, only its variables show that a dense table has moved."""
        variables = self.members[1].get(("dense", table_id))
        old_ids = [
            id for (family, id), names in self.members[0].items() if (family, names) == ("dense", variables)
        ]
        if self.tables or not old_ids or table_id in old_ids:
            return Change(delta.described(), effect, delta.place)
        reason = "Paddle finds a table's saved values by its id alone."
        what = f"a dense table moves from id {old_ids[0]} to id {table_id}"
        return Change(what, Effect("checkpoint", reason), delta.place)


def _leaders(deltas: Sequence[Delta], old: Document, new: Document) -> dict[Key, str]:
    """For each delta that only follows from another, the name of that one."""
    values = {d.name: (d.old.value, d.new.value) for d in deltas if d.old and d.new}
    leaders: dict[Key, str] = {}
    if "thread_num" in values and values["thread_num"] == values.get("pull_dense_param.device_num"):
        leaders["pull_dense_param", "device_num"] = "thread_num"
    if "device_worker_name" in values:
        # Another worker reads other blocks.
        blocks = [name for name in _WORKER_BLOCKS if old.root.has(name) != new.root.has(name)]
        leaders |= {d.key: "device_worker_name" for d in deltas if d.within(*blocks) and not d.is_unknown}
    return leaders


def _table_id(delta: Delta) -> int | None:
    """The table whose entry `delta` lies in."""
    for name, step in zip(delta.key, delta.key[1:], strict=False):
        if name in ("dense_table", "sparse_table") and step[1:-1].isdigit():
            return int(step[1:-1])
    return None


def _is_renaming(old: list[str], new: list[str]) -> bool:
    """A list that is only reordered contradicts the models, and trainers go by the list."""
    return len(old) == len(new) and sorted(old) != sorted(new)


def _variables_change(old: list[str], new: list[str]) -> Effect:
    if not old or not new:
        return Effect("behaviour", "Trainers exchange only the dense variables that are listed here.")
    cause = "A dense table is saved as one vector without names"
    kept = set(old) & set(new)
    if len(old) == len(new) and all(was == now for was, now in zip(old, new, strict=True) if was in kept):
        reason = f"{cause}, so each new name gets whatever values were saved at its position."
        fix = "If these are the same variables in the same order, it is safe; otherwise train from scratch."
        return Effect("checkpoint", reason, fix, inferred=True)
    fix = "Keep the variables and their names, by which Paddle orders them, or train from scratch."
    return Effect("checkpoint", f"{cause}, so values will load into the wrong variables.", fix)
