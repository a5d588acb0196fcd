"""Criteo-style click model: 26 id slots share one table, 13 numeric features, AUC.

Run this file with Paddle 2.6 to save the program beside it, and the one for geo mode in geo/.
"""

from pathlib import Path

import paddle
import paddle.nn.functional as F
from paddle.nn import initializer as init
from paddle.static import nn as snn


def build(widths=(32, 16, 8), geo=False):
    label = paddle.static.data("label", [-1, 1], "int64")
    slots = [paddle.static.data(f"C{i}", [-1, 1], "int64") for i in range(1, 27)]
    numeric = paddle.static.data("dense_input", [-1, 13], "float32")

    table = paddle.ParamAttr(name="SparseFeatFactors", initializer=init.Uniform())
    if geo:
        # Geo trainers hold the whole table, which `sparse_embedding` never creates.
        embedding = paddle.nn.Embedding(100001, 9, sparse=True, weight_attr=table)
        rows = [embedding(slot) for slot in slots]
    else:
        rows = [snn.sparse_embedding(slot, [100001, 9], param_attr=table) for slot in slots]
    parts = [paddle.reshape(row, [-1, 9]) for row in rows]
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
    for folder in ("", "geo"):
        programs = (paddle.static.Program(), paddle.static.Program())
        with paddle.static.program_guard(*programs), paddle.utils.unique_name.guard():
            loss = build(geo=bool(folder))
        psdesc.export(programs, Path(__file__).parent / folder, loss=loss, slots=slots)
