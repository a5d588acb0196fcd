"""Jobs that train on Paddle pass, whatever form their program has."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import psdesc
from psdesc._run.paddle_engine.plan import fewer_shards
from psdesc._run.paddle_engine.run import PaddleClusters
from psdesc._run.smoke import prepare_job
from tests.smoke.engine.jobs import BASES, base
from tests.smoke.paddle_engine.runs import STEPS, detail, edited, on_paddle, passed_checks
from tests.support import CORPUS, paddle_python, read_case, run_process

pytestmark = [pytest.mark.paddle, pytest.mark.slow]

TRAINED = {"cluster", "finite", "loss-falls", "dense-moves", "sparse-moves", "copies-follow"}


def generated(program, folder, **options):
    """With few shards, which a run that saves or loads does not replace."""
    (folder / "strategy.yaml").write_text(
        "runner: {sync_mode: async, thread_num: 3}\n"
        "hyper_parameters: {optimizer: {class: SGD, learning_rate: 0.02}}\n"
        "table_parameters: {emb: {shard_num: 2}}\n"
    )
    return psdesc.generate(program, folder / "strategy.yaml", **options)


def test_the_command_needs_no_torch_and_leaves_nothing_behind(tmp_path):
    for folder in ("blocked/torch", "work", "temporary"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "blocked/torch/__init__.py").write_text("raise ImportError('torch was imported')")
    job = BASES / "async_2x2"
    done = run_process(
        *("smoke", job, "--program", job / "program", "--engine", "paddle", "--format", "json"),
        *("--steps", 20),
        cwd=tmp_path / "work",
        env={
            "PSDESC_PADDLE_PYTHON": str(paddle_python()),
            "PYTHONPATH": str(tmp_path / "blocked"),
            "TMPDIR": str(tmp_path / "temporary"),
            "PADDLE_TRAINERS_NUM": "7",
        },
    )
    verdict = done.json["smoke"]
    assert (done.code, verdict["engine"], verdict["device"], len(verdict["losses"])) == (
        0,
        "paddle",
        "cpu",
        20,
    )
    assert {check["name"] for check in verdict["checks"] if check["status"] == "passed"} == {
        *TRAINED,
        "save-load",
    }
    assert not [*(tmp_path / "work").iterdir(), *(tmp_path / "temporary").iterdir()]


def test_many_shards_are_replaced_by_few_and_the_verdict_says_so(tmp_path):
    thousand = ("server worker", "shard_num: 10$", "shard_num: 1000")
    report = edited("async_2x2", tmp_path, thousand, thousand, *[("worker", *thousand[1:])] * 2)
    assert "save-load" in passed_checks(report)
    assert detail(report, "cluster").endswith("with 4 shards for 1,000")


def test_shards_on_which_the_files_disagree_are_not_replaced(tmp_path):
    base("async_2x2", tmp_path, *[("server", "shard_num: 10$", "shard_num: 1000")] * 2)
    assert fewer_shards(prepare_job(tmp_path)) == {}


def test_every_process_is_in_a_network_with_only_loopback(tmp_path):
    def descendants(pid):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield child
                yield from descendants(child)

    seen = {}

    def look(*_):
        for pid in descendants(os.getpid()) if not seen else ():
            if b"psdesc._guest" in Path(f"/proc/{pid}/cmdline").read_bytes():
                seen[pid] = Path(f"/proc/{pid}/ns/net").readlink()

    assert edited("ctr", tmp_path, on_progress=look).passed
    assert len(seen) == 3
    assert Path("/proc/self/ns/net").readlink() not in seen.values()
    assert not [pid for pid in seen if Path(f"/proc/{pid}/ns/net").exists()]


def test_without_a_program_a_stand_in_trains(tmp_path):
    report = edited("ctr_2x2", tmp_path, program=None)
    assert passed_checks(report) >= TRAINED
    assert report.details["smoke"]["stand_in"]


def test_without_a_trainer_desc_or_a_startup_program(tmp_path):
    options = base("async", tmp_path / "job")
    (tmp_path / "job/trainer.prototxt").unlink()
    program = shutil.copy(options["program"] / "main.pb", tmp_path / "model.pdmodel")
    assert passed_checks(on_paddle(tmp_path / "job", program=program)) >= TRAINED


def test_a_forward_program_with_frozen_parameters_on_several_threads(tmp_path):
    case = CORPUS / "one_ps/frozen"
    job = generated(case / "forward", tmp_path, loss=read_case(case)["loss"])
    report = on_paddle(job, steps=50)
    assert passed_checks(report) >= {*TRAINED, "frozen-stays"}
    assert len(report.details["smoke"]["losses"]) == 20
    assert [finding.severity for finding in report.findings if "plain optimizer" in finding.message] == [
        "note"
    ]


WITH_A_FROZEN_LAST_LAYER = """
import paddle
paddle.enable_static()
x, y = paddle.static.data("x", [-1, 4]), paddle.static.data("y", [-1, 1])
frozen = paddle.ParamAttr(trainable=False, initializer=paddle.nn.initializer.Normal(std=0.15))
guess = paddle.static.nn.fc(paddle.static.nn.fc(x, 64), 1, weight_attr=frozen, bias_attr=False)
paddle.mean(paddle.nn.functional.square_error_cost(guess, y))
for name in ("main", "startup"):
    program = getattr(paddle.static, f"default_{name}_program")()
    open(f"{name}.pb", "wb").write(program.desc.serialize_to_string())
