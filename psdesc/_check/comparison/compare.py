"""Two jobs' descriptors, compared by meaning."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from psdesc._check.comparison.changes import Change, Effect, Place, effect_of, to_findings
from psdesc._check.comparison.job_changes import JobChanges
from psdesc._check.comparison.matching import Matching, identity_changes, match
from psdesc._check.comparison.model_changes import ModelChanges
from psdesc._check.comparison.outline import UnknownFields
from psdesc._check.comparison.setting_changes import SettingChanges
from psdesc._check.comparison.table_changes import TableChanges
from psdesc._check.comparison.wiring_changes import wiring_changes
from psdesc._core.arguments import FailOn
from psdesc._core.errors import cannot_run
from psdesc._core.findings import Finding, Location
from psdesc._job.descriptors.descriptors import Descriptors
from psdesc._job.descriptors.document import Document
from psdesc._job.descriptors.logins import without_logins
from psdesc._job.descriptors.tables import SERVER_TABLES, WORKER_TABLES
from psdesc._job.job import Job
from psdesc._model.model import Model

Models = tuple[Model | None, Model | None]
_IN_A_COPY = Effect(
    "behaviour",
    "Only the clients' copy of the table changes in this way, and the servers' does not.",
    "Run `psdesc validate` to see whether the two still agree.",
)
_DIALECTS = {"one_ps": "one-PS", "pslib": "PSLib"}


class _Files(NamedTuple):
    old: Document | None
    new: Document | None


def compare(
    old: Descriptors,
    new: Descriptors,
    fail_on: FailOn,
    *,
    passwords: bool = True,
    models: Models = (None, None),
) -> list[Finding]:
    """A finding for each change. Without `passwords`, a changed password is not one.

    A side's stored model counts where `models` gives none.
    """
    return to_findings(changes_between(old, new, passwords=passwords, models=models), fail_on)


def changes_between(
    old: Descriptors, new: Descriptors, *, passwords: bool = True, models: Models = (None, None)
) -> list[Change]:
    """What `compare` reports. A change to the model belongs to no table."""
    masked = [without_logins(side) for side in (old, new)]
    if not passwords or any(side.is_masked for side in masked):
        old, new = (side.descriptors for side in masked)
    return list(_once(_Comparison(old, new, passwords, models).changes()))


def has_same_model(old: Descriptors, new: Descriptors) -> bool:
    """Whether both store a model, byte for byte the same."""
    return bool(old.stored_model and new.stored_model and old.stored_model.text == new.stored_model.text)


def jobs_of(old: Descriptors, new: Descriptors, models: Models) -> tuple[Job, Job]:
    """Each with the model that is given for it, or else with the one that it stores."""

    def job(side: Descriptors, given: Model | None) -> Job:
        return Job(side, given or (side.stored_model.model if side.stored_model else None))

    return job(old, models[0]), job(new, models[1])


def _once(changes: Iterable[Change]) -> Iterator[Change]:
    """Several files repeat a table. The first to be compared is the one that servers read."""
    seen = set()
    for change in changes:
        if (change.subject, change.what) not in seen:
            seen.add((change.subject, change.what))
            yield change


class _Comparison:
    def __init__(self, old: Descriptors, new: Descriptors, passwords: bool, models: Models) -> None:
        self.old, self.new, self.passwords, self.models = old, new, passwords, models
        self.job = JobChanges(old, new)
        # What only one side knows is no evidence of a table's identity.
        both_named = old.manifest and new.manifest and old.manifest.table_names and new.manifest.table_names
        self.jobs = tuple(Job(side if both_named else _without_table_names(side)) for side in (old, new))
        self.compared: set[tuple[bytes, bytes]] = set()

    def changes(self) -> list[Change]:
        found = list(self._other_dialect() or self._file_changes())
        return [*self.job.changes(), *found]

    def _other_dialect(self) -> list[Change]:
        old, new = self.old, self.new
        if old.dialect == new.dialect or not (old.tables and new.tables):
            return []
        what = f"the dialect changes from {_DIALECTS[old.dialect]} to {_DIALECTS[new.dialect]}"
        reason = (
            "Every table is of another class, and the two kinds of server lay their rows out differently."
        )
        return [Change(what, Effect("checkpoint", reason, inferred=True), Place(new.documents[0], ""))]

    def _file_changes(self) -> Iterator[Change]:
        files = _paired_files(self.old, self.new)
        pairs = [(old, new) for old, new in files if old and new]
        if not pairs:
            roles = [
                " and ".join(document.role for document in job.documents) for job in (self.old, self.new)
            ]
            message = f"A {roles[0]} descriptor cannot be compared with a {roles[1]} descriptor."
            raise cannot_run(message, Location(self.new.documents[0].file), fix="Give files of one kind.")
        served: Matching | None = None
        with_tables = [(old, new) for old, new in pairs if new.role != "trainer"]
        for path in (SERVER_TABLES, WORKER_TABLES):
            for old, new in with_tables:
                matching = match(self.jobs[0].tables_in(old, path), self.jobs[1].tables_in(new, path))
                instead = _IN_A_COPY if path == SERVER_TABLES else effect_of("worker_param", "settings")
                for change in self._table_changes(matching, old, new):
                    yield change._replace(effect=instead) if served else change
                served = served or (matching if any(matching) else None)
        keeps_weights = False
        if served and not has_same_model(self.old, self.new):
            before, after = jobs_of(self.old, self.new, self.models)
            if before.model and after.model:
                model = ModelChanges(before, after, served)
                yield from model
                keeps_weights = model.keeps_weights
            else:
                yield from wiring_changes(before, after, served)
        settings = SettingChanges(
            served or Matching([], [], []), self.jobs, self.job, keeps_weights=keeps_weights
        )
        for old, new in pairs:
            yield from settings.between(old, new, passwords=self.passwords)
        yield from (_unpaired_file(*pair) for pair in files if None in pair)

    def _table_changes(self, matching: Matching, old: Document, new: Document) -> Iterator[Change]:
        yield from identity_changes(matching)
        unknown = UnknownFields(old), UnknownFields(new)
        for before, after in matching.pairs:
            contents = before.content, after.content
            resliced = after.family == "dense" and self.job.differs("servers")
            is_news = (contents[0] != contents[1] or resliced) and contents not in self.compared
            if is_news or unknown[0].any_within(before.node) or unknown[1].any_within(after.node):
                self.compared.add(contents)
                yield from TableChanges(before, after, unknown, self.job)


def _paired_files(old: Descriptors, new: Descriptors) -> list[_Files]:
    """The file that servers read comes first."""
    files = [_Files(old.server, new.server), _Files(old.worker, new.worker), _Files(old.fleet, new.fleet)]
    if not any(all(pair) for pair in files):
        # A worker file holds the servers' tables too.
        files[:2] = [_Files(old.server or old.worker, new.server or new.worker)]
    for before, after in zip_longest(old.trainer_descs, new.trainer_descs):
        files.append(_Files(before, after))
        if before and after and (before.message.fleet_desc != after.message.fleet_desc or not old.fleet):
            files.append(_Files(before.embedded_fleet, after.embedded_fleet))
    return [pair for pair in files if any(pair)]


def _unpaired_file(old: Document | None, new: Document | None) -> Change:
    document = new or old
    assert document
    name = "fleet_desc" if document.container else Path(document.file).name
    effect = Effect("behaviour", "The other side has nothing to compare it with.")
    return Change(f"`{name}` is {'added' if new else 'removed'}", effect, Place(document, ""))


def _without_table_names(descriptors: Descriptors) -> Descriptors:
    manifest = descriptors.manifest
    return replace(descriptors, manifest=manifest._replace(table_names=())) if manifest else descriptors
