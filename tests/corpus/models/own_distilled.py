"""A teacher that gives the target of three losses; each loss treats its target differently."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def sparse(slot, table, width=8, **options):
    ids = paddle.static.data(slot, [-1, 1], "int64")
    return snn.sparse_embedding(ids, [100, width], param_attr=paddle.ParamAttr(name=table), **options)


def build():
    x = sparse("ids", "emb")

    def teacher(name):
        return F.softmax(snn.fc(x, 3, name=name))

    student = snn.fc(x, 3, name="student")
    squared = F.square_error_cost(student, teacher("squared_target"))
    logistic = F.binary_cross_entropy_with_logits(student, teacher("logistic_target"))
    soft = F.cross_entropy(student, teacher("soft_target"), soft_label=True)
    return paddle.mean(squared) + logistic + soft
