"""DeepFM on Criteo's layout: 26 id fields and 13 numeric features.

psdesc generate --program model.py:build --strategy strategy.yaml --out descriptors
psdesc smoke descriptors --program model.py:build
"""

import torch
from torch import nn
from torch.nn import functional

FIELDS = 26
NUMERIC = 13
ROWS = 1_000_000_000  # psdesc allocates none of them


class DeepFM(nn.Module):
    def __init__(self, width=9, hidden=(64, 32)):
        super().__init__()
        self.first_order = nn.Embedding(ROWS, 1, padding_idx=0, sparse=True)
        self.factors = nn.Embedding(ROWS, width, padding_idx=0, sparse=True)
        for table in (self.first_order, self.factors):
            nn.init.uniform_(table.weight, -0.01, 0.01)
        self.numeric_first_order = nn.Linear(NUMERIC, 1)
        layers, inputs = [], FIELDS * width + NUMERIC
        for outputs in hidden:
            layers += [nn.Linear(inputs, outputs), nn.ReLU()]
            inputs = outputs
        self.deep = nn.Sequential(*layers, nn.Linear(inputs, 1))

    def forward(self, click, fields, numeric):
        first = self.first_order(fields).sum(1) + self.numeric_first_order(numeric)
        factors = self.factors(fields)
        pairs = 0.5 * (factors.sum(1).square() - factors.square().sum(1)).sum(1, keepdim=True)
        deep = self.deep(torch.cat([factors.flatten(1), numeric], dim=1))
        return functional.binary_cross_entropy_with_logits((first + pairs + deep).squeeze(1), click.float())


def build():
    return DeepFM(), (torch.tensor([0, 1]), torch.ones(2, FIELDS, dtype=torch.int64), torch.zeros(2, NUMERIC))
