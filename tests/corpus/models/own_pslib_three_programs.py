"""Three programs that meet the tables in different orders; the second has two losses."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def pooled(slot, table, width=5):
    ids = paddle.static.data(slot, [-1, 1], "int64", lod_level=1)
    rows = snn.sparse_embedding(ids, [100, width], param_attr=paddle.ParamAttr(name=table))
    return snn.sequence_pool(rows, "sum")


def log_loss(hidden, click, name):
    score = snn.fc(hidden, 1, activation="sigmoid", name=name)
    return paddle.mean(F.log_loss(score, paddle.cast(click, "float32")))


def phase(name, tables):
    click = paddle.static.data("click", [-1, 1], "int64")
    features = [pooled(str(101 + i), table, width) for i, (table, width) in enumerate(tables)]
    return snn.fc(paddle.concat(features, axis=1), 3, name=name), click


def recall():
    return log_loss(*phase("recall", [("user", 5)]), "recall_out")


def rank():
    hidden, click = phase("rank", [("item", 9), ("user", 5)])
    return [log_loss(hidden, click, "ctr"), log_loss(hidden, click, "cvr")]


def rerank():
    return log_loss(*phase("rerank", [("context", 4), ("user", 5), ("item", 9)]), "rerank_out")


PROGRAMS = [recall, rank, rerank]
