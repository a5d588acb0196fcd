"""Where the path of a load or a save leads. The servers resolve it, and a trainer may see other files."""

import contextlib
import os
import socket
import string
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from psdesc._checkpoint.folder import table_folder
from psdesc._checkpoint.storage import StoredPath
from psdesc._core.catalog.paths import MATCHES_OTHERS
from psdesc._guest.checkpoints import CheckpointCall

_NETWORK_FILE_SYSTEMS = (
    "nfs",
    "cifs",
    "smb",
    "lustre",
    "ceph",
    "gpfs",
    "beegfs",
    "glusterfs",
    "wekafs",
    "fuse.",
)


class CheckpointPlace(NamedTuple):
    folder: StoredPath
    trainers_folder: StoredPath
    """Where the inference layout has its dense weights."""
    is_certain: bool = True
    """The servers see what is seen here, so what is absent here is absent for them."""


def remote_place(call: CheckpointCall, fs_client: Any) -> CheckpointPlace:
    """Through the job's own Hadoop client. Raises `CannotRunError` where there is none."""
    folder = StoredPath.of("path", call.path, fs_client=fs_client, environment=call.environment)
    return CheckpointPlace(folder, _local(Path(call.cwd)))


def local_place(call: CheckpointCall, *, loading: bool) -> CheckpointPlace:
    path = _as_the_shell_reads(call, loading=loading)
    here, own = Path(call.cwd, path), _local(Path(call.cwd, call.path))
    if MATCHES_OTHERS.search(path) and not os.path.exists(here):  # noqa: PTH110 (it never raises)
        return CheckpointPlace(_local(here), own, is_certain=False)
    if call.servers is None:
        return CheckpointPlace(_local(here), own)
    if theirs := _as_a_server_sees(path, call.servers):
        return CheckpointPlace(theirs, own)
    return CheckpointPlace(_local(here), own, _is_shared(here))


def _local(path: Path) -> StoredPath:
    return StoredPath.unresolved(path)


def _as_the_shell_reads(call: CheckpointCall, *, loading: bool) -> str:
    """A save quotes the path, so there `~` is a name like any other."""
    environment = call.environment or {}
    path = string.Template(call.path).safe_substitute(environment)
    if loading and path.partition("/")[0] == "~" and "HOME" in environment:
        return environment["HOME"] + path[1:]
    return path


def _as_a_server_sees(path: str, endpoints: list[str]) -> StoredPath | None:
    """From the working folder and the mounts of a server on this machine. None if there is none."""
    with contextlib.suppress(psutil.Error, OSError):
        ports = {int(port) for host, _, port in (each.rpartition(":") for each in endpoints) if _is_own(host)}
        sockets = psutil.net_connections("tcp") if ports else []
        listening = {
            s.laddr.port: s.pid for s in sockets if s.status == psutil.CONN_LISTEN and s.laddr and s.pid
        }
        for port in sorted(ports & listening.keys()):
            place, root = (
                Path(psutil.Process(listening[port]).cwd(), path),
                Path(f"/proc/{listening[port]}/root"),
            )
            if not root.exists() or _mounts(listening[port]) == _mounts(os.getpid()):
                return _local(place)
            return replace(_local(root / place.relative_to("/")), shown=str(place))
    return None


def _mounts(pid: int) -> Path:
    return Path(f"/proc/{pid}/ns/mnt").readlink()


def _is_own(host: str) -> bool:
    """Only an address of this machine can be bound."""
    with contextlib.suppress(OSError), socket.socket() as probe:
        probe.bind((host, 0))
        return True
    return False


def _is_shared(path: Path) -> bool:
    """Whether the saves of other machines show there: some lie beside it, or it is on a network's disk."""
    with contextlib.suppress(OSError):
        if any(path.parent.glob(f"*/{table_folder(0)}/part-*")):
            return True
    real = Path(os.path.realpath(path))
    holding = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    nearest = max(reversed(holding), key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and nearest.fstype.startswith(_NETWORK_FILE_SYSTEMS)
