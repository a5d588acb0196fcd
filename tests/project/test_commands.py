"""Jobs with a `command`: their baselines are those of the production cluster, and hold still."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import psdesc
from tests.support import ROOT, paddle_python, run_json

SERVERS, TRAINERS = 40, 100


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def line_of(finding):
    return Path(finding["file"]).read_text().splitlines()[finding["line"] - 1].strip()


@pytest.fixture
def project(tmp_path, monkeypatch):
    """With the baseline that the second release wrote for one server and one trainer."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/second_release/command", tmp_path / "job"))
    monkeypatch.setenv("PATH", f"{Path(paddle_python()).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)


@pytest.mark.paddle
@pytest.mark.usefixtures("project")
def test_the_second_releases_baseline_differs_only_at_the_strategys_changed_lines():
    edit("config.yaml", "embedx_threshold: 0", "embedx_threshold: 1")
    edit("config.yaml", "learning_rate: 0.01", "learning_rate: 0.02")
    edit("train.py", "import os\n", "# Every line moves.\nimport os\n")
    done = run_json("check")
    assert {line_of(each) for each in done.errors} == {"embedx_threshold: 1", "learning_rate: 0.02"}
    assert "breaks-checkpoint" not in {each["rule"] for each in done.errors}


@pytest.mark.paddle
@pytest.mark.usefixtures("project")
def test_a_sample_that_ends_before_any_row_leaves_zero_does_not_show_a_frozen_table():
    """Half of each batch are clicks, so on rows of zeros even the last bias has no gradient."""
    edit("config.yaml", "embedx_threshold: 0", "embedx_threshold: 10")
    report = psdesc.rehearse(["python", "train.py"], servers=1, trainers=1)
    assert (report.passed, [each.rule for each in report.findings]) == (True, ["launch-little-data"])


@pytest.mark.paddle
@pytest.mark.slow
@pytest.mark.usefixtures("project")
def test_the_baseline_is_what_paddle_builds_on_the_production_cluster(tmp_path):
    shutil.rmtree("baselines")
    edit("psdesc.yaml", "    strategy", f"    servers: {SERVERS}\n    trainers: {TRAINERS}\n    strategy")
    done = run_json("accept")
    assert done.code == 0, done.findings

    endpoints = [f"127.0.0.1:{20000 + index}" for index in range(SERVERS + TRAINERS)]
    cluster = {
        "PADDLE_PSERVERS_IP_PORT_LIST": ",".join(endpoints[:SERVERS]),
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints[SERVERS:]),
        "PADDLE_TRAINERS_NUM": str(TRAINERS),
        "TRAINING_ROLE": "PSERVER",
        "POD_IP": "127.0.0.1",
        "PADDLE_PORT": "20000",
        "SHOW_DESCRIPTOR_IN": str(tmp_path),
    }
    subprocess.run(
        ["python", "train.py"], env=os.environ | cluster, check=True, capture_output=True, timeout=120
    )
    assert "shard_num: 80" in (tmp_path / "server.prototxt").read_text()
    assert psdesc.diff("baselines/main", tmp_path / "server.prototxt").findings == ()
    assert f"mpi_size: {TRAINERS}" in Path("baselines/main/trainer.prototxt").read_text()


@pytest.mark.paddle
@pytest.mark.slow
@pytest.mark.usefixtures("project")
def test_a_script_that_fails_only_on_the_launchers_cluster_is_an_error():
    edit("psdesc.yaml", "python train.py", "fleetrun --server_num 1 --worker_num 30 train.py")
    edit("train.py", "ids = ", "assert fleet.worker_num() < 30\nids = ")
    (error,) = run_json("validate").errors
    assert (error["rule"], line_of(error)) == ("fails-in-production", "assert fleet.worker_num() < 30")
    assert "1 server and 30 trainers" in error["message"]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("jobs:\n  a:\n    command: x\n    servers:\n", 4),
        ("defaults:\n  trainers: ~\njobs:\n  a: {command: x}\n", 2),
        ("defaults:\n  servers: 8\njobs:\n  a: {program: x, strategy: y, servers: null}\n", 4),
    ],
)
def test_a_count_that_is_left_empty_is_an_error(text, line, tmp_path):
    (tmp_path / "psdesc.yaml").write_text(text)
    (error,) = run_json("check", "--project", tmp_path).errors
    assert (error["line"], "is left empty" in error["message"]) == (line, True)
