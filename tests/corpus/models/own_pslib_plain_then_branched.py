"""A program without branches, then one with them."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def pooled(slot, table, width=5):
    ids = paddle.static.data(slot, [-1, 1], "int64", lod_level=1)
    rows = snn.sparse_embedding(ids, [100, width], param_attr=paddle.ParamAttr(name=table))
    return snn.sequence_pool(rows, "sum")


def log_loss(hidden, click, name):
    score = snn.fc(hidden, 1, activation="sigmoid", name=name)
    return paddle.mean(F.log_loss(score, paddle.cast(click, "float32")))


def phase(name, tables):
    click = paddle.static.data("click", [-1, 1], "int64")
    features = [pooled(str(101 + i), table, width) for i, (table, width) in enumerate(tables)]
    return snn.fc(paddle.concat(features, axis=1), 3, name=name), click


def branched():
    hidden, click = phase("bottom", [("emb", 5)])
    tag = paddle.max(paddle.static.data("cond_tag", [-1, 1], "int64"))
    chosen = paddle.equal(tag, paddle.full([], 2, "int64"))
    return snn.cond(chosen, lambda: log_loss(hidden, click, "yes"), lambda: log_loss(hidden, click, "no"))


def plain():
    return log_loss(*phase("plain", [("emb", 5)]), "plain_out")


PROGRAMS = [plain, branched]
