"""What the host hands to the roles. The files lie in a folder that only this user can write to."""

import io
import pickle
import sys
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import Message

from psdesc._base.findings import Report
from psdesc._descriptors.document import Document
from psdesc._processes.rules import CRASH, HANG
from psdesc._schema.messages import message_class

DEVICE_FILE = "device"
"""The roles name their device here, for a verdict that they do not live to give."""


class Seat(NamedTuple):
    """The place of this process among those that `torchrun` started."""

    rank: int
    local_rank: int
    processes: int
    run: int
    """Counts the runs of one command."""

    def speaks_for(self, report: Report) -> bool:
        """Each machine's first process gives the verdict. torchrun would kill it if another failed first."""
        return not self.local_rank or any(finding.rule in (CRASH.id, HANG.id) for finding in report.findings)


class ClusterOrder(NamedTuple):
    servers: int
    trainers: int
    """Processes, both."""
    device: str
    timeout_s: float
    seat: Seat | None = None
    task: str = "smoke"
    """Or the name of one of doctor's checks."""

    @property
    def roles(self) -> list[str]:
        """By rank."""
        return [f"trainer {i}" for i in range(self.trainers)] + [f"server {i}" for i in range(self.servers)]


class ServerOrder(NamedTuple):
    """All that a server is told."""

    document: Document
    servers: int
    file_rank: int
    seed: int
    gpubox: bool


def _revive(name: str, data: bytes) -> Message:
    _, schema, message = name.split(".", 2)
    revived: Message = message_class(schema, message)()
    revived.MergeFromString(data)
    return revived


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """Message classes are built at run time, so pickle cannot find them by name."""
        if isinstance(obj, Message) and obj.DESCRIPTOR.full_name.startswith("psdesc."):
            return _revive, (obj.DESCRIPTOR.full_name, obj.SerializePartialToString())
        return NotImplemented


def write_order(folder: Path, name: str, order: object) -> None:
    pickled = io.BytesIO()
    pickle.dump(sys.path, pickled)
    _Pickler(pickled, pickle.HIGHEST_PROTOCOL).dump(order)
    (folder / f"{name}.order").write_bytes(pickled.getbuffer())


def read_order(folder: Path, name: str) -> Any:
    with (folder / f"{name}.order").open("rb") as file:
        # A torch program's classes may come from anywhere on the host's path.
        sys.path += [entry for entry in pickle.load(file) if entry not in sys.path]
        return pickle.load(file)
