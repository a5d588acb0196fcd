"""Where each parameter of the new job comes from, and what is refused. No row is read for this."""

from psdesc._checkpoint.migration.matching.by_dataflow import ByDataflow
from psdesc._checkpoint.migration.matching.by_position import moves_by_position
from psdesc._checkpoint.migration.matching.embeddings import Embeddings, Obstacle
from psdesc._checkpoint.migration.matching.moves import Hints, Move, Placement
from psdesc._checkpoint.migration.matching.resets import Resets, require_name
from psdesc._checkpoint.migration.matching.trace import INITIAL, ZERO
from psdesc._checkpoint.migration.parameters import JobParameters
from psdesc._core.errors import cannot_run
from psdesc._core.wording import listed


def place(old: JobParameters | None, new: JobParameters, hints: Hints, obstacle: Obstacle) -> Placement:
    """Without an `old` job, everything is new. Raises `CannotRunError` for a name that neither job has."""
    for name in hints.vectors:
        require_name("--vectors", name, new.embeddings, "an embedding of the new job")
    if old is None:
        moves = {
            name: Move(
                each, start=ZERO if each.kind == "sparse" else INITIAL, vectors=hints.vectors.get(name)
            )
            for name, each in new.by_name.items()
        }
        return Placement(moves)
    _check_renames(old, new, hints)
    resets = Resets(old, hints.resets)
    embeddings = Embeddings(old, new, hints, resets, obstacle)
    if old.network and new.network:
        placement = ByDataflow(old, new, hints, resets, obstacle).place(embeddings)
    else:
        placement = Placement(moves_by_position(old, new, hints, resets, embeddings))
    kept = {move.old.name for move in placement.moves.values() if move.old and not move.vectors}
    placement.lost = [each for name, each in old.by_name.items() if name not in kept]
    replaced = {move.old.name for move in placement.moves.values() if move.old}
    if rest := [p for p in placement.lost if p.name not in resets.names | replaced and p.is_loaded]:
        names = [parameter.name for parameter in rest]
        resets.refuse(names, f"The new job has no place for {listed(names)}.", rest[0].at)
    placement.findings, placement.refused = resets.findings, resets.refused
    return placement


def _check_renames(old: JobParameters, new: JobParameters, hints: Hints) -> None:
    for was, now in hints.renames.items():
        require_name("--rename", was, [*old.by_name, *old.feeds], "a parameter or a slot of the old job")
        if was in old.embeddings:
            require_name("--rename", now, new.embeddings, "an embedding of the new job")
        elif was in old.by_name:
            dense = [name for name in new.by_name if name not in new.embeddings]
            require_name("--rename", now, dense, "a dense parameter of the new job")
        else:
            require_name("--rename", now, new.feeds, "a slot of the new job")
        if list(hints.renames.values()).count(now) > 1:
            raise cannot_run(f"`--rename` gives the name `{now}` twice.")
