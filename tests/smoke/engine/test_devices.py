"""Devices. Without a GPU, `tests/simulated_gpu.py` stands in for one."""

import subprocess
import sys

import pytest
import torch

from psdesc._processes.reporter import LostContactError
from psdesc._run.torch_engine.devices import gpu_failure
from tests.smoke.engine.jobs import BASES
from tests.support import ROOT, run_json


@pytest.mark.slow
def test_the_engine_on_the_simulated_gpu():
    cases = ["pytest", "-q", "-p", "no:cacheprovider", "tests/smoke/engine/on_simulated_gpu.py"]
    command = [sys.executable, "-m", "tests.simulated_gpu", *cases]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


NCCL = """NCCL error in: /pytorch/torch/csrc/distributed/c10d/NCCLUtils.cpp:77, NCCL version 2.27.5
{}: A call failed.
Last error:
{}"""


@pytest.mark.parametrize(
    ("raised", "message", "fix"),
    [
        (
            NCCL.format("ncclSystemError", "No space in /dev/shm"),
            "NCCL failed: No space in /dev/shm.",
            "doctor",
        ),
        (
            "CUDA out of memory. Tried to allocate 2 GiB.",
            "The GPU failed: CUDA out of memory.",
            "--batch-size",
        ),
        ("CUDA error: device-side assert triggered\nMore.", "device-side assert triggered.", "--device cpu"),
        (NCCL.format("ncclRemoteError", "The peer has gone"), None, None),
        ("The size of tensor a must match", None, None),
    ],
)
def test_a_gpus_failure_is_no_verdict_on_the_job(raised, message, fix):
    error = LostContactError("it lost contact")
    error.__cause__ = RuntimeError(raised)
    failure = gpu_failure(error)
    if message is None:
        assert failure is None
    else:
        assert failure.exit_code == 2
        assert failure.findings[0].message.endswith(message) and fix in failure.findings[0].fix


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
@pytest.mark.usefixtures("launcher")
@pytest.mark.parametrize("command", [["smoke", BASES / "async"], ["doctor"]])
def test_cuda_without_a_gpu_is_not_run(command):
    done = run_json(*command, "--device", "cuda")
    assert done.code == 2
    assert "`cuda` was asked for" in done.errors[0]["message"]
