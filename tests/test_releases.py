"""What users stored with a release still opens, whole."""

import json
import shutil

import pytest

import psdesc
from psdesc._checkpoint.folder import read_side_file
from psdesc._checkpoint.smoke_saves import checkpoint_update
from tests.migrate.jobs import lines_in
from tests.support import CORPUS, ROOT, run_json

STORED = ROOT / "tests/first_release"
SECOND = ROOT / "tests/second_release"
PROGRAMS = {
    "main": CORPUS / "faults/_bases/async/program",
    "geo": CORPUS / "faults/_bases/geo/program",
    "downpour": CORPUS / "pslib/ctr_use_cvm/forward",
}


def test_the_project_still_matches_its_baselines():
    done = run_json("check", "--no-smoke", "--strict", "--project", STORED)
    assert done.code == 0
    assert {name: job["summary"] for name, job in done.json["jobs"].items()} == dict.fromkeys(
        ("main", "geo", "pslib"), "No changes. No smoke run."
    )


def test_accept_only_adds_the_model_to_the_baselines(tmp_path):
    project = shutil.copytree(STORED, tmp_path / "project")
    (tmp_path / "corpus").symlink_to(CORPUS)
    assert run_json("accept", "--project", project).json["summary"] == "Wrote 3 baselines."
    for file in STORED.glob("baselines/*/*.prototxt"):
        now = project / file.relative_to(STORED)
        assert (now.read_bytes(), now.with_name("model.jsonl").exists()) == (file.read_bytes(), True)
    assert run_json("accept", "--project", project).json["summary"] == "The baselines are up to date."


@pytest.mark.parametrize("job", PROGRAMS)
def test_a_checkpoint_fits_its_baseline(job):
    report = psdesc.validate(
        STORED / "baselines" / job, program=PROGRAMS[job], checkpoint=STORED / "checkpoints" / job
    )
    assert report.passed


@pytest.mark.slow
@pytest.mark.parametrize(("job", "saved_loss"), [("main", 0.029), ("geo", 0.022), ("downpour", 0.599)])
def test_training_goes_on_from_a_checkpoint(job, saved_loss):
    """The geo rows are in the side file alone. Untrained, the losses are 0.83, 0.89 and 0.68."""
    report = psdesc.smoke(
        STORED / "baselines" / job, program=PROGRAMS[job], load=STORED / "checkpoints" / job, steps=10
    )
    assert report.passed
    assert sum(report.details["smoke"]["losses"]) / 10 == pytest.approx(saved_loss, abs=0.015)


def test_the_second_releases_project_matches_its_baselines():
    done = run_json("check", "--no-smoke", "--strict", "--project", SECOND)
    assert (done.code, [job["summary"] for job in done.json["jobs"].values()]) == (
        0,
        ["No changes. No smoke run."] * 2,
    )


@pytest.mark.parametrize(("name", "job"), [("torch", "main"), ("paddle", "main"), ("migrated", "resharded")])
def test_the_second_releases_checkpoints_are_read_whole(name, job):
    checkpoint, baseline = SECOND / "checkpoints" / name, SECOND / "baselines" / job
    report = psdesc.inspect(checkpoint, baseline)
    assert (report.findings, report.details["summary"]) == ((), "40 sparse rows and 153 dense values.")
    assert psdesc.validate(baseline, program=PROGRAMS["main"], checkpoint=checkpoint).passed


@pytest.mark.parametrize("name", ["torch", "paddle"])
def test_a_smoke_runs_checkpoint_is_still_known_as_one(name):
    """By `psdesc.state` or `psdesc.saved`, whose checksums tie them to the parts."""
    assert checkpoint_update(SECOND / "checkpoints" / name)
    assert bool(read_side_file(SECOND / "checkpoints" / name)) == (name == "torch")


@pytest.mark.slow
def test_training_goes_on_from_the_second_releases_state():
    """The run that saved it began at a loss of 1.06."""
    report = psdesc.smoke(
        SECOND / "baselines/main", program=PROGRAMS["main"], load=SECOND / "checkpoints/torch", steps=10
    )
    assert report.passed and max(report.details["smoke"]["losses"]) < 0.6


def test_a_migrated_checkpoint_migrates_back_and_is_never_written_over(tmp_path):
    main, resharded = SECOND / "baselines/main", SECOND / "baselines/resharded"
    migrated = shutil.copytree(SECOND / "checkpoints/migrated", tmp_path / "migrated")
    programs = {"old_program": PROGRAMS["main"], "program": PROGRAMS["main"]}
    report = psdesc.migrate(migrated, resharded, main, tmp_path / "back", **programs)
    assert report.details["rows"] == json.loads((migrated / "psdesc-migration.json").read_text())["rows"]
    for table in ("000", "001", "002"):
        original = lines_in(SECOND / "checkpoints/paddle" / table)
        assert sorted(lines_in(tmp_path / "back" / table)) == sorted(original)
    with pytest.raises(psdesc.CannotRunError, match="not empty"):
        psdesc.migrate(tmp_path / "back", main, resharded, migrated, **programs)


@pytest.mark.parametrize("file", sorted((SECOND / "vectors").iterdir()), ids=lambda file: file.name)
def test_exported_vectors_fill_a_table_again(file, tmp_path):
    main = SECOND / "baselines/main"
    psdesc.migrate(None, None, main, tmp_path / "out", program=PROGRAMS["main"], vectors={"emb_item": file})
    psdesc.inspect(tmp_path / "out", main, table="emb_item", export=tmp_path / "item.txt")
    expected = (SECOND / "vectors/item.txt").read_text().splitlines()
    assert (sorted((tmp_path / "item.txt").read_text().splitlines()), len(expected)) == (sorted(expected), 20)


def test_a_smoke_runs_dymf_rows_load_from_the_layout_that_they_were_saved_in():
    """The second release saved them in the layout of `CtrCommonAccessor`, which Paddle does not load."""
    from psdesc._run.smoke import prepare_job
    from psdesc._run.torch_engine.trainer.checkpoint_files import CheckpointFiles

    checkpoint = SECOND / "checkpoints/gpubox"
    job = prepare_job(SECOND / "gpubox")
    (_, piece), *_ = CheckpointFiles(job, checkpoint, []).checkpoint().tables
    expected = []
    for _, slot, *values in (map(float, line.split()) for line in lines_in(checkpoint / "000")):
        expected.append(pytest.approx([*values[:6], slot, 0, values[-1], *values[6:-1]]))
    assert (piece["rows"].tolist(), bool(expected)) == (expected, True)
