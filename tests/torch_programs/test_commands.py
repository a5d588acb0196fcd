"""A module goes through every command, in both dialects."""

import json

import pytest
import torch
from torch import nn

import psdesc
from psdesc.nn import CVM, DataNorm
from tests.support import ROOT, run_json
from tests.torch_programs.helpers import CLICK, IDS, ONE_PS, PSLIB, bag, log_loss, module_of, parse, table

GPUBOX = {**ONE_PS, "runner": {"sync_mode": "gpubox"}}
MODEL = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = nn.Embedding(10**9, 8, sparse=True)
        self.words = nn.EmbeddingBag(10**9, 8, sparse=True, padding_idx=0)
        self.layers = nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(0.1), nn.Linear(16, 1))

    def forward(self, user, text, offsets, outcome):
        logits = self.layers(torch.cat([self.users(user), self.words(text, offsets)], 1))
        return nn.functional.binary_cross_entropy_with_logits(logits.squeeze(1), outcome)


def build():
    return Net(), (torch.tensor([1, 2]), torch.tensor([1, 2, 3]), torch.tensor([0, 1]), torch.ones(2))
"""


def generate(folder, strategy):
    (folder / "model.py").write_text(MODEL)
    (folder / "strategy.yaml").write_text(json.dumps(strategy))
    program = "--program", f"{folder}/model.py:build"
    done = run_json("generate", *program, "--strategy", folder / "strategy.yaml", "--out", folder / "out")
    assert done.code == 0, done.stdout
    return folder / "out", *program


@pytest.mark.parametrize(
    ("strategy", "slots"),
    [(ONE_PS, "user text outcome"), (GPUBOX, "1 2 outcome"), (PSLIB, "1 2 click")],
    ids=["async", "gpubox", "pslib"],
)
def test_generated_descriptors_validate_against_the_module_and_its_data(strategy, slots, tmp_path):
    out, *program = generate(tmp_path, strategy)
    assert json.loads((out / "manifest.json").read_text())["slots"] == slots.split()
    (tmp_path / "data.txt").write_text("1 7 3 4 5 6 1 0\n1 8 1 4 1 1\n")
    done = run_json("validate", out, *program, "--data", tmp_path / "data.txt")
    assert (done.code, done.errors) == (0, [])
    (tmp_path / "model.py").write_text(MODEL.replace(", 8,", ", 9,").replace("16", "18"))
    assert run_json("validate", out, *program).code == 1


def test_the_model_in_the_docs(tmp_path):
    page = (ROOT / "docs/guides/torch.md").read_text()
    (tmp_path / "model.py").write_text(page.partition("```python\n")[2].partition("```")[0])
    assert all(psdesc.generate(tmp_path / "model.py", strategy).passed for strategy in (ONE_PS, PSLIB))


def test_slots_that_have_numbers_keep_them():
    def forward(self, user, slots, y):
        return log_loss(self.emb(user) + self.emb(slots["1"]) + self.emb(slots["07"]), y)

    generated = psdesc.generate((module_of(forward, emb=table()), (IDS, {"1": IDS, "07": IDS}, CLICK)), PSLIB)
    trainer = parse(generated.files["fleet.prototxt"], "pslib").trainer_param[0]
    assert list(trainer.sparse_table[0].slot_key) == ["2", "1", "07"]
    (note,) = (finding for finding in generated.findings if finding.rule == "torch-feed-renamed")
    assert note.message.endswith("`user` is `2`, `y` is `click`.")


@pytest.mark.slow
@pytest.mark.parametrize("strategy", [ONE_PS, PSLIB], ids=["async", "pslib"])
def test_smoke_trains_the_file(strategy, tmp_path):
    done = run_json("smoke", *generate(tmp_path, strategy))
    assert (done.code, done.errors) == (0, [])


@pytest.mark.slow
def test_smoke_trains_a_live_module_with_cvm_and_data_norm():
    def forward(self, ids, offsets, numeric, click):
        rows = self.cvm(self.emb(ids, offsets), click)
        return log_loss(self.out(torch.cat([rows, self.norm(numeric)], 1)), click)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = module_of(forward, emb=bag(7, mode="sum"), cvm=CVM(), norm=DataNorm(2), out=nn.Linear(9, 1))
        nn.init.uniform_(module.emb.weight, -0.01, 0.01)
    strategy = {**ONE_PS, "table_parameters": {"emb": {"accessor": {"accessor_class": "CtrCommonAccessor"}}}}
    generated = psdesc.generate((module, (IDS, torch.arange(4), torch.zeros(4, 2), CLICK)), strategy)
    report = psdesc.smoke(generated)
    assert report.passed, report.findings
