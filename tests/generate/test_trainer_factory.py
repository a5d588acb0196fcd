"""The example's factory hands psdesc's TrainerDesc to real Paddle, which trains with it."""

import os
import re
import subprocess

import pytest

from tests.support import ROOT, paddle_python


@pytest.mark.paddle
def test_the_example_trains_with_an_option_that_paddles_factory_drops(tmp_path):
    done = subprocess.run(
        [paddle_python(), ROOT / "examples/trainer_factory.py"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    losses = [float(loss) for loss in re.findall(r"loss\[1\]:\[(.*?)\]", done.stdout)]
    assert (done.returncode, len(losses), "skipped" in done.stdout) == (0, 5, False), done.stderr
    assert losses[-1] < losses[0] < 0.1
