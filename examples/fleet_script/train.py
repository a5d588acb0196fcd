"""A whole fleet script, which knows nothing of psdesc. Every role runs it."""

import argparse
import sys
from pathlib import Path

import paddle
import yaml
from paddle.distributed import fleet

HERE = Path(__file__).parent


def flat(section, prefix):
    """Paddle takes a table's settings as dotted keys."""
    if not isinstance(section, dict):
        return {prefix: section}
    return {k: v for name, inner in section.items() for k, v in flat(inner, f"{prefix}.{name}").items()}


parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--data", type=Path, default=HERE / "data")
parser.add_argument("--output", default="output")
parser.add_argument("--warm-start")
args = parser.parse_args()
config = yaml.safe_load((HERE / "config.yaml").read_text())

paddle.enable_static()
fleet.init()

click = paddle.static.data("click", [-1, 1], "float32")
slots = [paddle.static.data(name, [-1, 1], "int64") for name in ("shopper", "product")]
table = paddle.ParamAttr(name="embedding")
rows = [paddle.static.nn.sparse_embedding(slot, [1000, 8], param_attr=table) for slot in slots]
hidden = paddle.static.nn.fc(paddle.concat(rows, axis=1), 16, activation="relu")
loss = paddle.nn.functional.binary_cross_entropy_with_logits(paddle.static.nn.fc(hidden, 1), click)

strategy = fleet.DistributedStrategy()
strategy.a_sync = True
strategy.sparse_table_configs = {
    name: flat(section, f"table_parameters.{name}") for name, section in config["table_parameters"].items()
}
optimizer = paddle.optimizer.Adam(config["hyper_parameters"]["optimizer"]["learning_rate"])
fleet.distributed_optimizer(optimizer, strategy).minimize(loss)

if fleet.is_server():
    fleet.init_server(args.warm_start)
    fleet.run_server()
    sys.exit()

executor = paddle.static.Executor(paddle.CPUPlace())
executor.run(paddle.static.default_startup_program())
fleet.init_worker()

dataset = paddle.distributed.QueueDataset()
dataset.init(
    batch_size=config["runner"]["train_batch_size"],
    thread_num=1,
    use_var=[click, *slots],
    pipe_command=f"{sys.executable} {HERE / 'reader.py'}",
)
dataset.set_filelist([str(file) for file in sorted(args.data.glob("*.csv"))])

for epoch in range(args.epochs):
    executor.train_from_dataset(paddle.static.default_main_program(), dataset)
    fleet.save_persistables(executor, f"{args.output}/{epoch}")
fleet.stop_worker()
