"""One real server and one real trainer, both running the same script."""

import os
import socket
import time
import traceback
from pathlib import Path

import numpy as np
import paddle
from paddle.base.trainer_desc import TrainerDesc
from paddle.distributed import fleet

import psdesc
from tests.live.checks.jobs import RATE, SLOPES, make_strategy, minimize, raises

SERVER = ("127.0.0.1", 36000)
ID = 7


def start(strategy=None, **options):
    """Returns in the trainer. The server goes when the check's process group is ended."""
    if os.fork() == 0:
        try:
            minimize("PSERVER", strategy)
            psdesc.attach(**options)
            fleet.init_server()
            fleet.run_server()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    model = minimize("TRAINER", strategy)
    psdesc.attach(**options)
    paddle.static.Executor(paddle.CPUPlace()).run(paddle.static.default_startup_program())
    while not is_listening():
        assert os.waitpid(-1, os.WNOHANG) == (0, 0), "The server has gone."
        time.sleep(0.05)
    fleet.init_worker()
    return model


def is_listening():
    with socket.socket() as probe:
        return probe.connect_ex(SERVER) == 0


def train(model, steps):
    Path("data.txt").write_text(f"1 {ID} 4 {' '.join(map(str, SLOPES))}\n" * steps)
    dataset = paddle.distributed.InMemoryDataset()
    dataset.init(batch_size=1, thread_num=1, use_var=model.feeds)
    dataset.set_filelist(["data.txt"])
    dataset.load_into_memory()
    paddle.static.Executor(paddle.CPUPlace()).train_from_dataset(
        paddle.static.default_main_program(), dataset
    )
    fleet.fleet._runtime_handle._worker.client_flush()


def pull_row(model):
    """In a scope of its own: `train_from_dataset` frees what a cached run in its scope points at."""
    main, scope = paddle.static.default_main_program(), paddle.static.Scope()
    lookup = main._prune([main.global_block().var(model.rows.name)])
    paddle.static.Executor(paddle.CPUPlace()).run(
        paddle.static.default_startup_program().clone(), scope=scope
    )
    ids = paddle.base.create_lod_tensor(np.array([[ID]], "int64"), [[1]], paddle.CPUPlace())
    executor = paddle.static.Executor(paddle.CPUPlace())
    return np.array(
        executor.run(lookup, {"ids": ids}, [model.rows.name], scope=scope, return_numpy=False)[0]
    )[0]


def one_step(model):
    """The first push only creates the row."""
    train(model, 1)
    before = pull_row(model)
    train(model, 1)
    return pull_row(model) - before


def paddles_own_sgd_applies_adam():
    """Adam's first steps are as long as the rate, whatever the size of the gradient."""
    np.testing.assert_allclose(one_step(start()), -RATE * np.sign(SLOPES), rtol=1e-3)
    with raises(psdesc.CannotRunError, "already started"):
        psdesc.attach(as_written=True)


def geo_starts_on_given_descriptors():
    """It waits on the barrier table, whose id Paddle notes while it builds its own descriptor."""
    model = start(make_strategy(geo_step=2), as_written=True)
    table = paddle.static.global_scope().find_var("dense.b_0").get_tensor()
    before = np.array(table)
    train(model, 4)
    assert (np.array(table) < before).all()


def paddles_trainer_runs_our_trainer_desc():
    """As written, SGD also applies the naive rule."""
    model = start(as_written=True)
    program = paddle.static.default_main_program()
    options = {**program._fleet_opt, "dump_fields_path": "dumps", "dump_fields": ["slopes"]}
    desc = psdesc.create_trainer_desc(options, program_id=id(program), thread_num=1)
    TrainerDesc._desc = lambda _: desc.SerializeToString()
    np.testing.assert_allclose(one_step(model), -RATE * np.array(SLOPES), rtol=1e-5)
    # Only our descriptor asks for this dump.
    assert any(Path("dumps").iterdir())
