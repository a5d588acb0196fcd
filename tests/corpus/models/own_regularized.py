"""L1 on a weight and L2 on a bias, whose names sort last, and gradients clipped by their norm."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def sparse(slot, table, width=8, **options):
    ids = paddle.static.data(slot, [-1, 1], "int64")
    return snn.sparse_embedding(ids, [100, width], param_attr=paddle.ParamAttr(name=table), **options)


def squared_error(score):
    return paddle.mean(F.square_error_cost(score, paddle.static.data("label", [-1, 1], "float32")))


def build():
    l1 = paddle.ParamAttr(name="z_weight", regularizer=paddle.regularizer.L1Decay(0.01))
    l2 = paddle.ParamAttr(name="y_bias", regularizer=paddle.regularizer.L2Decay(0.01))
    loss = squared_error(snn.fc(snn.fc(sparse("ids", "emb"), 3, weight_attr=l1), 1, bias_attr=l2))
    paddle.nn.clip.set_gradient_clip(paddle.nn.ClipGradByNorm(0.5))
    return loss
