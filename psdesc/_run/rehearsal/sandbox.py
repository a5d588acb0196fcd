"""The process that isolates a rehearsal from the machine, and outlasts all of its roles."""

import contextlib
import json
import os
import select
import shutil
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

import psutil

from psdesc._core.files import real_path
from psdesc._core.repository import repository_root
from psdesc._guest.isolation import isolate, system_call
from psdesc._guest.script.journal import SITE_FOLDER
from psdesc._processes import namespaces
from psdesc._processes.activity import kill_descendants
from psdesc._processes.events import emit
from psdesc._run.rehearsal.launch import INPUT_FILE, SANDBOX, LaunchInput
from psdesc._run.rehearsal.overlay import enter_overlay
from psdesc._run.rehearsal.project_copy import ProjectCopy
from psdesc._run.rehearsal.roles import adopt_orphans, serve_roles

_NEW_PROCESSES, _NEW_IPC = 0x20000000, 0x08000000
_END_WITH_PARENT = 1
_REFUSED = 100
"""An exit code, to which the errno is added."""
_TRAINER_PORTS = range(8500, 8801)
"""Each of Paddle's trainers listens on the first of these that is free."""
_SHARED_MEMORY = Path("/dev/shm")
_WITHOUT_LANDLOCK = (
    "Landlock needs Linux 5.13 or later with that module turned on, and a container runtime that lets it "
    f"through. Where no file is worth keeping, as in a CI container, set {namespaces.UNISOLATED_VARIABLE}=1 "
    "or give `--allow-unisolated`: then what the script writes and deletes is real."
)


def main() -> NoReturn:
    """Keeps the launcher as a child. Whichever way that ends, all that it started ends too."""
    folder = Path(sys.argv[1])
    launch = LaunchInput(*json.loads((folder / INPUT_FILE).read_text()))
    adopt_orphans()
    _serve(folder, launch)
    kill_descendants(psutil.Process())
    if _is_host_gone():
        for work in folder.glob(".layers/*/work"):  # which the kernel makes unreadable
            work.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _serve(folder: Path, launch: LaunchInput) -> None:
    """In the best isolation that the system gives. An `isolated` event with a `fix` says that nothing ran."""
    # A process cannot leave a namespace that it has half set up, so each try has a child of its own.
    no_network = refusal = isolate()
    if not refusal:
        if not (cause := _cause(_in_child(lambda: _serve_in_overlay(folder, launch)))):
            return
        refusal = f"the system refuses a copy-on-write layer over the files ({cause})"
    if sys.platform != "linux":
        emit(folder, SANDBOX, "isolated", refusal=refusal, fix=namespaces.USE_A_CONTAINER)
    elif launch.allow_unisolated or namespaces.is_set(namespaces.UNISOLATED_VARIABLE):
        emit(folder, SANDBOX, "isolated", refusal=refusal)
        _in_child(lambda: serve_roles(folder, launch))
    elif no_network and not namespaces.is_set(namespaces.OPEN_PORTS_VARIABLE):
        refusal += ", and Paddle's ports take commands from anyone"
        emit(folder, SANDBOX, "isolated", refusal=refusal, fix=namespaces.network_remedy())
    elif cause := _cause(_in_child(lambda: _serve_in_copy(folder, launch, own_network=not no_network))):
        refusal += f", and Landlock, which would protect your files instead ({cause})"
        emit(folder, SANDBOX, "isolated", refusal=refusal, fix=_WITHOUT_LANDLOCK)


def _refused(error: OSError) -> int:
    return _REFUSED + (error.errno or 1)


def _cause(exit_code: int) -> str | None:
    """Of a refusal."""
    return os.strerror(exit_code - _REFUSED) if exit_code > _REFUSED else None


def _is_host_gone() -> bool:
    requests = select.poll()
    requests.register(0, select.POLLHUP)
    return bool(requests.poll(0))


