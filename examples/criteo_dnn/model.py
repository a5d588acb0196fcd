"""Criteo-style click model: 26 id slots share one table, 13 numeric features, AUC.

Run this file with Paddle 2.6 to save the program beside it.
"""

from pathlib import Path

import paddle
import paddle.nn.functional as F
from paddle.nn import initializer as init
from paddle.static import nn as snn


def build(widths=(32, 16, 8)):
    label = paddle.static.data("label", [-1, 1], "int64")
    slots = [paddle.static.data(f"C{i}", [-1, 1], "int64") for i in range(1, 27)]
    numeric = paddle.static.data("dense_input", [-1, 13], "float32")

    table = paddle.ParamAttr(name="SparseFeatFactors", initializer=init.Uniform())
    parts = []
    for slot in slots:
        emb = snn.sparse_embedding(slot, [100001, 9], param_attr=table)
        parts.append(paddle.reshape(emb, [-1, 9]))
    x = paddle.concat([*parts, numeric], axis=1)

    for width in widths:
        spread = init.Normal(std=x.shape[1] ** -0.5)
        layer = paddle.nn.Linear(x.shape[1], width, paddle.ParamAttr(initializer=spread))
        x = F.relu(layer(x))
    logits = paddle.nn.Linear(x.shape[1], 2)(x)
    paddle.static.auc(F.softmax(logits), label, num_thresholds=4096, slide_steps=20)
    return paddle.mean(F.cross_entropy(logits, label))


if __name__ == "__main__":
    import psdesc

    paddle.enable_static()
    slots = ["label", *(f"C{i}" for i in range(1, 27)), "dense_input"]
    psdesc.export(paddle.static.default_main_program(), Path(__file__).parent, loss=build(), slots=slots)
