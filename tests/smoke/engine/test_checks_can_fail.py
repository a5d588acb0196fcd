"""No descriptor breaks these checks of the torch engine, so the engine itself is broken for them here."""

import pytest
import torch

import psdesc
from psdesc._run.smoke import prepare_job
from psdesc._run.torch_engine.tables.dense import DenseTable
from psdesc._run.torch_engine.tables.sparse import SparseTable
from psdesc._run.verdict import judge
from tests.smoke.engine.jobs import BASES, errors, generated, run_in_this_process, statuses
from tests.torch_programs.helpers import CLICK, IDS, ONE_PS, log_loss, module_of, table


def verdict():
    job = prepare_job(BASES / "async_2x2", program=BASES / "async_2x2/program", steps=10)
    return judge(job, run_in_this_process(job), engine="torch")


def test_unbroken_they_pass():
    assert {statuses(verdict())[check] for check in ("save-load", "resume")} == {"passed"}


@pytest.mark.parametrize("kind", [SparseTable, DenseTable])
def test_a_table_that_loads_nothing_fails_save_load(kind, monkeypatch):
    monkeypatch.setattr(kind, "load", lambda *_: None)
    report = verdict()
    assert statuses(report)["save-load"] == "failed"
    first = errors(report)[0]
    assert first.rule == "smoke-checkpoint" and "differ from the saved ones" in first.message
    assert (first.table == "MergedDense") == (kind is DenseTable)


def test_each_dense_table_is_judged_by_its_own_push():
    seen = run_in_this_process(prepare_job(generated("one_ps/data_norm_async"), steps=2))
    dense = [entry for entry in seen.movements if entry.part == "dense"]
    assert len({entry.table_id for entry in dense}) == 2
    assert {(entry.evidence, entry.cause) for entry in dense} == {("probe", None)}


def test_lost_optimizer_state_fails_only_resume(monkeypatch):
    monkeypatch.setattr(DenseTable, "restore", lambda *_: None)
    found = statuses(verdict())
    assert (found["save-load"], found["resume"]) == ("passed", "failed")


def test_a_model_that_draws_numbers_of_its_own_does_not_fail_resume():
    def forward(self, ids, click):
        return log_loss(self.out(self.emb(ids) + torch.rand(4, generator=self.dice)), click)

    module = module_of(forward, emb=table(), out=torch.nn.Linear(4, 1), dice=torch.Generator())
    job = prepare_job(psdesc.generate((module, (IDS, CLICK)), ONE_PS), batch_size=4, steps=2)
    found = statuses(judge(job, run_in_this_process(job), engine="torch"))
    assert (found["save-load"], found["resume"]) == ("passed", "skipped")
