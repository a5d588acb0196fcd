"""A `cond` with layers in both branches, one that a branch ignores, and one that only decides."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def sparse(slot, table, width=8, **options):
    ids = paddle.static.data(slot, [-1, 1], "int64")
    return snn.sparse_embedding(ids, [100, width], param_attr=paddle.ParamAttr(name=table), **options)


def squared_error(score):
    return paddle.mean(F.square_error_cost(score, paddle.static.data("label", [-1, 1], "float32")))


def build():
    x = sparse("ids", "emb")
    decision = paddle.mean(snn.fc(x, 1, name="decides")) > 0

    def deep():
        snn.fc(x, 2, name="ignored")
        return snn.fc(snn.fc(x, 3, activation="relu", name="deep"), 1, name="deep_out")

    return squared_error(snn.cond(decision, deep, lambda: snn.fc(x, 1, name="shallow")))
