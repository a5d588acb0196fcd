"""Runs under Paddle: saves one small model after `minimize`, once for each set of options on stdin."""

import json
import sys
from pathlib import Path

import paddle


def attributes(options, name):
    given = dict(options.get(name, {}))
    if given.pop("decay", False):
        given["regularizer"] = paddle.regularizer.L2Decay(1e-4)
    return paddle.ParamAttr(name=name, initializer=paddle.nn.initializer.Uniform(-0.05, 0.05), **given)


def build(options):
    """The tables are `a` and `b`, and the dense weight is `w`."""
    parts = [paddle.static.data("dense", [-1, 4], "float32")]
    for name, kind in zip("ab", options["tables"], strict=False):
        ids, table = paddle.static.data(f"{name}_ids", [-1, 1], "int64"), attributes(options, name)
        if kind == "served":
            rows = paddle.static.nn.sparse_embedding(ids, [41, 8], param_attr=table)
        else:
            rows = paddle.nn.Embedding(41, 8, sparse=kind == "layer", weight_attr=table)(ids)
        parts.append(paddle.reshape(rows, [-1, 8]))
    x = paddle.concat(parts, axis=1)
    logit = paddle.nn.Linear(x.shape[1], 1, attributes(options, "w"))(x)
    label = paddle.static.data("label", [-1, 1], "float32")
    loss = paddle.nn.functional.binary_cross_entropy_with_logits(logit, label)
    clip = getattr(paddle.nn, f"ClipGradBy{options['clip']}")(5.0) if "clip" in options else None
    optimizer = getattr(paddle.optimizer, options.get("optimizer", "Adam"))(0.01, grad_clip=clip)
    if options.get("amp"):
        optimizer = paddle.static.amp.decorate(optimizer)
    optimizer.minimize(loss)


paddle.enable_static()
for folder, options in json.load(sys.stdin).items():
    programs = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(*programs), paddle.utils.unique_name.guard():
        build(options)
    Path(folder).mkdir()
    for name, program in zip(("main.pb", "startup.pb"), programs, strict=True):
        Path(folder, name).write_bytes(program.desc.serialize_to_string())
