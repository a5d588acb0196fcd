"""A layer that a `while_loop` applies three times, and one that reaches the loss only on the second round."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def sparse(slot, table, width=8, **options):
    ids = paddle.static.data(slot, [-1, 1], "int64")
    return snn.sparse_embedding(ids, [100, width], param_attr=paddle.ParamAttr(name=table), **options)


def squared_error(score):
    return paddle.mean(F.square_error_cost(score, paddle.static.data("label", [-1, 1], "float32")))


def build():
    x = sparse("ids", "emb", 4)
    step, late = paddle.nn.Linear(4, 4), paddle.nn.Linear(4, 4)

    def body(i, state, carried):
        return i + 1, paddle.tanh(step(state)) + carried, late(state)

    start = [paddle.zeros([1], "int64"), x * 1.0, x * 0.0]
    _, state, _ = snn.while_loop(lambda i, *_: i < 3, body, start)
    return squared_error(snn.fc(state, 1))
