"""Smoke's network for a module computes what the module computes, on data that suits it."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

import psdesc
from psdesc._model.data_files import read_data
from psdesc._model.reader import read_model
from psdesc._run.data.batches import FeedValues, file_data
from psdesc._run.networks import build_network
from psdesc.nn import CVM, DataNorm
from tests.smoke.networks.training import CPU, Trainer
from tests.support import ROOT
from tests.torch_programs.helpers import CLICK, IDS, bag, log_loss, module_of, program_of, table

TWINS = Path(__file__).with_name("twins.py")
WORDS, STARTS, LENGTHS = (
    torch.tensor([0, 2, 7, 0, 0, 2]),
    torch.tensor([0, 3, 3, 4]),
    torch.tensor([3, 0, 1, 2]),
)
ENDS = torch.tensor([0, 3, 3, 4, 6])
RAGGED = "3 0 2 7 1 0\n1 5 1 1\n1 0 1 1\n2 0 2 1 0\n"


def pooled(self, words, bounds, click):
    return log_loss(self.emb(words, bounds).tanh(), click)


def from_lengths(self, words, bounds, click):
    return pooled(self, words, bounds.cumsum(0) - bounds, click)


def without_the_end(self, words, bounds, click):
    return pooled(self, words, bounds[:-1], click)


@pytest.mark.parametrize(
    ("forward", "options", "example", "bounds"),
    [
        (pooled, {"mode": "sum"}, STARTS, [0, 3, 4, 5]),
        (pooled, {"mode": "mean", "padding_idx": 0}, STARTS, [0, 3, 4, 5]),
        (pooled, {"mode": "sum", "padding_idx": -48}, STARTS, [0, 3, 4, 5]),
        (pooled, {"mode": "mean", "include_last_offset": True}, ENDS, [0, 3, 4, 5, 7]),
        (without_the_end, {"mode": "mean"}, ENDS, [0, 3, 4, 5, 7]),
        (from_lengths, {"mode": "mean"}, LENGTHS, [3, 1, 1, 2]),
    ],
)
def test_bags_of_multislot_text_give_torchs_own_loss_and_gradient(
    forward, options, example, bounds, tmp_path
):
    module = module_of(forward, emb=bag(**options))
    model = read_model((module, (WORDS, example, CLICK)))
    (tmp_path / "data").write_text(RAGGED)
    batch = file_data(read_data(tmp_path / "data", limit=100), model, model.programs[0]).batch(4, 0)
    network = build_network(model.programs[0], {"emb": "emb"})
    served = module.emb.weight.detach().clone().requires_grad_()
    (loss,) = network.losses(network.feeds(batch, CPU), {}, lambda asked: [served[x.ids] for x in asked])
    expected = module(torch.tensor([0, 2, 7, 5, 0, 0, 2]), torch.tensor(bounds), CLICK)
    (loss + expected).backward()
    torch.testing.assert_close((loss, served.grad), (expected, module.emb.weight.grad.to_dense()))


def test_padding_reads_as_zeros_and_gets_no_gradient():
    module = module_of(lambda self, ids: self.emb(ids).exp().sum(), emb=table(padding_idx=1))
    network = build_network(program_of(module, (IDS,)), {"emb": "emb"})
    rows = torch.ones(4, 4, requires_grad=True)
    (loss,) = network.losses(
        network.feeds({"ids": FeedValues(IDS.tolist(), [1] * 4)}, CPU), {}, lambda asked: [rows]
    )
    loss.backward()
    assert loss.item() == pytest.approx(8 + 8 * torch.e)
    assert rows.grad.any(1).tolist() == [True, False, True, False]


def rows_of(self, ids):
    return self.out(self.emb(ids))


def by_hand(self, ids, y):
    chance = rows_of(self, ids)[:, 0].sigmoid()
    return -(y * chance.log() + (1 - y) * (1 - chance).log()).mean()


def focal(self, ids, y):
    chance = rows_of(self, ids)[:, 0].sigmoid()
    right = y * chance + (1 - y) * (1 - chance)
    return -((1 - right) ** 2 * right.log()).mean()


def packed(self, history, lengths, y):
    sequences = nn.utils.rnn.pack_padded_sequence(self.emb(history), lengths, True, enforce_sorted=False)
    return log_loss(self.gru(sequences)[1][0], y)


def by_index(self, ids, y):
    return -rows_of(self, ids).log_softmax(1)[torch.arange(len(y)), y].mean()


def offset_fields(self, x, y):
    return log_loss(self.small(x + x.new_tensor([0, 4])).sum(1) + self.emb(x[:, 0] % 50), y)


def attention(self, history, target, y):
    keys, query = self.emb(history), self.emb(target).unsqueeze(1)
    attended, _ = self.attend(query, self.gru(keys)[0], keys, key_padding_mask=history == 0)
    return log_loss(self.out(attended + query), y)


def shared_offsets(self, words, tags, offsets, weights, y):
    return log_loss(self.bags(words, offsets, weights) + self.bags(tags, offsets), y)


def stacked_offsets(self, offsets, ids, y):
    return log_loss(sum(self.bags(each, offsets[row]) for row, each in enumerate(ids)), y)


def branching(self, ids, other, y):
    first = self.emb(other) if ids.sum() % 2 else 0
    return log_loss(self.emb(ids) + 0.1 * first, y)


LEARNERS = {
    "classes": (lambda self, ids, y: functional.cross_entropy(rows_of(self, ids), y), (IDS, CLICK)),
    "one-hot classes": (
        lambda self, ids, y: functional.cross_entropy(rows_of(self, ids), functional.one_hot(y, 3).float()),
        (IDS, CLICK),
    ),
    "regression": (lambda self, ids, y: functional.mse_loss(rows_of(self, ids)[:, 0], y), (IDS, IDS.float())),
    "log loss by hand": (by_hand, (IDS, CLICK.float())),
    "focal loss": (focal, (IDS, CLICK.float())),
    "hinge loss": (
        lambda self, ids, y: (1 - y * rows_of(self, ids)[:, 0]).relu().mean(),
        (IDS, 2.0 * CLICK - 1),
    ),
    "packed sequences": (packed, (IDS.view(4, 1).repeat(1, 2), CLICK + 1, CLICK)),
    "cross entropy by hand": (by_index, (IDS, CLICK)),
    "ranking": (
        lambda self, a, b: -functional.logsigmoid(rows_of(self, a) - rows_of(self, b)).mean(),
        (IDS, IDS),
    ),
    "dense embedding": (lambda self, ids, y: log_loss(self.small(ids), y), (IDS.int(), CLICK.bool())),
    "fields with offsets": (offset_fields, (CLICK.view(4, 1).repeat(1, 2), CLICK)),
    "label in a column": (
        lambda self, x: log_loss(self.emb(x[:, 1:]), x[:, 0]),
        (CLICK.view(4, 1).repeat(1, 3),),
    ),
    "attention": (attention, (IDS.view(4, 1).repeat(1, 3), IDS, CLICK)),
    "shared offsets": (shared_offsets, (WORDS, WORDS, STARTS, torch.ones(6), CLICK)),
    "stacked offsets": (stacked_offsets, (torch.stack([STARTS, torch.arange(4)]), [WORDS, IDS], CLICK)),
    "branching": (branching, (IDS, IDS, CLICK)),
    "doubles": (lambda self, x, y: log_loss(self.wide(x), y), (torch.zeros(4, 3).double(), CLICK)),
}


def learner(name):
    forward, inputs = LEARNERS[name]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = module_of(
            forward,
            emb=table(padding_idx=0),
            bags=bag(mode="sum"),
            small=nn.Embedding(9, 4),
            out=nn.Linear(4, 3),
            wide=nn.Linear(3, 1).double(),
            gru=nn.GRU(4, 4, batch_first=True),
            attend=nn.MultiheadAttention(4, 2, batch_first=True),
        )
    return program_of(module, inputs)


def assert_learns(program):
    trainer = Trainer(program)
    before = trainer.mean_loss()
    trainer.train(30)
    assert 0 < trainer.mean_loss() < 0.8 * before


@pytest.mark.parametrize("name", LEARNERS)
def test_synthetic_data_is_valid_and_learnable(name):
    assert_learns(learner(name))


@pytest.mark.parametrize(
    "program",
    [
        *(f"{TWINS}:{name}" for name in ("criteo_dnn", "wide_deep", "slot_dnn_cvm", "data_norm")),
        f"{ROOT}/examples/torch_deepfm/model.py:build",
        f"{ROOT}/templates/init/model.py:build",
    ],
    ids=lambda program: "/".join(Path(program).parts[-2:]),
)
def test_whole_models_learn(program):
    assert_learns(read_model(program).programs[0])


def test_lookups_of_feeds_are_one_request():
    trainer = Trainer(read_model(f"{TWINS}:criteo_dnn").programs[0])
    trainer.loss(0)
    assert trainer.requests == 1


def test_a_module_that_changes_the_order_of_its_lookups_gets_the_right_rows():
    def forward(self, first, second):
        order = (first, second) if len(first) == len(IDS) else (second, first)
        return self.emb(order[0]).sum() + 3 * self.emb(order[1]).sum()

    trainer = Trainer(program_of(module_of(forward, emb=table()), (IDS, IDS + 1)))
    first, second = (torch.tensor(trainer.batches[0][name].values) for name in ("first", "second"))
    expected = trainer.rows("emb", second).sum() + 3 * trainer.rows("emb", first).sum()
    torch.testing.assert_close(trainer.loss(0), expected)


def with_state():
    layers = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))
    return module_of(lambda self, ids, click: log_loss(rows_of(self, ids), click), emb=table(), out=layers)


def test_dropout_follows_the_batch_and_buffers_live_in_the_values():
    module = with_state()
    trainer = Trainer(program_of(module, (IDS, CLICK)))
    measured = trainer.loss(0, measuring=True)
    assert not trainer.values["out.0.running_mean"].any()
    assert trainer.loss(0) == trainer.loss(0) == measured
    assert trainer.values["out.0.running_mean"].all()
    assert not module.out[0].running_mean.any()


def test_a_failure_on_a_batch_is_shown_at_the_users_line():
    def forward(self, ids):
        return self.emb(ids).view(4, 4).sum()

    with pytest.raises(psdesc.CannotRunError, match="any batch size") as caught:
        Trainer(program_of(module_of(forward, emb=table()), (IDS,))).loss(0)
    assert caught.value.findings[0].line == forward.__code__.co_firstlineno + 1


def test_a_failure_of_the_servers_is_not_blamed_on_the_module():
    def fetch_rows(asked):
        raise ConnectionError

    trainer = Trainer(program_of(module_of(lambda self, ids: self.emb(ids + 1).sum(), emb=table()), (IDS,)))
    trainer.fetch_rows = fetch_rows
    with pytest.raises(ConnectionError):
        trainer.loss(0)


def test_another_process_gets_the_same_network_without_the_tables_rows(tmp_path):
    live = with_state()
    live.emb = table(rows=10**5)
    programs = [program_of(live, (IDS, CLICK)), read_model(f"{TWINS}:pslib_ctr_cvm").programs[0]]
    packed = pickle.dumps(programs)
    assert len(packed) < 10**5
    code = (
        "import pickle, sys; from tests.smoke.networks.training import Trainer\n"
        "print([Trainer(program).mean_loss() for program in pickle.load(sys.stdin.buffer)])"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], input=packed, capture_output=True, cwd=ROOT, timeout=120
    )
    assert done.returncode == 0, done.stderr
    # A batch's statistics are summed in an order that depends on torch's threads.
    assert json.loads(done.stdout) == pytest.approx([Trainer(x).mean_loss() for x in programs], rel=1e-6)


def test_a_module_that_cannot_be_sent_is_refused_with_the_way_out():
    module = with_state()
    module.samples = (sample for sample in ())
    with pytest.raises(psdesc.CannotRunError, match=r"model\.py:build"):
        pickle.dumps(program_of(module, (IDS, CLICK)))


def test_cvm_sends_show_and_click_back_for_every_row_of_a_sample():
    rows = torch.tensor([3.0, 1.0, 0.5]).repeat(2, 2, 1).requires_grad_()
    result = CVM()(rows, torch.tensor([0, 1]), torch.tensor([2, 1]))
    result.sum().backward()
    torch.testing.assert_close(result[1, 1], torch.tensor([4.0, 2 / 4, torch.e**0.5]).log())
    assert rows.grad.tolist() == [[[2, 0, 1]] * 2, [[1, 1, 1]] * 2]
    assert CVM(use_cvm=False)(rows, CLICK[:2]).tolist() == [[[0.5]] * 2] * 2
    with pytest.raises(ValueError, match="one click and one show per sample"):
        CVM()(rows, CLICK)


def test_data_norm_sends_the_batchs_sums_back():
    layer = DataNorm(2, epsilon=0)
    layer(torch.tensor([[1.0, 2.0], [3.0, 4.0]])).sum().backward()
    assert [parameter.grad.tolist() for parameter in layer.parameters()] == [[2, 2], [4, 6], [10, 20]]
