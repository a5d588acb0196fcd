"""Helpers that tests of every area share."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from psdesc._cli.commands import cli

ROOT = Path(__file__).resolve().parent.parent
CORPUS = ROOT / "tests/corpus"


class Run(NamedTuple):
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def findings(self):
        return self.json["findings"]

    @property
    def errors(self):
        return [finding for finding in self.findings if finding["severity"] == "error"]


def run(*args, env=None):
    """The command line, in this process. An exception that would be a traceback fails the test."""
    done = CliRunner().invoke(cli, list(map(str, args)), catch_exceptions=False, prog_name="psdesc", env=env)
    return Run(done.exit_code, done.stdout, done.stderr)


def run_json(*args, env=None):
    return run(*args, "--format", "json", env=env)


def run_process(*args, cwd=None, env=None, timeout=180):
    """The command line, in a process of its own."""
    command = [sys.executable, "-m", "psdesc", *map(str, args)]
    env = {**os.environ, **(env or {})}
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env, timeout=timeout)
    assert "Traceback" not in done.stderr, done.stderr
    return Run(done.returncode, done.stdout, done.stderr)


def cases(suite):
    """Every case folder of a corpus suite, for `parametrize`."""
    return [pytest.param(f.parent, id=f.parent.name) for f in sorted((CORPUS / suite).glob("*/case.json"))]


def read_case(folder):
    return json.loads((folder / "case.json").read_text())


def loss_flags(case):
    if isinstance(case["loss"], str):
        return ["--loss", case["loss"]]
    pairs = zip(case["loss_program"], case["loss"], strict=True)
    return [word for index, name in pairs for word in ("--loss", f"{index}:{name}")]


def cluster_flags(case):
    heter = ["--heter-trainers", case["heter_trainers"]] if "heter_trainers" in case else []
    return ["--servers", case["servers"], "--trainers", case["trainers"], *heter]


def paddle_python(version="2.6"):
    """The interpreter of the environment in which `make test` installs that Paddle; skips without one."""
    python = ROOT / f".venv-paddle-{version}/bin/python"
    if not python.exists():
        pytest.skip(f"Paddle {version} is not installed: `make paddle` does that where it has a wheel")
    return python
