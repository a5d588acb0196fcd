"""`attach` in one role of a script, up to the moment at which that role would start."""

import shutil
from pathlib import Path

import paddle
from paddle.base.trainer_factory import TrainerFactory
from paddle.distributed import fleet

import psdesc
from tests.live.checks.jobs import (
    builder,
    executors_desc,
    make_strategy,
    minimize,
    parsed,
    raises,
    rules,
    settings,
    tables_in,
)

ZERO_RATE = {
    "accessor__embedx_sgd_param__name": "SparseNaiveSGDRule",
    "accessor__embedx_sgd_param__naive__learning_rate": 0.0,
}


def generate(out, strategy=None, **options):
    done = psdesc.generate(paddle.static.default_main_program(), strategy or settings(), out=out, **options)
    assert done.passed, done.findings
    return done


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text, text
    Path(file).write_text(text.replace(old, new))


def patchable_parts():
    owners = (
        builder(),
        type(builder()),
        type(fleet.fleet._runtime_handle),
        TrainerFactory,
        paddle.static.Executor,
    )
    return [{name: value for name, value in vars(owner).items() if callable(value)} for owner in owners]


def judging_leaves_paddle_as_it_is(role):
    minimize(role)
    before, options = patchable_parts(), repr(paddle.static.default_main_program()._fleet_opt)
    generated = generate("descriptors")
    assert patchable_parts() == before
    report = psdesc.attach(baseline="descriptors")
    assert report.passed and "rule-replaced" in rules(report), report
    # Only the guard's hook on a pass is new.
    before[-1]["train_from_dataset"] = paddle.static.Executor.train_from_dataset
    assert (patchable_parts(), repr(paddle.static.default_main_program()._fleet_opt)) == (before, options)
    # Paddle's builder would list every table twice if it had been left as a call leaves it.
    assert parsed(builder().build_server_desc()) == parsed(generated.files["server.prototxt"].decode())


def it_prints_nothing():
    minimize("TRAINER")
    size = Path("paddle.log").stat().st_size
    psdesc.attach()
    psdesc.attach(as_written=True)
    print(end="", flush=True)
    assert Path("paddle.log").stat().st_size == size


def a_rate_of_zero_raises(role):
    minimize(role, make_strategy(**ZERO_RATE))
    before = patchable_parts()
    with raises(psdesc.InputError, "emb", "learning") as caught:
        psdesc.attach(as_written=True)
    assert patchable_parts() == before
    with raises(psdesc.InputError, "emb", "learning"):
        psdesc.attach()
    assert not any(f.file and not Path(f.file).exists() for f in caught.findings if f.line), caught.findings
    ignored = [finding.rule for finding in caught.findings if finding.severity == "error"]
    assert psdesc.attach(ignore=ignored).passed


def what_paddle_would_refuse_gets_the_right_value():
    minimize(strategy=make_strategy(accessor__embedx_dim=8))
    with raises(psdesc.InputError, "`embedx_dim: 3`"):
        psdesc.attach()


def an_exception_of_paddles_generator_is_a_finding():
    minimize("TRAINER")
    paddle.static.default_main_program()._fleet_opt["dump_file_num"] = "many"
    with raises(psdesc.InputError, "TypeError") as caught:
        psdesc.attach()
    assert rules(caught) == {"paddle-refuses"}


def a_scheduler_that_starts_at_zero_raises():
    paddle.enable_static()
    minimize(optimizer=paddle.optimizer.SGD(paddle.optimizer.lr.NoamDecay(64, 100)))
    with raises(psdesc.InputError, "NoamDecay"):
        psdesc.attach()


def a_script_that_edits_the_text_itself_is_judged_on_that():
    minimize()
    build = builder().build_server_desc
    builder().build_server_desc = lambda: build().replace('"SparseAccessor"', '"SparseAcessor"')
    with raises(psdesc.InputError, "SparseAcessor"):
        psdesc.attach()


def an_option_set_on_the_program_is_judged():
    minimize("TRAINER")
    paddle.static.default_main_program()._fleet_opt["device_worker"] = "Downpor"
    with raises(psdesc.InputError, "Downpor"):
        psdesc.attach()


