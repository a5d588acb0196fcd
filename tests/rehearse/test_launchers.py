"""A whole launcher's line, and the environment that it gives the roles."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import psdesc
from psdesc._run.rehearsal.fleetrun import parse_launcher
from tests.rehearse.jobs import PRIVATE, assert_said, ending_with, lay_out

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Rehearsals need Linux")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("fleetrun --server_num 2 --trainer_num=3 t.py --trainer_num 9", (2, 3, False, "1")),
        ("bin/fleetrun --server_num=2 --worker_num=3 t.py", (2, 3, True, "0")),
        ("python3 -u -m paddle.distributed.launch --trainer_n 2 --with_gloo 0 t.py", (1, 2, False, "0")),
        (
            "python -m paddle.distributed.fleet.launch --servers a:1,b:1 --workers a,b,c t.py",
            (2, 3, True, "0"),
        ),
        ("fleetrun --servers a:1,b:1 --trainers a:2 t.py", (2, 1, False, "1")),
        ("fleetrun --master a:1 --nnodes 3 --server_num 1 --trainer_num 2 t.py", (3, 6, False, "1")),
    ],
)
def test_a_line_gives_the_shape_and_the_launcher(line, expected):
    parsed = parse_launcher(shlex.split(line), {})
    assert (parsed.script[0], parsed.servers, parsed.trainers, parsed.is_old, parsed.with_gloo) == (
        "t.py",
        *expected,
    )


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("train.py", "collective job"),
        ("--server_num 2", "required: script"),
        ("--worker_num 2 train.py", "needs `--server_num`"),
        ("--server_num two train.py", "not `two`"),
        ("--server_num 1 --worker_num 1 --heter_worker_num 1 train.py", "heter"),
        ("--server_num 40 --trainer_num 40 train.py", "up to 64"),
    ],
)
def test_a_line_that_cannot_be_rehearsed_says_why(line, says):
    with pytest.raises(psdesc.CannotRunError, match=says):
        psdesc.rehearse(["fleetrun", *line.split()])


SHOW = """import json, os, sys, time
print("shown:", json.dumps({**os.environ, "argv": sys.argv[1:]}), flush=True)
time.sleep(1)  # the old launcher kills the servers when the trainers end
"""


def environments(logs):
    """By role. Each port is replaced by its place among them."""
    lines = (line for log in Path(logs).iterdir() for line in log.read_text().splitlines())
    found = {}
    for shown in (json.loads(line[6:]) for line in lines if line.startswith("shown:")):
        lists = ("PADDLE_PSERVERS_IP_PORT_LIST", "PADDLE_TRAINER_ENDPOINTS", "PADDLE_GLOO_HTTP_ENDPOINT")
        ports = [address.split(":")[1] for name in lists for address in shown[name].split(",")]
        own = {k: v for k, v in shown.items() if k.startswith(("PADDLE_", "POD_", "TRAINING_", "argv"))}
        own.pop("PADDLE_BACKUP_ENV_PATH", None)  # a copy of the others, for clusters of thousands
        own |= {k: v for k, v in shown.items() if "_selected_" in k or k.endswith("VISIBLE_DEVICES")}
        text = json.dumps(
            {**own, **{name: "random" for name in ("PADDLE_GLOO_FS_PATH", "POD_NAME") if name in own}}
        )
        for place, port in enumerate(ports):
            text = text.replace(f'{port}"', f'#{place}"').replace(f"{port},", f"#{place},")
        found[ports.index(shown["PADDLE_PORT"])] = json.loads(text)
    return found


@pytest.mark.paddle
@pytest.mark.slow
@pytest.mark.parametrize("count", ["--trainer_num", "--worker_num"])
def test_the_roles_get_what_the_real_launcher_gives(python, count):
    if not shutil.which("ip") or subprocess.run([*PRIVATE, "true"]).returncode:
        pytest.skip("This system gives no private network")
    Path("show.py").write_text(SHOW)
    line = [
        python,
        "-m",
        "paddle.distributed.launch",
        "--server_num",
        "2",
        count,
        "2",
        "show.py",
        "--epochs",
        "b c",
    ]
    subprocess.run([*PRIVATE, *line], check=True, capture_output=True, timeout=120)
    real = environments("log")
    assert len(real) == 4
    Path("show.py").write_text(SHOW + "time.sleep(0.5)\n")
    psdesc.rehearse(line, logs="../pasted")
    assert environments("../pasted") == real
    if count == "--trainer_num":
        psdesc.rehearse([python, *line[-3:]], servers=2, trainers=2, logs="../bare")
        assert environments("../bare") == real


def test_a_wrapper_with_a_launcher_runs_once_and_passes_on_its_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job").mkdir()
    Path("job/fleetrun").write_text("raise SystemExit('The launcher itself is never run.')")
    Path("job/show.py").write_text(SHOW + "time.sleep(0.5)\n")
    launch = f"{sys.executable} fleetrun --server_num 1 --worker_num 2 show.py"
    Path("run.sh").write_text(f"set -e\nmkdir once\ncd job\nexport PADDLE_OWN=1\n{launch}\n")
    report = psdesc.rehearse(["sh", "run.sh"], logs="logs")
    assert [finding.rule for finding in report.findings] == ["no-job"]
    roles = environments("logs").values()
    assert [(each["PADDLE_OWN"], each["PADDLE_WITH_GLOO"]) for each in roles] == [("1", "0")] * 3


FIRST_SAVES = """
shuffled = made(["data/clicks.csv"])
shuffled.load_into_memory()
shuffled.global_shuffle(fleet, 1)
train(shuffled)
if fleet.is_first_worker():
    fleet.save_persistables(executor, "output")
fleet.stop_worker()
"""
OWN_BARRIER = """import socket, time
for host, port in (endpoint.split(":") for endpoint in fleet.server_endpoints()):
    while socket.socket().connect_ex((host, int(port))):
        time.sleep(0.5)
fleet.init_worker()"""


@pytest.mark.paddle
@pytest.mark.slow
def test_the_current_launcher_kills_a_trainer_that_saves_alone(python):
    lay_out(Path())
    ending_with(FIRST_SAVES)
    assert_said(
        psdesc.rehearse([python, "train.py"], trainers=2),
        r"error launch-collective <fleet.save_persistables.*trainer 1 does not.*`--worker_num`",
    )


@pytest.mark.paddle
@pytest.mark.slow
def test_the_old_launcher_lets_it_save_and_spoils_a_shuffle(python, monkeypatch):
    """The script also waits for its servers itself, which is no race."""
    lay_out(Path(), edit={"fleet.init_worker()": OWN_BARRIER})
    ending_with(FIRST_SAVES)
    monkeypatch.setenv("FLAGS_LAUNCH_BARRIER", "0")
    assert_said(
        psdesc.rehearse([Path(python).with_name("fleetrun"), "--server_num=1", "--worker_num=2", "train.py"]),
        r"error launch-collective <shuffled.global_shuffle.*loses the examples",
        r"note launch-launcher <fleet.save_persistables.*only with gloo off",
    )
