"""The Criteo DNN in one torch process with no servers: `plain_torch.py STEPS BATCH DEVICE`.

Prints examples per second. `build` gives the same module to psdesc.
"""

import sys
import time

import torch
from torch import Tensor, nn

SLOTS, WIDTH, ROWS, NUMERIC = 26, 9, 100_001, 13


class CriteoDnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(ROWS, WIDTH, sparse=True)
        inputs = (SLOTS * WIDTH + NUMERIC, 400, 400)
        hidden = [layer for width in inputs for layer in (nn.Linear(width, 400), nn.ReLU())]
        self.tower = nn.Sequential(*hidden, nn.Linear(400, 2))

    def forward(self, ids: Tensor, numeric: Tensor, label: Tensor) -> Tensor:
        logits = self.tower(torch.cat([self.table(ids).flatten(1), numeric], dim=1))
        return nn.functional.cross_entropy(logits, label)


def build() -> tuple[nn.Module, tuple[Tensor, ...]]:
    return CriteoDnn(), (torch.ones(2, SLOTS).long(), torch.zeros(2, NUMERIC), torch.tensor([0, 1]))


def examples_per_s(steps: int, batch: int, device: str) -> float:
    torch.manual_seed(0)
    model = CriteoDnn().to(device)
    optimizers = (
        torch.optim.SparseAdam(model.table.parameters()),
        torch.optim.Adam(model.tower.parameters()),
    )
    ids = torch.randint(ROWS, (steps + 1, batch, SLOTS), device=device)
    numeric = torch.rand(steps + 1, batch, NUMERIC, device=device)
    start = None
    for keys, numbers in zip(ids, numeric, strict=True):
        loss = model(keys, numbers, keys[:, 0] % 2)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        if start is None:  # the first step loads a GPU's kernels
            loss.item()
            start = time.perf_counter()
    loss.item()  # waits for a GPU
    return steps * batch / (time.perf_counter() - start)


if __name__ == "__main__":
    print(examples_per_s(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]))
