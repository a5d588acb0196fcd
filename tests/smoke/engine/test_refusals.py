"""What cannot be run exits 2, with the reason."""

import sys

import pytest

import psdesc
from tests.smoke.engine.jobs import BASES, base
from tests.support import run, run_json

JOB = BASES / "async"


@pytest.mark.parametrize("command", [["smoke", JOB], ["doctor"]])
def test_without_torch_it_says_what_to_install(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    done = run_json(*command)
    assert (done.code, done.errors[0]["fix"]) == (2, "Run `pip install '.[smoke]'` in a clone of psdesc.")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"engine": "padle"}, "Did you mean `paddle`"),
        ({"device": "gpu"}, "`device` cannot be"),
        ({"steps": 0}, "`steps` must be"),
        ({"batch_size": 10**9}, "`batch_size` must be"),
        ({"seed": -1}, "`seed` must be"),
        ({"seed": "1"}, "`seed` must be"),
        ({"timeout": float("nan")}, "`timeout` must be"),
        ({"data": "part-0"}, "there is none"),
        ({"load": JOB / "absent"}, "Cannot read this folder"),
        ({"allow_open_ports": True}, "is for `--engine paddle`"),
    ],
)
def test_wrong_arguments(options, words):
    with pytest.raises(psdesc.CannotRunError, match=words):
        psdesc.smoke(JOB, **options)


def test_one_file_of_two_is_not_enough():
    with pytest.raises(psdesc.CannotRunError, match="needs the worker descriptor too"):
        psdesc.smoke(JOB / "server.prototxt")


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        ("dims: 153", "dims: 2000000000"),
        ("embedx_dim: 4", "embedx_dim: 4000000"),
        ("shard_num: 10", "shard_num: 9000000000"),
    ],
)
def test_a_size_past_the_limits_is_refused_at_its_line(pattern, replacement, tmp_path):
    base("async", tmp_path, ("server", pattern, replacement))
    done = run_json("smoke", tmp_path, "--no-validate")
    assert done.code == 2
    assert "a smoke run's limit" in done.errors[0]["message"]
    assert replacement in (tmp_path / "server.prototxt").read_text().splitlines()[done.errors[0]["line"] - 1]


def test_options_of_one_job_need_a_folder():
    done = run("smoke", "--save", "somewhere")
    assert (done.code, "--save has no effect" in done.stderr) == (2, True)


def test_torchrun_must_start_no_more_processes_than_the_job_has():
    env = {"TORCHELASTIC_RUN_ID": "none", "RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "3"}
    done = run_json("smoke", JOB, env=env)
    assert (done.code, "takes from 2 to 2" in done.errors[0]["message"]) == (2, True)
