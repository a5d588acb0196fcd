"""Of four slots of a table, one is behind a stop, one behind a comparison and one unused."""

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
    stopped = pooled("101", "emb")
    stopped.stop_gradient = True
    compared = paddle.cast(pooled("102", "emb") > 0, "float32")
    pooled("103", "emb")
    trained = pooled("104", "emb")
    gate = F.softmax(snn.fc(trained, 5, name="gate"))
    hidden = paddle.nn.LayerNorm(15)(paddle.concat([stopped, compared, trained * gate], axis=1))
    return log_loss(hidden, click, "out")
