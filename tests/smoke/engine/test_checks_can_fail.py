"""No descriptor breaks these checks of the torch engine, so the engine itself is broken for them here."""

import pytest

import psdesc
from psdesc._run.observations import Observations
from psdesc._run.smoke import prepare_job
from psdesc._run.torch_engine.tables.dense import DenseTable
from psdesc._run.torch_engine.tables.sparse import SparseTable
from psdesc._run.verdict import judge
from tests.smoke.engine.jobs import BASES, at_rate, errors, generated, run_in_this_process, statuses


def verdict():
    job = prepare_job(BASES / "async_2x2", program=BASES / "async_2x2/program", steps=10)
    return judge(job, run_in_this_process(job), engine="torch")


def test_unbroken_they_pass():
    assert {statuses(verdict())[check] for check in ("save-load", "resume")} == {"passed"}


@pytest.mark.parametrize("table", [SparseTable, DenseTable])
def test_a_table_that_loads_nothing_fails_save_load(table, monkeypatch):
    monkeypatch.setattr(table, "load", lambda *_: None)
    report = verdict()
    assert statuses(report)["save-load"] == "failed"
    first = errors(report)[0]
    assert first.rule == "smoke-checkpoint" and "differ from the saved ones" in first.message
    assert (first.table == "MergedDense") == (table is DenseTable)


def test_each_dense_table_is_judged_by_its_own_push():
    seen = run_in_this_process(prepare_job(generated("one_ps/data_norm_async"), steps=2))
    dense = [entry for entry in seen.movements if entry.part == "dense"]
    assert len({entry.table_id for entry in dense}) == 2
    assert {(entry.evidence, entry.cause) for entry in dense} == {("probe", None)}


def test_lost_optimizer_state_fails_only_resume(monkeypatch):
    monkeypatch.setattr(DenseTable, "restore", lambda *_: None)
    found = statuses(verdict())
    assert (found["save-load"], found["resume"]) == ("passed", "failed")


@pytest.mark.parametrize(
    ("losses", "after", "stride", "passed"),
    [
        ([0.7, 0.69], 0.69, 5, False),
        ([0.7, 0.5], 0.5, 5, True),
        ([0.7, 1e4, 0.65], 0.65, 5, False),
        ([0.7, 1e4, 0.56], 0.56, 5, True),
    ],
)
def test_weights_that_go_far_must_have_something_to_show(losses, after, stride, passed):
    job = prepare_job(BASES / "async", program=BASES / "async/program")
    seen = Observations(
        device="cpu", processes=(1, 1), losses=losses, loss_before=0.7, loss_after=after, stride=stride
    )
    assert judge(job, seen, engine="torch").passed == passed


@pytest.mark.parametrize(
    ("rate", "steps", "after", "alone", "passed"),
    [
        (0.3, 800, 0.67, 0.27, False),
        (0.3, 800, 0.67, None, False),
        (0.3, 800, 0.67, 0.65, True),
        (0.3, 800, 0.6, 0.27, True),
        (0.3, 120, 0.67, 0.27, True),
        (0.03, 800, 0.67, 0.27, True),
    ],
)
def test_a_long_run_at_a_bold_rate_must_have_something_to_show(rate, steps, after, alone, passed):
    losses = {"losses": [0.7, after], "loss_before": 0.7, "loss_after": after, "loss_in_one_process": alone}
    seen = Observations(device="cpu", processes=(1, 1), steps=steps, **losses)
    assert judge(prepare_job(at_rate(rate)), seen, engine="torch").passed == passed


@pytest.mark.parametrize(
    ("losses", "after", "said"),
    [([0.7, 0.6], 0.69, None), ([0.7, 0.8], 0.71, "did not fall"), ([0.7, 1e4, 0.5], 0.5, "exploded")],
)
def test_the_loss_must_fall_and_never_explode(losses, after, said):
    job = prepare_job(BASES / "async", program=BASES / "async/program")
    seen = Observations(device="cpu", processes=(1, 1), losses=losses, loss_before=0.7, loss_after=after)
    report = judge(job, seen, engine="torch")
    assert statuses(report)["loss-falls"] == ("failed" if said else "passed")
    assert [said in finding.message for finding in errors(report)] == [True] * bool(said)


@pytest.mark.parametrize(("batch_size", "passed"), [(1, True), (32, False)])
def test_one_unlucky_sample_is_no_explosion(batch_size, passed):
    job = prepare_job(BASES / "async", program=BASES / "async/program", batch_size=batch_size)
    losses = [0.7] * 40 + [100.0] + [0.5] * 23
    seen = Observations(device="cpu", processes=(1, 1), losses=losses, loss_before=0.7, loss_after=0.5)
    assert judge(job, seen, engine="torch").passed == passed


