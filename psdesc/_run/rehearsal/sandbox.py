"""The process that isolates a rehearsal from the machine, and outlasts all of its roles."""

import json
import os
import select
import shutil
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import psutil

from psdesc._guest.isolation import isolate, system_call
from psdesc._guest.script.journal import SITE_FOLDER
from psdesc._processes.activity import kill_descendants
from psdesc._processes.events import emit
from psdesc._run.rehearsal.launch import INPUT_FILE, SANDBOX, LaunchInput
from psdesc._run.rehearsal.overlay import enter_overlay
from psdesc._run.rehearsal.roles import adopt_orphans, serve_roles

_NEW_PROCESSES, _NEW_IPC = 0x20000000, 0x08000000
_END_WITH_PARENT = 1
_NOT_ISOLATED = 3
"""An exit code."""


def main() -> NoReturn:
    """Keeps the launcher as a child. Whichever way that ends, all that it started ends too."""
    folder = Path(sys.argv[1])
    launch = LaunchInput(*json.loads((folder / INPUT_FILE).read_text()))
    adopt_orphans()
    if refusal := isolate():
        emit(folder, SANDBOX, "isolated", refusal=refusal)
    # A process cannot leave a namespace that it has half set up, so each try has a child of its own.
    refused = refusal or _in_child(lambda: _serve_isolated(folder, launch)) == _NOT_ISOLATED
    if refused and launch.allow_unisolated:
        _in_child(lambda: serve_roles(folder, launch))
    kill_descendants(psutil.Process())
    if _is_host_gone():
        for work in folder.glob(".layers/*/work"):  # which the kernel makes unreadable
            work.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _is_host_gone() -> bool:
    requests = select.poll()
    requests.register(0, select.POLLHUP)
    return bool(requests.poll(0))


def _in_child(work: Callable[[], int], on_start: Callable[[int], None] | None = None) -> int:
    """The exit code of a child that does `work`, in a session of its own."""
    if child := os.fork():
        if on_start:
            on_start(child)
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


def _serve_isolated(folder: Path, launch: LaunchInput) -> int:
    """As the first process of a namespace, whose end is the end of all. Returns an exit code."""

    def refused(error: OSError) -> int:
        refusal = f"the system refuses a copy-on-write layer over the files ({error.strerror})"
        emit(folder, SANDBOX, "isolated", refusal=refusal)
        return _NOT_ISOLATED

    def first_process() -> int:
        try:
            enter_overlay(folder, map(Path, (launch.cwd, *launch.sites, *launch.paths.values())))
        except OSError as error:
            return refused(error)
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
        return refused(error)
    return _in_child(first_process, lambda pid: emit(folder, SANDBOX, "root", path=f"/proc/{pid}/root"))
