"""The torch engine against real Paddle: checkpoints cross over, and losses agree."""

import gzip
import random
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch

import psdesc
from psdesc._guest.plan import OWN_CHECKPOINT, SNAPSHOT
from psdesc._run.paddle_engine.plan import plan_for
from psdesc._run.paddle_engine.run import paddle_clusters, run_on_paddle
from psdesc._run.smoke import prepare_job
from psdesc._run.torch_engine.client import Client
from psdesc._run.torch_engine.keys import keys_of
from psdesc._run.torch_engine.links import LocalLink
from psdesc._run.torch_engine.run import one_launcher, run_on_torch
from psdesc._run.torch_engine.server import Server
from psdesc._run.torch_engine.tables.base import ServerRanks
from psdesc._run.torch_engine.trainer.checkpoint_files import CheckpointFiles
from tests.smoke.engine.jobs import BASES, errors, with_an_offset
from tests.smoke.paddle_engine.runs import edited, on_paddle
from tests.support import CORPUS, paddle_python, read_case

pytestmark = [pytest.mark.paddle, pytest.mark.slow]

JOB = BASES / "async_2x2"
"""AdaGrad and Adam rows, and dense Adam, on two servers."""
SPARSE_TABLES, DENSE_TABLE, DENSE_VALUES = (0, 1), 2, 153


def job_of(source, **options):
    return replace(prepare_job(source, **options), paddle_python=str(paddle_python()))


def pulled_by_torch(job, folder):
    """Every value of a checkpoint, as the torch engine's client gets it after a load."""
    server = Server(job.descriptors.server, ServerRanks(2, range(2)))
    client = Client(job.descriptors.worker, job.cluster, LocalLink(server))
    for piece in CheckpointFiles(job, folder, []).checkpoint().tables:
        client.tell_servers("load", *piece)
    pulled = {f"dense-{DENSE_TABLE}": client.pull_dense(DENSE_TABLE, DENSE_VALUES).get()[:DENSE_VALUES]}
    for table in SPARSE_TABLES:
        files = (folder / f"{table:03d}").iterdir()
        ids = sorted(
            int(line.split()[0]) for f in files for line in gzip.decompress(f.read_bytes()).splitlines()
        )
        pulled[f"ids-{table}"] = torch.tensor(ids)
        pulled[f"rows-{table}"] = client.pull_sparse(table, keys_of({table: torch.tensor(ids)})).get()
        assert len(ids) == 20 and pulled[f"rows-{table}"].all()
    return {name: values.numpy() for name, values in pulled.items()}


@pytest.fixture(scope="module", autouse=True)
def one_import_of_torch():
    paddle_python()
    with one_launcher():
        yield


@pytest.fixture(scope="module")
def saved_by_torch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch") / "model"
    assert psdesc.smoke(JOB, program=JOB / "program", steps=10, device="cpu", save=folder).passed
    return folder


def test_paddle_pulls_from_torchs_checkpoint_what_torch_does(saved_by_torch):
    job = job_of(JOB, program=JOB / "program")
    expected = pulled_by_torch(job, saved_by_torch)
    expected["rows-1"][3, 4] *= 1.001  # and the comparison would notice if it did not
    with paddle_clusters(job) as clusters:
        shutil.copytree(saved_by_torch, clusters.folder / OWN_CHECKPOINT)
        np.savez(clusters.folder / SNAPSHOT, **expected)
        trainers = clusters.run(plan_for(job, {}, saves=False)._replace(reloading=True))
    found = [{entry["table_id"]: (entry["values"], entry["different"]) for entry in own} for own in trainers]
    assert found == [{0: (100, 0), 1: (160, 1), 2: (153, 0)}] * 2


def test_torch_pulls_from_paddles_checkpoint_what_paddle_did():
    job = job_of(JOB, program=JOB / "program", steps=6)
    with paddle_clusters(job) as clusters:
        clusters.run(plan_for(job, {}, saves=True))
        found = pulled_by_torch(job, clusters.folder / OWN_CHECKPOINT)
        with np.load(clusters.folder / SNAPSHOT) as pulled_by_paddle:
            assert set(found) == set(pulled_by_paddle)
            for name, values in found.items():
                np.testing.assert_allclose(values, pulled_by_paddle[name], rtol=6e-6, err_msg=name)


def test_each_engine_goes_on_from_the_others_checkpoint(saved_by_torch, tmp_path):
    options = {"program": JOB / "program", "steps": 4}
    paddles = on_paddle(JOB, **options, load=saved_by_torch, save=tmp_path / "model")
    assert not errors(paddles)
    torchs = psdesc.smoke(JOB, **options, device="cpu", load=tmp_path / "model")
    assert not errors(torchs)
    untrained = 0.5
    assert torchs.details["smoke"]["losses"][0] < paddles.details["smoke"]["losses"][0] < untrained / 2


def test_a_load_that_paddle_refuses_and_only_logs_is_a_finding(saved_by_torch, tmp_path):
    more_shards = ("server worker", r"shard_num: 10(?=.*shard_num: 10)", "shard_num: 12")
    (finding,) = errors(edited("async_2x2", tmp_path, more_shards, load=saved_by_torch))
    assert (finding.rule, finding.file) == ("smoke-checkpoint", str(saved_by_torch))
    assert all(words in finding.message for words in ("Trainer 0", "Server ", "file_size:10", "12"))


