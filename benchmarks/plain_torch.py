"""The Criteo DNN in one torch process with no servers: `plain_torch.py STEPS BATCH DEVICE`.

Prints examples per second.
"""

import sys
import time

import torch
from torch import nn

SLOTS, WIDTH, ROWS, NUMERIC = 26, 9, 100_001, 13


def examples_per_s(steps: int, batch: int, device: str) -> float:
    torch.manual_seed(0)
    table = nn.Embedding(ROWS, WIDTH, sparse=True).to(device)
    hidden = [layer for n in (SLOTS * WIDTH + NUMERIC, 400, 400) for layer in (nn.Linear(n, 400), nn.ReLU())]
    tower = nn.Sequential(*hidden, nn.Linear(400, 2)).to(device)
    optimizers = (torch.optim.SparseAdam(table.parameters()), torch.optim.Adam(tower.parameters()))
    ids = torch.randint(ROWS, (steps, batch, SLOTS), device=device)
    numeric = torch.rand(steps, batch, NUMERIC, device=device)
    start = time.perf_counter()
    for keys, numbers in zip(ids, numeric, strict=True):
        logits = tower(torch.cat([table(keys).flatten(1), numbers], dim=1))
        loss = nn.functional.cross_entropy(logits, keys[:, 0] % 2)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    loss.item()  # waits for a GPU
    return steps * batch / (time.perf_counter() - start)


if __name__ == "__main__":
    print(examples_per_s(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]))
