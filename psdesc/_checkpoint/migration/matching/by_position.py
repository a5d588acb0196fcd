"""The placement without programs that can be followed: a dense table moves whole, or not at all."""

from pathlib import Path

from psdesc._checkpoint.migration.matching.embeddings import Embeddings
from psdesc._checkpoint.migration.matching.moves import Hints, Move
from psdesc._checkpoint.migration.matching.resets import Resets
from psdesc._checkpoint.migration.matching.rules import MIGRATION_UNPROVEN
from psdesc._checkpoint.migration.parameters import JobParameters
from psdesc._checkpoint.migration.rules import MIGRATION_UNSURE
from psdesc._core.errors import cannot_run
from psdesc._core.wording import listed
from psdesc._job.job import Job
from psdesc._model.wiring import Dataflow, dataflow_of, is_numbered, unpacked_dataflow, unpacked_wiring

_PROGRAMS = "Give `--old-program` and `--program`"


def moves_by_position(
    old: JobParameters, new: JobParameters, hints: Hints, resets: Resets, embeddings: Embeddings
) -> dict[str, Move]:
    if hints.features:
        raise cannot_run("`--features` needs the programs of a Paddle model.")
    moves = {
        name: Move(each, embeddings.heirs.get(name), vectors=hints.vectors.get(name))
        for name, each in new.by_name.items()
    }
    is_torch = any(program.module for side in (old, new) for program in side.job.programs)
    for name, was in old.by_name.items():
        if name in old.embeddings or name in resets:
            continue
        now = new.by_name.get(name)
        members = [table.members for table in (was.table, now and now.table) if table]
        if (
            now
            and now.shape == was.shape
            and (not all(members) or members[0] == members[-1] or hints.same_order)
        ):
            moves[name] = Move(now, was, by_position=True)
            continue
        change = "has other variables" if now else "is gone"
        if now and now.shape != was.shape:
            change = f"goes from {was.shown_shape} values to {now.shown_shape}"
        why = (
            "psdesc cannot follow the weights of a PyTorch model"
            if is_torch
            else "only the programs can say where its weights belong"
        )
        resets.refuse(
            [name], f"The table `{name}` {change}, and {why}.", (now or was).at, "" if is_torch else _PROGRAMS
        )
    # Paddle numbers the names that it makes up, so those are positions too.
    numbered = [
        name for name, was in embeddings.heirs.items() if is_numbered(name) and was.name not in hints.renames
    ]
    is_alone = all(sum(map(is_numbered, side.embeddings)) == 1 for side in (old, new))
    placed = [name for name, move in moves.items() if move.by_position or (name in numbered and not is_alone)]
    if placed:
        _require_same_order(placed, old, new, hints, resets, embeddings, is_torch=is_torch)
    return moves


def _require_same_order(
    names: list[str],
    old: JobParameters,
    new: JobParameters,
    hints: Hints,
    resets: Resets,
    embeddings: Embeddings,
    *,
    is_torch: bool,
) -> None:
    at, (before, after) = new.by_name[names[0]].at, (_dataflow(side.job) for side in (old, new))
    renamed = {was.name: name for name, was in embeddings.heirs.items()}
    tables = [[t.key for t in side.tables if t.key in side.embeddings] for side in (old, new)]
    if before and after:
        if before._replace(tables=tuple(renamed.get(name, name) for name in before.tables)) == after:
            return
        doubt = "the two models do not compute the same from the same inputs"
    elif _files(old.job) == _files(new.job) != [] and not hints.renames:
        return
    elif [renamed.get(name, name) for name in tables[0]] == tables[1] and _has_same_wiring(old.job, new.job):
        message = (
            "Dense weights read their old inputs. The manifests are too old to show that all else stays."
        )
        resets.findings.append(MIGRATION_UNSURE.finding(message, fix=f"{_PROGRAMS} to have it checked."))
        return
    else:
        doubt = "the descriptors do not say what they read"
    if hints.same_order:
        message = f"The weights of {listed(names)} keep their positions on your word: {doubt}."
        resets.findings.append(MIGRATION_UNPROVEN.finding(message, at, severity="warning"))
        return
    message = f"The weights of {listed(names)} could only be placed by position, and {doubt}."
    fix = "If each weight still meets the input that it met, give `--same-order`."
    if not is_torch:
        fix = f"{_PROGRAMS}. Or, if each weight still meets the input that it met, give `--same-order`."
    resets.findings.append(MIGRATION_UNPROVEN.finding(message, at, fix=fix, table=names[0]))


def _dataflow(job: Job) -> Dataflow | None:
    manifest = job.descriptors.manifest
    if job.model:
        return dataflow_of(job.model, [group.name or "" for group in job.groups if group.kind == "sparse"])
    return unpacked_dataflow(manifest.wiring, manifest.table_names) if manifest else None


def _files(job: Job) -> list[object]:
    """One folder on both sides is one job, on another number of servers perhaps."""
    paths = (Path(document.file) for document in job.descriptors.documents)
    return [path.resolve() for path in paths if path.is_file()]


def _has_same_wiring(old: Job, new: Job) -> bool:
    before, after = (
        unpacked_wiring(m.wiring if m else ()) for m in (old.descriptors.manifest, new.descriptors.manifest)
    )
    return bool(before) and before == after
