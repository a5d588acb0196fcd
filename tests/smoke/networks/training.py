"""Plain training in one process: the networks and their data, without a cluster."""

import torch

from psdesc._model.tables import remote_lookups
from psdesc._run.data.batches import batch_size
from psdesc._run.data.synthetic import synthetic_data
from psdesc._run.networks import build_network

CPU = torch.device("cpu")
STATISTICS = (".batch_size", ".batch_sum", ".batch_square_sum")


def served_tables(program):
    pulled = (lookup for lookup in program.lookups if lookup.op.type.startswith("pull_"))
    return {lookup.table: lookup.table for lookup in (*remote_lookups(program), *pulled)}


class Trainer:
    def __init__(self, program, seed=0, device=CPU, batches=4, **options):
        self.program, self.device = program, device
        self.network = build_network(program, served_tables(program), **options)
        data = synthetic_data(program, seed)
        self.batches = [data.batch(batch_size(program, 64), index) for index in range(batches)]
        self.values = {name: x.to(device) for name, x in self.network.initial_values(seed).items()}
        for name in self.values.keys() & set(program.trained):
            self.values[name].requires_grad_()
        self.tables, self.positions, self.requests = {}, {}, 0
        for name in served_tables(program):
            self.tables[name] = torch.zeros(2048, program.variables[name].shape[-1], device=device)
            self.tables[name].requires_grad_()
            self.positions[name] = {}
        self.counted = {op.type for op in program.forward_ops} >= {"cvm"}
        self.seed = seed

    def fetch_rows(self, requests):
        self.requests += 1
        return [self.rows(lookups[0].table, ids) for lookups, ids, _ in requests]

    def rows(self, name, ids):
        table, known, ids = self.tables[name], self.positions[name], ids.tolist()
        if new := [x for x in dict.fromkeys(ids) if x not in known]:
            start = self.network.initial_rows(name, torch.tensor(new), self.seed).clamp(-0.1, 0.1)
            if self.counted:
                start[:, :2] = 0
            table.data[len(known) : len(known) + len(new)] = start.to(self.device)
            known.update({x: len(known) + i for i, x in enumerate(new)})
        return table[torch.tensor([known[x] for x in ids], dtype=torch.int64, device=self.device)]

    def loss(self, index, measuring=False):
        feeds = self.network.feeds(self.batches[index % len(self.batches)], self.device)
        return sum(self.network.losses(feeds, self.values, self.fetch_rows, measuring=measuring))

    def mean_loss(self):
        with torch.no_grad():
            return sum(float(self.loss(i, measuring=True)) for i in range(len(self.batches))) / len(
                self.batches
            )

    def train(self, steps, rate=0.02):
        """Adam, by hand: `torch.optim` takes a second to import."""
        weights = [x for name, x in self.values.items() if x.requires_grad and not name.endswith(STATISTICS)]
        weights += self.tables.values()
        moments = [(torch.zeros_like(x), torch.zeros_like(x)) for x in weights]
        for step in range(1, steps + 1):
            gradients = torch.autograd.grad(self.loss(step), weights, allow_unused=True)
            for x, gradient, (mean, square) in zip(weights, gradients, moments, strict=True):
                if gradient is None:
                    continue
                if self.counted and any(x is table for table in self.tables.values()):
                    gradient[:, :2] = 0
                mean.lerp_(gradient, 0.1)
                square.lerp_(gradient.square(), 0.001)
                x.data -= rate * mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-8)
