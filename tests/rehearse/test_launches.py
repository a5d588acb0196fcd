"""Launches that work: what is captured, what is cut, and what stays untouched."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import psdesc
from tests.rehearse.jobs import PRIVATE, lay_out, rehearse
from tests.support import ROOT, paddle_python

pytestmark = [pytest.mark.paddle, pytest.mark.slow]
NO_SAVES = {"fleet.save_persistables(": "print("}
"""Loading a save back takes a second cluster."""


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def of_rule(report, rule):
    return [finding for finding in report.findings if finding.rule == rule]


def test_the_example_is_captured_as_an_ordinary_folder(python):
    lay_out(Path())
    before = contents()
    flags = [
        "--servers",
        2,
        "--trainers",
        2,
        "--strategy",
        "config.yaml",
        "--out",
        "../out",
        "--logs",
        "../logs",
    ]
    done = rehearse(*flags, "--", python, "train.py", "--epochs", 10**6)
    assert (done.code, contents()) == (0, before), done.stdout
    assert "trainer 1: train_from_dataset" in done.stderr
    assert [f["message"] for f in done.findings if f["rule"] == "launch-cut"] == [
        "This loop ran for 2 of its 1,000,000 rounds."
    ]
    assert not [f for f in done.findings if f["severity"] == "warning" or f["rule"] == "launch-little-data"]
    assert done.json["summary"].count("Read 1 of 1 file and 512 of 512 lines.") == 1
    assert done.json["launch"]["loaded_back"] == ["output/999999"]
    assert done.json["launch"]["saves"] == ["output/0", "output/999999"]
    assert done.json["launch"]["calls"]["server 1"][-2:] == ["init_server", "run_server"]
    assert sorted(log.name for log in Path("../logs").iterdir())[1:3] == ["server-1.log", "trainer-0.log"]

    manifest = json.loads(Path("../out/manifest.json").read_text())
    assert (manifest["slots"], manifest["batch_size"]) == (["click", "shopper", "product"], 16)
    generated = psdesc.generate("../out", "config.yaml", servers=2, trainers=2)
    assert psdesc.diff(generated, "../out", fail_on="behaviour").passed
    assert "against the program" in psdesc.validate("../out").details["summary"]
    assert psdesc.explain("../out").details["tables"][0]["parameters"][0]["name"] == "embedding"
    assert psdesc.smoke("../out").passed


def test_a_project_holds_the_launch_against_its_baseline_and_its_strategy(python):
    lay_out(Path(), edit=NO_SAVES)
    psdesc.init(command=[python, "train.py"], strategy="config.yaml", servers=1, trainers=1)
    assert psdesc.accept().passed
    assert "shard_num: 4\n" in Path("baselines/main/server.prototxt").read_text()
    overriding = "config['table_parameters']['embedding']['shard_num'] = 6\nfleet.init()"
    lay_out(Path(), edit={**NO_SAVES, "fleet.init()": overriding})
    report = psdesc.check()
    [dropped] = of_rule(report, "setting-not-passed")
    assert "shard_num: 4" in Path(dropped.file).read_text().splitlines()[dropped.line - 1]
    assert "`6`" in dropped.message and of_rule(report, "breaks-checkpoint")


ONLINE = """
import os, shutil, time
day = 0
while True:
    while os.system(f"hadoop fs -test -e hdfs:/clicks/{day}/part"):
        time.sleep(600)
    dataset.set_filelist([f"hdfs:/clicks/{day}/part"])
    executor.train_from_dataset(paddle.static.default_main_program(), dataset)
    fleet.save_persistables(executor, f"afs://me:made0up0secret@models/{day}")
    day += 1
