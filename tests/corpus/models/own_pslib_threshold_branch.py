"""A `cond` on a threshold, so neither branch has a tag; one branch has a data_norm."""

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
    return snn.cond(
        tag > 3,
        lambda: log_loss(bottom, click, "high"),
        lambda: log_loss(snn.data_norm(bottom, name="norm"), click, "low"),
    )
