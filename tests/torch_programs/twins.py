"""The models of tests/corpus/models that have the same names, in torch."""

import torch
from torch import nn
from torch.nn import functional

from psdesc.nn import CVM, DataNorm

ONES = torch.ones(2, 1, dtype=torch.int64)


class CriteoDnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.SparseFeatFactors = nn.Embedding(100001, 9, sparse=True)
        nn.init.uniform_(self.SparseFeatFactors.weight, -1, 1)
        self.layers = nn.Sequential()
        for inputs, outputs in ((26 * 9 + 13, 32), (32, 16), (16, 8)):
            self.layers.extend([nn.Linear(inputs, outputs), nn.ReLU()])
        self.layers.append(nn.Linear(8, 2))
        nn.init.zeros_(self.layers[0].bias)

    def forward(self, label, slots, dense_input):
        rows = [self.SparseFeatFactors(ids).view(-1, 9) for ids in slots]
        return functional.cross_entropy(self.layers(torch.cat([*rows, dense_input], 1)), label.squeeze(1))


def criteo_dnn():
    return CriteoDnn(), (ONES, [ONES] * 26, torch.zeros(2, 13))


class WideDeep(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide_emb = nn.Embedding(5000, 1, sparse=True)
        self.deep_emb = nn.Embedding(5000, 8, sparse=True)
        self.wide, self.deep_a, self.deep_b = nn.Linear(5, 1), nn.Linear(29, 16), nn.Linear(16, 1)
        self.wide_emb.weight.data.zero_()
        self.deep_emb.weight.data.uniform_(-0.05, 0.05)
        nn.init.zeros_(self.deep_a.bias)

    def forward(self, label, slots, numeric):
        wide = self.wide_emb(slots).sum(1) + self.wide(numeric)
        deep = self.deep_b(self.deep_a(torch.cat([self.deep_emb(slots).flatten(1), numeric], 1)).relu())
        return functional.binary_cross_entropy(torch.sigmoid(wide + deep), label)


def wide_deep():
    return WideDeep(), (ONES.float(), ONES.repeat(1, 3), torch.zeros(2, 5))


class Cvm(nn.Module):
    def __init__(self, table, rows, width, slots, hidden):
        super().__init__()
        self.table = table
        self.add_module(table, nn.EmbeddingBag(rows, width, mode="sum", padding_idx=0, sparse=True))
        nn.init.xavier_uniform_(self.get_submodule(table).weight)
        self.cvm = CVM()
        self.layers = nn.Sequential(nn.Linear(slots * width, hidden), nn.ReLU(), nn.Linear(hidden, 1))
        nn.init.zeros_(self.layers[0].bias)

    def forward(self, click, ids, offsets, show=None):
        pooled = [self.get_submodule(self.table)(ids[slot], offsets[slot]) for slot in ids]
        scores = self.layers(torch.cat([self.cvm(rows, click, show) for rows in pooled], 1))
        return functional.binary_cross_entropy_with_logits(scores, click.float())


def _bags(slots):
    return {slot: torch.tensor([0, 0, 0]) for slot in slots}, {slot: torch.tensor([0, 2]) for slot in slots}


def slot_dnn_cvm():
    return Cvm("embedding", 1, 11, 4, 16), (ONES, *_bags("2345"))


def pslib_ctr_cvm():
    return Cvm("emb", 100, 7, 3, 8), (ONES, *_bags(["101", "102", "103"]), ONES)


class Normalized(nn.Module):
    def __init__(self):
        super().__init__()
        self.emb = nn.Embedding(1000, 8, sparse=True)
        self.norm_in = DataNorm(13, summary_decay_rate=0.999)
        self.norm_hidden = DataNorm(6, summary_decay_rate=0.95)
        self.fc_0, self.fc_1 = nn.Linear(13, 6), nn.Linear(6, 1)
        nn.init.xavier_uniform_(self.emb.weight)
        nn.init.zeros_(self.fc_0.bias)
        for sums in (self.norm_hidden.batch_size, self.norm_hidden.batch_square_sum):
            nn.init.constant_(sums, 100)

    def forward(self, ids, numeric, label):
        hidden = self.fc_0(self.norm_in(torch.cat([self.emb(ids[:, 0]), numeric], 1))).relu()
        return functional.binary_cross_entropy_with_logits(self.fc_1(self.norm_hidden(hidden)), label)


def data_norm():
    return Normalized(), (ONES, torch.zeros(2, 5), ONES.float())


class SkipGram(nn.Module):
    def __init__(self):
        super().__init__()
        self.emb, self.emb_w, self.emb_b = (nn.Embedding(500, width, sparse=True) for width in (16, 16, 1))
        nn.init.uniform_(self.emb.weight, -0.5 / 16, 0.5 / 16)
        nn.init.zeros_(self.emb_w.weight)
        nn.init.zeros_(self.emb_b.weight)

    def forward(self, centre, true_word, noise_words):
        vector = self.emb(centre).transpose(1, 2)
        kept, rejected = (
            self.emb_w(words) @ vector + self.emb_b(words) for words in (true_word, noise_words)
        )
        return -functional.logsigmoid(kept).mean() - functional.logsigmoid(-rejected).mean()


def word2vec():
    return SkipGram(), (ONES, ONES, ONES.repeat(1, 5))
