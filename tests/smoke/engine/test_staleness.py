"""The torch engine's updates are as late as Paddle's were measured to be, and that decides verdicts."""

import json
import statistics
from itertools import pairwise
from types import SimpleNamespace

import pytest

import psdesc
from psdesc._core.catalog.staleness import SLOW_STEP, dense_delay, geo_delay, sparse_delay
from psdesc._run.networks.node import CPU
from psdesc._run.smoke import prepare_job
from psdesc._run.torch_engine.queues import UpdateQueue
from psdesc._run.torch_engine.trainer.program import PreparedProgram
from tests.smoke.engine.jobs import BASES, TOO_HIGH_WHEN_MERGED, at_rate, errors
from tests.support import CORPUS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("launcher")]

MEASURED = json.loads((CORPUS / "staleness.json").read_text())


def measured(mode, threads):
    """With quick steps, and with slow ones."""
    return [case for case in MEASURED if (case["mode"], case["threads"]) == (mode, threads)]


@pytest.mark.parametrize(("part", "delay"), [("dense", dense_delay), ("sparse", sparse_delay)])
@pytest.mark.parametrize("threads", [1, 2, 4, 8])
def test_a_queue_is_as_far_behind_as_paddles(threads, part, delay):
    applied, seen = [], []
    queue = UpdateQueue(delay(threads), applied.append, lambda a, b: a + b)
    for _ in range(1040):
        seen.append(sum(applied))
        queue.put(1)
    cases = [case[part] for case in measured("async", threads)]
    jump = statistics.median(later - earlier for earlier, later in pairwise(seen) if later != earlier)
    assert jump == min(case[part]["jump"] for case in MEASURED if part in case)
    behind = statistics.mean(step - count for step, count in enumerate(seen))
    assert behind == pytest.approx(min(case["behind"] for case in cases), rel=0.33)
    queue.drain()
    assert sum(applied) == 1040


@pytest.mark.parametrize("slow", [False, True])
@pytest.mark.parametrize("threads", [1, 2, 4, 8])
def test_a_geo_step_meets_as_many_updates_as_on_paddle(threads, slow):
    lags, step = [], 0
    queue = UpdateQueue(geo_delay(threads, SLOW_STEP * slow), lambda made: lags.append(step - made))
    for step in range(600):
        queue.put(step)
    case = measured("geo", threads)[slow]
    assert statistics.mean(lags) == pytest.approx(case["behind"], rel=0.35)
    assert statistics.median(lags) == pytest.approx(case["deciles"][4], abs=1)


def test_a_rate_that_one_process_takes_fails_once_pushes_are_merged():
    job = at_rate(TOO_HIGH_WHEN_MERGED)
    assert psdesc.smoke(job, steps=20).passed
    (finding,) = errors(psdesc.smoke(job, steps=80))
    assert finding.rule in ("smoke-loss", "smoke-not-finite")
    assert "In one process" in finding.message
    assert "13 batches" in finding.message


def test_a_calm_run_is_short_and_has_the_loss_of_one_process_beside_its_own():
    smoke = psdesc.smoke(at_rate(0.0005)).details["smoke"]
    loss = smoke["loss"]
    assert len(smoke["losses"]) == 40
    assert loss["before"] > max(loss["after"], loss["in_one_process"])
    assert f"in one process, to {loss['in_one_process']:.4g}" in smoke["checks"][2]["detail"]


def test_only_the_first_pass_goes_round_a_few_batches():
    prepared = PreparedProgram(prepare_job(at_rate(0.01)), 0, SimpleNamespace(trainers=1, rank=0), CPU)
    passes = (range(40), range(40, 80))
    assert [len({id(prepared.batch(step)) for step in steps}) for steps in passes] == [10, 40]


def test_rates_that_are_alike_get_runs_that_are_alike():
    below, above = (psdesc.smoke(at_rate(rate)) for rate in (0.0999, 0.1))
    assert below.passed == above.passed
    assert len(below.details["smoke"]["losses"]) == len(above.details["smoke"]["losses"])


def geo_losses(*, trainers=1, **runner):
    strategy = {"runner": {"sync_mode": "geo", "geo_step": 4, "thread_num": 1, **runner}}
    smoke = psdesc.smoke(psdesc.generate(BASES / "geo/program", strategy, trainers=trainers), steps=40)
    return smoke.details["smoke"]


def test_one_geo_thread_trains_as_one_process_does_and_several_do_not():
    one, several = geo_losses()["loss"], geo_losses(thread_num=4)["loss"]
    assert one["after"] == pytest.approx(one["in_one_process"], rel=1e-4)
    assert several["after"] != pytest.approx(several["in_one_process"], rel=1e-3)


def test_geo_trainers_hear_of_each_other_every_geo_step_batches():
    often, seldom = (geo_losses(trainers=2, geo_step=step)["losses"] for step in (4, 8))
    assert often[:4] == seldom[:4]
    assert often[4] != seldom[4]
