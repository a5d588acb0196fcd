"""What a command cannot do in a rehearsal, and commands that cannot be rehearsed. None needs Paddle."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import psdesc
from psdesc._processes.activity import is_alive
from tests.container import needs_landlock
from tests.rehearse.jobs import rehearse
from tests.support import run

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


def in_a_user_namespace(script):
    """The start of a command that runs `script` first, and then its own arguments as `"$@"`."""
    private = ["unshare", "--map-root-user", "--net", "--mount"]
    if not shutil.which("setpriv") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs util-linux and user namespaces")
    return [*private, "sh", "-ec", script, "-"]


# The limit belongs to the test's own user namespace.
NO_NAMESPACES = """echo 0 > /proc/sys/user/max_user_namespaces
exec setpriv --bounding-set=-all --inh-caps=-all "$@"
"""


def test_the_kernels_settings_are_read_only():
    """It only looks at the flags of the mounts, and writes nothing."""
    mounts = [each.mountpoint for each in psutil.disk_partitions(all=True)]
    paths = [
        "/proc/sys/kernel",
        *(each for each in mounts if each.startswith("/sys") and Path(each).exists()),
    ]
    code = f"import os; print([each for each in {paths} if not os.statvfs(each).f_flag & os.ST_RDONLY])"
    psdesc.rehearse([sys.executable, "-c", code], logs="logs")
    # The first role to end may cut the other off.
    assert {line for log in Path("logs").iterdir() for line in log.read_text().splitlines()[1:]} == {"[]"}


@pytest.mark.parametrize(
    ("number", "allowed"),
    [
        (signal.SIGINT, None),
        (signal.SIGKILL, None),
        (signal.SIGKILL, "PSDESC_ALLOW_OPEN_PORTS"),
        (signal.SIGTERM, "PSDESC_ALLOW_UNISOLATED"),
    ],
)
def test_no_process_outlives_the_command(number, allowed, tmp_path):
    command = [sys.executable, "-m", "psdesc", "rehearse", "--"]
    command += ["sh", "-c", "(setsid sleep 600 &); sleep 600"]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    if allowed:
        needs_landlock()
        command, environment[allowed] = [*in_a_user_namespace(NO_NAMESPACES), *command], "1"
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as host:
        family, deadline = [], time.monotonic() + 60
        while sum(each.name() == "sleep" for each in family) < 4 and time.monotonic() < deadline:
            time.sleep(0.1)
            family = psutil.Process(host.pid).children(recursive=True)
        host.send_signal(number)
    while (any(map(is_alive, family)) or any(tmp_path.iterdir())) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert len(family) >= 4 and not any(map(is_alive, family)) and not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["absent-python"], "Cannot start"),
        ([sys.executable, "absent.py"], "can't open file"),
        (["sh", "-c", "absent-python train.py"], "not found"),
        ([sys.executable, "-c", "raise ModuleNotFoundError(\"No module named 'paddle'\")"], "paddle"),
        ([sys.executable, "-m", "paddle.distributed.launch", "train.py"], "starts a collective job"),
    ],
)
def test_a_command_that_cannot_be_rehearsed(command, words):
    done = rehearse("--", *command)
    assert done.code == 2 and words in done.errors[0]["message"], done.stdout


def test_a_script_that_is_still_busy_at_the_deadline_is_not_judged():
    with pytest.raises(psdesc.CannotRunError, match="--timeout"):
        psdesc.rehearse([sys.executable, "-c", "while True: pass"], timeout=1)


@pytest.mark.parametrize(
    "script",
    [
        'import subprocess; subprocess.run(["false", "--user", "bob", "--password", "made0up"], check=True)',
        "raise ValueError(f\"bad fs_client: {dict(user=1, passwd='made' + '0up')}\")",
        "print('fs_client_param {\\n  passwd: \"made%sup\"\\n}' % 0); exit(1)",
    ],
)
def test_a_login_reaches_neither_the_report_nor_the_logs(script):
    Path("train.py").write_text(script)
    done = run("rehearse", "--logs", "logs", "--", sys.executable, "train.py")
    logs = "".join(log.read_text() for log in Path("logs").iterdir())
    assert (done.code, "made0up" in done.stdout + logs, "<redacted>" in logs) == (1, False, True)


def test_logs_replace_no_file_of_the_users():
    Path("server-0.log").write_text("mine")
    done = rehearse("--logs", ".", "--", "true")
    assert (done.code, Path("server-0.log").read_text()) == (2, "mine")
