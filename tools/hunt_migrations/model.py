"""The Paddle model of a job that `pairs.py` has drawn."""

import paddle
import paddle.nn.functional as F
from paddle.static import nn as snn

from hunt_migrations.pairs import VOCABULARY


def embed(table, feeds):
    attr = paddle.ParamAttr(name=table["name"], initializer=paddle.nn.initializer.Uniform(-0.5, 0.5))
    size, padding = [VOCABULARY + 1, table["width"]], table["padding"]
    layer = None if table["served"] else paddle.nn.Embedding(*size, padding_idx=padding, weight_attr=attr)
    rows = []
    for slot in map(feeds.get, table["slots"]):
        row = layer(slot) if layer else snn.sparse_embedding(slot, size, padding_idx=padding, param_attr=attr)
        row = snn.sequence_pool(row, table["pool"]) if slot.lod_level else row
        rows.append(paddle.reshape(row, [-1, table["width"]]))
    return [getattr(paddle.stack(rows, 1), table["joined"])(1)] if table["joined"] else rows


def linear(job, x, size, name):
    """Its bias does not start at zero, so that one in the wrong place shows."""
    weight, bias = (f"{name}_w", f"{name}_b") if job["named"] else (None, None)
    bias = paddle.ParamAttr(name=bias, initializer=paddle.nn.initializer.Uniform(0, 0.3))
    return paddle.nn.Linear(x.shape[1], size, weight, bias)(x)


def stack(job, x, layers):
    for layer in layers:
        size = x.shape[1] if layer.get("residual") else layer["size"]
        y = linear(job, x, max(size, x.shape[1]) if layer.get("at_least_its_input") else size, layer["name"])
        if layer.get("norm"):
            y = {"batch": paddle.nn.BatchNorm1D, "layer": paddle.nn.LayerNorm}[layer["norm"]](y.shape[1])(y)
        y = getattr(F, layer["act"])(y)
        x = x + y if layer.get("residual") else y
    return x


def mixed(job, x, experts, name):
    if not experts:
        return x
    gate = F.softmax(linear(job, x, len(experts), f"gate_{name}"))
    return (paddle.stack(experts, 1) * gate.unsqueeze(2)).sum(1)


def loss_of(kind, logit, label):
    if kind == "logits":
        return F.binary_cross_entropy_with_logits(logit, label)
    return paddle.mean((F.log_loss if kind == "log" else F.square_error_cost)(F.sigmoid(logit), label))


def build(job):
    """Returns the feeds, each task's logit by name, and the loss."""
    feeds = {"dense": paddle.static.data("dense", [-1, len(job["dense"])], "float32")}
    for label in dict.fromkeys(task["label"] for task in job["tasks"]):
        feeds[label] = paddle.static.data(label, [-1, 1], "float32")
    for slot in dict.fromkeys(slot for table in job["tables"] for slot in table["slots"]):
        feeds[slot] = paddle.static.data(slot, [-1, 1], "int64", lod_level=int(slot.endswith("_ids")))
    x = paddle.concat([feeds["dense"], *(row for table in job["tables"] for row in embed(table, feeds))], 1)
    if job["norm"]:
        x = snn.data_norm(x, name="norm") if job["norm"] == "data" else paddle.nn.BatchNorm1D(x.shape[1])(x)
    x = stack(job, x, job["bottom"])
    experts, logits = [stack(job, x, expert) for expert in job["experts"]], {}
    if job["one_head"]:
        head = linear(job, mixed(job, x, experts, "head"), len(job["tasks"]), "head")
        logits = {task["name"]: head[:, n : n + 1] for n, task in enumerate(job["tasks"])}
    for task in [] if job["one_head"] else job["tasks"]:
        own = mixed(job, x, experts, task["name"])
        parts = [linear(job, stack(job, own, tower["layers"]), 1, tower["name"]) for tower in task["towers"]]
        logits[task["name"]] = sum(parts[1:], parts[0])
    losses = [loss_of(task["loss"], logits[task["name"]], feeds[task["label"]]) for task in job["tasks"]]
    return list(feeds.values()), logits, sum(losses[1:], losses[0])
