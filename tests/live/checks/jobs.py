"""The parts of a small training script. These modules run in Paddle's interpreter, which has no pytest."""

import contextlib
import os
from pathlib import Path
from types import SimpleNamespace

import paddle
from google.protobuf import text_format
from paddle.distributed import fleet

from psdesc._core.schema.messages import new_message
from tools.record_one_ps import cluster_env

CORPUS = Path(__file__).resolve().parents[2] / "corpus"
RATE = 0.125
SLOPES = [0.5, 2.0, -3.0, 4.0]
"""The gradient of the loss, for each weight of a row."""


def build(*, geo=False):
    paddle.enable_static()
    ids = paddle.static.data("ids", [-1, 1], "int64", lod_level=1)
    slopes = paddle.static.data("slopes", [-1, 4], "float32")
    table = paddle.ParamAttr(name="emb", initializer=paddle.nn.initializer.Uniform(-0.01, 0.01))
    if geo:
        rows = paddle.nn.Embedding(100, 4, sparse=True, weight_attr=table)(ids).reshape([-1, 4])
    else:
        rows = paddle.static.nn.sparse_embedding(ids, [100, 4], param_attr=table)
    loss = paddle.mean(rows * slopes) * 4 + paddle.mean(paddle.static.nn.fc(slopes, 2, name="dense"))
    return SimpleNamespace(feeds=[ids, slopes], rows=rows, loss=loss)


def make_strategy(*, geo_step=0, **table):
    """Keys of `table` are paths within the table's settings, with `__` for a dot."""
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    strategy.a_sync_configs = {"launch_barrier": False, "k_steps": geo_step}
    if table:
        keys = {f"table_parameters.emb.{key.replace('__', '.')}": value for key, value in table.items()}
        strategy.sparse_table_configs = {"emb": keys}
    return strategy


def minimize(role="PSERVER", strategy=None, *, optimizer=None, servers=1, trainers=1, rank=0):
    os.environ.update(cluster_env({"servers": servers, "trainers": trainers, "rank": rank}, role))
    paddle.enable_static()
    fleet.init()
    strategy = strategy or make_strategy()
    model = build(geo=strategy.a_sync_configs["k_steps"] > 0)
    optimizer = optimizer or paddle.optimizer.SGD(RATE)
    fleet.distributed_optimizer(optimizer, strategy).minimize(model.loss)
    return model


def settings(rate=RATE, *, tables=None, **runner):
    """What `make_strategy` and `minimize` set, as a strategy file has it."""
    return {
        "runner": {"sync_mode": "async", **runner},
        "hyper_parameters": {"optimizer": {"class": "SGD", "learning_rate": rate}},
        "table_parameters": tables or {},
    }


def builder():
    return fleet.fleet._runtime_handle.ps_desc_builder


def parsed(text, schema="one_ps"):
    return text_format.Parse(text, new_message(schema))


def tables_in(text):
    return parsed(text).server_param.downpour_server_param.downpour_table_param


def executors_desc(program, *, threads=1, infer=False):
    """The TrainerDesc that `train_from_dataset` would hand to the native side."""
    _, trainer = paddle.static.Executor(paddle.CPUPlace())._prepare_trainer(program, thread=threads)
    trainer._set_infer(infer)
    trainer._gen_trainer_desc()
    return trainer.proto_desc


@contextlib.contextmanager
def raises(kind, *words):
    caught = SimpleNamespace()
    try:
        yield caught
    except kind as error:
        assert all(word in str(error) for word in words), str(error)
        caught.findings = error.findings
    else:
        raise AssertionError(f"{kind.__name__} was not raised")


def rules(report):
    return {finding.rule for finding in report.findings}
