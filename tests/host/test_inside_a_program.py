"""psdesc as a guest: after Paddle, in threads, on a system without POSIX, and with dicts of any size."""

import subprocess
import sys

import pytest

import psdesc
from tests.support import CORPUS, ROOT, paddle_python


def python(code, *arguments, interpreter=sys.executable):
    command = [interpreter, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=120)


@pytest.mark.paddle
def test_a_packed_checkpoint_is_read_after_paddle_has_broken_zlib():
    saved = ROOT / "tests/first_release/checkpoints/main"
    code = "import paddle, psdesc, sys; print(psdesc.validate(sys.argv[1], checkpoint=sys.argv[2]).passed)"
    done = python(code, ROOT / "tests/first_release/baselines/main", saved, interpreter=paddle_python())
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr


THREADS = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import psdesc

sys.setswitchinterval(1e-6)
start = threading.Barrier(12)
calls = [
    lambda: psdesc.generate("examples/criteo_dnn", "examples/criteo_dnn/async.yaml").passed,
    lambda: psdesc.validate("baselines/downpour_opt").passed,
    lambda: not psdesc.diff("baselines/criteo_async", "baselines/criteo_geo").passed,
    lambda: bool(psdesc.explain("criteo_geo").details),
]
with ThreadPoolExecutor(12) as pool:
    assert all(pool.map(lambda call: (start.wait(), call())[1], calls * 3))
"""


@pytest.mark.parametrize("attempt", range(4))
def test_first_use_from_many_threads(attempt):
    done = python(THREADS)
    assert done.returncode == 0, done.stderr


WITHOUT_POSIX = """
import os, select, signal, sys
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
del os.fork, os.killpg, os.chown, select.poll, signal.pthread_sigmask
from psdesc.__main__ import main
main()
"""


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("--help", 0),
        ("generate --job criteo_async --out {}", 0),
        ("check criteo_geo --no-smoke --format sarif", 0),
        ("explain launch-hang", 0),
        ("init {}", 0),
        ("smoke baselines/criteo_async", 2),
        ("doctor", 2),
        ("rehearse -- python train.py", 2),
    ],
)
def test_without_posix_the_static_commands_work_and_the_others_say_so(arguments, code, tmp_path):
    done = python(WITHOUT_POSIX, *(word.format(tmp_path) for word in arguments.split()))
    assert (done.returncode, "Use Linux" in done.stdout) == (code, bool(code)), done.stdout + done.stderr


def doubled(kind, times):
    """Small in memory, and huge when it is walked."""
    value = 1
    for _ in range(times):
        value = [value, value] if kind is list else {"a": value, "b": value}
    return value


def endless():
    value = {}
    value["self"] = value
    return value


@pytest.mark.parametrize(
    "make",
    [lambda: doubled(list, 40), lambda: doubled(dict, 40), endless, lambda: [0] * 10**6, lambda: "x" * 10**8],
)
def test_a_dict_has_the_limits_of_a_file(make):
    strategy = {"runner": {"sync_mode": "async"}, "mine": make()}
    for call in (
        lambda: psdesc.generate(CORPUS / "one_ps/criteo_async/program", strategy),
        lambda: psdesc.export(ROOT / "tests/live/paddlerec_model", "unwritten", strategy=strategy),
        lambda: psdesc.create_trainer_desc({"dump_fields": strategy["mine"]}, program_id=0, thread_num=1),
    ):
        with pytest.raises(psdesc.InputError) as raised:
            call()
        assert raised.value.findings[0].rule == "over-limit"
