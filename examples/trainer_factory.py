"""A trainer factory of your own: Paddle trains with the TrainerDesc that psdesc builds from `opt_info`.

Run it where Paddle 2.6 and psdesc are installed, alone or as a parameter-server job:

    python examples/trainer_factory.py
    fleetrun --server_num 1 --worker_num 1 examples/trainer_factory.py
"""

import sys
import tempfile
from pathlib import Path

import paddle
from paddle.base.trainer_desc import TrainerDesc
from paddle.base.trainer_factory import TrainerFactory
from paddle.distributed import fleet

import psdesc


class Trainer(TrainerDesc):
    """The executor sets the threads and the fetch list, and then asks for the rest."""

    def __init__(self, opt_info):
        super().__init__()
        self.opt_info = opt_info

    def _gen_trainer_desc(self):
        desc = psdesc.create_trainer_desc(
            self.opt_info,
            program_id=id(self._program),
            thread_num=self.proto_desc.thread_num,
            infer=self._infer,
            as_written=True,
            on_finding=lambda finding: print(finding, file=sys.stderr),
        )
        self.proto_desc.MergeFromString(desc.SerializeToString())


def train(feeds, loss):
    program, executor = paddle.static.default_main_program(), paddle.static.Executor(paddle.CPUPlace())
    # Paddle's own factory drops this option without a word, and would print every batch.
    program._fleet_opt = {**(program._fleet_opt or {}), "worker_skipped_ops": ["print"]}
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "clicks.txt")
        data.write_text("".join(f"1 {1 + line % 20} 1 {line % 2}\n" for line in range(640)))
        dataset = paddle.distributed.InMemoryDataset()
        dataset.init(batch_size=32, thread_num=1, use_var=feeds, pipe_command="cat")
        dataset.set_filelist([str(data)])
        dataset.load_into_memory()
    for _ in range(5):
        executor.train_from_dataset(program, dataset, fetch_list=[loss], fetch_info=["loss"], print_period=20)
    fleet.stop_worker()


def main():
    TrainerFactory._create_trainer = lambda _, opt_info=None: Trainer(opt_info)
    paddle.enable_static()
    fleet.init()
    item = paddle.static.data("item", [None, 1], "int64", lod_level=1)
    click = paddle.static.data("click", [None, 1], "float32")
    rows = paddle.static.nn.embedding(item, [21, 9], is_sparse=True, param_attr="item_rows")
    pooled = paddle.static.nn.sequence_pool(paddle.reshape(rows, [-1, 9]), "sum")
    logit = paddle.static.nn.fc(pooled, 1)
    paddle.static.Print(logit, message="skipped", print_phase="forward")
    loss = paddle.nn.functional.binary_cross_entropy_with_logits(logit, click)
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    fleet.distributed_optimizer(paddle.optimizer.Adam(0.05), strategy).minimize(loss)
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
    else:
        train([item, click], loss)


if __name__ == "__main__":
    main()
