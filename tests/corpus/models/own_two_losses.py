"""Two losses in one program, over one table and one hidden layer."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def sparse(slot, table, width=8, **options):
    ids = paddle.static.data(slot, [-1, 1], "int64")
    return snn.sparse_embedding(ids, [100, width], param_attr=paddle.ParamAttr(name=table), **options)


def build():
    hidden = snn.fc(sparse("ids", "emb"), 3, name="hidden")
    label = paddle.static.data("label", [-1, 1], "float32")
    losses = [paddle.mean(F.square_error_cost(snn.fc(hidden, 1, name=name), label)) for name in ("ctr", "cvr")]
    return [(loss, paddle.static.default_startup_program()) for loss in losses]
