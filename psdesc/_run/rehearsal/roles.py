"""The process that isolates a rehearsal, and starts the command for each role as `fleetrun` does."""

import contextlib
import fcntl
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NoReturn

import psutil

from psdesc._guest.isolation import isolate, system_call
from psdesc._guest.script.journal import SETTINGS_VARIABLE, SITE_FOLDER, Settings, append
from psdesc._guest.script.remote import HADOOP_HOME
from psdesc._processes.launcher import serve
from psdesc._processes.reporter import Reporter, role_file
from psdesc._processes.supervisor import python_command
from psdesc._run.rehearsal.launch import INPUT_FILE, SANDBOX, LaunchInput
from psdesc._run.rehearsal.overlay import enter_overlay

_NEW_PROCESSES, _NEW_IPC = 0x20000000, 0x08000000
_END_WITH_PARENT, _ADOPT_ORPHANS = 1, 36
_LOOPBACK = "127.0.0.1"
_POLL_S, _MEASURED_S = 0.05, 0.5
_IDLE_SHARE = 0.1
"""Of a core. The background threads of a Paddle process that waits use less."""


def main() -> NoReturn:
    folder = Path(sys.argv[1])
    launch = LaunchInput(*json.loads((folder / INPUT_FILE).read_text()))
    refusal = isolate() or _isolate_files(folder, launch)
    append(folder, SANDBOX, "isolated", refusal=refusal)
    if refusal and not launch.allow_unisolated:
        sys.exit(1)
    _install_hadoop(folder, launch)
    for site in () if refusal else launch.sites:
        hook = {"__file__": str(SITE_FOLDER / "sitecustomize.py"), "__name__": "psdesc_hook"}
        Path(site, "~psdesc.pth").write_text(
            f"import os; exec(open({hook['__file__']!r}).read(), {hook!r})\n"
        )
    serve(lambda reporter: _run_role(launch, reporter))


def _isolate_files(folder: Path, launch: LaunchInput) -> str | None:
    """Goes on as the first process of a namespace, whose end is the end of all. Returns why it could not."""
    try:
        system_call("unshare", _NEW_PROCESSES | _NEW_IPC)
        if first := os.fork():
            append(folder, SANDBOX, "root", path=f"/proc/{first}/root")
            if not os.waitpid(first, 0)[1]:  # the host is gone
                for work in folder.glob(".layers/*/work"):  # which the kernel makes unreadable
                    work.chmod(0o700)
                shutil.rmtree(folder, ignore_errors=True)
            os._exit(1)
        os.setsid()
        system_call("prctl", _END_WITH_PARENT, signal.SIGKILL, 0, 0, 0)
        enter_overlay(folder, map(Path, (launch.cwd, *launch.sites, *launch.paths.values())))
    except OSError as error:
        return f"the system refuses a copy-on-write layer over the files ({error.strerror})"
    return None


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
    with contextlib.suppress(OSError, AttributeError):
        system_call("prctl", _ADOPT_ORPHANS, 1, 0, 0, 0)
    try:
        process = subprocess.Popen(launch.command, cwd=launch.cwd, env=_environment(folder, role, launch))
    except OSError as error:
        append(folder, role, "unstarted", cause=error.strerror)
        return
    lock = os.open(role_file(folder, role, "lock"), os.O_RDWR | os.O_CREAT)
    measured, used_s, last_seen = time.monotonic(), 0.0, time.monotonic()
    while True:
        hooked = _is_held(lock)
        if hooked or process.poll() is None:
            last_seen = time.monotonic()
        elif time.monotonic() > last_seen + _MEASURED_S or not _family():
            break
        time.sleep(_POLL_S)
        if time.monotonic() > measured + _MEASURED_S:
            before, used_s = used_s, _cpu_seconds()
            if abs(used_s - before) > _IDLE_SHARE * (time.monotonic() - measured):
                append(folder, role, "busy")
            if not hooked and (site := _site_of_paddle()) and not _is_held(lock):
                append(folder, role, "unhooked", site=site)
            measured = time.monotonic()
    append(folder, role, "ended", code=process.returncode)


def _is_held(lock: int) -> bool:
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return True
    fcntl.lockf(lock, fcntl.LOCK_UN)
    return False


def _family() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _cpu_seconds() -> float:
    total = 0.0
    for process in _family():
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def _site_of_paddle() -> str | None:
    """The package folder from which a process of this role has loaded Paddle."""
    for process in _family():
        with contextlib.suppress(psutil.Error, AttributeError):  # macOS has no memory maps
            for mapped in process.memory_maps():
                if mapped.path.endswith("/libpaddle.so"):
                    return str(Path(mapped.path).parents[3])
    return None
