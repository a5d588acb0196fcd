"""Mistakes that only a launch shows."""

import re
from pathlib import Path

import pytest

import psdesc
from tests.rehearse.jobs import SLIPS, lay_out

pytestmark = [pytest.mark.paddle, pytest.mark.slow]


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_is_named_with_its_line_and_a_fix(name, python):
    slip = SLIPS[name]
    lay_out(Path(), **slip)
    report = psdesc.rehearse([python, "train.py"], trainers=slip.get("trainers", 1))
    errors = [finding for finding in report.findings if finding.severity == "error"]
    assert [error.rule for error in errors] == [slip["rule"]], errors
    assert re.search(slip["says"], f"{errors[0].message} {errors[0].fix}") and errors[0].fix, errors[0]
    if "at" in slip:
        assert slip["at"] in Path(errors[0].file).read_text().splitlines()[errors[0].line - 1], errors[0]


@pytest.mark.parametrize("shown_after_s", [2, 60])
def test_a_server_that_dies_of_a_load_is_no_second_error_however_late_it_shows(python, shown_after_s):
    """The wrapper hides the death while the trainer goes on. The longer wait ends as a stall."""
    lay_out(Path(), **SLIPS["load_of_a_missing_folder"])
    report = psdesc.rehearse(["sh", "-c", f"{python} train.py; sleep {shown_after_s}"])
    assert [finding.rule for finding in report.findings if finding.severity == "error"] == ["launch-load"]
