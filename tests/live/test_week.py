"""The manual's main guide, command by command, on real Paddle."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import psdesc
from tests.rehearse.jobs import PRIVATE
from tests.support import ROOT, paddle_python

GUIDE = (ROOT / "docs/guides/week.md").read_text().partition("## With PaddleRec")[0]
COMMANDS = "".join(re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)).replace("\\\n", "").splitlines()


@pytest.mark.paddle
@pytest.mark.slow
def test_a_changed_job_is_stopped_and_resumes_after_a_migration(tmp_path, monkeypatch):
    if not shutil.which("ip") or subprocess.run([*PRIVATE, "true"]).returncode:
        pytest.skip("This system gives no private network")
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/fleet_script", tmp_path / "job"))
    folders = (paddle_python().parent, Path(sys.executable).parent)
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    printed = {}
    for command in COMMANDS:
        # Paddle's servers listen without authentication.
        words = [*(PRIVATE if "fleetrun" in command else ()), "sh", "-c", command]
        done = subprocess.run(words, capture_output=True, text=True, timeout=180)
        assert done.returncode == int(command.endswith("# exits 1")), (command, done.stdout, done.stderr)
        printed.setdefault(command.split()[1], []).append(done.stdout + done.stderr)

    assert "error[breaks-checkpoint]" in printed["check"][0]
    (shown,) = re.findall(r"```text\n(.*?)```", GUIDE, re.DOTALL)
    stopped = re.sub(r"job-\w{8}", "job-3fa9c2d1", printed["attach"][1].replace(str(Path.cwd()), "/jobs/ctr"))
    assert shown in stopped and not Path("thursday").exists(), stopped
    assert "warning[" not in printed["attach"][0] + printed["attach"][2]
    before, after = (float(re.search(r"AUC\D+(\d\.\d+)", text)[1]) for text in printed["evaluate"])
    assert after > before - 0.01 > 0.9
    assert psdesc.diff("friday/0", "baselines/main").findings == ()
