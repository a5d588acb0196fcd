"""A small click model. `psdesc` calls `build()`; put your own model in its place."""

import torch
from torch import nn
from torch.nn import functional

# PSLib and gpubox take a slot's name as its number, and PSLib reads the label from `click`.
SLOTS = ["101", "102", "103"]
NUMERIC = 4
WIDTH = 9


class ClickModel(nn.Module):
    def __init__(self):
        super().__init__()
        # `sparse=True` makes this the sparse table `embedding`. Its rows live on the servers.
        self.embedding = nn.Embedding(1_000_000, WIDTH, sparse=True)
        nn.init.uniform_(self.embedding.weight, -0.01, 0.01)
        # All other parameters share one dense table.
        self.layers = nn.Sequential(nn.Linear(len(SLOTS) * WIDTH + NUMERIC, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, slots, numeric, click):
        """Returns the loss. Each input tensor is a feed, named after its argument or its key."""
        rows = [self.embedding(slots[name]) for name in SLOTS]
        logits = self.layers(torch.cat([*rows, numeric], dim=1)).squeeze(1)
        return functional.binary_cross_entropy_with_logits(logits, click.float())


def build():
    """The module, and the arguments of `forward` for a few samples."""
    slots = {name: torch.tensor([1, 2]) for name in SLOTS}
    return ClickModel(), (slots, torch.zeros(2, NUMERIC), torch.tensor([0, 1]))
