"""The process that imports a framework once and forks the roles from it.

It reads one request a line on stdin: to fork some roles, or with none to end them. When stdin closes, its
parent is gone, and it takes every role with it.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import json
import os
import resource
import select
import shutil
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from psdesc._processes.events import emit, role_file
from psdesc._processes.reporter import Reporter, play

_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_SLACK_S = 30


def serve(run_role: Callable[[Reporter], object]) -> NoReturn:
    """Call it before any thread or CUDA context exists.

    `run_role` plays `reporter.role`, with the inputs in `reporter.folder`. Its result must be JSON-ready.
    """
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.freeze()
    gc.enable()
    child_changed, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    children: dict[int, str] = {}
    folder: Path | None = None
    """Of the run whose roles are alive."""
    unread = b""
    try:
        while True:
            ready, _, _ = select.select([0, child_changed], [], [])
            if child_changed in ready:
                os.read(child_changed, 4096)
                if folder:
                    _report_changes(children, folder)
            if 0 not in ready:
                continue
            if not (received := os.read(0, 65536)):
                break
            *lines, unread = (unread + received).split(b"\n")
            for request in map(json.loads, lines):
                _kill(children)
                folder = Path(request["folder"])
                if "roles" not in request:
                    emit(folder, "launcher", "cleared")
                    folder = None
                    continue
                emit(folder, "launcher", "forked")
                for role in request["roles"]:
                    children[_fork(run_role, role, request)] = role
    except FileNotFoundError:  # the folder went with the parent
        pass
    finally:
        _kill(children)
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # whatever the roles started, and this process
    raise SystemExit


def _report_changes(children: dict[int, str], folder: Path) -> None:
    for pid, role in list(children.items()):
        changed, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
        if not changed:
            continue
        if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
            emit(folder, role, "suspended", suspended=os.WIFSTOPPED(status))
        else:
            del children[pid]
            code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            emit(folder, role, "exited", code=code)


def _kill(children: dict[int, str]) -> None:
    for pid in children:
        os.kill(pid, signal.SIGKILL)
    for pid in children:
        os.waitpid(pid, 0)
    children.clear()


def _fork(run_role: Callable[[Reporter], object], role: str, request: dict[str, Any]) -> int:
    launcher = os.getpid()
    if pid := os.fork():
        return pid
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _end_with(launcher, request["timeout_s"])
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_NAME, role.encode())
        folder = Path(request["folder"])
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        log = os.open(role_file(folder, role, "log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(log, 1)
        os.dup2(log, 2)
        with contextlib.suppress(OSError):
            os.chdir(request["cwd"])
        play(run_role, Reporter(role, folder))
        while True:  # leaving now would look like a death to the peers that are still at work
            signal.pause()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _end_with(launcher: int, timeout_s: float) -> None:
    """For the case that the launcher and its parent are both killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    else:
        signal.alarm(min(int(timeout_s) + _SLACK_S, 2**31 - 1))
    if os.getppid() != launcher:
        os._exit(1)
