"""No descriptor breaks these checks of the torch engine, so the engine itself is broken for them here."""

import pytest

from psdesc._run.smoke import prepare_job
from psdesc._run.torch_engine.tables.dense import DenseTable
from psdesc._run.torch_engine.tables.sparse import SparseTable
from psdesc._run.verdict import judge
from tests.smoke.engine.jobs import BASES, errors, generated, run_in_this_process, statuses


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
