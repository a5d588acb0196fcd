"""`evaluate` on other models: Paddle's against Paddle itself, and PyTorch's against the module."""

import zlib

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import psdesc
from tests.evaluate.criteo import auc, write_data
from tests.migrate.jobs import generate, pulled, spec, table, write_checkpoint

PADDLE_MODELS = {
    "pooled_with_counters": spec(table("item", 7, cvm="keep", pool="sum"), table("user", 7, cvm="drop")),
    "dense_embedding_and_data_norm": spec(table("item", kind="dense"), table("user"), data_norm=True),
    "summed_loss": spec(code="logit = layers(x, 8, 1); loss = F.log_loss(F.sigmoid(logit), label).sum()"),
    "by_hand": spec(
        code="logit = layers(x, 8, 1); p = F.sigmoid(logit)\n"
        "loss = -(label * paddle.log(p) + (1 - label) * paddle.log(1 - p)).mean()"
    ),
    "one_batch_size": spec(code="logit = layers(paddle.reshape(x, [64, 24]), 8, 1)"),
    "two_tasks": spec(
        code="logit = layers(x, 8, 1); loss = log_loss(logit, label) + log_loss(layers(x, 1), feed('bought'))"
    ),
}
OTHERS = {
    "dropout": spec(code="logit = layers(F.dropout(layers(x, 8), 0.5), 1)"),
    "without_dropout": spec(code="logit = layers(layers(x, 8), 1)"),
    "batch_norm": spec(norm="batch"),
    "frozen": spec(table("item"), table("user", kind="frozen")),
}


@pytest.fixture(scope="module")
def programs(tmp_path_factory, call_paddle):
    folder = tmp_path_factory.mktemp("programs")
    call_paddle(
        folder, "save_programs", {str(folder / n): job for n, job in (PADDLE_MODELS | OTHERS).items()}
    )
    return folder


def column(var):
    """What `run_locally` feeds."""
    random = np.random.default_rng(zlib.crc32(var.name.encode()))
    if var.name == "dense":
        return random.normal(size=(64, 8))[:, :4]
    return random.integers(0, 21 if var.dtype == "int64" else 2, (64, 1))


def evaluate(job, folder, count=64):
    columns = {var.name: column(var)[:count] for var in job._model.programs[0].feeds}
    write_data(folder / "data.txt", columns.values())
    saved = write_checkpoint(job, folder / "saved")
    report = psdesc.evaluate(saved, folder / "data.txt", job, slots=list(columns), out=folder / "out.txt")
    return report.details["evaluation"], np.loadtxt(folder / "out.txt", ndmin=2), columns


@pytest.mark.paddle
@pytest.mark.parametrize("name", PADDLE_MODELS)
def test_paddle_predicts_the_same(name, programs, call_paddle, tmp_path):
    job = generate(PADDLE_MODELS[name], programs / name)
    found, predictions, columns = evaluate(job, tmp_path, 50)
    np.savez(tmp_path / "weights.npz", **pulled(job, tmp_path / "saved"))
    call_paddle(tmp_path, "run_locally", {str(tmp_path / "weights.npz"): PADDLE_MODELS[name]})
    with np.load(tmp_path / "weights.npz.out.npz") as results:
        expected, labels = 1 / (1 + np.exp(-results["logit"][:50, 0])), columns["label"][:, 0]
    np.testing.assert_allclose(predictions[:, 0], expected, atol=1e-5)
    assert found["auc"] == pytest.approx(auc(expected, labels), abs=1e-3)
    assert found["tables"][-1]["lookups"] == 100
    named = [each["label"] for each in found["losses"][0]["predictions"]]
    if name == "two_tasks":
        assert (named, predictions.shape) == (["label", "bought"], (50, 2))
    else:
        assert found["loss"] == pytest.approx(-np.log(np.where(labels, expected, 1 - expected)).mean(), 5e-3)


@pytest.mark.paddle
def test_dropout_is_off(programs, tmp_path):
    found = []
    for name in ("dropout", "without_dropout"):
        (tmp_path / name).mkdir()
        found.append(evaluate(generate(OTHERS[name], programs / name), tmp_path / name)[1])
    np.testing.assert_array_equal(*found)


@pytest.mark.paddle
@pytest.mark.parametrize(("name", "said"), [("batch_norm", "running statistics"), ("frozen", "`user`")])
def test_what_servers_do_not_hold_is_missed(name, said, programs, tmp_path):
    with pytest.raises(psdesc.InputError, match=said):
        evaluate(generate(OTHERS[name], programs / name), tmp_path)


class Clicks(nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.item = nn.Embedding(50, 5, padding_idx=3, sparse=True)
        self.layers = nn.Sequential(nn.Linear(10, 6), nn.Tanh(), nn.Dropout(0.5), nn.Linear(6, 1))
        self.register_buffer("offsets", torch.tensor([0, 10]))
        self.loss = loss

    def logits(self, ids):
        return self.layers(self.item(ids + self.offsets).flatten(1)).squeeze()

    def forward(self, click, ids):
        return self.loss(self.logits(ids), click.float())


TORCH_LOSSES = {
    "logits": functional.binary_cross_entropy_with_logits,
    "module": lambda x, y: nn.BCELoss()(x.sigmoid(), target=y),
    "classes": lambda x, y: functional.cross_entropy(torch.stack([x * 0, x], 1), y.long()),
    "by_hand": lambda x, y: -(y * functional.logsigmoid(x) + (1 - y) * functional.logsigmoid(-x)).mean(),
}


@pytest.mark.parametrize("name", TORCH_LOSSES)
def test_a_pytorch_module_predicts_the_same(name, tmp_path):
    module, random = Clicks(TORCH_LOSSES[name]), np.random.default_rng(0)
    program = module, (torch.tensor([0, 1, 1]), torch.ones(3, 2, dtype=torch.int64))
    job = generate(spec(table("item")), program)
    saved = write_checkpoint(job, tmp_path / "saved")
    clicks, ids = random.integers(0, 2, (41, 1)), random.integers(0, 12, (41, 2))
    write_data(tmp_path / "data.txt", [clicks, ids])
    report = psdesc.evaluate(saved, tmp_path / "data.txt", job, out=tmp_path / "out.txt", batch_size=20)
    assert report.passed and module.training
    weights = {name: torch.tensor(values) for name, values in pulled(job, saved).items()}
    weights["item.weight"] = weights.pop("item").index_fill(0, torch.tensor([3]), 0)
    module.load_state_dict(weights, strict=False)
    with torch.no_grad():
        expected = module.eval().logits(torch.tensor(ids)).sigmoid()
        loss = module(torch.tensor(clicks[:, 0]), torch.tensor(ids))
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out.txt"), expected, atol=1e-5)
    assert report.details["evaluation"]["loss"] == pytest.approx(float(loss), 1e-4)
    assert report.details["evaluation"]["tables"][0]["lookups"] == 82 - (ids[:, 0] == 3).sum()
