"""Branches that share a layer with each other and one with block 0; a data_norm below them."""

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
    tag = paddle.max(paddle.static.data("cond_tag", [-1, 1], "int64"))
    both, everywhere = paddle.nn.Linear(5, 5), paddle.nn.Linear(5, 5)
    bottom = everywhere(snn.data_norm(pooled("101", "emb"), name="norm"))

    def tag_is(value):
        return paddle.equal(tag, paddle.full([], value, "int64"))

    branches = [
        (tag_is(0), lambda: log_loss(both(bottom), click, "first")),
        (tag_is(1), lambda: log_loss(both(everywhere(bottom)), click, "second")),
    ]
    return snn.case(branches, default=lambda: log_loss(bottom, click, "rest"))