def a_change_since_the_baseline_raises(role, rank):
    minimize(role, make_strategy(shard_num=10), servers=2, trainers=3, rank=rank)
    shape = {"servers": 2, "trainers": 3, "slots": ["ids", "slopes"]}
    generate("same", settings(tables={"emb": {"shard_num": 10}}, thread_num=4), **shape)
    assert not rules(psdesc.attach(baseline="same")) & {"changes-behaviour", "no-effect"}

    generate("slower", settings(tables={"emb": {"shard_num": 10}}), **shape)
    for file in ("server", "worker"):
        edit(f"slower/{file}.prototxt", "learning_rate: 0.125", "learning_rate: 0.0625")
    with raises(psdesc.InputError, "emb", "0.0625 -> 0.125"):
        psdesc.attach(baseline="slower")
    assert "changes-behaviour" in rules(psdesc.attach(baseline="slower", fail_on="checkpoint"))
    with raises(psdesc.CannotRunError):
        psdesc.attach(baseline="absent")


def given_descriptors_are_fitted_to_the_rank():
    minimize(servers=3, trainers=3, rank=2)
    strategy = settings(tables={"emb": {"shard_num": 12}})
    generate("descriptors", strategy, servers=3, trainers=3)
    psdesc.attach("descriptors")
    own = generate(None, strategy, servers=3, trainers=3, rank=2).files["server.prototxt"].decode()
    assert builder().build_server_desc() == own != Path("descriptors/server.prototxt").read_text()
    assert builder().sparse_table_maps == {"emb": 0}


def given_descriptors_are_judged_at_their_lines():
    minimize(servers=2)
    generate("wrong", servers=2)
    edit("wrong/server.prototxt", "embedx_dim: 3", "embedx_dim: 2")
    with raises(psdesc.InputError, "wrong/server.prototxt:", "embedx_dim"):
        psdesc.attach("wrong")
    generate("one_server")
    with raises(psdesc.InputError, "dims"):
        psdesc.attach("one_server")
    geo = settings(sync_mode="geo", geo_step=5)
    psdesc.generate(paddle.static.default_main_program(), geo, servers=2, out="geo", force=True)
    with raises(psdesc.InputError, "geo", "async") as caught:
        psdesc.attach("geo")
    assert rules(caught) == {"other-job"}
    with raises(psdesc.CannotRunError, "whole folder"):
        psdesc.attach("one_server/server.prototxt")
    assert tables_in(builder().build_server_desc())[0].accessor.embedx_dim == 3


def a_given_trainer_desc_is_run():
    minimize("TRAINER", servers=2, trainers=2, rank=1)
    program = paddle.static.default_main_program()
    strategy = settings(dump_fields_path="dumps", dump_fields=["slopes"], thread_num=2)
    psdesc.attach(generate(None, strategy, servers=2, trainers=2))
    program._fleet_opt["dump_param"] = ["dense.w_0"]

    desc = executors_desc(program, threads=3)
    assert (desc.dump_fields_path, desc.dump_fields, desc.dump_param) == ("dumps", ["slopes"], ["dense.w_0"])
    assert (desc.mpi_rank, desc.thread_num, desc.pull_dense_param.device_num) == (1, 3, 3)
    assert desc.downpour_param.program_config[0].program_id == str(id(program))
    assert not executors_desc(program, infer=True).dump_fields
    assert not executors_desc(paddle.static.Program()).dump_fields


def as_written_keeps_what_the_script_set_on_the_program():
    minimize("TRAINER")
    program = paddle.static.default_main_program()
    program._fleet_opt |= {"dump_fields_path": "dumps", "dump_fields": ["slopes"]}
    before = executors_desc(program)
    assert "rule-replaced" not in rules(psdesc.attach(as_written=True))
    assert executors_desc(program) == before and before.dump_fields


def a_baseline_runs_with_the_scripts_password():
    strategy = make_strategy()
    strategy.fs_client_param = {
        "uri": "hdfs://store.invalid",
        "user": "me",
        "passwd": "w0rd",
        "hadoop_bin": "hadoop",
    }
    minimize(strategy=strategy)
    generate("baseline", strategy)
    for file in ("server", "worker"):
        edit(f"baseline/{file}.prototxt", "w0rd", "<redacted>")
    shutil.copytree("baseline", "given")
    assert "w0rd" not in repr(psdesc.attach(baseline="baseline"))
    psdesc.attach("given", baseline="baseline")
    assert parsed(builder().build_server_desc()).fs_client_param.passwd == "w0rd"


def it_needs_a_job():
    with raises(psdesc.CannotRunError, "minimize"):
        psdesc.attach()