"""


def test_the_loss_is_measured_with_the_trainers_own_frozen_weights(tmp_path):
    subprocess.run([paddle_python(), "-c", WITH_A_FROZEN_LAST_LAYER], cwd=tmp_path, check=True)
    optimizer = {"class": "SGD", "learning_rate": 0.15}
    job = psdesc.generate(
        tmp_path, {"runner": {"sync_mode": "async"}, "hyper_parameters": {"optimizer": optimizer}}
    )
    loss = on_paddle(job, steps=20).details["smoke"]["loss"]
    assert loss["after"] < 0.1 * loss["before"]


PRICES = """
import paddle
paddle.enable_static()
x, price = paddle.static.data("x", [-1, 2]), paddle.static.data("price", [-1, 1])
paddle.optimizer.Adam(0.01).minimize(paddle.nn.functional.mse_loss(paddle.nn.Linear(2, 1)(x), price))
for name in ("main", "startup"):
    program = getattr(paddle.static, f"default_{name}_program")()
    open(f"{name}.pb", "wb").write(program.desc.serialize_to_string())
open("slots.txt", "w").write("x\\nprice\\n")
"""


@pytest.mark.parametrize("d2sum", [True, False])
def test_the_momentum_of_a_late_outlier_is_not_taken_for_a_table_that_moves_uphill(tmp_path, d2sum):
    subprocess.run([paddle_python(), "-c", PRICES], cwd=tmp_path, check=True)
    job = psdesc.generate(tmp_path, {"runner.sync_mode": "async", "hyper_parameters.adam_d2sum": d2sum})
    data = tmp_path / "train.txt"
    data.write_text("".join(f"2 1 1 1 {price}\n" * 8 for price in [5] * 190 + [10**6] + [5] * 9))
    assert "dense-moves" in passed_checks(on_paddle(job, data=data, batch_size=8, steps=None))


@pytest.mark.parametrize("program", ["paddle-1.8.5/program", "paddle-3.3.1/inference.pdmodel"])
def test_a_program_of_another_release(program, tmp_path):
    job = generated(CORPUS / "programs" / program, tmp_path)
    # Single steps: with merged pushes, the recorded rate of 0.25 leaves a constant prediction.
    assert passed_checks(on_paddle(job, steps=20)) >= TRAINED - {"sparse-moves"}


ODD_FEEDS = """
import pathlib, paddle
paddle.enable_static()
data, nn = paddle.static.data, paddle.static.nn
ids = data("ids", [-1, 1], "int32").astype("int64")
rows = nn.sparse_embedding(ids, [100, 4], param_attr=paddle.ParamAttr(name="emb"))
history = nn.sequence_pool(data("history", [-1, 3], "float32", lod_level=1), "sum")
guess = nn.fc(paddle.concat([rows, history], axis=1), 1)
paddle.mean((guess - data("label", [-1, 1], "float64").astype("float32")) ** 2)
for name in ("main", "startup"):
    program = getattr(paddle.static, f"default_{name}_program")()
    pathlib.Path(f"{name}.pb").write_bytes(program.desc.serialize_to_string())