os.system("rm -r data; echo gone > ../outside")
for epoch in ():"""


def test_a_wrapper_with_an_endless_loop_on_remote_data(python):
    lay_out(Path(), edit={"for epoch in range(args.epochs):": ONLINE})
    Path("run.sh").write_text(f"export PYTHONPATH=.\n{python} train.py > train.log 2>&1\n")
    for day in "01":
        Path("sample", day).mkdir(parents=True)
        Path("sample", day, "part").write_text("1,1,1\n0,2,2\n")
    before = contents()
    report = psdesc.rehearse(["sh", "run.sh"], paths={"hdfs:/clicks": "sample"})
    assert report.passed and contents() == before and not Path("../outside").exists(), report.findings
    assert report.details["launch"]["calls"]["trainer 0"][-1] == "stop_worker"
    assert "afs://me:" in of_rule(report, "launch-remote")[0].message and of_rule(
        report, "launch-little-data"
    )
    assert "made0up0secret" not in repr(report)


def test_remote_data_without_a_sample_cannot_be_judged(python):
    lay_out(Path(), edit={"[str(file) for file in": '["hdfs:/clicks/part" for file in'})
    done = rehearse("--", python, "train.py")
    assert (
        done.code == 2
        and "hdfs:/clicks/part" in done.errors[0]["message"]
        and "--map" in done.errors[0]["fix"]
    )


LATE_SERVER = {"    fleet.init_server(": "    import time; time.sleep(2)\n    fleet.init_server("}


def test_paddle_3_0_trains_and_does_not_wait_for_its_servers(python, monkeypatch):
    lay_out(Path(), edit=LATE_SERVER)
    monkeypatch.setenv("FLAGS_enable_pir_api", "0")
    report = psdesc.rehearse([paddle_python("3.0"), "train.py"])
    assert report.passed and report.details["launch"]["paddle"] == "3.0.0", report.findings
    assert len(report.details["launch"]["losses"]) == 64
    [race] = of_rule(report, "launch-no-barrier")
    assert Path(race.file).read_text().splitlines()[race.line - 1] == "fleet.init_worker()"


TWO_GEO_PROGRAMS = """
import numpy, paddle
from paddle.distributed import fleet

paddle.enable_static()
fleet.init()
losses, startups = [], []
for name in "ab":
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup):
        ids = paddle.static.data("ids", [-1, 1], "int64")
        rows = paddle.nn.Embedding(10, 4, sparse=True, weight_attr=f"rows_{name}")(ids)
        losses.append(paddle.mean(paddle.square(paddle.static.nn.fc(rows, 1) - 1)))
    startups.append(startup)
strategy = fleet.DistributedStrategy()
strategy.a_sync = True
strategy.a_sync_configs = {"k_steps": 4}
fleet.distributed_optimizer(paddle.optimizer.SGD(0.05), strategy).minimize(losses, startups)
if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
else:
    executor, scopes = paddle.static.Executor(), [paddle.static.global_scope(), SECOND_SCOPE]
    for startup, scope in zip(startups, scopes):
        executor.run(startup, scope=scope)
    fleet.init_worker(scopes)
    for loss, scope in zip(losses, scopes):
        for step in range(10):
            executor.run(loss.block.program, {"ids": numpy.array([[step], [1]])}, scope=scope)
    fleet.stop_worker()
"""


@pytest.mark.parametrize(("scope", "passes"), [("global_scope", True), ("Scope", False)])
def test_the_captured_folder_knows_the_scopes_of_a_geo_job(python, scope, passes):
    Path("train.py").write_text(TWO_GEO_PROGRAMS.replace("SECOND_SCOPE", f"paddle.static.{scope}()"))
    for report in (psdesc.rehearse([python, "train.py"], out="out"), psdesc.validate("out")):
        assert (report.passed, not of_rule(report, "geo-scopes")) == (passes, passes), report.findings


def test_a_later_cpu_wheel_cannot_run(python):
    lay_out(Path())
    with pytest.raises(psdesc.CannotRunError, match="has no parameter server"):
        psdesc.rehearse([paddle_python("3.3"), "train.py"])


def test_the_prefix_stops_a_role_whose_job_has_changed(python):
    if not shutil.which("ip") or subprocess.run([*PRIVATE, "true"]).returncode:
        pytest.skip("This system gives no private network")
    lay_out(Path(), edit={"    fleet.run_server()\n": "    print('started')\n"})
    role = ["env", "TRAINING_ROLE=PSERVER", "POD_IP=127.0.0.1", "PADDLE_PORT=7000", "PADDLE_TRAINERS_NUM=1"]
    role += ["PADDLE_PSERVERS_IP_PORT_LIST=127.0.0.1:7000", sys.executable, "-m", "psdesc", "attach"]

    def launch(*flags):
        command = [*PRIVATE, *role, *map(str, flags), "--", python, "train.py"]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    done = launch()
    assert "started" in done.stdout and "psdesc attach passed" in done.stderr, done.stderr
    done = launch("--baseline", ROOT / "baselines/criteo_async")
    assert (done.returncode, "started" in done.stdout) == (1, False) and "breaks-checkpoint" in done.stderr
