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