"""


def test_feeds_that_no_dataset_can_carry(tmp_path):
    subprocess.run([paddle_python(), "-c", ODD_FEEDS], cwd=tmp_path, check=True)
    assert passed_checks(on_paddle(generated(tmp_path, tmp_path))) >= TRAINED


def test_a_regularizer_reorders_the_dense_table(tmp_path):
    job = generated(CORPUS / "one_ps/param_options/program", tmp_path)
    assert job.files["trainer.prototxt"].index(b"fc_1.w_0") < job.files["trainer.prototxt"].index(b"fc_0.b_0")
    assert passed_checks(on_paddle(job)) >= TRAINED


@pytest.mark.parametrize("name", ["async_2x2", "geo"])
def test_paddle_3_0_runs_the_job_too(name, tmp_path):
    report = edited(name, tmp_path, paddle_python=paddle_python("3.0"))
    assert passed_checks(report) == TRAINED | ({"save-load"} if name != "geo" else set())


def test_even_one_geo_trainer_without_a_sparse_table_loses_its_model():
    job = psdesc.generate(CORPUS / "one_ps/dense_only_geo/program", {"runner": {"sync_mode": "geo"}})
    assert [x.severity for x in job.findings if "no sparse table" in x.message] == ["error"]
    report = on_paddle(job, validate=False, steps=5)
    assert "the program has none" in next(x.message for x in report.findings if x.rule == "smoke-frozen")


def test_two_programs_share_a_table(tmp_path):
    case = CORPUS / "one_ps/two_programs_sgd"
    for file in (case / "expected").iterdir():
        (tmp_path / file.name).write_text(file.read_text().replace("shard_num: 1000", "shard_num: 2"))
    report = on_paddle(tmp_path, program=case / "program", servers=2, trainers=2)
    assert passed_checks(report) == {*TRAINED, "save-load"}


def test_the_users_own_data_is_trained_on(tmp_path):
    data = tmp_path / "data.txt"
    data.write_text("".join(f"2 {2**64 - 1 - n % 5} 7 1 {1 + n % 3} 4 0 0 0 0 1 30\n" for n in range(64)))
    report = edited("async", tmp_path / "job", data=data, slots=["user", "item", "x", "y"])
    assert passed_checks(report) >= TRAINED
    losses = report.details["smoke"]["losses"]
    assert (losses[0], len(losses)) == (pytest.approx(30**2), STEPS)


def test_no_command_of_a_descriptor_is_run_and_no_path_is_written(tmp_path):
    command = f"touch {tmp_path}/ran; cat"
    dumps = f'dump_fields: "y" dump_fields_path: "{tmp_path}/dumps" dump_converter: "{command}"'
    report = edited(
        "ctr",
        tmp_path / "job",
        ("trainer", r"\Z", f'{dumps} data_desc {{ pipe_command: "{command}" }}'),
        (
            "server",
            r"accessor \{",
            f'accessor {{ table_accessor_save_param {{ param: 0 converter: "{command}" }}',
        ),
    )
    assert passed_checks(report) == TRAINED
    assert "converter" in detail(report, "save-load")
    assert [entry.name for entry in tmp_path.iterdir()] == ["job"]


def test_geo_trains_even_if_paddles_barrier_first_deadlocks(tmp_path, monkeypatch):
    """The race cannot be had on demand, so the first cluster gets a barrier that waits for one too many."""
    plans, attempt = [], PaddleClusters._attempt

    def first_one_stuck(clusters, plan, *arguments, **options):
        plans.append(plan)
        if len(plans) == 1:
            texts = [text.replace("trainer_num: 2", "trainer_num: 3") for text in plan.server_texts]
            plan = plan._replace(server_texts=texts)
        return attempt(clusters, plan, *arguments, **options)

    monkeypatch.setattr(PaddleClusters, "_attempt", first_one_stuck)
    report = edited("geo_2x2", tmp_path)
    assert len(plans) > 1
    assert passed_checks(report) == TRAINED
    assert "geo" in detail(report, "save-load")
