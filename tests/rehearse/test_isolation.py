"""What a command cannot do in a rehearsal, and commands that cannot be rehearsed. None needs Paddle."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import psdesc
from psdesc._run.rehearsal import launch
from tests.rehearse.jobs import rehearse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Rehearsals need Linux")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_nothing_that_it_writes_or_deletes_is_real(tmp_path):
    Path("model/000").mkdir(parents=True)
    Path("model/000/part").write_text("rows")
    Path("notes").write_text("kept")
    script = f"echo lost > {tmp_path}/notes; rm -rf model; touch new; cat notes; ls; exit 3"
    report = psdesc.rehearse(["sh", "-c", script], logs="logs")
    assert "exited with code 3" in report.findings[0].message
    assert "lost\nnew\nnotes" in "".join(log.read_text() for log in Path("logs").iterdir())
    assert (Path("notes").read_text(), Path("model/000/part").read_text()) == ("kept", "rows")
    assert not Path("new").exists()


def test_it_does_not_reach_this_machines_ports():
    with socket.create_server(("127.0.0.1", 0)) as server:
        Path("call.py").write_text(f"import socket\nsocket.create_connection({server.getsockname()})")
        error = psdesc.rehearse([sys.executable, "call.py"]).findings[0]
    assert ("ConnectionRefusedError" in error.message, error.file, error.line) == (True, "call.py", 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_command(number, tmp_path):
    command = [sys.executable, "-m", "psdesc", "rehearse", "--", "sh", "-c", "setsid sleep 600 & sleep 600"]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as host:
        family, deadline = [], time.monotonic() + 60
        while sum(each.name() == "sleep" for each in family) < 4 and time.monotonic() < deadline:
            time.sleep(0.1)
            family = psutil.Process(host.pid).children(recursive=True)
        host.send_signal(number)
    while (any(map(launch._is_alive, family)) or any(tmp_path.iterdir())) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert len(family) >= 4 and not any(map(launch._is_alive, family)) and not any(tmp_path.iterdir())


def test_without_namespaces_it_runs_only_with_the_flag(monkeypatch):
    command = launch.python_command
    refusing = "import psdesc._run.rehearsal.roles as r; r.isolate = lambda: 'no namespace'; r.main()"
    monkeypatch.setattr(launch, "python_command", lambda *given: [*command(*given)[:2], refusing])
    done = rehearse("--", "touch", "real")
    assert (done.code, Path("real").exists()) == (2, False) and "--allow-unisolated" in done.errors[0]["fix"]
    done = rehearse("--allow-unisolated", "--", "touch", "real")
    assert [f["rule"] for f in done.findings] == ["no-job", "launch-unisolated"] and Path("real").exists()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["absent-python"], "Cannot start"),
        ([sys.executable, "absent.py"], "can't open file"),
        (["sh", "-c", "absent-python train.py"], "not found"),
        ([sys.executable, "-c", "raise ModuleNotFoundError(\"No module named 'paddle'\")"], "paddle"),
        ([sys.executable, "-m", "paddle.distributed.launch", "train.py"], "whose place psdesc takes"),
    ],
)
def test_a_command_that_cannot_be_rehearsed(command, words):
    done = rehearse("--", *command)
    assert done.code == 2 and words in done.errors[0]["message"], done.stdout


def test_a_script_that_is_still_busy_at_the_deadline_is_not_judged():
    with pytest.raises(psdesc.CannotRunError, match="--timeout"):
        psdesc.rehearse([sys.executable, "-c", "while True: pass"], timeout=1)


def test_logs_replace_no_file_of_the_users():
    Path("server-0.log").write_text("mine")
    done = rehearse("--logs", ".", "--", "true")
    assert (done.code, Path("server-0.log").read_text()) == (2, "mine")
