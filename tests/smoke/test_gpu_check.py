"""The command behind `make gpu-check`."""

import subprocess
import sys

import pytest
import torch

from tests.support import ROOT
from tools import gpu_check

pytestmark = pytest.mark.slow


def check(report, *options):
    command = [sys.executable, "-m", "tools.gpu_check", "--report", report, *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_a_gpu_does_what_the_cpu_does(tmp_path):
    done = check(tmp_path / "report.md")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
def test_without_a_gpu_it_exits_2_and_reports_nothing(tmp_path):
    done = check(tmp_path / "report.md")
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "finds no GPU" in done.stderr


def test_every_step_runs_on_the_cpu(tmp_path):
    done = check(tmp_path / "report.md", "--device", "cpu", "--quick")
    assert done.returncode == 0, done.stdout + done.stderr
    report = (tmp_path / "report.md").read_text()
    assert "on the CPU alone" in report and "plain torch on cpu" in report
    assert report.count("| 1 of 1 |") == 6


def test_a_wrong_value_is_reported_and_the_other_cases_still_run(monkeypatch):
    monkeypatch.setattr(torch, "cat", lambda parts, axis=0: torch.concatenate(parts[::-1], axis))
    operators = gpu_check.steps_of(quick=False)["Operators"]
    rows, failures = gpu_check.run(
        {"Operators": {name: operators[name] for name in ("concat", "tile")}}, "cpu"
    )
    assert "| 1 of 2 |" in rows[0]
    assert [failure.partition(":")[0] for failure in failures] == ["- Operators, concat"]
