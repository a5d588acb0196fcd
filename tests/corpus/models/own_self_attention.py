"""Multi-head self-attention with layer_norm, dropout and a dense position embedding."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def sequence(slot, table, length, width=8):
    ids = paddle.static.data(slot, [-1, length], "int64")
    return paddle.nn.Embedding(100, width, sparse=True, weight_attr=paddle.ParamAttr(name=table))(ids)


def squared_error(score):
    return paddle.mean(F.square_error_cost(score, paddle.static.data("label", [-1, 1], "float32")))


def build():
    tokens = sequence("tokens", "tokens_table", 4)
    positions = paddle.nn.Embedding(4, 8)(paddle.arange(4))
    x = tokens + positions
    x = paddle.nn.LayerNorm(8)(x + paddle.nn.MultiHeadAttention(8, 2, dropout=0.1)(x))
    return squared_error(snn.fc(F.gelu(x).mean(axis=1), 1))
