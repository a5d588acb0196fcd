"""A three-way `case` with two results, of which the loss reads one."""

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
    level = paddle.max(paddle.static.data("level", [-1, 1], "float32"))

    def head(name):
        return lambda: (snn.fc(x, 1, name=name), snn.fc(x, 2, name=name + "_aside"))

    score, _ = snn.case([(level > 2, head("high")), (level > 1, head("middle"))], default=head("low"))
    return squared_error(score)
