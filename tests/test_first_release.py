"""What users stored with the first release still opens, whole."""

import shutil

import pytest

import psdesc
from tests.support import CORPUS, ROOT, run_json

STORED = ROOT / "tests/first_release"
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


def test_accept_leaves_the_baselines_byte_for_byte(tmp_path):
    project = shutil.copytree(STORED, tmp_path / "project")
    (tmp_path / "corpus").symlink_to(CORPUS)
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
