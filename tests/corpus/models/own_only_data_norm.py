"""The only dense parameters are the statistics of a data_norm."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def sparse(slot, table, width=8, **options):
    ids = paddle.static.data(slot, [-1, 1], "int64")
    return snn.sparse_embedding(ids, [100, width], param_attr=paddle.ParamAttr(name=table), **options)


def squared_error(score):
    return paddle.mean(F.square_error_cost(score, paddle.static.data("label", [-1, 1], "float32")))


def build():
    x = snn.data_norm(sparse("ids", "emb"), name="norm", summary_decay_rate=0.99)
    return squared_error(x.sum(axis=1, keepdim=True))
