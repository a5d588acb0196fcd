"""A family of models for `migrate`: saved, run on given weights, and trained on real servers."""

import json
import os
import socket
import time
import zlib
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.distributed import fleet
from paddle.static import nn as snn

from tools.record_one_ps import cluster_env

ROWS, BATCH = 21, 64


def embed(table, feeds, counts, *, served):
    """A [batch, width] for each slot."""
    attr = paddle.ParamAttr(
        name=table["name"],
        trainable=table["kind"] != "frozen",
        initializer=paddle.nn.initializer.Uniform(-1, 1),
    )
    size = [table.get("rows", ROWS), table["width"]]
    slots = [paddle.static.data(s, [-1, 1], "int64", lod_level=int("pool" in table)) for s in table["slots"]]
    feeds += slots
    if served and table["kind"] == "served":
        rows = [snn.sparse_embedding(slot, size, table.get("padding"), param_attr=attr) for slot in slots]
    else:
        layer = paddle.nn.Embedding(*size, sparse=served and table["kind"] == "layer", weight_attr=attr)
        rows = [layer(slot) for slot in slots]
    if "pool" in table:
        rows = [snn.sequence_pool(row, table["pool"]) for row in rows]
    rows = [paddle.reshape(row, [-1, table["width"]]) for row in rows]
    if "cvm" in table:
        rows = [snn.continuous_value_model(row, counts, table["cvm"] == "keep") for row in rows]
    return rows


def linear(x, size):
    return paddle.nn.Linear(x.shape[-1], size)(x)


def tower(x, sizes, spec):
    for size in sizes:
        x = linear(x, size)
        if "norm" in spec:
            x = {"batch": paddle.nn.BatchNorm1D, "layer": paddle.nn.LayerNorm}[spec["norm"]](size)(x)
        activation = spec.get("activation", "relu")
        x = paddle.nn.PReLU(size)(x) if activation == "prelu" else getattr(F, activation)(x)
        x = F.dropout(x, 0.1, training=False) if spec.get("dropout") else x
    return x


def build(spec, *, served=True):
    """Returns the feeds, the logit and the loss."""
    label = paddle.static.data("label", [-1, 1], "float32")
    feeds = [label, paddle.static.data("dense", [-1, len(spec.get("dense", range(4)))], "float32")]
    counts = paddle.concat([paddle.full_like(label, 1.0), label], axis=1)
    counts.stop_gradient = True
    rows = [
        (table.get("role", "deep"), embed(table, feeds, counts, served=served)) for table in spec["tables"]
    ]
    deep, wide, left, right = ([r for role, each in rows if role == name for r in each] for name in ROLES)
    x = paddle.concat([feeds[1], *deep], axis=1)
    if "code" in spec:
        return run_code(spec["code"], feeds, x, deep)
    if spec.get("data_norm"):
        x = snn.data_norm(x, name="norm")
    if spec.get("cross"):
        x = x * linear(x, x.shape[1]) + x
    branches = [tower(x, sizes, spec) for sizes in spec.get("branches", [spec["sizes"]])]
    if spec.get("add_branches"):
        logit = paddle.add_n([linear(branch, 1) for branch in branches])
    else:
        logit = linear(paddle.concat(branches, axis=1), 1)
    if spec.get("fm"):
        stacked = paddle.stack(deep, axis=1)
        pairs = paddle.square(stacked.sum(1)) - paddle.square(stacked).sum(1)
        logit = logit + 0.5 * pairs.sum(1, keepdim=True)
    for row in wide:
        logit = logit + row.sum(1, keepdim=True)
    for one, other in zip(left, right):  # noqa: B905 (Paddle's Python may be older)
        logit = logit + (one * other).sum(1, keepdim=True)
    if "second_task" in spec:
        guess = getattr(F, spec["second_task"])(linear(x, 1))
        return feeds, logit, paddle.mean(F.log_loss(F.sigmoid(logit), label) + paddle.square(guess - label))
    if spec.get("loss") == "logits":
        return feeds, logit, F.binary_cross_entropy_with_logits(logit, label)
    return feeds, logit, paddle.mean(F.log_loss(F.sigmoid(logit), label))


def run_code(code, feeds, x, rows):
    """`code` sets `logit`, which is trained on `label`. It may set `other`, a loss, or the whole `loss`."""

    def layers(x, *sizes, act=F.relu, name=None):
        for n, size in enumerate(sizes):
            attrs = (f"{name}{n}_w", f"{name}{n}_b") if name else ()
            x = paddle.nn.Linear(x.shape[-1], size, *attrs)(act(x) if n else x)
        return x

    def feed(name, width=1):
        feeds.append(paddle.static.data(name, [-1, width], "float32"))
        return feeds[-1]

    def log_loss(logit, label):
        return paddle.mean(F.log_loss(F.sigmoid(logit), label))

    names = {"paddle": paddle, "F": F, "nn": paddle.nn, "x": x, "rows": rows, "label": feeds[0]}
    names |= {"layers": layers, "feed": feed, "log_loss": log_loss}
    exec(code, names)
    loss = names["loss"] if "loss" in names else log_loss(names["logit"], feeds[0])
    return feeds, names["logit"], loss + names["other"] if "other" in names else loss


ROLES = ("deep", "wide", "left", "right")


