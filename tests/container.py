"""A stand-in for a default container, made of namespaces of the test's own. No machine setting changes.

Run as a script, it puts a command under a seccomp filter that refuses the named calls.
"""

import ctypes
import errno
import os
import platform
import shutil
import struct
import subprocess
import sys

_CALLS = {
    "unshare": ({"x86_64": 272, "aarch64": 97}.get(platform.machine()), errno.EPERM),
    "landlock": (444, errno.ENOSYS),
}
_PRIVATE = ["unshare", "--map-root-user", "--net", "--uts", "--mount"]
_PRIVATE += ["--pid", "--fork", "--kill-child", "--mount-proc"]
# As in Docker, the host's name is that of an address other than loopback's.
_SET_UP = """
ip link set lo up; ip address add 192.0.2.2/32 dev lo; hostname box
mount -t tmpfs tmpfs /dev/shm
printf '127.0.0.1 localhost\\n192.0.2.2 box\\n' > /dev/shm/hosts
mount --bind /dev/shm/hosts /etc/hosts; mount -t tmpfs tmpfs /dev/shm
"""
_AS_A_USER = ["unshare", "--map-user=1000", "--map-group=1000", "--keep-caps"]
_WITHOUT_PRIVILEGES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", "--ambient-caps=-all"]


def container(*, set_up="", user_namespaces=False, refusing=()):
    """The start of a command that runs its arguments as a user without root. `set_up` runs as root there."""
    import pytest

    if not all(map(shutil.which, ("unshare", "setpriv", "ip"))):
        pytest.skip("needs util-linux and iproute2")
    if subprocess.run([*_PRIVATE, *_AS_A_USER, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    # The limit belongs to the innermost user namespace.
    limit = "" if user_namespaces else "echo 0 > /proc/sys/user/max_user_namespaces"
    return [
        *(*_PRIVATE, "sh", "-ec", f'{_SET_UP}{set_up}\n"$@"', "-"),
        *(*_AS_A_USER, "sh", "-ec", f'{limit}\nexec "$@"', "-"),
        *_WITHOUT_PRIVILEGES,
        *([sys.executable, "-I", __file__, ",".join(refusing)] if refusing else []),
    ]


def needs_landlock(version=1):
    import pytest

    if ctypes.CDLL(None).syscall(444, None, 0, 1) < version:
        pytest.skip(f"needs version {version} of Landlock")


def _refuse(names):
    load_number, skip_unless_equal, give, fail, allow = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
    steps = [(load_number, 0, 0, 0)]
    for number, error in map(_CALLS.get, names):
        steps += [(skip_unless_equal, 0, 1, number), (give, 0, 0, fail | error)]
    steps.append((give, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc, no_new_privileges, set_seccomp = ctypes.CDLL(None), 38, 22
    assert libc.prctl(no_new_privileges, 1, 0, 0, 0) == 0
    assert libc.prctl(set_seccomp, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0


if __name__ == "__main__":
    _refuse(sys.argv[1].split(","))
    os.execvp(sys.argv[2], sys.argv[2:])
