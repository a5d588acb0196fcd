"""A run cannot hang, and leaves nothing behind. The tests kill and stall the run's own children."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import psdesc
from psdesc._processes.cluster import ClusterRun
from psdesc._run.torch_engine.run import one_launcher
from tests.smoke.engine.jobs import BASES, assert_trains, errors, statuses
from tests.support import run_json

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

JOB = {"source": BASES / "async_2x2", "program": BASES / "async_2x2/program"}
COMMAND = ["-m", "psdesc", "smoke", str(JOB["source"]), "--program", str(JOB["program"])]
ENDLESS = 1_000_000
PATIENCE_S = 120


def processes():
    """The parent of each living process."""
    every = (each.info for each in psutil.process_iter(["pid", "ppid", "status"]))
    return {each["pid"]: each["ppid"] for each in every if each["status"] != psutil.STATUS_ZOMBIE}


def family(host):
    """The launchers under `host`, and their roles by the name of the log that each writes."""
    parents = processes()
    launchers = [
        pid
        for pid, parent in parents.items()
        if parent == host and b"torch_engine.main" in Path(f"/proc/{pid}/cmdline").read_bytes()
    ]
    roles = {
        Path(f"/proc/{pid}/fd/1").readlink(): pid for pid, parent in parents.items() if parent in launchers
    }
    return launchers, roles


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def signalled(role, number, **options):
    """Signal one role once training has begun."""
    pids = []

    def on_progress(phase, done, total):
        if not pids:
            roles = {log.stem: pid for log, pid in family(os.getpid())[1].items()}
            pids.extend(roles.values())
            os.kill(roles[role], number)

    report = psdesc.smoke(**JOB, steps=ENDLESS, on_progress=on_progress, **options)
    assert len(pids) == 4
    assert processes().keys().isdisjoint(pids)
    assert statuses(report)["cluster"] == "failed"
    return errors(report)


class TestWithOneLauncher:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def warm(cls):
        with one_launcher():
            assert psdesc.smoke(**JOB, steps=10).passed
            yield

    @pytest.mark.parametrize(
        ("role", "number"), [("server-1", signal.SIGKILL), ("trainer-1", signal.SIGSEGV)]
    )
    def test_the_first_to_die_is_named(self, role, number):
        (finding,) = signalled(role, number)
        assert finding.rule == "smoke-crash"
        name = role.replace("-", " ").capitalize()
        assert finding.message.startswith(f"{name} was killed by {number.name} while training")

    def test_a_stalled_process_is_named_at_the_deadline(self):
        (finding,) = signalled("server-0", signal.SIGSTOP, timeout=10)
        assert (finding.rule, finding.message) == (
            "smoke-hang",
            "No verdict after 10 s. Server 0 was suspended while training.",
        )

    def test_a_run_that_is_merely_long_is_told_so(self):
        done = run_json(*COMMAND[2:], "--steps", ENDLESS, "--timeout", 1)
        (error,) = done.errors
        assert (done.code, "nothing has failed" in error["message"]) == (2, True)
        assert "--timeout" in error["fix"]

    def test_doctor_runs_both_collectives(self):
        done = run_json("doctor", "--device", "cpu")
        gather, all_reduce = done.json["doctor"]["checks"]
        assert (done.code, gather["status"], all_reduce["status"]) == (0, "passed", "passed")
        assert "3 x 1024 values of height 20000 from 2 servers, 2 times" in gather["detail"]
        assert "32 x 32 values on 4 ranks" in all_reduce["detail"]

    def test_doctor_reports_a_collective_that_does_not_finish(self, monkeypatch):
        take = ClusterRun.take

        def killing_a_role(run, event):
            if event["kind"] == "phase" and not run.first("killed"):
                take(run, {**event, "kind": "killed"})
                os.kill(event["pid"], signal.SIGKILL)
            take(run, event)

        monkeypatch.setattr(ClusterRun, "take", killing_a_role)
        done = run_json("doctor")
        assert (done.code, {finding["rule"] for finding in done.errors}) == (1, {"doctor-failed"})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_command(number, tmp_path):
    command = [sys.executable, *COMMAND, "--steps", str(ENDLESS)]
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        command,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        # A suite that runs in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as host:
        try:
            wait_until(lambda: any(b'"progress"' in file.read_bytes() for file in tmp_path.glob("*/events")))
            launchers, roles = family(host.pid)
            host.send_signal(number)
            output, _ = host.communicate(timeout=PATIENCE_S)
        finally:
            host.kill()
    assert len(roles) == 4
    assert host.returncode != 0
    assert b"Traceback" not in output
    wait_until(lambda: processes().keys().isdisjoint([*launchers, *roles.values()]))
    assert not list(tmp_path.glob("psdesc-*"))


def test_concurrent_runs_do_not_clash_and_leave_no_process():
    before = family(os.getpid())
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: psdesc.smoke(**JOB, steps=30), range(2))
    assert_trains(first)
    assert first.details["smoke"]["losses"] == second.details["smoke"]["losses"]
    assert family(os.getpid()) == before


TWO_MACHINES = """
set -e
ip link set lo up
unshare -n sleep {patience} & other=$!
trap 'kill $other' EXIT
until [ "$(readlink /proc/$other/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.05; done
ip link add near type veth peer name far netns $other
ip addr add 10.0.0.1/24 dev near
ip link set near up
nsenter -t $other -n sh -ec 'ip link set lo up; ip addr add 10.0.0.2/24 dev far; ip link set far up'
GLOO_SOCKET_IFNAME=far nsenter -t $other -n {torchrun} --node-rank 1 {command} > far.json & far=$!
GLOO_SOCKET_IFNAME=near {torchrun} --node-rank 0 {command} > near.json
wait $far
"""


def test_torchrun_spreads_a_run_over_two_network_namespaces(tmp_path):
    private = ["unshare", "--map-root-user", "--net"]
    trial = [*private, "ip", "link", "add", "near", "type", "veth", "peer", "name", "far"]
    if (
        not all(map(shutil.which, ("unshare", "nsenter", "ip")))
        or subprocess.run(trial, capture_output=True).returncode
    ):
        pytest.skip("this machine allows no network namespaces with a veth pair")
    torchrun = ["timeout", str(PATIENCE_S), sys.executable, "-m", "torch.distributed.run", "--nnodes", "2"]
    torchrun += ["--nproc-per-node", "2", "--master-addr", "10.0.0.1"]
    command = [*COMMAND, "--steps", "10", "--save", "saved", "--format", "json", "--timeout", str(PATIENCE_S)]
    script = TWO_MACHINES.format(
        patience=2 * PATIENCE_S, torchrun=shlex.join(torchrun), command=shlex.join(command)
    )
    done = subprocess.run([*private, "sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    near, far = (json.loads((tmp_path / f"{name}.json").read_text())["smoke"] for name in ("near", "far"))
    assert near == far
    assert "failed" not in {check["status"] for check in near["checks"]}
    assert near["checks"][0]["detail"] == "2 server processes and 2 trainer processes"
    assert len(list((tmp_path / "saved/002").iterdir())) == 2
