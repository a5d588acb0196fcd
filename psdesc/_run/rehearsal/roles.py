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
from typing import NoReturn

import psutil

from psdesc._guest.isolation import system_call
from psdesc._guest.script.journal import SETTINGS_VARIABLE, Settings
from psdesc._guest.script.remote import HADOOP_HOME
from psdesc._processes.activity import descendants, is_alive
from psdesc._processes.cluster import python_command
from psdesc._processes.events import role_file
from psdesc._processes.launcher import serve
from psdesc._processes.reporter import Reporter
from psdesc._run.rehearsal.launch import LaunchInput

_ADOPT_ORPHANS = 36
_LOOPBACK = "127.0.0.1"
_POLL_S = 0.25
_START_S = 1.0
"""How long a script that the command left in the background may take to start, by the run's clock."""


def adopt_orphans() -> None:
    with contextlib.suppress(OSError, AttributeError):  # only Linux can
        system_call("prctl", _ADOPT_ORPHANS, 1, 0, 0, 0)


def serve_roles(folder: Path, launch: LaunchInput) -> NoReturn:
    _install_hadoop(folder, launch)
    serve(lambda reporter: _run_role(launch, reporter))


def _settings(folder: Path, role: str, launch: LaunchInput) -> Settings:
    return Settings(str(folder), role, rounds=launch.rounds, paths=launch.paths)


def _install_hadoop(folder: Path, launch: LaunchInput) -> None:
    python, *rest = python_command(
        sys.executable, "psdesc._guest.script.hadoop", [str(Path(__file__).parents[3])]
    )
    # A reader runs without the settings.
    settings = shlex.quote(json.dumps(_settings(folder, "trainer 0", launch)))
    file = folder / HADOOP_HOME / "bin/hadoop"
    file.parent.mkdir(parents=True)
    file.write_text(
        f'#!/bin/sh\n[ "${SETTINGS_VARIABLE}" ] || export {SETTINGS_VARIABLE}={settings}\n'
        f'exec {shlex.join([python, "-ES", *rest])} "$@"\n'
    )
    file.chmod(0o755)


def _environment(folder: Path, role: str, launch: LaunchInput) -> dict[str, str]:
    kind, rank = role.split()
    endpoints = [f"{_LOOPBACK}:{port}" for port in launch.ports]
    own = {
        "PADDLE_PSERVERS_IP_PORT_LIST": ",".join(endpoints[: launch.servers]),
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints[launch.servers : -1]),
        "PADDLE_COORDINATOR_ENDPOINTS": "",
        "PADDLE_TRAINERS_NUM": str(launch.trainers),
        "PADDLE_PORT": str(launch.ports[launch.roles.index(role)]),
        "POD_IP": _LOOPBACK,
        "TRAINING_ROLE": "PSERVER" if kind == "server" else "TRAINER",
        "PADDLE_WITH_GLOO": os.environ.get("PADDLE_WITH_GLOO", "0"),
        "PADDLE_GLOO_RENDEZVOUS": "3",
        "PADDLE_GLOO_FS_PATH": str(folder / "gloo"),
        "PADDLE_GLOO_HTTP_ENDPOINT": endpoints[-1],
        "PYTHONUNBUFFERED": "1",
        "PWD": launch.cwd,
        "HADOOP_HOME": str(folder / HADOOP_HOME),
        "PATH": f"{folder / HADOOP_HOME}/bin{os.pathsep}{os.environ.get('PATH', os.defpath)}",
    }
    if kind == "trainer":
        devices = (
            "FLAGS_selected_gpus",
            "FLAGS_selected_xpus",
            "CUDA_VISIBLE_DEVICES",
            "XPU_VISIBLE_DEVICES",
        )
        own |= {"PADDLE_TRAINER_ID": rank, **dict.fromkeys(devices, "0")}
    kept = {name: x for name, x in os.environ.items() if name.lower() not in ("http_proxy", "https_proxy")}
    return _settings(folder, role, launch).environment(kept | own)


def _run_role(launch: LaunchInput, reporter: Reporter) -> None:
    """It lasts as long as the command, and as any script that this leaves in the background."""
    folder, role = reporter.folder, reporter.role
    adopt_orphans()
    try:
        process = subprocess.Popen(launch.command, cwd=launch.cwd, env=_environment(folder, role, launch))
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
