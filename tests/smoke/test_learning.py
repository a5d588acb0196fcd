"""The judge of learning, on what runs have observed."""

import math

import pytest

from psdesc._run.learning import LossHistory, is_decided, learning_fault
from psdesc._run.observations import Observations
from psdesc._run.smoke import prepare_job
from psdesc._run.verdict import judge
from tests.smoke.engine.jobs import at_rate, statuses


def history(*losses, **more):
    return LossHistory(**{"losses": list(losses), "steps": 800, "guess": 0.7, **more})


CASES = {
    "a slow fall": (history(0.75, 0.74, 0.73), None, ""),
    "no fall": (history(0.7, 0.69, 0.7), "no learning", "did not fall"),
    "a rise before any gain": (history(0.7, 0.65, 40.0, 0.3), None, ""),
    "an early overshoot": (history(0.7, 0.3, 0.9, 0.5, 0.4, 0.4), None, ""),
    "half of the gain given back": (history(0.7, 0.3, 0.6, 0.3), None, ""),
    "all of the gain given back": (history(0.7, 0.3, 0.72, 0.4), "relapse", "fallen to 0.3"),
    "a relapse that is more than made good": (history(0.7, 0.3, 0.72, 0.2), None, ""),
    "far above a guess, while falling": (history(9.0, 2.2), "no learning", "the 0.7 that a constant guess"),
    "somewhat above a guess, while falling": (history(9.0, 2.0), None, ""),
    "about at a guess, and rising": (history(2.3, 0.6, 0.8, 0.72), None, ""),
    "above a guess, and rising": (history(2.3, 0.8, 1.8, 1.0), "no learning", "up and down"),
    "far above a guess in a short run": (history(30.0, 20.0, steps=40), "doubt", "too short"),
    "huge in a short run": (history(1e8, 1e7, steps=40), "no learning", "far above"),
    "a loss that a constant makes zero": (history(9.0, 5.0, guess=0.0), None, ""),
    "a loss that a constant leaves undefined": (history(9.0, 5.0, guess=math.nan), None, ""),
    "a negative loss": (history(-1.0, -3.0, guess=0.0, weight_change=5), None, ""),
    "far-moved weights and a small gain": (history(0.7, 0.65, weight_change=5), "no learning", "5 times"),
    "far-moved weights that reach a guess": (
        history(2.0, 0.7, weight_change=5),
        "no learning",
        "5 times",
    ),
    "far-moved weights and a large gain": (history(0.7, 0.6, weight_change=5), None, ""),
    "no gradient, and mistakes": (history(0.7, 0.13, dead=True), "no learning", "died"),
    "no gradient, and no mistake": (history(0.7, 0.001, dead=True), None, ""),
    "a converged checkpoint": (history(0.02, 0.5, 0.03, loaded=True), None, ""),
    "a checkpoint that is unlearnt": (history(0.02, 0.68, loaded=True), "relapse", "rose to 0.68"),
    "a checkpoint that had learnt nothing": (history(0.68, 0.68, loaded=True), "no learning", "did not fall"),
    "a checkpoint with no guess to beat": (history(0.3, 0.31, loaded=True, guess=math.nan), None, ""),
    "a rise on other batches": (history(0.7, 0.8, steps=32, same_batches=False), None, ""),
    "huge on other batches": (history(1e8, 2e8, steps=32, same_batches=False), "no learning", "far above"),
}


@pytest.mark.parametrize(("seen", "kind", "words"), CASES.values(), ids=CASES)
def test_the_rule(seen, kind, words):
    fault = learning_fault(seen)
    assert (fault and fault.kind) == kind
    assert words in (fault.message if fault else "")


@pytest.mark.parametrize(("seen", "kind", "words"), CASES.values(), ids=CASES)
def test_no_rate_or_optimizer_changes_the_verdict(seen, kind, words, jobs):
    observed = Observations(device="cpu", processes=(1, 1), losses=seen.losses, histories=[seen])
    expected = {
        None: [],
        "doubt": [("smoke-loss", "warning")],
        "no learning": [("smoke-loss", "error")],
        "relapse": [("smoke-unsteady", "error")],
    }[kind]
    for job in jobs:
        findings = judge(job, observed, engine="torch").findings
        assert [
            (f.rule, f.severity) for f in findings if f.rule in ("smoke-loss", "smoke-unsteady")
        ] == expected


@pytest.fixture(scope="module")
def jobs():
    return [prepare_job(at_rate(*each)) for each in ((0.001, "Adam"), (0.0999, "SGD"), (0.3, "SGD"))]


@pytest.mark.parametrize(
    ("seen", "decided"),
    [
        (history(0.7, 0.69, steps=40, weight_change=0.01), True),
        (history(0.7, 0.3, steps=40, weight_change=0.02), False),
        (history(0.7, 0.3, steps=80, weight_change=0.02), True),
        (history(0.7, 0.71, steps=40), False),
        (history(9.0, 3.0, steps=40), False),
        (history(9.0, 1.0, steps=40), False),
        (history(0.7, math.nan, steps=40, weight_change=9), True),
    ],
)
def test_a_run_ends_early_only_once_its_outcome_is_plain(seen, decided):
    assert is_decided(seen) == decided


def test_each_program_must_learn_by_itself(jobs):
    histories = [history(0.7, 0.1), history(0.7, 0.8)]
    observed = Observations(device="cpu", processes=(1, 1), losses=[0.7], histories=histories)
    assert statuses(judge(jobs[0], observed, engine="torch"))["loss-falls"] == "failed"


@pytest.mark.parametrize(("loaded", "status"), [(0.3, "skipped"), (0.68, "failed"), (4.9, "failed")])
def test_only_a_checkpoint_that_has_learnt_may_stay_level(loaded, status, jobs):
    histories = [history(loaded, loaded, loaded=True)]
    observed = Observations(device="cpu", processes=(1, 1), losses=[loaded], histories=histories)
    report = judge(jobs[0], observed, engine="torch")
    assert statuses(report)["loss-falls"] == status
    advised = any("earlier checkpoint" in (finding.fix or "") for finding in report.findings)
    assert advised == (status == "failed")
