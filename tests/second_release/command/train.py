"""A fleet script whose shards follow the size of its cluster."""

import os
import sys
from pathlib import Path

import paddle
import yaml
from paddle.distributed import fleet

config = yaml.safe_load(Path("config.yaml").read_text())
paddle.enable_static()
fleet.init()
ids = paddle.static.data("ids", [None, 1], "int64", lod_level=1)
click = paddle.static.data("click", [None, 1], "float32")
rows = paddle.static.nn.sparse_embedding(ids, [100, 9], param_attr=paddle.ParamAttr(name="emb"))
hidden = paddle.static.nn.fc(paddle.static.nn.sequence_pool(rows, "sum"), 16)
predicted = paddle.nn.functional.sigmoid(paddle.static.nn.fc(paddle.nn.functional.relu(hidden), 1))
loss = paddle.mean(paddle.nn.functional.log_loss(predicted, click))

strategy = fleet.DistributedStrategy()
strategy.a_sync = True
threshold = config["table_parameters"]["emb"]["accessor"]["embedx_threshold"]
strategy.sparse_table_configs = {
    "emb": {
        "table_parameters.emb.shard_num": 2 * fleet.server_num(),
        "table_parameters.emb.accessor.embedx_threshold": threshold,
    }
}
statistics = paddle.static.ctr_metric_bundle(predicted, click)
strategy.trainer_desc_configs = {"stat_var_names": list({var.name for var in statistics})}
optimizer = paddle.optimizer.Adam(config["hyper_parameters"]["optimizer"]["learning_rate"])
fleet.distributed_optimizer(optimizer, strategy).minimize(loss)

if folder := os.environ.get("SHOW_DESCRIPTOR_IN"):
    role = "server" if fleet.is_server() else "worker"
    build = getattr(fleet.fleet._runtime_handle.ps_desc_builder, f"build_{role}_desc")
    Path(folder, f"{role}.prototxt").write_text(build())
    sys.exit()
if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
    sys.exit()
executor = paddle.static.Executor(paddle.CPUPlace())
executor.run(paddle.static.default_startup_program())
fleet.init_worker()
dataset = paddle.distributed.QueueDataset()
dataset.init(batch_size=8, thread_num=1, use_var=[ids, click], pipe_command="cat")
dataset.set_filelist(["data.txt"])
executor.train_from_dataset(
    paddle.static.default_main_program(), dataset, fetch_list=[loss], fetch_info=["loss"]
)
fleet.stop_worker()
