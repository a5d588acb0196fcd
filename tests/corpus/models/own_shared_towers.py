"""Query, clicked and skipped documents go through one tower; a hinge loss on cosines."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def sparse(slot, table, width=8, **options):
    ids = paddle.static.data(slot, [-1, 1], "int64")
    return snn.sparse_embedding(ids, [100, width], param_attr=paddle.ParamAttr(name=table), **options)


def build():
    tower = paddle.nn.Sequential(paddle.nn.Linear(8, 6), paddle.nn.Tanh(), paddle.nn.Linear(6, 4))
    query = tower(sparse("query", "words"))
    clicked, skipped = (tower(sparse(slot, "documents")) for slot in ("clicked", "skipped"))
    temperature = paddle.create_parameter([1], "float32", "Temperature")
    margin = F.cosine_similarity(query, clicked) - F.cosine_similarity(query, skipped)
    return paddle.mean(F.relu(1 - margin * temperature))
