"""The command behind `make gpu-check`. On the simulated GPU it is the test of whole runs there."""

import math
import os
import re
import subprocess
import sys
import time
from functools import partial
from importlib.metadata import requires
from types import SimpleNamespace

import pytest
import torch

from tests.support import ROOT
from tools import gpu_cases, gpu_check


def check(report, *options, through=(), env=None):
    command = [sys.executable, "-m", *through, "tools.gpu_check", "--report", report, *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600, env=env)


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_a_gpu_does_what_the_cpu_does(tmp_path):
    done = check(tmp_path / "report.md")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_the_simulated_gpu_does_what_the_cpu_does(tmp_path):
    done = check(tmp_path / "report.md", "--quick", through=["tests.simulated_gpu"])
    assert done.returncode == 0, done.stdout + done.stderr
    report = (tmp_path / "report.md").read_text()
    assert "on a simulated GPU" in report and "Passed in" in report and "psdesc on cuda_sim:0" in report
    assert report.count("| 1 of 1 |") == 7


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
def test_without_a_gpu_it_exits_2_and_reports_nothing(tmp_path, capsys):
    assert gpu_check.check("cuda", tmp_path / "report.md", quick=True, began=time.monotonic()) == 2
    assert "Nothing was checked" in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_missing_packages_are_named_with_the_way_to_get_them(tmp_path):
    (tmp_path / "torch.py").touch()  # to spare its import
    (tmp_path / "isal.py").write_text("raise ImportError('built for another Python')")
    (tmp_path / "deepdiff.py").write_text("import what_it_needs")
    done = check(tmp_path / "report.md", env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "cannot import isal: built for another Python" in done.stderr
    assert 'make gpu-wheels ALSO="what-it-needs isal"' in done.stderr


def test_it_looks_for_all_that_psdesc_needs():
    needed = {re.match(r"[\w-]+", x)[0] for x in requires("psdesc") if "extra" not in x or "smoke" in x}
    assert needed <= set(gpu_check.PACKAGES.values())


def test_a_failure_is_printed_at_once_and_the_other_cases_still_run(monkeypatch, capsys):
    monkeypatch.setattr(torch, "cat", lambda parts, axis=0: torch.concatenate(parts[::-1], axis))
    on_cpu = SimpleNamespace(device=torch.device("cpu"))
    cases = {
        "concat": partial(gpu_cases.operator, "concat", on_cpu),
        "next": lambda: capsys.readouterr().out[:19],
    }
    ((row, failures),) = gpu_check.run({"Operators": cases}, math.inf)
    assert "| 1 of 2 |" in row and row.endswith("| - Operators, concat |") and len(failures) == 1


def test_a_case_that_finds_the_time_up_is_a_failure():
    ((row, failures),) = gpu_check.run({"Modes": {"late": lambda: None}}, time.monotonic())
    assert "| 0 of 1 |" in row and "not run" in failures[0]
