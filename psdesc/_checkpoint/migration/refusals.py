"""What `migrate` refuses for the sake of the files: the source, the new job, and the output's place."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from psdesc._checkpoint import damage
from psdesc._checkpoint.folder import table_folder
from psdesc._checkpoint.rules import CHECKPOINT_FILES, CHECKPOINT_PARTIAL
from psdesc._checkpoint.save_kinds import SaveKind
from psdesc._checkpoint.saved import SavedCheckpoint, require_known_format
from psdesc._checkpoint.storage import StoredPath
from psdesc._core.errors import cannot_run
from psdesc._core.findings import Finding
from psdesc._core.wording import sentence
from psdesc._job.descriptors.tables import Table
from psdesc._job.job import Job

_MOST_SHARDS = 100_000
"""A part's name has five digits for its shard. With more, the names do not sort as Paddle needs."""


def require_apart(out: StoredPath, saved: SavedCheckpoint | None, vectors: Iterable[StoredPath]) -> None:
    if (saved and (saved.holds(out) or out.holds(saved.folder))) or any(each.holds(out) for each in vectors):
        message = "The output and a source lie in one another, and a source is never written to."
        raise cannot_run(message, out.at(), fix="Give a folder beside it.")


def require_known_formats(*jobs: Job | None) -> None:
    for table in (table for job in jobs if job for table in job.tables):
        if table.kind != "barrier":
            require_known_format(table)


def of_shards(new: Job) -> Iterator[Finding]:
    for table in new.tables:
        if table.kind == "sparse" and not 0 < table.shard_num <= _MOST_SHARDS:
            message = f"{sentence(table.label)} has `shard_num` {table.shard_num:,}, and no checkpoint can."
            fix = f"Use 1 to {_MOST_SHARDS:,} shards."
            yield CHECKPOINT_FILES.finding(message, table.node.at("shard_num"), fix=fix, table=table.key)


def of_source(
    saved: SavedCheckpoint, old: Sequence[Table], resets: Collection[str], kind: SaveKind, *, by_name: bool
) -> Iterator[Finding]:
    for table_id in saved.unused(old):
        name = table_folder(table_id)
        fix = f"Give the job that saved it as `--from`, or give the table up with `--reset {name}`."
        message = f"The old job saves no table {table_id}, so `{name}` would be lost."
        found = damage.UNUSED_TABLE.finding(message, saved.table_folder(table_id).at(), fix)
        yield found if name in resets else replace(found, severity="error")
    if kind == "delta" and saved.is_inference_model and not by_name:
        message = "In the persistables layout, this delta would pass for a checkpoint that holds every row."
        fix = "Leave out `--layout`, or migrate a save of mode 0 or 3."
        yield CHECKPOINT_PARTIAL.finding(message, saved.folder.at(), fix=fix, severity="error")