def save_programs(specs):
    paddle.enable_static()
    for folder, spec in specs.items():
        programs = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(*programs), paddle.utils.unique_name.guard():
            build(spec)
        Path(folder).mkdir(parents=True)
        for name, program in (("main.pb", programs[0]), ("startup.pb", programs[1])):
            Path(folder, name).write_bytes(program.desc.serialize_to_string())


def samples(feed, dense=range(4)):
    """The same for a feed of one name, in every model."""
    random = np.random.default_rng(zlib.crc32(feed.name.encode()))
    if feed.name == "dense":
        return random.normal(size=(BATCH, 8)).astype("float32")[:, dense]
    if feed.dtype == paddle.float32:
        return random.integers(0, 2, (BATCH, feed.shape[1])).astype("float32")
    return random.integers(0, ROWS, (BATCH, 1))


def run_locally(specs):
    """On the weights in each .npz file. Writes beside it the logits, and which weights a few steps move."""
    paddle.enable_static()
    place = paddle.CPUPlace()
    for file, spec in specs.items():
        main, startup, scope = paddle.static.Program(), paddle.static.Program(), paddle.static.Scope()
        startup.random_seed = 1
        with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
            feeds, logit, loss = build(spec, served=False)
            gradients = {p.name: gradient for p, gradient in paddle.static.append_backward(loss)}
        executor = paddle.static.Executor(place)
        executor.run(startup, scope=scope)
        for name, values in np.load(file).items():
            scope.find_var(name).get_tensor().set(values, place)
        feed = {
            f.name: paddle.base.create_lod_tensor(samples(f), [[1] * BATCH], place)
            if f.lod_level
            else samples(f, spec.get("dense", range(4)))
            for f in feeds
        }
        results = {}
        for _ in range(4):
            fetched = executor.run(main, feed, [logit, *gradients.values()], scope=scope, return_numpy=False)
            results.setdefault("logit", np.array(fetched[0]))
            for name, gradient in zip(gradients, map(np.array, fetched[1:])):  # noqa: B905
                results[name] = results.get(name, False) | (gradient != 0)
                weights = scope.find_var(name).get_tensor()
                weights.set(np.array(weights) - np.sign(gradient) / 1024, place)
        results["trained_logit"] = np.array(fetched[0])
        np.savez(f"{file}.out.npz", **results)


def start_cluster(spec, servers, tables):
    """Returns in the trainer."""

    def minimize(role, rank):
        os.environ.update(cluster_env({"servers": servers, "trainers": 1, "rank": rank}, role))
        paddle.enable_static()
        fleet.init()
        strategy = fleet.DistributedStrategy()
        strategy.a_sync, strategy.adam_d2sum = True, True
        strategy.a_sync_configs = {"launch_barrier": False}
        strategy.sparse_table_configs = tables
        feeds, logit, loss = build(spec)
        fleet.distributed_optimizer(paddle.optimizer.Adam(0.003), strategy).minimize(loss)
        return feeds, logit, loss

    for rank in range(servers):
        if os.fork() == 0:
            try:
                minimize("PSERVER", rank)
                fleet.init_server()
                fleet.run_server()
            finally:
                os._exit(1)
    feeds, logit, loss = minimize("TRAINER", 0)
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    for address in os.environ["PADDLE_PSERVERS_IP_PORT_LIST"].split(","):
        while not listens(*address.split(":")):
            assert os.waitpid(-1, os.WNOHANG) == (0, 0), "A server has gone."
            time.sleep(0.05)
    fleet.init_worker()
    columns = [[f"{len(row)} {' '.join(map(str, row))}" for row in samples(feed)] for feed in feeds]
    Path("data.txt").write_text("".join(" ".join(line) + "\n" for line in zip(*columns)) * 4)  # noqa: B905
    dataset = paddle.distributed.QueueDataset()
    dataset.init(batch_size=16, thread_num=1, use_var=feeds, pipe_command="cat")
    dataset.set_filelist(["data.txt"])
    one_pass = {"program": paddle.static.default_main_program(), "dataset": dataset}
    return executor, one_pass, feeds, logit, loss


def listens(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def record_losses(executor, one_pass, loss, file):
    """Paddle only prints them. The first pass lets the dense values arrive."""
    executor.infer_from_dataset(**one_pass)
    start = Path("paddle.log").stat().st_size
    executor.infer_from_dataset(**one_pass, fetch_list=[loss], fetch_info=["cost"], print_period=1)
    printed = Path("paddle.log").read_bytes()[start:].decode(errors="replace").split("cost")[1:]
    Path(file).write_text(json.dumps([float(text.split(":[")[1].split("]")[0]) for text in printed]))


def train_and_save(spec, servers, tables):
    executor, one_pass, feeds, logit, loss = start_cluster(spec, servers, tables)
    for _ in range(8):
        executor.train_from_dataset(**one_pass)
    fleet.fleet._runtime_handle._worker.client_flush()
    fleet.save_persistables(executor, "persistables")
    fleet.save_inference_model(executor, "inference", [feed.name for feed in feeds[1:]], [logit])
    record_losses(executor, one_pass, loss, "saved.json")


def load(spec, servers, tables, folder, call):
    executor, one_pass, *_, loss = start_cluster(spec, servers, tables)
    getattr(fleet, call)(folder, 0)
    record_losses(executor, one_pass, loss, "loaded.json")
