"""The CI files that `init` writes, and their own steps in a fresh clone."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.container import container, needs_landlock
from tests.project import ci_steps
from tests.project.helpers import edit, snapshot
from tests.support import ROOT, paddle_python, run, run_json

ALL = ("--github-workflow", "--gitlab-ci", "--dockerfile")
FOLDER = "jobs/it's #1: $HOME"


def git(*words):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    git("init", tmp_path / "origin")
    monkeypatch.chdir(tmp_path / "origin")


def commit():
    git("add", ".")
    git("commit", "-m", "Change")
    return git("rev-parse", "HEAD")


def shell(script, *, place=(), cwd=".", path=(), **environment):
    environment["PATH"] = os.pathsep.join([*map(str, path), os.environ["PATH"]])
    command = [*place, "sh", "-ec", script]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )


def test_they_go_to_the_repositorys_root_or_nothing_is_written():
    Path("Dockerfile.psdesc").write_text("mine")
    before = snapshot(".")
    assert (run("init", FOLDER, *ALL).code, snapshot(".")) == (2, before)
    Path("Dockerfile.psdesc").unlink()
    written = run_json("init", FOLDER, *ALL).json["written"]
    assert written[-3:] == [
        "../../.github/workflows/psdesc.yml",
        "../../.gitlab-ci.yml",
        "../../Dockerfile.psdesc",
    ]
    assert all(Path(FOLDER, name).is_file() for name in written)
    assert run("init", FOLDER, "--gitlab-ci").code == run("init", "a\nb", "--dockerfile").code == 2


def test_a_pipeline_that_exists_gets_a_file_to_include():
    Path(".gitlab-ci.yml").write_text("mine")
    assert "`.gitlab/psdesc.yml` to `include`" in run("init", "--gitlab-ci").stdout
    assert Path(".gitlab-ci.yml").read_text() == "mine" and Path(".gitlab/psdesc.yml").is_file()


PYTHON = """#!/bin/sh
if [ "$2" = venv ]; then mkdir "$3/bin"; touch "$3/bin/activate"; else shift 3; printf '%s\\n' "$@"; fi
"""
"""Prints what pip is asked to install."""


@pytest.mark.parametrize("read", [ci_steps.github, ci_steps.gitlab, ci_steps.docker])
def test_each_installs_paddle_and_never_psdesc_by_name(read, tmp_path):
    run("init", FOLDER, "--command", "python train.py", *ALL)
    Path(FOLDER, "requirements.txt").touch()
    (tmp_path / "python").write_text(PYTHON)
    (tmp_path / "python").chmod(0o755)

    def install(source):
        return shell(read(Path()).install, path=[tmp_path], PSDESC_REQUIREMENT=source, TMPDIR=str(tmp_path))

    source, *paddle, flag, own = install("psdesc @ file:///copy").stdout.splitlines()
    assert (source, flag, own) == ("psdesc @ file:///copy", "-r", f"./{FOLDER}/requirements.txt")
    extra = [re.sub(" *;.*", "", each) for each in requires("psdesc") if re.search("== .paddle", each)]
    assert set(map(Requirement, paddle)) == set(map(Requirement, extra))
    for refused in map(install, ("", "psdesc", "psdesc[smoke]>=0.1")):
        assert (refused.returncode, refused.stdout, "PSDESC_REQUIREMENT" in refused.stderr) == (1, "", True)
    assert read(Path()).environment["PSDESC_ALLOW_OPEN_PORTS"] == "1"


def test_a_break_is_shown_even_where_the_same_request_accepted_it(tmp_path):
    shutil.copytree(ROOT / "examples/criteo_dnn", FOLDER)
    run("init", FOLDER, "--program", FOLDER, "--strategy", f"{FOLDER}/async.yaml", *ALL)
    edit(f"{FOLDER}/psdesc.yaml", "    servers: 2", "    smoke: false\n    servers: 2")
    run("accept", "--project", FOLDER)
    base, summary = commit(), tmp_path / "summary"
    edit(f"{FOLDER}/async.yaml", "runner:", "table_parameters: {SparseFeatFactors: {shard_num: 10}}\nrunner:")
    given = {"BASE": base, "CI_MERGE_REQUEST_DIFF_BASE_SHA": base, "GITHUB_STEP_SUMMARY": str(summary)}
    path = [Path(sys.executable).parent]

    done = shell(ci_steps.gitlab(Path()).check, path=path, **given)
    worst = json.loads(Path("gl-code-quality-report.json").read_text())[0]
    assert (done.returncode, worst["check_name"]) == (1, "breaks-checkpoint"), done.stderr
    assert Path(worst["location"]["path"]).parent == Path(FOLDER)
    assert "[breaks-checkpoint]" in done.stdout and "[breaks-checkpoint]" in done.stderr

    run("accept", "--project", FOLDER, "--break-checkpoints")
    done = shell(ci_steps.github(Path()).check, path=path, **given)
    assert (done.returncode, "**breaks-checkpoint**" in summary.read_text()) == (0, True), done.stdout


@pytest.mark.paddle
@pytest.mark.slow
def test_a_job_with_a_command_passes_in_a_fresh_clone_in_a_default_container(tmp_path, monkeypatch):
    """Its baseline is from a rehearsal with namespaces. The install step is left out, as it downloads."""
    needs_landlock()
    place = container(refusing=["unshare"])
    (tmp_path / "psdesc").symlink_to(Path(sys.executable).with_name("psdesc"))
    monkeypatch.setenv("PATH", f"{paddle_python().parent}{os.pathsep}{os.environ['PATH']}")
    shutil.copytree(ROOT / "examples/fleet_script", "ctr")
    run("init", "ctr", "--command", "python train.py --epochs 1", "--servers", 1, "--trainers", 1, *ALL)
    assert run("accept", "--project", "ctr").code == 0
    commit()
    git("clone", ".", clone := tmp_path / "clone")
    steps = ci_steps.gitlab(clone)
    done = shell(steps.check, place=place, cwd=clone, path=[tmp_path], **steps.environment)
    assert (done.returncode, "the loss went from" in done.stderr) == (0, True), done.stdout + done.stderr
    assert git("-C", clone, "status", "--short", "--ignored") == "?? gl-code-quality-report.json"
    assert ".psdesc-run" not in (clone / "gl-code-quality-report.json").read_text()
