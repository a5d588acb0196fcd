"""Three losses: all share one layer, the last two another, and the first and last a data_norm."""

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
    bottom = snn.fc(paddle.concat([pooled("101", "emb"), pooled("102", "emb")], axis=1), 4, name="bottom")
    normed = snn.data_norm(pooled("103", "side"), name="norm")
    middle = snn.fc(bottom, 3, name="middle")
    return [
        log_loss(paddle.concat([bottom, normed], axis=1), click, "ctr"),
        log_loss(paddle.concat([middle, pooled("104", "late")], axis=1), click, "cvr"),
        log_loss(paddle.concat([middle, normed], axis=1), click, "stay"),
    ]
