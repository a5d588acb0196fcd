"""Mistakes that only a launch shows."""

import re
from pathlib import Path

import pytest

import psdesc
from psdesc._run.rehearsal.launch import Launch
from tests.rehearse.jobs import SLIPS, lay_out

pytestmark = [pytest.mark.paddle, pytest.mark.slow]


@pytest.fixture(autouse=True)
def quick_stalls(monkeypatch):
    monkeypatch.setattr(Launch, "stall_s", 4.0)


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_is_named_with_its_line_and_a_fix(name, python):
    slip = SLIPS[name]
    lay_out(Path(), **slip)
    report = psdesc.rehearse([python, "train.py"], trainers=slip.get("trainers", 1))
    errors = [finding for finding in report.findings if finding.severity == "error"]
    expected = [slip, slip["also"]] if "also" in slip else [slip]
    assert [error.rule for error in errors] == [each["rule"] for each in expected], errors
    for error, each in zip(errors, expected, strict=True):
        assert re.search(each["says"], f"{error.message} {error.fix}") and error.fix, error
        if "at" in each:
            assert each["at"] in Path(error.file).read_text().splitlines()[error.line - 1], error


def test_a_server_that_dies_of_a_load_is_no_second_error_however_late_it_shows(python):
    """The wrapper hides the death while the trainer goes on, so that the launch ends as a stall."""
    lay_out(Path(), **SLIPS["load_of_a_missing_folder"])
    report = psdesc.rehearse(["sh", "-c", f"{python} train.py; sleep 60"])
    assert [finding.rule for finding in report.findings if finding.severity == "error"] == ["launch-load"]
