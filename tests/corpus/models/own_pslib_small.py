"""One slot and one layer."""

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


def build():
    click = paddle.static.data("click", [-1, 1], "int64")
    return log_loss(pooled("101", "emb"), click, "out")
