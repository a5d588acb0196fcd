"""A checkpoint: Paddle's files, and a side file with the state that they omit."""

from pathlib import Path
from typing import Any, NamedTuple

from psdesc._base.errors import cannot_run, reporting_paths
from psdesc._checkpoint.folder import parts_in, read_side_file, table_folders, write_side_file
from psdesc._smoke.torch_engine import wire
from psdesc._smoke.torch_engine.tables.base import Extra, Files
from psdesc._smoke.torch_engine.trainer.worker import Worker


class Checkpoint(NamedTuple):
    folders: dict[str, Files]
    extras: dict[str, list[Extra]]
    """By folder, from each server process."""
    trainers: list[dict[str, Any]]


NOTHING = Checkpoint({}, {}, [])
"""What the trainers other than the first have."""


def save(worker: Worker, *, settle: bool = False) -> Checkpoint:
    """All trainers call this, and the first gets the checkpoint.

    With `settle`, the run goes on from the rounded numbers that the files hold.
    """
    checkpoint = Checkpoint({}, {}, worker.client.all_gather(worker.state()))
    for tables in worker.client.tell_servers("save", settle):
        for folder, (files, extra) in tables.items():
            if files:
                checkpoint.folders.setdefault(folder, {}).update(files)
            if extra:
                checkpoint.extras.setdefault(folder, []).append(extra)
    if settle:
        worker.restore(worker.state())
    return checkpoint


def load(worker: Worker, checkpoint: Checkpoint) -> None:
    """All trainers call this; only the first one's `checkpoint` counts."""
    client = worker.client
    client.tell_servers("load", checkpoint.folders, checkpoint.extras)
    states = client.all_gather([] if client.link.rank else checkpoint.trainers)[0]
    worker.restore(states[client.link.rank % len(states)] if states else {})


def write(checkpoint: Checkpoint, target: Path) -> None:
    try:
        for folder, files in checkpoint.folders.items():
            (target / folder).mkdir()
            for name, data in files.items():
                (target / folder / name).write_bytes(data)
        write_side_file(
            target, bytes(wire.encode({"tables": checkpoint.extras, "trainers": checkpoint.trainers}))
        )
    except OSError as error:
        raise cannot_run(f"Cannot save the checkpoint: {error.strerror}.") from None


def read(source: Path) -> Checkpoint:
    with reporting_paths():
        folders = {
            f.name: {part.name: part.read_bytes() for part in parts_in(f)} for f in table_folders(source)
        }
    if (side_file := read_side_file(source)) is None:
        return Checkpoint(folders, {}, [])
    state = wire.decode(bytearray(side_file))
    return Checkpoint(folders, state["tables"], state["trainers"])
