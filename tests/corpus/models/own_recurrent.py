"""A GRU and an LSTM over one sequence; the LSTM gives only its last cell state."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def sequence(slot, table, length, width=8):
    ids = paddle.static.data(slot, [-1, length], "int64")
    return paddle.nn.Embedding(100, width, sparse=True, weight_attr=paddle.ParamAttr(name=table))(ids)


def squared_error(score):
    return paddle.mean(F.square_error_cost(score, paddle.static.data("label", [-1, 1], "float32")))


def build():
    x = sequence("clicks", "items", 5, 4)
    outputs, _ = paddle.nn.GRU(4, 3)(x)
    _, (_, cell) = paddle.nn.LSTM(4, 2)(x)
    return squared_error(snn.fc(paddle.concat([outputs[:, -1], cell[0]], axis=1), 1))
