"""One table read by lookup_table, with an entry, and then by lookup_table_v2."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def sparse(slot, table, width=8, **options):
    ids = paddle.static.data(slot, [-1, 1], "int64")
    return snn.sparse_embedding(ids, [100, width], param_attr=paddle.ParamAttr(name=table), **options)


def squared_error(score):
    return paddle.mean(F.square_error_cost(score, paddle.static.data("label", [-1, 1], "float32")))


def build():
    first = sparse("ids", "emb", entry=paddle.distributed.CountFilterEntry(5))
    table = paddle.static.default_main_program().global_block().var("emb")
    second = F.embedding(paddle.static.data("history", [-1, 3], "int64"), table, sparse=True).sum(axis=1)
    return squared_error(snn.fc(first * second, 1))