CRITEO_STRATEGY = """
runner: {sync_mode: async, thread_num: 1}
hyper_parameters: {optimizer: {class: OPTIMIZER}}
table_parameters:
  SparseFeatFactors:
    shard_num: 4
    accessor:
      embedx_threshold: 0
      embed_sgd_param: &rule
        name: SparseAdaGradSGDRule
        adagrad: {learning_rate: 0.5, initial_g2sum: 3.0, initial_range: 0.0, weight_bounds: [-10.0, 10.0]}
      embedx_sgd_param: *rule
"""


@pytest.mark.parametrize(
    ("optimizer", "rule"), [("SGD, learning_rate: 0.1", "sgd"), ("Adam, learning_rate: 0.02", "adam_d2sum")]
)
def test_the_criteo_dnns_losses_agree(optimizer, rule, tmp_path):
    case = CORPUS / "one_ps/criteo_async"
    (tmp_path / "strategy.yaml").write_text(CRITEO_STRATEGY.replace("OPTIMIZER", optimizer))
    generated = psdesc.generate(
        case / "forward", tmp_path / "strategy.yaml", loss=read_case(case)["loss"], servers=2, trainers=1
    )
    job = job_of(generated, steps=20, device="cpu")
    assert [table.dense_rule.name for table in job.descriptors.tables if table.kind == "dense"] == [rule]
    rng, variables = random.Random(0), job.model.programs[0].variables
    dense = [variables[name] for name in job.model.programs[0].trained if name != "SparseFeatFactors"]
    job = replace(job, start_values={v.name: [rng.gauss(0, 0.3) for _ in range(v.size)] for v in dense})

    paddles, torchs = run_on_paddle(job, None), run_on_torch(job, None)
    assert len(paddles.losses) == 20
    assert paddles.loss_after < paddles.loss_before - 0.1
    assert paddles.histories[0].guess == pytest.approx(torchs.histories[0].guess, rel=1e-4)
    assert torchs.losses == pytest.approx(paddles.losses, rel=0, abs=1e-4)


WITH_ALL_THAT_AN_OPTIMIZER_ADDS = """
import pathlib, numpy, paddle
from paddle import ParamAttr, nn
paddle.enable_static()

def attr(*shape, **options):
    values = numpy.random.RandomState(shape).normal(0, 0.4, shape)
    start = nn.initializer.Assign(values.astype("float32"))
    # A server must know the initializer of a table's first parameter.
    return ParamAttr(initializer=nn.initializer.Constant(0.2) if shape != (6, 1) else start, **options)

ids, label = paddle.static.data("ids", [-1, 1], "int64"), paddle.static.data("label", [-1, 1], "float32")
x = nn.Embedding(30, 4, sparse=True, weight_attr=attr(30, 4, learning_rate=3.0))(ids).reshape([-1, 4])
x = nn.Linear(4, 6, attr(4, 6, regularizer=paddle.regularizer.L2Decay(0.3)), attr(6, learning_rate=0.0))(x)
loss = ((nn.Linear(6, 1, attr(6, 1, learning_rate=0.5))(x.tanh()) - label) ** 2).mean()
rate = paddle.optimizer.lr.StepDecay(0.05, step_size=2)
paddle.optimizer.Momentum(rate, 0.7, grad_clip=nn.ClipGradByGlobalNorm(0.4)).minimize(loss)
for name in ("main", "startup"):
    program = getattr(paddle.static, f"default_{name}_program")()
    pathlib.Path(f"{name}.pb").write_bytes(program.desc.serialize_to_string())
"""


def test_both_clip_and_decay_and_keep_each_parameters_rate(tmp_path):
    subprocess.run([paddle_python(), "-c", WITH_ALL_THAT_AN_OPTIMIZER_ADDS], cwd=tmp_path, check=True)
    generated = psdesc.generate(tmp_path, {"runner": {"sync_mode": "geo", "geo_step": 4}})
    job = job_of(generated, steps=12, batch_size=16, device="cpu")
    paddles, torchs = run_on_paddle(job, None), run_on_torch(job, None)
    assert paddles.loss_after < paddles.loss_before - 0.1
    assert paddles.histories[0].guess == pytest.approx(torchs.histories[0].guess, rel=1e-4)
    assert not any(entry.still for entry in (*paddles.movements, *torchs.movements))
    assert torchs.losses == pytest.approx(paddles.losses, rel=0, abs=1e-4)


@pytest.mark.parametrize("engine", ["torch", "paddle"])
def test_a_network_that_dies_fails_although_its_loss_has_fallen(engine, tmp_path):
    options = with_an_offset(0.7, tmp_path)
    report = psdesc.smoke(tmp_path, engine=engine, paddle_python=paddle_python(), **options)
    (finding,) = errors(report)
    loss = report.details["smoke"]["loss"]
    assert loss["after"] < 0.1 * loss["before"]
    assert finding.rule == "smoke-loss" and finding.message.startswith("The network died")
    assert "In one process" not in finding.message
