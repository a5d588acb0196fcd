"""Attention of a candidate item over a masked history; both read one table."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def sparse(slot, table, width=8, **options):
    ids = paddle.static.data(slot, [-1, 1], "int64")
    return snn.sparse_embedding(ids, [100, width], param_attr=paddle.ParamAttr(name=table), **options)


def squared_error(score):
    return paddle.mean(F.square_error_cost(score, paddle.static.data("label", [-1, 1], "float32")))


def build():
    items = paddle.nn.Embedding(100, 8, sparse=True, weight_attr=paddle.ParamAttr(name="items"))
    history_ids = paddle.static.data("history", [-1, 5], "int64")
    history = items(history_ids)
    target = items(paddle.static.data("target", [-1, 1], "int64"))
    tiled = paddle.tile(target, [1, 5, 1])
    pairs = paddle.concat([history, tiled, history - tiled, history * tiled], axis=2)
    scores = paddle.nn.Linear(6, 1)(F.sigmoid(paddle.nn.Linear(32, 6)(pairs)))
    masked = paddle.where((history_ids != 0).unsqueeze(2), scores, paddle.full_like(scores, -1e9))
    interest = paddle.matmul(F.softmax(masked, axis=1), history, transpose_x=True)
    features = paddle.concat([interest.squeeze(1), target.squeeze(1), sparse("user", "users", 4)], axis=1)
    return squared_error(snn.fc(features, 1))
