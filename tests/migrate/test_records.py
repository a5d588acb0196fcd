"""A checkpoint's record: how it gets there, what it spares the user, and when it is not believed."""

import gzip
import json
import os
import shutil
from types import SimpleNamespace

import pytest

import psdesc
from psdesc._checkpoint.record import record_save
from psdesc._checkpoint.saved import SavedCheckpoint
from psdesc._checkpoint.storage import StoredPath
from tests.migrate.jobs import lines_in, write_checkpoint, write_part
from tests.migrate.test_rows import KEYS, PROGRAM, contents, job
from tests.support import ROOT, run_json

RECORD = "psdesc-record.json"
MIGRATE = ("migrate", "saved", "--to", "new", "--out", "out")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """`saved` is a checkpoint of the job `old`, with its record."""
    monkeypatch.chdir(tmp_path)
    write_checkpoint(job("old", keep_model=True), tmp_path / "saved", KEYS)
    job("new", shards=7, servers=3, keep_model=True)
    assert psdesc.record("saved", "old").passed
    return tmp_path


def rules(findings):
    return [(each["rule"], each["severity"]) for each in findings]


def unpack(table):
    for part in table.glob("*.gz"):
        part.with_suffix("").write_bytes(gzip.decompress(part.read_bytes()))
        part.unlink()


def test_a_recorded_checkpoint_needs_nothing_else(folder):
    expected = psdesc.inspect("saved", "old").details["tables"]
    shutil.rmtree("old")
    done = run_json("inspect", "saved")
    assert (done.findings, done.json["tables"]) == ([], expected)
    assert psdesc.inspect("saved", table="emb", export="v.txt").details["export"]["rows"] == len(KEYS)
    assert run_json(*MIGRATE).json["verification"]["verified"]
    # The output carries the new job, and a checkpoint can stand for its job.
    assert psdesc.inspect("out").details["record"] == {"written_by": "migrate", "save_mode": 0}
    assert psdesc.migrate("out", new="saved", out="back").passed
    for table in ("000", "001"):
        assert sorted(lines_in(folder / "back" / table)) == sorted(lines_in(folder / "saved" / table))


def test_without_a_record_the_error_names_both_ways_out(folder):
    (folder / "saved" / RECORD).unlink()
    done = run_json(*MIGRATE)
    assert (done.code, done.errors[0]["fix"]) == (2, "Give `--from`, or add one with `psdesc record`.")


def save_again(saved, keys=KEYS, **options):
    """As plain Paddle does, it leaves the record."""
    shutil.rmtree(saved / "000")
    write_checkpoint(job(**options), saved, keys)


def save_other_values_of_the_same_size(saved):
    for part in (saved / "001").iterdir():
        data = part.read_bytes()
        part.write_bytes(data[:-8] + bytes(8))


def shrink_and_save(saved):
    save_again(saved, KEYS[:20])
    for part in (saved / "001").iterdir():
        write_part(part, ["0 0 0"] * len(gzip.decompress(part.read_bytes()).splitlines()))


@pytest.mark.parametrize(
    "change",
    [
        lambda saved: save_again(saved, range(90)),
        lambda saved: save_again(saved, shards=2),
        lambda saved: write_part(saved / "000/part-001-00004.gz", []),
        lambda saved: shutil.copytree(saved / "000", saved / "002"),
        save_other_values_of_the_same_size,
        shrink_and_save,
    ],
)
def test_the_record_of_another_save_is_not_used(change, folder):
    change(folder / "saved")
    done = run_json(*MIGRATE)
    assert (done.code, rules(done.findings)) == (1, [("checkpoint-record", "error")])
    assert "of another save" in done.errors[0]["message"] and not (folder / "out").exists()


def test_a_stale_record_is_a_warning_beside_descriptors_and_can_be_replaced(folder):
    save_again(folder / "saved", shards=2)
    done = run_json("inspect", "saved")
    assert (rules(done.findings), done.json["record"]) == ([("checkpoint-record", "warning")], None)
    assert done.json["tables"][0]["layout_guessed"]
    assert psdesc.record("saved", job(shards=2)).passed
    assert run_json("inspect", "saved").findings == []


@pytest.mark.parametrize(
    "command", [MIGRATE, ("inspect", "saved"), ("validate", "old", "--checkpoint", "saved")]
)
def test_only_the_record_shows_a_plain_part_that_lost_whole_lines(command, folder):
    unpack(folder / "saved/000")
    assert psdesc.record("saved", "old", save_mode=4).passed
    part = folder / "saved/000/part-000-00001"
    part.write_text("".join(part.read_text().splitlines(keepends=True)[:-1]))
    (error,) = run_json(*command).errors
    assert (error["rule"], error["file"]) == ("checkpoint-damaged", "saved/000/part-000-00001")


