"""Rehearsals where there are no user namespaces, as in a default container. None needs Paddle."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from psdesc._processes.namespaces import network_remedy
from tests.container import container, needs_landlock
from tests.project.helpers import snapshot
from tests.raised import RAISED
from tests.support import Run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Rehearsals need Linux")
OPEN_PORTS = {"PSDESC_ALLOW_OPEN_PORTS": "1"}


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    """The command runs in `repository/job`."""
    for name in ("repository/.git/HEAD", "repository/tools/tool", "repository/job/model/000/part", "outside"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("kept\n")
    monkeypatch.chdir(tmp_path / "repository/job")
    for name in ("PSDESC_ALLOW_OPEN_PORTS", "PSDESC_ALLOW_UNISOLATED"):
        monkeypatch.delenv(name, raising=False)


def rehearse(place, *command, env=None, flags=()):
    words = [*place, sys.executable, "-m", "psdesc", "rehearse", "--format", "json", *flags, "--", *command]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | (env or {}), timeout=120)
    assert done.stdout, done.stderr
    run = Run(done.returncode, done.stdout, done.stderr)
    RAISED.update(finding["rule"] for finding in run.findings)
    return run


def as_trainer(script):
    """A command whose server only waits for the trainer. Both exit with code 3."""
    server = "until [ -e $TMPDIR/done ]; do sleep 0.1; done"
    trainer = f"trap 'touch $TMPDIR/done' EXIT; {script}"
    return "sh", "-ec", f"if [ $TRAINING_ROLE = PSERVER ]; then {server}; else {trainer}\nfi; exit 3"


APPARMOR = """mount -t tmpfs tmpfs /proc/sys/kernel
echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
echo 0 > /proc/sys/user/max_net_namespaces"""
"""Ubuntu's setting, as a plain file. A limit that the user cannot see does the refusing."""


@pytest.mark.parametrize(
    ("system", "remedy"),
    [
        ({}, "sudo sysctl -w user.max_user_namespaces="),
        ({"refusing": ["unshare"], "user_namespaces": True}, "as Docker's default one does"),
        ({"set_up": APPARMOR, "user_namespaces": True}, "kernel.apparmor_restrict_unprivileged_userns=0"),
    ],
    ids=["sysctl", "seccomp", "apparmor"],
)
def test_by_default_nothing_runs_and_the_fix_is_this_systems(system, remedy):
    if "Seccomp:\t2" in Path("/proc/self/status").read_text():
        remedy = "seccomp"
    done = rehearse(container(**system), "touch", "real", env={"PSDESC_ALLOW_OPEN_PORTS": "0"})
    (error,) = done.errors
    assert (done.code, Path("real").exists()) == (2, False)
    assert remedy in error["fix"] and "PSDESC_ALLOW_OPEN_PORTS=1" in error["fix"]


def test_on_macos_the_fix_is_a_container(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "psdesc init --dockerfile" in network_remedy()


def test_the_script_works_in_a_copy_and_changes_nothing_real(tmp_path, tmp_path_factory):
    needs_landlock(3)
    Path("to-outside").symlink_to(tmp_path / "outside")
    Path("to-model").symlink_to(Path("model").absolute())
    (tmp_path / "sample").mkdir()
    before, logs = snapshot(tmp_path), tmp_path_factory.mktemp("logs")
    script = f"""
    echo new > to-model/000/part; mv model/000 moved; echo new > ../tools/tool; echo new > ~/new
    echo new > {Path.cwd()}/by-absolute-path; mktemp > /dev/null; hadoop fs -put ~/new hdfs:/day/new
    {sys.executable} -c 'import multiprocessing; multiprocessing.Lock()'
    cat moved/part ../tools/tool by-absolute-path ../../outside to-outside
    real=$(realpath ../../outside)
    for change in "echo lost > $real" 'echo lost >> to-outside' "rm $real" 'rm ../.git/HEAD' \\
        "mv $real taken" "ln $real linked" "mkdir $real.new" \\
        "{sys.executable} -Sc \\"import os; os.truncate('$real', 0)\\""
    do sh -c "$change" 2> /dev/null || echo refused; done
    """
    flags = ["--logs", logs, "--map", f"hdfs:/day={tmp_path}/sample"]
    done = rehearse(container(), *as_trainer(script), env=OPEN_PORTS, flags=flags)
    printed = (logs / "trainer-0.log").read_text().splitlines()[1:]
    assert printed == ["new"] * 3 + ["kept"] * 2 + ["refused"] * 8
    assert snapshot(tmp_path) == before
    assert (done.code, done.errors[0]["rule"]) == (1, "launch-failed"), done.stdout


def test_a_refused_write_is_no_verdict_and_names_the_users_own_line():
    needs_landlock()
    Path("data").mkdir()
    with Path("data/huge").open("wb") as file:
        file.truncate(2**31)
    Path("train.py").write_text(
        "from pathlib import Path\nPath(__file__).with_name('data').joinpath('new').touch()"
    )
    done = rehearse(container(), sys.executable, "train.py", env=OPEN_PORTS)
    (error,) = done.errors
    assert (done.code, error["file"], error["line"]) == (2, "train.py", 2)
    assert f"'{Path.cwd()}/data/new'" in error["message"]
    assert f"read-only: `{Path.cwd()}/data`" in error["message"] and ".psdesc-run" not in done.stdout


NEIGHBOUR = """
import socket, subprocess, sys, os
server = socket.create_server(("127.0.0.1", 8020))
sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {"NEIGHBOUR": str(os.getpid())}))
"""
REACH = """
import json, os, socket
def outcome(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return error.strerror
own = socket.create_server(("127.0.0.1", int(os.environ["PADDLE_PORT"])))
connections = [outcome(socket.create_connection, to) for to in (own.getsockname(), ("127.0.0.1", 8020))]
print(json.dumps([*connections, outcome(os.kill, int(os.environ["NEIGHBOUR"]), 0)]))
"""


def test_it_reaches_neither_a_service_nor_a_process_beside_it():
    needs_landlock(6)
    Path("reach.py").write_text(REACH)
    place = [*container(), sys.executable, "-c", NEIGHBOUR]
    rehearse(place, *as_trainer(f"{sys.executable} reach.py"), env=OPEN_PORTS, flags=["--logs", "logs"])
    printed = Path("logs/trainer-0.log").read_text().splitlines()[1]
    assert json.loads(printed) == [None, "Permission denied", "Operation not permitted"]


def test_with_a_private_network_but_no_overlay_it_needs_no_setting():
    needs_landlock()
    masked = container(set_up="mount --bind /dev/null /proc/cmdline", user_namespaces=True)
    done = rehearse(masked, *as_trainer("touch real"))
    assert (done.code, "exited with code 3" in done.stdout, Path("real").exists()) == (1, True, False)


def test_without_landlock_open_ports_do_not_give_up_the_files():
    place = container(refusing=["landlock"])
    done = rehearse(place, "touch", "real", env=OPEN_PORTS)
    assert (done.code, Path("real").exists()) == (2, False)
    assert "PSDESC_ALLOW_UNISOLATED=1" in done.errors[0]["fix"]
    done = rehearse(place, "touch", "real", flags=["--allow-unisolated"])
    assert [f["rule"] for f in done.findings] == ["no-job", "launch-unisolated"] and Path("real").exists()
