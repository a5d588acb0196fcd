"""A copy-on-write view of the whole file system. What is written there is thrown away with it."""

import contextlib
import errno
import itertools
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path

import psutil

from psdesc._core.limits import MIB
from psdesc._guest.isolation import system_call

_NEW_MOUNTS, _DETACH = 0x20000, 2
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 16384, 1 << 18
_KEPT_FLAGS = 2 | 4 | 8
"""nosuid, nodev and noexec. In a user namespace, a remount may not drop them."""
_OPTIONS = (",volatile,redirect_dir=on", ",volatile,userxattr", ",userxattr", "")
"""The best first. Old kernels and user namespaces each refuse some."""
_OUT_OF_REACH = (errno.EACCES, errno.ENOENT, errno.EINVAL)
"""Of a mount that this user may not enter, or that another one hides."""
_COPIED_BYTES = 4 * MIB
_PROCESSES, _DEVICES, _TERMINALS, _KERNEL = map(Path, ("/proc", "/dev", "/dev/pts", "/sys"))
_KERNEL_SETTINGS = ("sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi")
"""The entries of /proc that act on the whole machine."""


def enter_overlay(shared: Path, written: Iterable[Path]) -> None:
    """Give this process that view. Only the folder `shared` stays real. Raises `OSError`.

    `written` are folders that must be writable, even below one that another user owns.
    """
    system_call("unshare", _NEW_MOUNTS)
    _mount("none", Path("/"), None, _RECURSIVE | _PRIVATE)
    usual = (Path(os.path.expanduser("~")), Path(tempfile.gettempdir()), Path("/tmp"), Path("/var/tmp"))  # noqa: PTH111
    view = _View(shared / ".layers", [Path(os.path.realpath(path)) for path in (*written, *usual)])
    try:
        view.cover(Path("/"))
        view.inside(shared).mkdir(parents=True, exist_ok=True)
        _mount(shared, view.inside(shared), None, _BIND)
        _mount("proc", view.inside(_PROCESSES), "proc", 0)
        view.protect_kernel()
        os.chroot(view.root)
    except OSError:  # whoever clears `shared` must not walk into the view
        system_call("umount2", bytes(view.root), _DETACH)
        raise
    os.chdir("/")


def _mount(source: object, target: Path, kind: str | None, flags: int, options: str = "") -> None:
    names = (os.fsencode(str(source)), bytes(target), kind and kind.encode())
    system_call("mount", *names, flags, os.fsencode(options))


def _escaped(path: Path) -> str:
    return str(path).replace("\\", "\\\\").replace(",", "\\,").replace(":", "\\:")


class _View:
    def __init__(self, layers: Path, written: list[Path]) -> None:
        self._mounts = sorted({Path(each.mountpoint) for each in psutil.disk_partitions(all=True)})
        self._layers, self._written, self._numbers = layers, written, itertools.count()
        layers.mkdir()
        try:
            self._probe()
        except OSError:  # not every file system can hold a layer, and a container's own cannot
            _mount("tmpfs", layers, "tmpfs", 0)
            self._probe()
        self.root = self._new_folder()

    def inside(self, path: Path) -> Path:
        return self.root / path.relative_to("/")

    def _new_folder(self) -> Path:
        folder = self._layers / str(next(self._numbers))
        folder.mkdir()
        return folder

    def _probe(self) -> None:
        target = self._new_folder()
        self._overlay(self._new_folder(), target)
        (target / "probe").touch()

    def _overlay(self, source: Path, target: Path) -> None:
        for options in _OPTIONS:
            upper, work = self._new_folder(), self._new_folder()
            # In a user namespace, a folder of another owner's cannot be copied up on the way to a write.
            for path in (path for path in self._written if path.is_relative_to(source) and path.is_dir()):
                (upper / path.relative_to(source)).mkdir(parents=True, exist_ok=True)
            for made in (upper, *upper.rglob("*")):
                made.chmod(stat.S_IMODE((source / made.relative_to(upper)).stat().st_mode) | stat.S_IRWXU)
            layers = f"lowerdir={_escaped(source)},upperdir={_escaped(upper)},workdir={_escaped(work)}"
            try:
                return _mount("overlay", target, "overlay", 0, layers + options)
            except OSError:
                if not options:
                    raise
        return None

    def cover(self, source: Path) -> None:
        """Make `source` appear in the view. What this user cannot reach is left out."""
        target = self.inside(source)
        with contextlib.suppress(PermissionError, FileNotFoundError):
            status = source.lstat()
            if stat.S_ISDIR(status.st_mode):
                target.mkdir(exist_ok=True)
                self._cover_folder(source, target)
            elif stat.S_ISLNK(status.st_mode):
                target.symlink_to(source.readlink())
            elif stat.S_ISREG(status.st_mode) and status.st_size <= _COPIED_BYTES and not target.exists():
                shutil.copy2(source, target)
            elif stat.S_ISREG(status.st_mode) or stat.S_ISCHR(status.st_mode):
                if not target.exists():
                    target.touch()
                _bind_read_only(source, target)  # which does not keep a device from being written

    def _cover_folder(self, source: Path, target: Path) -> None:
        inner = [mount for mount in self._mounts if source in mount.parents]
        if source == _PROCESSES:
            return
        if source in (_KERNEL, _TERMINALS):
            _mount(source, target, None, _BIND | _RECURSIVE)
            return
        if source == _DEVICES:  # they do not open through an overlay
            _mount("tmpfs", target, "tmpfs", 0)
        elif self._covers_whole(source, target):
            for mount in inner:
                if not any(other in mount.parents for other in inner):
                    self.cover(mount)
            return
        elif not inner:
            _bind_read_only(source, target)
            return
        else:  # a user namespace may not look under a mount, so each entry is covered alone
            _mount("tmpfs", target, "tmpfs", 0)
        for entry in source.iterdir():
            self.cover(entry)

    def protect_kernel(self) -> None:
        """No layer can lie over the kernel's settings, so they are read-only."""
        for entry in (self.inside(_PROCESSES / name) for name in _KERNEL_SETTINGS):
            if entry.exists():
                _bind_read_only(entry, entry)
        for mount in (self.inside(mount) for mount in self._mounts if mount.is_relative_to(_KERNEL)):
            try:
                _make_read_only(mount)
            except OSError as error:
                if error.errno not in _OUT_OF_REACH:
                    raise

    def _covers_whole(self, source: Path, target: Path) -> bool:
        try:
            if os.statvfs(source).f_flag & os.ST_RDONLY:
                _bind_read_only(source, target)
            else:
                self._overlay(source, target)
        except OSError:
            return False
        return True


def _make_read_only(mount: Path) -> None:
    _mount("none", mount, None, _BIND | _REMOUNT | _READ_ONLY | os.statvfs(mount).f_flag & _KEPT_FLAGS)


def _bind_read_only(source: Path, target: Path) -> None:
    _mount(source, target, None, _BIND)
    try:
        _make_read_only(target)
    except OSError:
        system_call("umount", bytes(target))
        raise