@pytest.mark.parametrize(
    ("edit", "fix"),
    [
        (lambda text: text[:-40], "psdesc record"),
        (lambda text: "[]", "psdesc record"),
        (lambda text: text.replace('"parts": {', '"parts": {"x": "y",'), "psdesc record"),
        (lambda text: text.replace('"manifest.json": "', '"manifest.json": "AAAA'), "psdesc record"),
        (lambda text: '{"format_version": 2}', "Upgrade psdesc"),
    ],
)
def test_a_record_that_cannot_be_read(edit, fix, folder):
    file = folder / "saved" / RECORD
    file.write_text(edit(file.read_text()))
    done = run_json(*MIGRATE)
    assert (done.code, fix in done.errors[0]["fix"], done.errors[0]["file"]) == (1, True, f"saved/{RECORD}")
    assert rules(run_json("inspect", "saved", "--descriptors", "old").findings) == [
        ("checkpoint-record", "warning")
    ]
    assert run_json("record", "saved", "--descriptors", "old").code == (2 if "Upgrade" in fix else 0)


@pytest.mark.parametrize(("mode", "kind"), [(0, "checkpoint"), (1, "delta"), (2, "base"), (4, "checkpoint")])
def test_the_save_mode_settles_the_kind(mode, kind, folder):
    unpack(folder / "saved/000")
    saved = StoredPath.of("saved", "saved")
    record_save(
        saved,
        {name: data.decode() for name, data in job().files.items()},
        save_mode=mode,
        written_by="attach",
    )
    assert psdesc.inspect("saved").details["kind"] == kind
    assert psdesc.migrate("saved", new="new", out="out").passed
    details = psdesc.inspect("out").details
    assert (details["kind"], details["record"]["save_mode"]) == (kind, mode)


def test_a_record_is_added_only_where_the_files_fit(folder):
    before = contents(folder / "saved")
    assert "already" in run_json("record", "saved", "--descriptors", "old").json["summary"]
    assert run_json("record", "saved", "--descriptors", "new").code == 2
    assert contents(folder / "saved") == before
    (folder / "saved" / RECORD).unlink()
    for options, rule in (
        (("--descriptors", "new"), "checkpoint-files"),
        (("--descriptors", "old", "--save-mode", 1), "checkpoint-record"),
        (("--descriptors", "old", "--program", ROOT / "examples/criteo_dnn"), "cannot-run"),
    ):
        assert run_json("record", "saved", *options).errors[0]["rule"] == rule
    shutil.copytree(folder / "saved/000", folder / "saved/005")
    assert rules(run_json("record", "saved", "--descriptors", "old").errors) == [
        ("checkpoint-unused", "error")
    ]
    assert not (folder / "saved" / RECORD).exists()


def test_a_record_holds_no_login(folder):
    runner = {"sync_mode": "async", "fs_client": {"uri": "afs://host", "user": "me", "passwd": "open-sesame"}}
    strategy = {
        "runner": runner,
        "hyper_parameters": {"optimizer": {"class": "Adam", "learning_rate": 0.001}},
    }
    generated = psdesc.generate(PROGRAM, strategy, servers=2, trainers=1, force=True)
    assert b"open-sesame" in generated.files["server.prototxt"]
    assert psdesc.migrate("saved", new=generated, out="out", validate=False).passed
    files = SavedCheckpoint(StoredPath.of("out", "out")).record.job
    assert "afs://host" in files["server.prototxt"] and "open-sesame" not in json.dumps(files)


def test_hadoop_is_reached_as_the_job_reaches_it_with_one_listing_for_each_table(folder):
    (client := folder / "bin/hadoop").parent.mkdir()
    client.write_text(
        f'#!/bin/sh\necho "$*" >> {folder}/calls\nshift 3\nexec sh {ROOT}/tests/migrate/hadoop.sh fs "$@"\n'
    )
    client.chmod(0o755)
    fs_client = SimpleNamespace(hadoop_bin="$OWN/bin/hadoop", uri="afs://host:9", user="me", passwd="word")
    environment = {"PATH": os.environ["PATH"], "OWN": str(folder), "STORE": str(folder)}
    remote = StoredPath.of("checkpoint", "afs:/saved", fs_client=fs_client, environment=environment)
    record_save(remote, {"note": "é"}, save_mode=3, written_by="attach")
    (folder / "calls").unlink()
    saved = SavedCheckpoint(remote)
    assert (saved.record.job, saved.save_mode, len(saved.parts(0))) == ({"note": "é"}, 3, 4)
    start = "fs -Dfs.default.name=afs://host:9 -Dhadoop.job.ugi=me,word"
    calls = ["-ls afs:/saved", "-ls afs:/saved/000", "-ls afs:/saved/001", f"-cat afs:/saved/{RECORD}"]
    assert (folder / "calls").read_text().splitlines() == [f"{start} {call}" for call in calls]


def test_an_old_job_that_the_record_contradicts_is_refused(folder):
    assert run_json(*MIGRATE, "--from", "old", "--dry-run").findings == []
    job("other", keep_model=True, rule="SparseAdamSGDRule")
    done = run_json(*MIGRATE, "--from", "other")
    assert (rules(done.errors), "Leave out `--from`" in done.errors[0]["fix"]) == (
        [("checkpoint-record", "error")],
        True,
    )
