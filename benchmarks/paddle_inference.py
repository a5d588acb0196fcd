"""Runs in Paddle's interpreter: `paddle_inference.py CHECKPOINT DATA SHARDS` prints the Criteo example's AUC.

It starts two servers and a trainer at once, with no launcher to wait for, and ends as soon as it has the AUC.
"""

import os
import runpy
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CRITEO = Path(__file__).resolve().parent.parent / "examples/criteo_dnn/model.py"
CLUSTER = {
    "PADDLE_PSERVERS_IP_PORT_LIST": "127.0.0.1:36000,127.0.0.1:36001",
    "PADDLE_TRAINER_ENDPOINTS": "127.0.0.1:37000",
    "PADDLE_TRAINERS_NUM": "1",
    "PADDLE_TRAINER_ID": "0",
    "PADDLE_WITH_GLOO": "0",
    "FLAGS_LAUNCH_BARRIER": "0",
    "POD_IP": "127.0.0.1",
}


def wait_for_server(port: int) -> None:
    """Paddle's own barrier sleeps for seconds, and without any a trainer that comes early aborts."""
    while True:
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.01)


def play_role(checkpoint: str, data: str, shards: str) -> None:
    import paddle
    from paddle.distributed import fleet

    paddle.enable_static()
    fleet.init()
    loss = runpy.run_path(str(CRITEO))["build"]()
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = strategy.adam_d2sum = True
    prefix = "table_parameters.SparseFeatFactors"
    options = {"shard_num": int(shards), "accessor.accessor_class": "SparseAccessor"}
    options |= {f"accessor.{part}_sgd_param.name": "SparseAdaGradSGDRule" for part in ("embed", "embedx")}
    strategy.sparse_table_configs = {"SparseFeatFactors": {f"{prefix}.{k}": v for k, v in options.items()}}
    fleet.distributed_optimizer(paddle.optimizer.Adam(0.001), strategy).minimize(loss)
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
        return
    main, executor = loss.block.program, paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    wait_for_server(36000)
    wait_for_server(36001)
    fleet.init_worker()
    fleet.load_model(checkpoint, 0)
    dataset, files = paddle.distributed.QueueDataset(), sorted(map(str, Path(data).iterdir()))
    feeds = [loss.block.var(name) for name in CRITEO.with_name("slots.txt").read_text().split()]
    dataset.init(batch_size=1000, thread_num=len(files), use_var=feeds, pipe_command="cat")
    dataset.set_filelist(files)
    auc = [op.output("AUC")[0] for op in loss.block.ops if op.type == "auc"][-1]
    executor.infer_from_dataset(main, dataset, fetch_list=[loss.block.var(auc)], fetch_info=["AUC"])
    sys.stdout.flush()
    os._exit(0)


def launch() -> int:
    roles = [("PSERVER", 36000), ("PSERVER", 36001), ("TRAINER", 37000)]
    with tempfile.TemporaryDirectory() as folder:
        started = [
            subprocess.Popen(
                [sys.executable, __file__, *sys.argv[1:]],
                cwd=folder,
                env={**os.environ, **CLUSTER, "TRAINING_ROLE": role, "PADDLE_PORT": str(port)},
            )
            for role, port in roles
        ]
        try:
            return started[-1].wait(250)
        finally:
            for process in started:
                process.kill()
                process.wait()


if __name__ == "__main__":
    if "TRAINING_ROLE" in os.environ:
        play_role(*sys.argv[1:])
    else:
        sys.exit(launch())