@pytest.mark.parametrize(
    ("loaded", "steps", "status"),
    [(0.3, None, "skipped"), (0.68, None, "failed"), (4.9, None, "failed"), (0.68, 5, "skipped")],
)
def test_only_a_checkpoint_that_has_learnt_may_stay_level(loaded, steps, status):
    losses = {"losses": [loaded] * 2, "loss_before": loaded, "loss_after": loaded, "loss_untrained": 0.7}
    seen = Observations(device="cpu", processes=(1, 1), **losses)
    report = judge(prepare_job(at_rate(0.01), steps=steps), seen, engine="torch")
    assert statuses(report)["loss-falls"] == status
    assert ["earlier checkpoint" in error.fix for error in errors(report)] == [True] * (status == "failed")


@pytest.mark.parametrize(
    ("worst", "after", "passed"), [(2.9, 0.03, True), (0.6, 0.5, True), (0.7, 0.68, False), (30, 0.03, False)]
)
def test_a_small_loaded_loss_may_swing_while_it_beats_an_untrained_one(worst, after, passed):
    losses = {"losses": [0.02, worst], "loss_before": 0.02, "loss_after": after, "loss_untrained": 0.7}
    seen = Observations(device="cpu", processes=(1, 1), **losses)
    assert judge(prepare_job(at_rate(0.01)), seen, engine="torch").passed == passed


@pytest.mark.parametrize(("rate", "steps", "seeds"), [(0.1, None, [0, 1]), (0.09, None, [0]), (0.1, 50, [0])])
@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
def test_a_bold_rate_must_train_from_two_starts(optimizer, rate, steps, seeds, monkeypatch):
    started = []

    def lucky_at_first(job, _):
        started.append(job.seed)
        after = 5.0 if job.seed else 0.1
        return Observations(device="cpu", processes=(1, 1), losses=[0.7], loss_before=0.7, loss_after=after)

    monkeypatch.setattr("psdesc._run.engines.run_on_torch", lucky_at_first)
    monkeypatch.setattr("psdesc._run.smoke.start_launcher", lambda: None)
    report = psdesc.smoke(at_rate(rate, optimizer), steps=steps)
    assert (started, report.passed) == (seeds, seeds == [0])
    assert any("other start values" in finding.message for finding in report.findings) != report.passed


@pytest.mark.parametrize(
    ("rate", "passes", "warned"),
    [
        (0.3, [0.7, 0.3, 0.55, 0.3], True),
        (0.3, [0.7, 0.3, 0.45, 0.3], False),
        (0.3, [0.7, 0.65, 2.0, 0.3], False),
        (0.01, [0.7, 0.3, 0.55, 0.3], False),
    ],
)
def test_a_loss_that_gives_back_its_gain_at_a_bold_rate_is_a_warning(rate, passes, warned):
    losses = {"losses": [0.7], "loss_before": 0.7, "loss_after": 0.3, "passes": [passes]}
    seen = Observations(device="cpu", processes=(1, 1), **losses)
    report = judge(prepare_job(at_rate(rate)), seen, engine="torch")
    said = [finding.message for finding in report.findings if finding.rule == "smoke-unsteady"]
    assert said == ["The loss had fallen to 0.3, and rose again to 0.55."] * warned
    assert report.passed


@pytest.mark.parametrize(("after", "passed"), [(0.13, False), (0.001, True)])
def test_only_a_model_without_mistakes_may_lose_its_gradient(after, passed):
    losses = {"losses": [0.7], "loss_before": 0.7, "loss_after": after}
    seen = Observations(device="cpu", processes=(1, 1), dead=True, **losses)
    assert judge(prepare_job(at_rate(0.3)), seen, engine="torch").passed == passed


@pytest.mark.parametrize("unsteady", [(), (0,), (1,), (0, 1)])
def test_a_relapse_from_either_start_is_said_once(unsteady, monkeypatch):
    def run(job, _):
        passes = [[0.7, 0.3, (0.6 + job.seed / 10) if job.seed in unsteady else 0.3]]
        losses = {"losses": [0.7], "loss_before": 0.7, "loss_after": 0.3, "passes": passes}
        return Observations(device="cpu", processes=(1, 1), **losses)

    monkeypatch.setattr("psdesc._run.engines.run_on_torch", run)
    monkeypatch.setattr("psdesc._run.smoke.start_launcher", lambda: None)
    rules = [finding.rule for finding in psdesc.smoke(at_rate(0.3)).findings]
    assert rules.count("smoke-unsteady") == bool(unsteady)


@pytest.mark.parametrize(
    ("optimizer", "steps", "passed"), [("SGD", 800, False), ("SGD", 700, True), ("Adam", 800, True)]
)
def test_a_small_gain_after_a_whole_bold_run_fails_sgd_but_not_adam(optimizer, steps, passed):
    losses = {"losses": [0.7] * steps, "loss_before": 0.7, "loss_after": 0.68, "steps": steps}
    seen = Observations(device="cpu", processes=(1, 1), **losses)
    report = judge(prepare_job(at_rate(0.3, optimizer)), seen, engine="torch")
    assert ["800 steps at a high rate" in error.message for error in errors(report)] == [True] * (not passed)
