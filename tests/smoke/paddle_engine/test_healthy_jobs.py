"""Jobs that train on Paddle pass, whatever form their program has."""

import os
import shutil
from pathlib import Path

import pytest

import psdesc
from tests.smoke.engine.jobs import BASES, base
from tests.smoke.paddle_engine.runs import STEPS, detail, edited, on_paddle, passed_checks
from tests.support import CORPUS, paddle_python, read_case, run_process

pytestmark = [pytest.mark.paddle, pytest.mark.slow]

TRAINED = {"cluster", "finite", "loss-falls", "dense-moves", "sparse-moves", "copies-follow"}


def test_the_command_needs_no_torch_and_leaves_nothing_behind(tmp_path):
    for folder in ("blocked/torch", "work", "temporary"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "blocked/torch/__init__.py").write_text("raise ImportError('torch was imported')")
    job = BASES / "async_2x2"
    done = run_process(
        *("smoke", job, "--program", job / "program", "--engine", "paddle", "--format", "json"),
        cwd=tmp_path / "work",
        env={
            "PSDESC_PADDLE_PYTHON": str(paddle_python()),
            "PYTHONPATH": str(tmp_path / "blocked"),
            "TMPDIR": str(tmp_path / "temporary"),
            "PADDLE_TRAINERS_NUM": "7",
        },
    )
    verdict = done.json["smoke"]
    assert (done.code, verdict["engine"], verdict["device"], len(verdict["losses"])) == (
        0,
        "paddle",
        "cpu",
        20,
    )
    assert {check["name"] for check in verdict["checks"] if check["status"] == "passed"} == {
        *TRAINED,
        "save-load",
    }
    assert not [*(tmp_path / "work").iterdir(), *(tmp_path / "temporary").iterdir()]


def test_geo_trains_but_is_not_saved(tmp_path):
    report = edited("geo_2x2", tmp_path)
    assert passed_checks(report) == TRAINED
    assert "geo" in detail(report, "save-load")


def test_every_process_is_in_a_network_with_only_loopback(tmp_path):
    def descendants(pid):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield child
                yield from descendants(child)

    seen = {}

    def look(*_):
        for pid in descendants(os.getpid()) if not seen else ():
            if b"paddle_engine" in Path(f"/proc/{pid}/cmdline").read_bytes():
                seen[pid] = Path(f"/proc/{pid}/ns/net").readlink()

    assert edited("ctr", tmp_path, on_progress=look).passed
    assert len(seen) == 3
    assert Path("/proc/self/ns/net").readlink() not in seen.values()
    assert not [pid for pid in seen if Path(f"/proc/{pid}/ns/net").exists()]


def test_without_a_program_a_stand_in_trains(tmp_path):
    report = edited("ctr_2x2", tmp_path, program=None)
    assert passed_checks(report) >= TRAINED
    assert report.details["smoke"]["stand_in"]


def test_without_a_trainer_desc_or_a_startup_program(tmp_path):
    options = base("async", tmp_path / "job")
    (tmp_path / "job/trainer.prototxt").unlink()
    program = shutil.copy(options["program"] / "main.pb", tmp_path / "model.pdmodel")
    assert passed_checks(on_paddle(tmp_path / "job", program=program)) >= TRAINED


def test_a_forward_program_with_frozen_parameters_on_several_threads(tmp_path):
    case = CORPUS / "one_ps/frozen"
    (tmp_path / "strategy.yaml").write_text(
        "runner: {sync_mode: async, thread_num: 3}\n"
        "hyper_parameters: {optimizer: {class: SGD, learning_rate: 0.02}}\n"
        "table_parameters: {emb: {shard_num: 2}}\n"
    )
    job = psdesc.generate(case / "forward", tmp_path / "strategy.yaml", loss=read_case(case)["loss"])
    report = on_paddle(job, steps=50)
    assert passed_checks(report) >= {*TRAINED, "frozen-stays"}
    assert len(report.details["smoke"]["losses"]) == 20


def test_the_users_own_data_is_trained_on(tmp_path):
    data = tmp_path / "data.txt"
    data.write_text("".join(f"2 {2**64 - 1 - n % 5} 7 1 {1 + n % 3} 4 0 0 0 0 1 30\n" for n in range(64)))
    report = edited("async", tmp_path / "job", data=data, slots=["user", "item", "x", "y"])
    assert passed_checks(report) >= TRAINED
    losses = report.details["smoke"]["losses"]
    assert (losses[0], len(losses)) == (pytest.approx(30**2), STEPS)


def test_no_command_of_a_descriptor_is_run_and_no_path_is_written(tmp_path):
    command = f"touch {tmp_path}/ran; cat"
    dumps = f'dump_fields: "y" dump_fields_path: "{tmp_path}/dumps" dump_converter: "{command}"'
    report = edited(
        "ctr",
        tmp_path / "job",
        ("trainer", r"\Z", f'{dumps} data_desc {{ pipe_command: "{command}" }}'),
        (
            "server",
            r"accessor \{",
            f'accessor {{ table_accessor_save_param {{ param: 0 converter: "{command}" }}',
        ),
    )
    assert passed_checks(report) == TRAINED
    assert "converter" in detail(report, "save-load")
    assert [entry.name for entry in tmp_path.iterdir()] == ["job"]
