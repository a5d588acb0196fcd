"""A sparse table that is also multiplied as a whole, as a tied output layer does."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def build():
    items = paddle.nn.Embedding(100, 8, sparse=True, weight_attr=paddle.ParamAttr(name="items"))
    state = snn.fc(items(paddle.static.data("history", [-1, 3], "int64")).mean(axis=1), 8)
    logits = paddle.matmul(state, items.weight, transpose_y=True)
    return F.cross_entropy(logits, paddle.static.data("next", [-1, 1], "int64"))
