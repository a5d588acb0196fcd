"""A checkpoint: Paddle's files, and a side file with the state that they omit."""

import re
import struct
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from psdesc._base.errors import cannot_run
from psdesc._base.files import unreadable
from psdesc._base.findings import Location
from psdesc._catalog.checkpoints import PART_FILE
from psdesc._smoke.checkpoint_folder import SIDE_FILE
from psdesc._smoke.torch_engine import wire
from psdesc._smoke.torch_engine.tables.base import Extra
from psdesc._smoke.torch_engine.tables.text import Files
from psdesc._smoke.torch_engine.trainer.worker import Worker

FORMAT_VERSION = 1
_FIRST_LINE = re.compile(rb"psdesc state (\d{1,9})\n")
_CHECKSUMS = struct.Struct("<II")
"""After the first line: the CRC-32 of Paddle's files, and of the rest of this one, which `wire` encodes."""
_DO_WITHOUT = "Delete it to load Paddle's files alone."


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


def _checksum(folders: dict[str, Files]) -> int:
    total = 0
    for _, files in sorted(folders.items()):
        for _, data in sorted(files.items()):
            total = zlib.crc32(data, total)
    return total


def write(checkpoint: Checkpoint, target: Path) -> None:
    body = wire.encode({"tables": checkpoint.extras, "trainers": checkpoint.trainers})
    head = b"psdesc state %d\n" % FORMAT_VERSION + _CHECKSUMS.pack(
        _checksum(checkpoint.folders), zlib.crc32(body)
    )
    try:
        for folder, files in checkpoint.folders.items():
            (target / folder).mkdir()
            for name, data in files.items():
                (target / folder / name).write_bytes(data)
        (target / SIDE_FILE).write_bytes(head + body)
    except OSError as error:
        raise cannot_run(f"Cannot save the checkpoint: {error.strerror}.") from None


def read(source: Path) -> Checkpoint:
    side = source / SIDE_FILE
    try:
        folders = {
            folder.name: {
                part.name: part.read_bytes() for part in folder.iterdir() if PART_FILE.fullmatch(part.name)
            }
            for folder in source.iterdir()
            if folder.name.isdecimal() and folder.is_dir()
        }
        data = side.read_bytes() if side.exists() else None
    except OSError as error:
        raise cannot_run(f"Cannot read this: {error.strerror}.", Location(str(error.filename))) from None
    if data is None:
        return Checkpoint(folders, {}, [])
    first_line = _FIRST_LINE.match(data)
    if first_line and int(first_line[1]) != FORMAT_VERSION:
        message = (
            f"This side file has format version {int(first_line[1])}; this psdesc reads {FORMAT_VERSION}."
        )
        raise unreadable(side, message, "Upgrade psdesc, or delete the file to load Paddle's files alone.")
    rest = data[first_line.end() :] if first_line else b""
    sums, body = rest[: _CHECKSUMS.size], bytearray(rest[_CHECKSUMS.size :])
    if not body or _CHECKSUMS.unpack(sums)[1] != zlib.crc32(body):
        raise unreadable(side, "This side file is damaged or cut short.", _DO_WITHOUT)
    if _CHECKSUMS.unpack(sums)[0] != _checksum(folders):
        raise unreadable(side, "The tables' files have changed since this side file was saved.", _DO_WITHOUT)
    state = wire.decode(body)
    return Checkpoint(folders, state["tables"], state["trainers"])