def _in_child(work: Callable[[], int]) -> int:
    """The exit code of a child that does `work`, in a session of its own."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    code = 1
    try:
        os.setsid()
        if sys.platform == "linux":
            system_call("prctl", _END_WITH_PARENT, signal.SIGKILL, 0, 0, 0)
        code = work()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(code)


def _serve_in_overlay(folder: Path, launch: LaunchInput) -> int:
    """As the first process of a namespace, whose end is the end of all. Returns an exit code."""

    def first_process() -> int:
        try:
            root = real_path(Path("/proc/self")) / "root"  # as the host reaches it
            enter_overlay(folder, map(Path, (launch.cwd, *launch.sites, *launch.paths.values())))
        except OSError as error:
            return _refused(error)
        emit(folder, SANDBOX, "root", path=str(root))
        emit(folder, SANDBOX, "isolated", refusal=None)
        hook = {"__file__": str(SITE_FOLDER / "sitecustomize.py"), "__name__": "psdesc_hook"}
        for site in launch.sites:
            Path(site, "~psdesc.pth").write_text(
                f"import os; exec(open({hook['__file__']!r}).read(), {hook!r})\n"
            )
        return serve_roles(folder, launch)

    try:
        system_call("unshare", _NEW_PROCESSES | _NEW_IPC)
    except OSError as error:
        return _refused(error)
    return max(_in_child(first_process), 0)


def _serve_in_copy(folder: Path, launch: LaunchInput, *, own_network: bool) -> int:
    """In a copy of the project, with all else read-only. Returns an exit code."""
    from psdesc._run.rehearsal.landlock import confine

    writable = [folder]
    # Python's `multiprocessing` keeps its locks there. While it is empty, nobody has anything to lose.
    if os.access(_SHARED_MEMORY, os.R_OK) and not any(_SHARED_MEMORY.iterdir()):
        writable.append(_SHARED_MEMORY)
    try:
        confine(writable, _devices(), None if own_network else _ports_of(launch))
    except OSError as error:
        return _refused(error)
    in_copy = _copied(folder, launch)
    emit(folder, SANDBOX, "isolated", refusal=None)
    return serve_roles(folder, in_copy)


def _devices() -> Iterator[Path]:
    """Those such as /dev/null, and no disk."""
    yield Path("/dev/pts")
    for entry in Path("/dev").glob("*"):
        with contextlib.suppress(OSError):
            if entry.is_char_device():
                yield entry


def _ports_of(launch: LaunchInput) -> Iterator[int]:
    """All on which a role may listen. Gloo's peers take whichever the kernel gives."""
    yield from (*launch.ports, *_TRAINER_PORTS)
    first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    yield from range(first, last + 1)


def _copied(folder: Path, launch: LaunchInput) -> LaunchInput:
    """Make the copy, and point the launch and this process's environment at it."""
    copy, cwd = ProjectCopy(folder), Path(launch.cwd)
    top, home = repository_root(cwd), Path(os.path.expanduser("~"))  # noqa: PTH111 (it never raises)
    for each in (cwd, home, home / ".cache/paddle"):  # importing Paddle makes a folder in the last
        copy.make_folder(real_path(each))
    copy.add_content(cwd)
    copy.add(list(map(Path, launch.paths.values())))
    for inner in (each for each in (cwd, *cwd.parents) if top in each.parents):
        copy.add_content(inner.parent, but=inner)
    emit(folder, SANDBOX, "copied", too_large=copy.too_large)
    (folder / "tmp").mkdir(exist_ok=True)
    os.environ.update(HOME=str(copy.inside(real_path(home))), TMPDIR=str(folder / "tmp"))
    os.environ["LANGUAGE"] = "C"  # a refused write is known by its message
    samples = {prefix: str(copy.inside(Path(path))) for prefix, path in launch.paths.items()}
    return launch._replace(
        command=[copy.redirected(word, top) for word in launch.command],
        cwd=str(copy.inside(cwd)),
        paths=samples | {copy.redirected(prefix, top): path for prefix, path in samples.items()},
    )
