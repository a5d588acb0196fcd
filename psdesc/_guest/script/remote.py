"""What lies outside the rehearsal: paths on HDFS or AFS, which get local stand-ins, and other hosts."""

from __future__ import annotations

import errno
import functools
import os
import posixpath
import re
import socket
from pathlib import Path
from typing import Any

from psdesc._guest.script.journal import here, record, settings

HADOOP_HOME = "hadoop"
"""In the run's folder. Its `bin/hadoop` runs `hadoop.main`."""
_REMOTE = re.compile(r"(hdfs|afs):")
"""Paddle hands a path that starts so to Hadoop's command line."""
_SCHEME_AND_LOGIN = re.compile(r"^\w+:/*([^/]*@)?")


def _plain(path: str) -> str:
    """Paddle normalises some paths, after which a host looks like a folder."""
    return posixpath.normpath(_SCHEME_AND_LOGIN.sub("/", path))


def stand_in(path: str, *, remote: bool = False) -> tuple[str, bool]:
    """What stands in for `path`, and whether it is mapped. Other remote paths lie in a local store."""
    remote = remote or is_remote(path)
    if not remote and not settings().paths:
        return path, False
    plain = _plain(path)
    prefixes = {_plain(prefix): local for prefix, local in (settings().paths or {}).items()}
    prefix = max((p for p in prefixes if f"{plain}/".startswith(p.rstrip("/") + "/")), key=len, default=None)
    if prefix is not None:
        return str(Path(prefixes[prefix], plain[len(prefix) :].lstrip("/"))), True
    if remote:
        return str(Path(settings().folder, "remote", posixpath.normpath(f"/{plain}").lstrip("/"))), False
    return path, False


def is_remote(path: str) -> bool:
    return bool(_REMOTE.match(path))


def local_path(path: Any, *, reading: bool, remote: bool = False) -> Any:
    """Its `stand_in`. The host is told of a remote one."""
    if not isinstance(path, str):
        return path
    local, mapped = stand_in(path, remote=remote)
    if remote or is_remote(path):
        lacking = reading and not mapped and not os.path.lexists(local)
        record("remote", path=path, mapped=mapped, lacking=lacking, at=here())
    return local


def _note_host(host: object, port: object) -> None:
    if isinstance(host, str) and not re.fullmatch(r"127\..*|localhost|0\.0\.0\.0|::1?|", host):
        record("remote", path=f"{host}:{port}", mapped=False, lacking=True, at=here())


def install() -> None:
    look_up, connect = socket.getaddrinfo, socket.socket.connect

    def getaddrinfo(host: Any, port: Any, *rest: Any, **options: Any) -> Any:
        _note_host(host, port)
        return look_up(host, port, *rest, **options)

    def noting_connect(self: socket.socket, address: Any) -> None:
        if isinstance(address, tuple):
            _note_host(*address[:2])
        connect(self, address)

    socket.getaddrinfo = getaddrinfo
    socket.socket.connect = noting_connect  # type: ignore[method-assign, assignment]
    os.rename, os.replace = _moving_folders(os.rename), _moving_folders(os.replace)


def _moving_folders(rename: Any) -> Any:
    """Without privileges, the copy-on-write layer refuses to rename a folder that was there before."""

    def moving(src: Any, dst: Any, **options: Any) -> None:
        try:
            rename(src, dst, **options)
        except OSError as error:
            folders = (Path(os.fsdecode(each)).absolute().parent for each in (src, dst))
            if error.errno != errno.EXDEV or options or len({f.stat().st_dev for f in folders}) > 1:
                raise
            import shutil

            if os.path.lexists(dst):
                Path(dst).rmdir()
            shutil.copytree(src, dst, symlinks=True)
            shutil.rmtree(src)

    # Unlike a function, this does not become a method where a class keeps it, as `pathlib` once did.
    return functools.partial(moving)
