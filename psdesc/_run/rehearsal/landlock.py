"""Landlock, by which a process without privileges gives up rights for itself and all that it starts."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterable
from pathlib import Path

from psdesc._guest.isolation import system_call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_RULE, _PORT_RULE = 1, 1, 2
_NO_NEW_PRIVILEGES = 38
_WRITE_FILE, _REMOVE_AND_MAKE, _MOVE, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_CONNECT = 1 << 1
_SIGNALS_AND_ABSTRACT_SOCKETS = 0b11
_CHANGES_SINCE = {1: _WRITE_FILE | _REMOVE_AND_MAKE, 2: _MOVE, 3: _TRUNCATE}
"""The rights over files, by the version of Landlock that first knew them."""
_PORTS_SINCE, _SCOPES_SINCE = 4, 6
_LIBC = ctypes.CDLL(None, use_errno=True)


def confine(folders: Iterable[Path], devices: Iterable[Path], ports: Iterable[int] | None) -> None:
    """From now on, change only what is in `folders`, and write only to those and to `devices`.

    As far as the kernel can, also connect only to the TCP `ports` (None is all), and signal no process
    outside. Raises `OSError` where there is no Landlock.
    """
    version = _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    changes = sum(rights for since, rights in _CHANGES_SINCE.items() if version >= since)
    if version < _PORTS_SINCE:
        ports = None
    scopes = _SIGNALS_AND_ABSTRACT_SOCKETS if version >= _SCOPES_SINCE else 0
    # An older kernel takes fields that it does not know, if they are zero.
    handled = struct.pack("=QQQ", changes, 0 if ports is None else _CONNECT, scopes)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    try:
        for folder in folders:
            _allow(ruleset, folder, changes)
        for device in devices:
            with contextlib.suppress(OSError):
                _allow(ruleset, device, _WRITE_FILE)
        for port in ports or ():
            _call(_ADD_RULE, ruleset, _PORT_RULE, struct.pack("=QQ", _CONNECT, port), 0)
        system_call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        _call(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: Path, rights: int) -> None:
    handle = os.open(path, os.O_PATH)
    try:
        _call(_ADD_RULE, ruleset, _PATH_RULE, struct.pack("=Qi", rights, handle), 0)
    finally:
        os.close(handle)


def _call(*arguments: int | bytes | None) -> int:
    result = _LIBC.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)
