"""Spectral norm, whose two vectors are not trained, and weight norm, which splits a weight in two."""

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
    weight = paddle.create_parameter([8, 4], "float32", "spectral.w")
    x = paddle.matmul(x, snn.spectral_norm(weight, dim=1, power_iters=1))
    split = paddle.static.WeightNormParamAttr(dim=1, name="normed")
    return squared_error(snn.fc(x, 1, weight_attr=split))
