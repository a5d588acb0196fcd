"""`FOLDER SHARDS CHECKPOINT...` trains, saves and loads on real Paddle, and writes FOLDER/times.json.

Paddle's own load is switched off, so that the time of a load is the guard's.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import paddle
from paddle.distributed import fleet

PASSES, BATCHES, BATCH = 4, 500, 16
folder, shards, older = Path(sys.argv[1]), int(sys.argv[2]), list(map(Path, sys.argv[3:]))

os.chdir(folder)  # Paddle leaves a file in the working folder for each pass
paddle.enable_static()
fleet.init()
click, ids = paddle.static.data("click", [-1, 1], "float32"), paddle.static.data("ids", [-1, 1], "int64")
rows = paddle.static.nn.sparse_embedding(ids, [1000, 9], param_attr=paddle.ParamAttr(name="rows"))
logit = paddle.static.nn.fc(paddle.static.nn.fc(rows, 64, activation="relu"), 1)
loss = paddle.nn.functional.binary_cross_entropy_with_logits(logit, click)

table = {"shard_num": shards, "accessor.accessor_class": "SparseAccessor", "accessor.embedx_threshold": 0}
table |= {f"accessor.{part}_sgd_param.name": "SparseAdaGradSGDRule" for part in ("embed", "embedx")}
strategy = fleet.DistributedStrategy()
strategy.a_sync = True
strategy.sparse_table_configs = {"rows": {f"table_parameters.rows.{k}": v for k, v in table.items()}}
fleet.distributed_optimizer(paddle.optimizer.Adam(0.001), strategy).minimize(loss)
if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
    sys.exit()

executor = paddle.static.Executor(paddle.CPUPlace())
executor.run(paddle.static.default_startup_program())
fleet.init_worker()
(folder / "clicks").write_text("".join(f"1 {n % 2} 1 {n % 5000 + 1}\n" for n in range(BATCHES * BATCH)))
dataset = paddle.distributed.QueueDataset()
dataset.init(batch_size=BATCH, thread_num=1, use_var=[click, ids], pipe_command="cat")
dataset.set_filelist([str(folder / "clicks")])
start = time.perf_counter()
for _ in range(PASSES):
    executor.train_from_dataset(paddle.static.default_main_program(), dataset)
times = {"training": time.perf_counter() - start}

fleet.save_persistables(executor, str(folder / "saved"))
paddle.framework.core.DistFleetWrapper.load_model = lambda *_: None
for checkpoint in older:
    shutil.copytree(folder / "saved/001", checkpoint / "001", dirs_exist_ok=True)
for checkpoint in (*older, folder / "saved"):
    start = time.perf_counter()
    fleet.load_model(str(checkpoint), 0)
    times[checkpoint.name] = time.perf_counter() - start
(folder / "times.json").write_text(json.dumps(times))
fleet.stop_worker()
