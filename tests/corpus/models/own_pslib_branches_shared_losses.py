"""A loss with branches and a second one over the same bottom layer."""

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

    branched = snn.cond(tag_is(1), lambda: log_loss(bottom, click, "yes"), lambda: log_loss(bottom, click, "no"))
    return [branched, log_loss(bottom, click, "plain")]
