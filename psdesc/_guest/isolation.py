"""A network of the cluster's own, with nothing but loopback: Paddle's ports take commands from anyone."""

from __future__ import annotations

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

_NEW_NETWORK, _NEW_HOST_NAME, _NEW_USER = 0x40000000, 0x04000000, 0x10000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1
_LISTENING = "0A"


def isolate() -> str | None:
    """Move this process, which must have one thread, into a private network. Returns why it could not."""
    if sys.platform != "linux":
        return "only Linux has network namespaces"
    error = 0
    for as_other_user in (False, True):
        error = _try_in_child(as_other_user)
        if not error:
            _enter(as_other_user)
            return None
    return f"the system refuses a network namespace ({os.strerror(error)})"


def listening_ports() -> set[int]:
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {int(fields[1].rpartition(":")[2], 16) for fields in sockets if fields[3] == _LISTENING}


def _try_in_child(as_other_user: bool) -> int:
    """In a child, since a system may allow the namespace and then forbid its loopback. Returns the errno."""
    child = os.fork()
    if child:
        status = os.waitpid(child, 0)[1]
        return os.WEXITSTATUS(status) if os.WIFEXITED(status) else 1
    code = 1
    try:
        _enter(as_other_user)
        code = 0
    except OSError as error:
        code = error.errno or 1
    finally:
        os._exit(code)


def system_call(name: str, *arguments: object) -> None:
    """One that Python does not wrap. Raises `OSError`."""
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _enter(as_other_user: bool) -> None:
    user, group = os.geteuid(), os.getegid()
    if as_other_user:
        system_call("unshare", _NEW_USER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    system_call("unshare", _NEW_NETWORK | _NEW_HOST_NAME)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    # Each trainer opens a port too, on the address that the host name resolves to.
    socket.sethostname("localhost")
