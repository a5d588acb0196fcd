"""Measure how late updates reach a trainer of real Paddle. Run it with Paddle's interpreter.

    PYTHONPATH=tools python tools/record_staleness.py > tests/corpus/staleness.json

The loss is one dense weight plus one sparse one, and both get a gradient of 1 at a rate of 1. So the value
that a step reads counts the updates that it has seen. In async mode, its staleness is how far that is behind
a clock that every step advances. In geo mode, it is the updates of other threads until the step's own.
"""

import json
import re
import statistics
import sys
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from hunt.record import import_paddle, run_cluster, working_folder

STEPS, REPEATS = 1040, 3
CASES = [
    {"mode": mode, "threads": threads, "layers": layers}
    for mode in ("async", "geo")
    for threads in (1, 2, 4, 8)
    for layers in (8, 64)
]
"""`layers` are matrix products that only take time: a step of about a millisecond, and a slow one."""
SIDE, GEO_STEP = 128, 100
NAIVE = {"name": "SparseNaiveSGDRule", "naive": {"learning_rate": 1.0, "weight_bounds": [-1e6, 1e6]}}


def train(config, layers):
    import paddle
    from paddle.distributed import fleet
    from record_one_ps import flatten, make_strategy

    paddle.enable_static()
    fleet.init(fleet.PaddleCloudRoleMaker())
    ids, zero = paddle.static.data("ids", [-1, 1], "int64"), paddle.nn.initializer.Constant(0)
    clock = paddle.increment(paddle.static.create_global_var([1], 0, "float32", persistable=True)) * 1
    table = paddle.nn.Embedding(2, 2, sparse=True, weight_attr=paddle.ParamAttr("rows", zero))
    sparse = paddle.reshape(table(ids), [-1, 2])[:, 0].sum()
    weight = paddle.static.create_parameter([1], "float32", default_initializer=zero)
    dense = weight.sum()
    matrix = paddle.zeros([SIDE, SIDE])
    for _ in range(layers):
        matrix = paddle.matmul(matrix, matrix)
    optimizer = fleet.distributed_optimizer(paddle.optimizer.SGD(1.0), make_strategy(flatten(config)))
    optimizer.minimize(dense + sparse)
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    threads = config["runner"]["thread_num"]
    files = [Path(f"part-{thread}") for thread in range(threads)]
    for file in files:
        file.write_text("1 1\n" * (STEPS // threads))
    dataset = paddle.distributed.QueueDataset()
    dataset.init(batch_size=1, thread_num=threads, use_var=[ids], pipe_command="cat")
    dataset.set_filelist(list(map(str, files)))
    watched = {
        "fetch_list": [clock, dense, sparse, weight],
        "fetch_info": list(Step._fields),
        "print_period": 1,
    }
    executor.train_from_dataset(paddle.static.default_main_program(), dataset, **watched)


class Step(NamedTuple):
    """What one step of the first thread saw, counted in batches."""

    clock: float
    dense: float
    sparse: float
    after: float
    """The dense weight once the step is over."""


def steps_of_a_run(mode, threads, layers):
    config = {
        "runner": {"sync_mode": mode, "thread_num": threads, "geo_step": GEO_STEP},
        "table_parameters": {"rows": {"shard_num": 1, "accessor": {"embed_sgd_param": NAIVE}}},
    }
    with working_folder("") as work:
        logs = run_cluster(lambda: train(config, layers), config, {"servers": 1, "trainers": 1}, work)
    if isinstance(logs, dict):
        sys.exit(f"The run failed: {logs}")
    columns = (re.findall(name + r"(?:\[\d*\])?:\[([^\]]+)\]", logs[0]) for name in Step._fields)
    return [Step(*(abs(float(x)) for x in values)) for values in zip(*columns, strict=True)]


def async_delay(runs, part):
    pairs = (pair for steps in runs for pair in pairwise(getattr(step, part) for step in steps))
    behind = (step.clock - 1 - getattr(step, part) for steps in runs for step in steps)
    return {
        "jump": statistics.median(later - earlier for earlier, later in pairs if later != earlier),
        "behind": round(statistics.mean(behind), 1),
    }


def measure(mode, threads, layers):
    runs = [steps_of_a_run(mode, threads, layers) for _ in range(REPEATS)]
    if mode == "async":
        return {part: async_delay(runs, part) for part in ("dense", "sparse")}
    lags = [step.after - step.dense - 1 for steps in runs for step in steps]
    return {"behind": round(statistics.mean(lags), 1), "deciles": statistics.quantiles(lags, n=10)}


if __name__ == "__main__":
    import_paddle()
    print("[\n" + ",\n".join(json.dumps({**case, **measure(**case)}) for case in CASES) + "\n]")
