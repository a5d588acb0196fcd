"""Runs under Paddle: saves one small model after `minimize`, once for each set of options on stdin."""

import json
import sys
from pathlib import Path

import paddle
from paddle.incubate.layers.nn import _pull_box_sparse


def attributes(options, name):
    given = dict(options.get(name, {}))
    if given.pop("decay", False):
        given["regularizer"] = paddle.regularizer.L2Decay(1e-4)
    start = paddle.nn.initializer.Uniform(-0.05, 0.05)
    if given.pop("pretrained", False):
        start = paddle.nn.initializer.Assign([[row / 41] * 8 for row in range(41)])
    given.pop("entry", None)
    return paddle.ParamAttr(name=name, initializer=start, **given)


def rows_of(options, name, kind):
    width, table = options.get("ragged_width", 1), attributes(options, name)
    ids = paddle.static.data(f"{name}_ids", [-1, width], "int64", lod_level=int("ragged_width" in options))
    if kind == "box":
        return _pull_box_sparse(ids, 8, is_distributed=True, is_sparse=True)
    if kind == "served":
        names = options.get(name, {}).get("entry")
        entry = names and paddle.distributed.ShowClickEntry(*names)
        rows = paddle.static.nn.sparse_embedding(ids, [41, 8], param_attr=table, entry=entry)
    else:
        rows = paddle.nn.Embedding(options.get("rows", 41), 8, sparse=kind == "layer", weight_attr=table)(ids)
    if options.get("reverse"):
        rows = paddle.static.nn.sequence_reverse(rows)
    return paddle.sum(rows, 1) if options.get("sum") else paddle.reshape(rows, [-1, 8 * width])


def build(options):
    """The tables are `a` and `b`, and the dense weight is `w`."""
    shape, dtype = options.get("dense", ([-1, 4], "float32"))
    parts = [paddle.static.data("dense", shape, dtype).astype("float32").reshape([-1, 4])]
    parts += [rows_of(options, *table) for table in zip("ab", options["tables"], strict=False)]
    x = paddle.concat(parts, axis=1)
    logit = paddle.nn.Linear(x.shape[1], 1, attributes(options, "w"))(x)
    if "margins" in options:
        logit += paddle.full([options["margins"], 1], 0.1)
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
