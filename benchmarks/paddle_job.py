"""Runs in Paddle's interpreter: `paddle_job.py save|generate|train MODEL FOLDER`.

MODEL is `criteo`, `criteo400`, `tables<N>`, `tables<N>x<SLOTS>` or `pooled<SLOTS>`. `generate` does the least
that gives the three descriptors of examples/criteo_dnn/async.yaml on 2 servers and 2 trainers. `train` is a
plain fleet script, for a launcher to start: one pass over FOLDER/samples.txt, and a save.
"""

import os
import runpy
import sys
from pathlib import Path

import paddle
from paddle.distributed import fleet

CRITEO = Path(__file__).resolve().parent.parent / "examples/criteo_dnn/model.py"
CLUSTER = {
    "PADDLE_PSERVERS_IP_PORT_LIST": "127.0.0.1:36000,127.0.0.1:36001",
    "PADDLE_TRAINER_ENDPOINTS": "127.0.0.1:37000,127.0.0.1:37001",
    "PADDLE_TRAINERS_NUM": "2",
    "PADDLE_TRAINER_ID": "0",
    "PADDLE_PORT": "37000",
    "PADDLE_WITH_GLOO": "0",
    "FLAGS_LAUNCH_BARRIER": "0",
    "POD_IP": "127.0.0.1",
    "TRAINING_ROLE": "TRAINER",
}


def many_slots(tables: int, slots: int = 1, *, pooled: bool = False) -> paddle.static.Variable:
    """`slots` for each table, under one hidden layer."""
    label = paddle.static.data("label", [-1, 1], "int64")
    rows = []
    for index in range(tables * slots):
        ids = paddle.static.data(f"slot{index}", [-1, 1], "int64", lod_level=int(pooled))
        table = paddle.ParamAttr(name=f"table{index // slots}", initializer=paddle.nn.initializer.Uniform())
        found = paddle.static.nn.sparse_embedding(ids, [100000, 9], param_attr=table)
        rows.append(
            paddle.static.nn.sequence_pool(found, "sum") if pooled else paddle.reshape(found, [-1, 9])
        )
    hidden = paddle.static.nn.fc(paddle.concat(rows, axis=1), 32, activation="relu")
    return paddle.mean(paddle.nn.functional.cross_entropy(paddle.static.nn.fc(hidden, 2), label))


def build(model: str) -> paddle.static.Variable:
    if model.startswith("tables"):
        return many_slots(*map(int, model.removeprefix("tables").split("x")))
    if model.startswith("pooled"):
        return many_slots(1, int(model.removeprefix("pooled")), pooled=True)
    criteo = runpy.run_path(str(CRITEO))["build"]
    return criteo((400, 400, 400)) if model == "criteo400" else criteo()


def minimize(model: str, shards: dict[str, int]) -> paddle.static.Variable:
    fleet.init()
    loss = build(model)
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = strategy.adam_d2sum = True
    if shards:
        options = {name: {f"table_parameters.{name}.shard_num": count} for name, count in shards.items()}
        strategy.sparse_table_configs = options
    fleet.distributed_optimizer(paddle.optimizer.Adam(0.001, lazy_mode=True), strategy).minimize(loss)
    return loss


def save(model: str) -> dict[str, bytes]:
    build(model)
    main, startup = paddle.static.default_main_program(), paddle.static.default_startup_program()
    feeds = "".join(f"{var.name}\n" for var in main.list_vars() if var.is_data)
    return {
        "main.pb": main.desc.serialize_to_string(),
        "startup.pb": startup.desc.serialize_to_string(),
        "slots.txt": feeds.encode(),
    }


def generate(model: str) -> dict[str, bytes]:
    os.environ.update(CLUSTER)
    loss = minimize(model, {})
    builder = fleet.fleet._runtime_handle.ps_desc_builder
    _, trainer = paddle.static.Executor(paddle.CPUPlace())._prepare_trainer(loss.block.program, thread=16)
    trainer._gen_trainer_desc()
    texts = {"worker": builder.build_worker_desc(), "trainer": trainer}
    # Both calls append to one message.
    builder.ps_desc.Clear()
    texts["server"] = builder.build_server_desc()
    return {f"{role}.prototxt": str(text).encode() for role, text in texts.items()}


def train(model: str, folder: Path) -> None:
    tables = int(model.removeprefix("tables").split("x")[0])
    main = minimize(model, {f"table{index}": 2 for index in range(tables)}).block.program
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
        return
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    dataset = paddle.distributed.QueueDataset()
    feeds = [var for var in main.list_vars() if var.is_data]
    dataset.init(batch_size=64, thread_num=1, use_var=feeds, pipe_command="cat")
    dataset.set_filelist([str(folder / "samples.txt")])
    executor.train_from_dataset(main, dataset)
    fleet.save_persistables(executor, str(folder / "saved"))
    fleet.stop_worker()


if __name__ == "__main__":
    action, model, folder = sys.argv[1:]
    paddle.enable_static()
    Path(folder).mkdir(exist_ok=True)
    if action == "train":
        os.chdir(folder)  # Paddle writes its TrainerDesc there
        train(model, Path(folder))
    else:
        for name, data in {"save": save, "generate": generate}[action](model).items():
            Path(folder, name).write_bytes(data)
