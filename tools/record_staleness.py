"""Measure how late updates reach a trainer of real Paddle. Run it with Paddle's interpreter.

    PYTHONPATH=tools python tools/record_staleness.py > tests/corpus/staleness.json

The loss is one dense weight plus one sparse one, and both get a gradient of 1 at a rate of 1. So the value
that a step reads counts the updates that it has seen, and how far that is behind is its staleness.
"""

import json
import re
import statistics
from itertools import pairwise
from pathlib import Path

from hunt.record import import_paddle, run_cluster, working_folder

STEPS = 260
CASES = [
    {"mode": mode, "threads": threads, "trainers": trainers, "side": side}
    for mode, threads, trainers in (
        ("async", 1, 1),
        ("async", 4, 1),
        ("geo", 1, 1),
        ("geo", 4, 1),
        ("geo", 1, 2),
    )
    for side in (16, 500)
]
"""`side` is that of a matrix product that only takes time: a quick step, and a slow one."""
GEO_STEP = 20
NAIVE = {"name": "SparseNaiveSGDRule", "naive": {"learning_rate": 1.0, "weight_bounds": [-1e6, 1e6]}}


def train(config, side):
    import paddle
    from paddle.distributed import fleet
    from record_one_ps import flatten, make_strategy

    paddle.enable_static()
    fleet.init(fleet.PaddleCloudRoleMaker())
    ids, zero = paddle.static.data("ids", [-1, 1], "int64"), paddle.nn.initializer.Constant(0)
    table = paddle.nn.Embedding(2, 2, sparse=True, weight_attr=paddle.ParamAttr("rows", zero))
    sparse = paddle.reshape(table(ids), [-1, 2])[:, 0].sum()
    dense = paddle.static.create_parameter([3], "float32", default_initializer=zero)[0] * 1
    paddle.matmul(*[paddle.ones([side, side])] * 2)
    optimizer = fleet.distributed_optimizer(paddle.optimizer.SGD(1.0), make_strategy(flatten(config)))
    optimizer.minimize(dense + sparse)
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    threads = config["runner"]["thread_num"]
    files = [Path(f"part-{fleet.worker_index()}-{thread}") for thread in range(threads)]
    for file in files:
        file.write_text("1 1\n" * (STEPS // threads))
    dataset = paddle.distributed.QueueDataset()
    dataset.init(batch_size=1, thread_num=threads, use_var=[ids], pipe_command="cat")
    dataset.set_filelist(list(map(str, files)))
    watched = {"fetch_list": [dense, sparse], "fetch_info": ["dense", "sparse"], "print_period": 1}
    executor.train_from_dataset(paddle.static.default_main_program(), dataset, **watched)


def summary(seen, threads):
    """Only the first thread prints, so each of its steps stands for one of every thread."""
    jumps = [later - earlier for earlier, later in pairwise(seen) if later != earlier]
    behind = [step * threads - count for step, count in enumerate(seen)]
    return {"jump": statistics.median(jumps or [0]), "behind": round(statistics.mean(behind), 1)}


def measure(mode, threads, trainers, side):
    config = {
        "runner": {"sync_mode": mode, "thread_num": threads, "geo_step": GEO_STEP},
        "table_parameters": {"rows": {"shard_num": 1, "accessor": {"embed_sgd_param": NAIVE}}},
    }
    with working_folder("") as work:
        logs = run_cluster(lambda: train(config, side), config, {"servers": 1, "trainers": trainers}, work)
    if isinstance(logs, dict):
        return logs
    found = {part: re.findall(part + r"(?:\[\d*\])?:\[([^\]]+)\]", logs[0]) for part in ("dense", "sparse")}
    return {part: summary([-float(x) for x in values], threads) for part, values in found.items()}


if __name__ == "__main__":
    import_paddle()
    print("[\n" + ",\n".join(json.dumps({**case, **measure(**case)}) for case in CASES) + "\n]")
