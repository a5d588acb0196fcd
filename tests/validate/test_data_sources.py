"""Where `--data` comes from: a folder, standard input or a reader; with or without instance ids."""

import json
import subprocess
import sys

import psdesc
from psdesc._run.smoke import prepare_job
from tests.support import run_json
from tests.validate.helpers import BASES

GOOD = "1 3 1 7 4 0.1 -2 3e-1 .5 1 0.25\n"
PROGRAM, SLOTS = BASES / "async/program", ["user", "item", "x", "y"]
JOB = ["validate", BASES / "async", "--program", PROGRAM, "--slots", ",".join(SLOTS)]
READER = """import sys
for line in sys.stdin:
    user, item = line.split(",")
    print(1, user, 1, int(item), "4 1 2 3 4 1 0.5")
"""


def strategy(**runner):
    optimizer = {"class": "Adam", "learning_rate": 0.01}
    return {"runner": {"sync_mode": "async", **runner}, "hyper_parameters": {"optimizer": optimizer}}


def test_a_folder_is_sampled_file_by_file(tmp_path):
    (tmp_path / "_SUCCESS").touch()
    assert "no file with a line" in run_json(*JOB, "--data", tmp_path).errors[0]["message"]
    (tmp_path / "part-0").write_text(GOOD * 2000)
    assert run_json(*JOB, "--data", tmp_path).findings == []
    (tmp_path / "part-1").write_text(GOOD + "1 3\n")
    [error] = run_json(*JOB, "--data", tmp_path).errors
    assert (error["file"], error["line"], error["field"]) == (str(tmp_path / "part-1"), 2, "item")


def test_standard_input():
    command = [sys.executable, "-m", "psdesc", *map(str, JOB), "--data", "-", "--format", "json"]
    done = subprocess.run(command, input=GOOD + "1 3\n", capture_output=True, text=True)
    assert [(f["file"], f["line"]) for f in json.loads(done.stdout)["findings"]] == [("<stdin>", 2)]


def test_instance_ids_come_from_the_flags_or_from_the_job(tmp_path):
    data = tmp_path / "data"
    data.write_text(f"1 a9 1 text {GOOD}")
    assert run_json(*JOB, "--data", data).code == 1
    assert run_json(*JOB, "--data", data, "--parse-ins-id", "--parse-content").findings == []
    psdesc.generate(
        PROGRAM, strategy(parse_ins_id=True, parse_content=True), slots=SLOTS, out=tmp_path / "out"
    )
    assert psdesc.validate(tmp_path / "out", program=PROGRAM, data=data).passed
    data.write_text("2 3 4 " + GOOD[4:])
    assert "`parse_ins_id`" in run_json(*JOB, "--data", data, "--parse-ins-id").errors[0]["message"]


def test_a_reader_runs_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reader.py").write_text(READER)
    (tmp_path / "raw").write_text("3,7\n")
    command = f"touch ran; {sys.executable} reader.py"
    job = psdesc.generate(PROGRAM, strategy(pipe_command=command), slots=SLOTS)
    assert not psdesc.validate(job, data="raw").passed and not (tmp_path / "ran").exists()
    assert psdesc.validate(job, data="raw", run_reader=True).passed
    (tmp_path / "raw").write_text("3,7\n3;7\n")
    [error] = run_json(*JOB, "--data", "raw", "--reader", command).errors
    assert (error["rule"], error["file"], error["line"]) == ("reader-fails", "reader.py", 3)
    assert "ValueError" in error["message"]
    assert run_json(*JOB, "--data", "raw", "--run-reader").code == 2
    assert run_json(*JOB, "--reader", command).code == 2


def test_a_smoke_run_takes_the_batch_size_of_the_job(tmp_path):
    psdesc.generate(PROGRAM, strategy(train_batch_size=24), out=tmp_path)
    assert prepare_job(tmp_path, program=PROGRAM).batch_size == 24
    assert prepare_job(tmp_path, program=PROGRAM, batch_size=5).batch_size == 5
