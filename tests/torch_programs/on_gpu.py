"""Modules that name devices or keep tensors on the CPU. Each must compute the same on any device."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

DEVICE = torch.device("cuda")
WIDTH = 4


class Model(nn.Module):
    """`features` is given the module and its input, and returns a row for each sample."""

    def __init__(self, features, rows=50):
        super().__init__()
        self.features = features
        self.emb = nn.Embedding(rows, WIDTH, padding_idx=0, sparse=True)
        nn.init.uniform_(self.emb.weight, -0.25, 0.25)
        self.rnn = nn.RNN(WIDTH, WIDTH, batch_first=True)
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.norm = nn.BatchNorm1d(WIDTH)
        self.out = nn.Linear(WIDTH, 1)
        self.pretrained = torch.linspace(-1, 1, 7 * WIDTH).view(7, WIDTH)
        self.shift = torch.ones(WIDTH, device=DEVICE)

    def forward(self, ids, click):
        logits = self.out(self.features(self, ids))
        return functional.binary_cross_entropy_with_logits(logits, click.to(DEVICE, non_blocking=True))


def moves_its_input(self, ids):
    return self.emb(ids.to(DEVICE)).sum(1) + self.emb(ids.cuda()).to("cuda:3", torch.float32).mean(1)


def makes_tensors_on_a_gpu(self, ids):
    return self.emb(ids).sum(1) * torch.full([WIDTH], 2.0, device="cuda").to(0) + self.shift


def packs_by_lengths_of_its_own(self, ids):
    packed = pack_padded_sequence(self.emb(ids), torch.arange(len(ids)) % 3 + 1, True, enforce_sorted=False)
    return pad_packed_sequence(self.rnn(packed)[0], batch_first=True)[0].sum(1)


def packs_by_lengths_from_its_input(self, ids):
    packed = pack_padded_sequence(self.emb(ids), ids[:, 0] % 3 + 1, True, enforce_sorted=False)
    return self.gru(packed, torch.zeros(1, len(ids), WIDTH))[1][0]


def draws_from_a_cpu_generator(self, ids):
    generator = torch.Generator().manual_seed(1)
    noise = torch.rand(WIDTH, generator=generator).to(ids.device)
    return self.emb(ids).sum(1) * noise + torch.rand(WIDTH, generator=generator, device=DEVICE)


def goes_through_numpy(self, ids):
    hashed = torch.from_numpy(ids.numpy() % 49 + 1)
    return self.emb(hashed).sum(1) * torch.as_tensor(np.sqrt(torch.ones(WIDTH).numpy()))


def looks_up_a_plain_attribute(self, ids):
    bags = functional.embedding_bag(ids % 7, self.pretrained)
    return self.emb(ids).sum(1) + functional.embedding(ids[:, 0] % 7, self.pretrained) + bags


def writes_into_a_cpu_tensor(self, ids):
    total = torch.zeros(len(ids), WIDTH)
    total += self.emb(ids).sum(1) * self.pretrained[0]
    total[:, 0] = self.emb(ids[:, 1])[:, 0]
    return self.norm(total)


def multiplies_whole_numbers(self, ids):
    return self.emb(ids).sum(1) + (ids % 2) @ torch.ones(3, WIDTH, dtype=torch.int64, device=ids.device)


HABITS = [
    moves_its_input,
    makes_tensors_on_a_gpu,
    packs_by_lengths_of_its_own,
    packs_by_lengths_from_its_input,
    draws_from_a_cpu_generator,
    goes_through_numpy,
    looks_up_a_plain_attribute,
    writes_into_a_cpu_tensor,
    multiplies_whole_numbers,
]


def example():
    return torch.tensor([[1, 2, 3], [4, 5, 6]]).to(DEVICE), torch.tensor([[0.0], [1.0]]).cuda()


def as_on_a_gpu(self, ids):
    """The habits that are valid in ordinary training on a GPU, and a frozen parameter."""
    habits = moves_its_input, packs_by_lengths_of_its_own, draws_from_a_cpu_generator
    scale = float(torch.ones(2).numpy().sum())
    return (sum(habit(self, ids) for habit in habits) + looks_up_a_plain_attribute(self, ids)) / scale


def build():
    model = Model(as_on_a_gpu, rows=10**9)
    model.rnn.weight_hh_l0.requires_grad_(False)
    return model.cuda(), example()


def __getattr__(name):
    """`on_gpu.py:build_moves_its_input` builds the module with that habit alone."""
    for habit in HABITS:
        if name == f"build_{habit.__name__}":
            return lambda habit=habit: (Model(habit).to(DEVICE), example())
    raise AttributeError(name)
