"""Each layer reaches the loss through one operator, which may or may not pass a gradient."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn


def sparse(slot, table, width=8, **options):
    ids = paddle.static.data(slot, [-1, 1], "int64")
    return snn.sparse_embedding(ids, [100, width], param_attr=paddle.ParamAttr(name=table), **options)


def squared_error(score):
    return paddle.mean(F.square_error_cost(score, paddle.static.data("label", [-1, 1], "float32")))


def build():
    x = sparse("ids", "emb")

    def layer(name):
        return snn.fc(x, 4, name=name, bias_attr=False)

    columns = [
        F.one_hot(paddle.argmax(layer("argmax"), axis=1), 4),
        layer("detach").detach(),
        paddle.sign(layer("sign")),
        paddle.floor(layer("floor")),
        paddle.topk(layer("topk_values"), 2)[0],
        paddle.topk(layer("topk_indices"), 2)[1].astype("float32"),
        paddle.argsort(layer("argsort")).astype("float32"),
        layer("through_integers").astype("int64").astype("float32"),
        paddle.ones_like(layer("ones_like")),
        paddle.bernoulli(F.sigmoid(layer("bernoulli"))),
        paddle.expand_as(x[:, :1], layer("expand_as")),
    ]
    return squared_error(snn.fc(paddle.concat(columns, axis=1), 1, name="out"))
