"""Grades, against what real Paddle did with a checkpoint."""

import pytest

from tests.diff.helpers import BREAKS, NO_EFFECT, changes
from tests.support import CORPUS, cases, read_case, run_json


@pytest.mark.parametrize("folder", cases("checkpoint_pairs"))
def test_a_change_breaks_checkpoints_exactly_when_it_did_on_paddle(folder):
    case = read_case(folder)
    done = run_json(
        *("diff", folder / "before", folder / "after", "--fail-on", "checkpoint"),
        *("--old-servers", case["servers_before"], "--servers", case["servers_after"]),
    )
    if folder.name.endswith("unchanged"):
        assert (done.code, done.findings) == (0, [])
        return
    unsafe = case["paddle"] != "loads_same" or case["resume"] != "normal"
    assert done.findings
    assert done.code == int(unsafe)
    assert all(error["rule"] == BREAKS and error["line"] and error["fix"] for error in done.errors)


@pytest.mark.parametrize(
    "folder", [case for case in cases("faults") if read_case(*case.values)["paddle"] != "ok"]
)
def test_a_change_that_harmed_training_on_paddle_is_never_graded_as_no_effect(folder):
    base = CORPUS / "faults/_bases" / read_case(folder)["base"]
    rules = {rule for rule, _ in changes(base, sorted(folder.glob("*.prototxt")))}
    assert rules - {NO_EFFECT}
