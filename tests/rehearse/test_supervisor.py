"""What tells a slow run from a stalled one, and the channel that all runs report on. None needs Paddle."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import psdesc
from psdesc._processes.cluster import ClusterRun, Launcher, python_command
from psdesc._processes.events import Channel, emit
from psdesc._processes.supervisor import ClusterError
from psdesc._run.rehearsal.launch import Launch
from tests.support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Rehearsals need Linux")


@pytest.fixture(autouse=True)
def quick_stalls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Launch, "stall_s", 1.0)


def first_finding(script, **options):
    Path("train.py").write_text(script)
    return psdesc.rehearse([sys.executable, "train.py"], **options).findings[0]


def test_an_event_that_is_half_written_comes_whole_later(tmp_path):
    channel = Channel(tmp_path)
    emit(tmp_path, "trainer 0", "job", text="x" * 100_000)
    written = Path("events").read_bytes()
    Path("events").write_bytes(written[:70_000])
    assert channel.new_events() == []
    with Path("events").open("ab") as file:
        file.write(written[70_000:] + written[:9])  # and then a writer is killed
    emit(tmp_path, "server 0", "exit")
    assert [(e["kind"], len(e.get("text", ""))) for e in channel.new_events()] == [
        ("job", 100_000),
        ("exit", 0),
    ]


STARVED = """
import os, threading, time

def work():
    os.sched_setaffinity(0, [{core}])
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    end = time.monotonic() + 3
    while time.monotonic() < end:
        pass

if os.fork():
    os.wait()
else:
    threading.Thread(target=work).start()
"""


def test_a_thread_of_a_child_that_waits_for_a_core_is_no_stall():
    core = max(os.sched_getaffinity(0))
    rival = ["timeout", "60", "taskset", "-c", str(core), "sh", "-c", "while :; do :; done"]
    with subprocess.Popen(rival) as process:
        try:
            assert first_finding(STARVED.format(core=core)).rule == "no-job"
        finally:
            process.terminate()


def test_a_process_that_only_wakes_to_poll_is_stalled():
    assert first_finding("import select\nwhile True: select.select([], [], [], 0.01)").rule == "launch-hang"


def test_a_script_that_works_only_to_poll_waits_for_data():
    script = "import time\nwhile True:\n    sum(range(10**6))\n    time.sleep(0.05)"
    with pytest.raises(psdesc.CannotRunError, match="waits here for data"):
        first_finding(script)


def test_a_process_that_freezes_after_heap_corruption_has_crashed():
    finding = first_finding("import signal\nprint('malloc(): corrupted top size')\nsignal.pause()")
    assert (finding.rule, "corrupted top size" in finding.message) == ("launch-failed", True)


def test_a_script_in_the_background_is_waited_for():
    Path("train.py").write_text("import select\nselect.select([], [], [], 0.5)\nraise KeyError('late')")
    report = psdesc.rehearse(["sh", "-c", f"(sleep 0.3; {sys.executable} train.py) &"])
    assert "KeyError: 'late'" in report.findings[0].message


SLEEPER = """
import signal
from psdesc._processes.launcher import serve

def main():
    serve(lambda reporter: reporter.role == "trainer 0" and signal.pause())
"""


def test_an_idle_cluster_is_a_hang_and_its_launcher_takes_the_next_run(tmp_path, monkeypatch):
    monkeypatch.setattr(ClusterRun, "stall_s", 1.0)
    Path("sleeper.py").write_text(SLEEPER)
    with Launcher(
        python_command(sys.executable, "sleeper", [str(ROOT), str(tmp_path)]), os.environ
    ) as launcher:
        with pytest.raises(ClusterError, match=r"Trainer 0 got stuck while starting: .* idle") as caught:
            launcher.run(ClusterRun(tmp_path, ["server 0", "trainer 0"], timeout_s=120))
        assert caught.value.finding.rule == "smoke-hang"
        assert launcher.run(ClusterRun(tmp_path, ["server 0"], timeout_s=120)) == {"server 0": False}
