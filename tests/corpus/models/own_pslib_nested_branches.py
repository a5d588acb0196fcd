"""A `cond` in each branch of a `cond`, on tags that are compared in block 0."""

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
    bottom = snn.fc(pooled("101", "emb"), 4, name="bottom")

    def tag_is(value):
        return paddle.equal(tag, paddle.full([], value, "int64"))

    is_one, is_two, is_three = tag_is(1), tag_is(2), tag_is(3)

    def pair(condition, name):
        return lambda: snn.cond(
            condition, lambda: log_loss(bottom, click, name + "_yes"), lambda: log_loss(bottom, click, name + "_no")
        )

    return snn.cond(is_one, pair(is_two, "left"), pair(is_three, "right"))
