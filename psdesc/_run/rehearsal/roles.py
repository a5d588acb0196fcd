"""Starting the command for each role of a rehearsal, as `fleetrun` does."""

import contextlib
import fcntl
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

import psutil

from psdesc._guest.isolation import system_call
from psdesc._guest.script.journal import SETTINGS_VARIABLE
from psdesc._guest.script.remote import HADOOP_HOME
from psdesc._processes.activity import descendants, is_alive
from psdesc._processes.cluster import python_command
from psdesc._processes.events import role_file
from psdesc._processes.launcher import serve
from psdesc._processes.reporter import Reporter
from psdesc._run.rehearsal.fleetrun import without_a_launcher
from psdesc._run.rehearsal.launch import FIRST_TRAINER, READER, RELOADER, LaunchInput

_ADOPT_ORPHANS = 36
_POLL_S, _START_POLL_S = 0.25, 0.02
_START_S = 1.0
"""How long a script that the command left in the background may take to start, by the run's clock."""


def adopt_orphans() -> None:
    with contextlib.suppress(OSError, AttributeError):  # only Linux can
        system_call("prctl", _ADOPT_ORPHANS, 1, 0, 0, 0)


def serve_roles(folder: Path, launch: LaunchInput) -> NoReturn:
    _install_hadoop(folder, launch)
    serve(lambda reporter: _play(launch, reporter))


def _play(launch: LaunchInput, reporter: Reporter) -> object:
    if reporter.role.startswith(READER):
        from psdesc._run.rehearsal.readers import read_data

        return read_data(reporter)
    if reporter.role == RELOADER:
        from psdesc._run.rehearsal.reloading import load_back

        return load_back(reporter)
    _run_command(launch, reporter)
    return None


def _install_hadoop(folder: Path, launch: LaunchInput) -> None:
    python, *rest = python_command(
        sys.executable, "psdesc._guest.script.hadoop", [str(Path(__file__).parents[3])]
    )
    # A reader runs without the settings.
    settings = shlex.quote(json.dumps(launch.settings(folder, FIRST_TRAINER)))
    file = folder / HADOOP_HOME / "bin/hadoop"
    file.parent.mkdir(parents=True)
    file.write_text(
        f'#!/bin/sh\n[ "${SETTINGS_VARIABLE}" ] || export {SETTINGS_VARIABLE}={settings}\n'
        f'exec {shlex.join([python, "-ES", *rest])} "$@"\n'
    )
    file.chmod(0o755)


def _start_of(role: str, launch: LaunchInput, folder: Path) -> Any:
    """Its `command`, `cwd` and `environment`."""
    base = {**os.environ, "PWD": launch.cwd}
    if not launch.has_launcher:
        line = without_a_launcher(launch.command, launch.servers, launch.trainers)
        environment = launch.environment(line, base, folder, role)
    elif role == FIRST_TRAINER:
        environment = launch.hooked(base, folder, role)
    else:
        while not (file := role_file(folder, role, "start")).exists():
            time.sleep(_START_POLL_S)
        return json.loads(file.read_text())
    return {"command": launch.command, "cwd": launch.cwd, "environment": environment}


def _run_command(launch: LaunchInput, reporter: Reporter) -> None:
    """It lasts as long as the command, and as any script that this leaves in the background."""
    folder, role = reporter.folder, reporter.role
    adopt_orphans()
    start = _start_of(role, launch, folder)
    try:
        process = subprocess.Popen(start["command"], cwd=start["cwd"], env=start["environment"])
    except OSError as error:
        reporter.emit("unstarted", cause=error.strerror)
        return
    lock = os.open(role_file(folder, role, "lock"), os.O_RDWR | os.O_CREAT)
    last_seen_s = reporter.clock()
    while True:
        if _is_held(lock):
            fcntl.lockf(lock, fcntl.LOCK_EX)
            fcntl.lockf(lock, fcntl.LOCK_UN)
            last_seen_s = reporter.clock()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_S)
        family = list(filter(is_alive, descendants(psutil.Process())))
        if process.returncode is None:
            last_seen_s = reporter.clock()
        elif family and reporter.clock() < last_seen_s + _START_S:
            time.sleep(_POLL_S)
        elif not _is_held(lock):
            break
        if not _is_held(lock) and (site := _site_of_paddle(family)) and not _is_held(lock):
            reporter.emit("unhooked", site=site)
    reporter.emit("ended", code=process.returncode)


def _is_held(lock: int) -> bool:
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return True
    fcntl.lockf(lock, fcntl.LOCK_UN)
    return False


def _site_of_paddle(family: list[psutil.Process]) -> str | None:
    """The package folder from which a process of this role has loaded Paddle."""
    for process in family:
        with contextlib.suppress(psutil.Error, AttributeError):  # macOS has no memory maps
            for mapped in process.memory_maps():
                if mapped.path.endswith("/libpaddle.so"):
                    return str(Path(mapped.path).parents[2])
    return None
