"""conv2d, batch_norm, prelu, group_norm and max pooling over a sequence."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def sequence(slot, table, length, width=8):
    ids = paddle.static.data(slot, [-1, length], "int64")
    return paddle.nn.Embedding(100, width, sparse=True, weight_attr=paddle.ParamAttr(name=table))(ids)


def squared_error(score):
    return paddle.mean(F.square_error_cost(score, paddle.static.data("label", [-1, 1], "float32")))


def build():
    x = sequence("words", "vocabulary", 6).unsqueeze(1)
    x = paddle.nn.PReLU(4)(paddle.nn.BatchNorm2D(4)(paddle.nn.Conv2D(1, 4, 3, padding=1)(x)))
    x = F.max_pool2d(paddle.nn.GroupNorm(2, 4)(x), 2)
    return squared_error(snn.fc(x.flatten(1), 1))
