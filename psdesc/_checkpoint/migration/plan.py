"""What the files and layouts of tables allow a migration to carry over. No row is read for this."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from psdesc._checkpoint.layout import overflows, row_meaning
from psdesc._checkpoint.migration.matching.moves import Hints, Move, Placement, is_unmoved
from psdesc._checkpoint.migration.matching.placement import place
from psdesc._checkpoint.migration.parameters import JobParameters, Parameter
from psdesc._checkpoint.migration.rules import MIGRATION_UNSURE
from psdesc._core.findings import Finding
from psdesc._core.wording import listed

__all__ = ["Move", "SavedFiles", "is_unmoved", "plan"]


@dataclass(frozen=True, kw_only=True)
class SavedFiles:
    """What the old checkpoint holds by name, and whether the new one will."""

    saved_by_name: Collection[str]
    """The parameters that the old checkpoint has a file for."""
    writes_by_name: bool

    def obstacle(self, old: Parameter, new: Parameter) -> str | None:
        """Why the values of `old` cannot reach `new`, if they cannot."""
        tables = [p.table for p in (old, new) if p.table and p.kind == "sparse"]
        unchanged = len(tables) == 2 and row_meaning(tables[0]) == row_meaning(tables[1])
        if not unchanged and (table := next(filter(overflows, tables), None)):
            return f"In `{table.accessor_class}`, the rule of `{old.name}` writes its state over the weights."
        why = {"geo": "a geo table", "untrained": "not trained"}
        if not old.is_loaded and new.is_loaded and old.name not in self.saved_by_name:
            return f"`{old.name}` was {why[old.kind]}, so the checkpoint does not hold it."
        if old.is_loaded and not new.is_loaded and not self.writes_by_name:
            return f"`{new.name}` is now {why[new.kind]}, so only `--layout inference` has a place for it."
        return None


def plan(old: JobParameters | None, new: JobParameters, hints: Hints, files: SavedFiles) -> Placement:
    """Without an `old` job, everything is new. Raises `CannotRunError` for a name that neither job has."""
    planned = place(old, new, hints, files.obstacle)
    if old is not None:
        planned.findings += _never_loaded(planned)
    return planned


def _never_loaded(planned: Placement) -> Iterator[Finding]:
    if unloaded := [move.new for move in planned.moves.values() if not move.new.is_loaded]:
        names = listed(parameter.name for parameter in unloaded)
        message = f"Paddle loads no geo table and no untrained parameter, so a load does not set {names}."
        fix = "Set such values in the trainers, from `dnn_plugin/` if the job is saved for inference."
        yield MIGRATION_UNSURE.finding(message, unloaded[0].at, fix=fix)
