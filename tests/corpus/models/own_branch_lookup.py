"""One table is read in block 0, another only inside a branch."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def sparse(slot, table, width=8, **options):
    ids = paddle.static.data(slot, [-1, 1], "int64")
    return snn.sparse_embedding(ids, [100, width], param_attr=paddle.ParamAttr(name=table), **options)


def squared_error(score):
    return paddle.mean(F.square_error_cost(score, paddle.static.data("label", [-1, 1], "float32")))


def build():
    x = sparse("ids", "outer")
    extra = paddle.static.data("extra", [-1, 1], "int64")

    def enriched():
        return x + snn.sparse_embedding(extra, [100, 8], param_attr=paddle.ParamAttr(name="inner"))

    return squared_error(snn.fc(snn.cond(paddle.max(extra) > 0, enriched, lambda: x * 2), 1))
