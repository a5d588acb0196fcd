"""The Criteo example with a random checkpoint and random data, and its forward pass in numpy."""

import numpy as np

import psdesc
from tests.migrate.jobs import pulled, write_checkpoint
from tests.support import ROOT, run_json

PROGRAM = ROOT / "examples/criteo_dnn"
KEYS, SLOTS = 40, 26


def strategy(mode="async", shards=4):
    return {
        "runner": {"sync_mode": mode},
        "hyper_parameters": {"optimizer": {"class": "Adam", "learning_rate": 0.001}},
        "table_parameters": {"SparseFeatFactors": {"shard_num": shards}},
    }


def auc(predictions, labels):
    return (np.sign(predictions[labels == 1][:, None] - predictions[labels == 0]).mean() + 1) / 2


def write_data(file, columns):
    rows = zip(*columns, strict=True)
    file.write_text(
        "".join(" ".join(f"{len(v)} {' '.join(map(str, v))}" for v in row) + "\n" for row in rows)
    )


class Criteo:
    """A fifth of the data's ids have no row, and a fifth of the rows no embedx."""

    def __init__(self, folder, count=300):
        self.folder, self.descriptors = folder, folder / "descriptors"
        self.job = psdesc.generate(PROGRAM, strategy(), servers=2, trainers=1, out=self.descriptors)
        self.checkpoint = write_checkpoint(self.job, folder / "checkpoint", range(KEYS))
        random = np.random.default_rng(1)
        self.labels, self.ids = random.integers(0, 2, count), random.integers(0, KEYS + 10, (count, SLOTS))
        self.numeric = random.normal(size=(count, 13)).round(3)
        self.lines = [
            f"1 {label} {' '.join(f'1 {key}' for key in ids)} 13 {' '.join(map(str, numeric))}\n"
            for label, ids, numeric in zip(self.labels, self.ids, self.numeric, strict=True)
        ]
        self.data = folder / "data.txt"
        self.data.write_text("".join(self.lines))

    def predictions(self, checkpoint=None, job=None):
        weights = pulled(job or self.job, checkpoint or self.checkpoint)
        x = np.hstack([weights.pop("SparseFeatFactors")[self.ids].reshape(len(self.ids), -1), self.numeric])
        for index, layer in enumerate(sorted({name.partition(".")[0] for name in weights})):
            x = (np.maximum(x, 0) if index else x) @ weights[f"{layer}.w_0"] + weights[f"{layer}.b_0"]
        return 1 / (1 + np.exp(x[:, 0] - x[:, 1]))

    def arguments(self, *more, checkpoint=None, data=None):
        job = ["--descriptors", self.descriptors, "--program", PROGRAM]
        return ["evaluate", checkpoint or self.checkpoint, *job, "--data", data or self.data, *more]

    def evaluate(self, *more, **paths):
        return run_json(*self.arguments(*more, **paths))
