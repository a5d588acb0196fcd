"""A data_norm with a trained scale and shift, on a feed and on a table."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def sparse(slot, table, width=8, **options):
    ids = paddle.static.data(slot, [-1, 1], "int64")
    return snn.sparse_embedding(ids, [100, width], param_attr=paddle.ParamAttr(name=table), **options)


def squared_error(score):
    return paddle.mean(F.square_error_cost(score, paddle.static.data("label", [-1, 1], "float32")))


def build():
    numeric = paddle.static.data("numeric", [-1, 3], "float32")
    first = snn.data_norm(numeric, name="z_norm", enable_scale_and_shift=True, param_attr={"bias": 0.5}, summary_decay_rate=0.9)
    second = snn.data_norm(sparse("ids", "emb"), name="a_norm")
    return squared_error(snn.fc(paddle.concat([first, second], axis=1), 1))
