"""What `diff` and `migrate` make of a change to a PyTorch model that keeps every size."""

import pytest
import torch
from torch import nn

import psdesc
from tests.migrate.jobs import write_checkpoint
from tests.torch_programs.helpers import CLICK, IDS, ONE_PS, log_loss, module_of, table

JOINS = {
    "plain": lambda a, b: torch.cat([a, b], 1).view(len(a), -1),
    "swapped": lambda a, b: torch.cat([b, a], 1).view(len(a), -1),
    "flipped": lambda a, b: torch.cat([a, b], 1).flip(1).view(len(a), -1),
    "interleaved": lambda a, b: torch.stack([a, b], 2).view(len(a), -1),
}


def job(join, batch=4, out=None):
    def forward(self, item, user, click):
        return log_loss(self.top(JOINS[join](self.item(item), self.user(user))), click)

    module = module_of(forward, item=table(), user=table(), top=nn.Linear(8, 1))
    shards = {"table_parameters": {name: {"shard_num": 2} for name in ("item", "user")}}
    return psdesc.generate((module, (IDS[:batch], IDS[:batch] + 1, CLICK[:batch])), ONE_PS | shards, out=out)


@pytest.mark.parametrize("join", ["swapped", "flipped"])
def test_diff_sees_inputs_in_another_order(join, tmp_path):
    job("plain", out=tmp_path / "old"), job(join, out=tmp_path / "new")
    (finding,) = psdesc.diff(tmp_path / "old", tmp_path / "new").findings
    assert finding.rule == "breaks-checkpoint"
    assert {"swapped": "another order", "flipped": "gains the op"}[join] in finding.message


@pytest.mark.parametrize("join", JOINS)
def test_weights_keep_their_positions_only_in_the_same_model(join, tmp_path):
    old, new = job("plain"), job(join, batch=3)
    checkpoint = write_checkpoint(old, tmp_path / "saved")
    found = [finding.rule for finding in psdesc.migrate(checkpoint, old, new, dry_run=True).findings]
    assert found == ([] if join == "plain" else ["migration-unproven"])
    assert psdesc.migrate(checkpoint, old, new, dry_run=True, same_order=True).passed
