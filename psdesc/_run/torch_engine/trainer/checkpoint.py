"""Saving and loading a cluster's state. It stays in tensors, at the precision of Paddle's files."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from psdesc._run.torch_engine.tables.base import Extra, Saved
from psdesc._run.torch_engine.trainer.worker import Worker


class Checkpoint(NamedTuple):
    tables: Iterable[tuple[int, Saved]]
    """What Paddle's files hold, by table or bundle: a dense table at once, and rows in several pieces."""
    extras: dict[int, list[Extra]]
    """What they omit of each table, from each server process."""
    trainers: list[dict[str, Any]]


NO_CHECKPOINT = Checkpoint((), {}, [])
"""What the trainers other than the first have."""


def save_checkpoint(worker: Worker, *, settle: bool = False) -> Checkpoint:
    """All trainers call this, and the first gets the checkpoint.

    With `settle`, the run goes on from the rounded numbers that the files hold.
    """
    trainers = worker.client.all_gather(worker.state())
    rows: list[tuple[int, Saved]] = []
    dense: dict[int, Saved] = {}
    extras: dict[int, list[Extra]] = {}
    for first, saved, omitted in (
        x for process in worker.client.tell_servers("save", settle) for x in process
    ):
        if "keys" in saved:
            rows.append((first, saved))
        elif saved:
            dense.setdefault(first, {}).update(saved)
        for table_id, extra in omitted:
            if extra:
                extras.setdefault(table_id, []).append(extra)
    if settle:
        worker.restore(worker.state())
    return Checkpoint([*rows, *dense.items()], extras, trainers)


def load_checkpoint(worker: Worker, checkpoint: Checkpoint) -> None:
    """All trainers call this; only the first one's `checkpoint` counts."""
    client, pieces = worker.client, iter(checkpoint.tables)
    while client.all_gather((piece := next(pieces, None)) is not None)[0]:
        client.tell_servers("load", *piece or ())
    client.tell_servers("restore", list(checkpoint.extras.items()))
    states = client.all_gather([] if client.link.rank else checkpoint.trainers)[0]
    worker.restore(states[client.link.rank % len(states)] if states else {})
