"""Lines of data whose counts or values do not suit the model, though they parse."""

import pytest

import psdesc
from tests.support import CORPUS

UNPOOLED = CORPUS / "unpooled_slot"


def errors(tmp_path, text):
    (tmp_path / "data.txt").write_text(text)
    report = psdesc.validate(
        UNPOOLED / "strategy.yaml", program=UNPOOLED / "program", data=tmp_path / "data.txt"
    )
    return [finding for finding in report.findings if finding.severity == "error"]


def test_a_ragged_slot_that_is_not_pooled_takes_one_id(tmp_path):
    assert errors(tmp_path, "1 1 1 5\n1 0 1 6\n") == []
    [error] = errors(tmp_path, "1 1 1 5\n1 0 2 6 7\n1 0 3 6 7 8\n")
    assert (error.rule, error.line, error.field) == ("data-line", 2, "1")
    assert "needs 1 for each sample" in error.message and "sequence_pool" in error.fix


@pytest.mark.parametrize(("value", "words"), [("1.0", "Write `1`"), ("0.5", "float32"), ("x", "order")])
def test_the_fix_for_a_value_that_is_no_whole_number(tmp_path, value, words):
    [error] = errors(tmp_path, f"1 {value} 1 5\n")
    assert words in error.fix
