"""Record what real Paddle 2.6.2 does with a checkpoint after a change.

    .venv-paddle-2.6/bin/python tools/record_checkpoint_pairs.py [NAME...]

Each pair trains the first job and saves, then starts the second, loads, compares what it pulls, saves again
and trains three more steps. It goes to `tests/corpus/checkpoint_pairs/own_NAME`.
"""

import gzip
import json
import multiprocessing
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import paddle
from paddle.distributed import fleet
from paddle.distributed.ps.utils.public import get_the_one_recv_context

NAIVE, ADAGRAD, V2 = "SparseNaiveSGDRule", "SparseAdaGradSGDRule", "SparseAdaGradV2SGDRule"
STD, ADAM, SHARED = "StdAdaGradSGDRule", "SparseAdamSGDRule", "SparseSharedAdamSGDRule"
JOB = {
    "tables": ["emb"],
    "accessor": "SparseAccessor",
    "embedx_dim": 4,
    "embed": ADAGRAD,
    "embedx": ADAGRAD,
    "dense": 19,
    "optimizer": "Adam",
    "d2sum": False,
    "servers": 1,
}
DOUBLE = {"accessor": "CtrDoubleAccessor"}
PAIRS = {
    "embedx_adagrad_to_v2": ({}, {"embedx": V2}),
    "embedx_v2_to_adagrad": ({"embedx": V2}, {}),
    "embedx_adagrad_to_std": ({}, {"embedx": STD}),
    "embedx_adam_to_shared": ({"embedx": ADAM}, {"embedx": SHARED}),
    "embed_adam_to_shared": ({"embed": ADAM}, {"embed": SHARED}),
    "embed_adagrad_to_naive": ({}, {"embed": NAIVE}),
    "one_embedx_adagrad_to_std": ({"embedx_dim": 1}, {"embedx_dim": 1, "embedx": STD}),
    "one_embedx_shared_to_adam": ({"embedx_dim": 1, "embedx": SHARED}, {"embedx_dim": 1, "embedx": ADAM}),
    "double_adagrad_to_naive": (DOUBLE, {**DOUBLE, "embed": NAIVE, "embedx": NAIVE}),
    "double_naive_to_adagrad": ({**DOUBLE, "embed": NAIVE, "embedx": NAIVE}, DOUBLE),
    "double_adagrad_to_adam": (DOUBLE, {**DOUBLE, "embed": ADAM}),
    "ctr_to_sparse": ({"accessor": "CtrCommonAccessor"}, {}),
    "ctr_to_dymf": ({"accessor": "CtrCommonAccessor"}, {"accessor": "CtrDymfAccessor"}),
    "embedx_dim_down": ({}, {"embedx_dim": 2}),
    "dense_size_down": ({}, {"dense": 12}),
    "dense_sgd_to_adam": ({"optimizer": "SGD"}, {}),
    "servers_2_to_3": ({"servers": 2}, {"servers": 3}),
    "servers_1_to_4_one_idle": ({"dense": 6}, {"dense": 6, "servers": 4}),
    "servers_4_to_1_one_idle": ({"dense": 6, "servers": 4}, {"dense": 6}),
    "servers_1_to_2_lone_value": ({"dense": 3}, {"dense": 3, "servers": 2}),
    **{
        f"servers_3_to_4_same_lone_value_{name}": tuple({"dense": 5, "servers": n, **rule} for n in (3, 4))
        for name, rule in (("sgd", {"optimizer": "SGD"}), ("adam", {}), ("d2sum", {"d2sum": True}))
    },
    "last_table_added": ({"dense": 0}, {"dense": 0, "tables": ["emb", "item"]}),
    "last_table_removed": ({"dense": 0, "tables": ["emb", "item"]}, {"dense": 0}),
    "first_table_removed": ({"tables": ["emb", "item"]}, {"tables": ["item"]}),
    "dense_table_removed": ({}, {"dense": 0}),
}
FORK = multiprocessing.get_context("fork")


def build(job):
    paddle.enable_static()
    fleet.init()
    counters = 0 if job["accessor"] == "SparseAccessor" else 2
    ids = paddle.static.data("ids", [-1, 1], "int64", lod_level=1)
    rows, total, configs = {}, 0, {}
    for name in job["tables"]:
        size = [100, counters + 1 + job["embedx_dim"]]
        rows[name] = paddle.static.nn.sparse_embedding(ids, size, param_attr=paddle.ParamAttr(name=name))
        weights = rows[name]
        if counters:
            seen = paddle.concat([paddle.ones([12, 1]), paddle.zeros([12, 1])], axis=1)
            seen.stop_gradient = True
            weights = paddle.static.nn.continuous_value_model(weights, seen, False)
        total = total + paddle.sum(weights, axis=1)
        settings = {"shard_num": 6, "accessor.accessor_class": job["accessor"]}
        for part in ("embed", "embedx"):
            settings[f"accessor.{part}_sgd_param.name"] = job[part]
            settings[f"accessor.{part}_sgd_param.adam.learning_rate"] = 0.01
            settings[f"accessor.{part}_sgd_param.naive.learning_rate"] = 0.01
        configs[name] = {f"table_parameters.{name}.{key}": value for key, value in settings.items()}
    if job["dense"]:
        total = total + paddle.mean(paddle.create_parameter([job["dense"]], "float32", name="w"))
    loss = paddle.mean((total - 0.3) ** 2)
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    strategy.a_sync_configs = {"launch_barrier": False}
    strategy.adam_d2sum = job["d2sum"]
    strategy.sparse_table_configs = configs
    fleet.distributed_optimizer(getattr(paddle.optimizer, job["optimizer"])(0.01), strategy).minimize(loss)
    return rows, counters, fleet.fleet._runtime_handle


def serve(job, rank, out):
    text = build(job)[2].ps_desc_builder.build_server_desc()
    if rank == 0:
        (out / "server.prototxt").write_text(text)
    fleet.init_server()
    fleet.run_server()


def train(job, work, stage):
    rows, counters, runtime = build(job)
    executor, scope = paddle.static.Executor(paddle.CPUPlace()), paddle.static.global_scope()
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    ids = paddle.base.create_lod_tensor(np.arange(1, 13).reshape(-1, 1), [[1] * 12], paddle.CPUPlace())

    def step():
        """Returns the values that the step started from."""
        runtime._pull_all_dense([scope], runtime._send_ctx, get_the_one_recv_context(runtime.context))
        values = {"w": np.array(scope.find_var("w").get_tensor()).tolist()} if job["dense"] else {}
        pulled = executor.run(feed={"ids": ids}, fetch_list=list(rows.values()), return_numpy=False)
        runtime._worker.client_flush()
        return values | {
            name: np.array(x)[:, counters:].tolist() for name, x in zip(rows, pulled, strict=True)
        }

    if stage == "before":
        for _ in range(4):
            step()
    else:
        fleet.load_model(str(work / "before"), 0)
    fleet.save_persistables(executor, str(work / stage), mode=0)
    steps = [step() for _ in range(4)]
    (work / f"{stage}.json").write_text(json.dumps([steps[0], steps[-1]]))


def start(target, arguments, log, **variables):
    def run():
        os.environ.update(variables)
        with log.open("a") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        target(*arguments)
        os._exit(0)

    process = FORK.Process(target=run)
    process.start()
    return process


def run_cluster(job, work, stage, out):
    """True if the trainer finished while every server was up."""
    out.mkdir(parents=True, exist_ok=True)
    ports = range(7000, 7000 + job["servers"])
    os.environ.update(
        PADDLE_PSERVERS_IP_PORT_LIST=",".join(f"127.0.0.1:{port}" for port in ports),
        PADDLE_TRAINER_ENDPOINTS="127.0.0.1:6900",
        PADDLE_TRAINERS_NUM="1",
        POD_IP="127.0.0.1",
        PADDLE_PORT="6900",
    )
    log, deadline = work / "log", time.monotonic() + 60
    roles = [
        start(serve, (job, rank, out), log, TRAINING_ROLE="PSERVER", PADDLE_PORT=str(port))
        for rank, port in enumerate(ports)
    ]

    def wait_for(done):
        while not done() and all(role.is_alive() for role in roles) and time.monotonic() < deadline:
            time.sleep(0.1)

    def is_open(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(lambda: all(map(is_open, ports)))
        roles.append(start(train, (job, work, stage), log, TRAINING_ROLE="TRAINER", PADDLE_TRAINER_ID="0"))
        wait_for(lambda: False)
        return roles[-1].exitcode == 0 and all(role.is_alive() for role in roles[:-1])
    finally:
        for role in roles:
            role.kill()
            role.join()


def saved_lines(folder):
    return sorted((f.parent.name, line) for f in folder.glob("*/*.gz") for line in gzip.open(f))


def verdict(work):
    (saved, _), (loaded, last) = (json.loads((work / f"{s}.json").read_text()) for s in ("before", "after"))
    same = all(
        np.shape(values) == np.shape(saved.get(name))
        and np.allclose(values, saved[name], rtol=1e-4, atol=1e-7)
        for name, values in loaded.items()
    )
    normal = all(np.abs(values).max() < 1 for name, values in last.items() if name != "w")
    return {
        "paddle": "loads_same" if same else "loads_wrong",
        "resume": "normal" if normal else "blows_up",
        "resave_identical": saved_lines(work / "before") == saved_lines(work / "after") if same else None,
    }


def record(name):
    before, after = (JOB | changes for changes in PAIRS[name])
    folder = Path(__file__).resolve().parent.parent / f"tests/corpus/checkpoint_pairs/own_{name}"
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        if not run_cluster(before, work, "before", folder / "before"):
            sys.exit(f"{name}: the first job failed\n{(work / 'log').read_text()[-3000:]}")
        survived = run_cluster(after, work, "after", folder / "after")
        case = verdict(work) if survived else {"paddle": "crash", "resume": None, "resave_identical": None}
    case = {"servers_before": before["servers"], "servers_after": after["servers"], **case}
    (folder / "case.json").write_text(json.dumps(case, indent=1) + "\n")
    print(name, case, flush=True)


if __name__ == "__main__":
    if os.environ.get("RECORDING_AS") != str(os.getpid()):
        # Clusters get a network and a host name of their own.
        os.environ.update(RECORDING_AS=str(os.getpid()), OMP_NUM_THREADS="1")
        os.execvp("unshare", ["unshare", "-r", "-n", "-u", sys.executable, *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    socket.sethostname("localhost")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for pair in sys.argv[1:] or PAIRS:
        record(pair)
