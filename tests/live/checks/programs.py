"""Live `Program` and `DistributedStrategy` objects, given to `generate` and `export`."""

import json
import os
from pathlib import Path

import paddle
from paddle.distributed import fleet
from paddle.static import Program, default_main_program, default_startup_program

import psdesc
from tests.live.checks import jobs
from tests.live.checks.jobs import RATE, build, make_strategy, minimize, parsed, raises, settings, tables_in
from tools.record_one_ps import cluster_env


def tables(generated):
    return tables_in(generated.files["server.prototxt"].decode())


def descriptor_files(generated):
    """Without the model, to which `minimize` adds ops."""
    return {name: data for name, data in generated.files.items() if name != "model.jsonl"}


def assumptions(report):
    return [finding.message for finding in report.findings if finding.rule == "program-assumption"]


def every_stage_gives_the_same():
    model = build()
    forward = psdesc.generate(default_main_program(), settings(), loss=model.loss)
    assert not assumptions(forward) and tables(forward)[0].common.initializers[0].startswith("uniform_random")
    geo = psdesc.generate(default_main_program(), settings(sync_mode="geo", geo_step=5), loss=model.loss)
    assert any(finding.file == jobs.__file__ and finding.line for finding in geo.findings), geo.findings
    paddle.optimizer.SGD(RATE).minimize(model.loss)
    for program in (default_main_program(), (default_main_program(), default_startup_program())):
        assert descriptor_files(psdesc.generate(program, settings())) == descriptor_files(forward)
        assert descriptor_files(psdesc.generate(program, make_strategy())) == descriptor_files(forward)


def fleets_rewriting_is_seen_through(role):
    minimize(role)
    assert "lookup_table" not in [op.type for op in default_main_program().global_block().ops]
    psdesc.export(default_main_program(), "saved")
    files = psdesc.generate("saved", settings()).files
    assert files == psdesc.generate(default_main_program(), make_strategy()).files
    assert parsed(files["server.prototxt"].decode()) == parsed(jobs.builder().build_server_desc())


def the_older_way_to_set_tables_reaches_a_name_with_a_dot():
    paddle.enable_static()
    os.environ.update(cluster_env({"servers": 1, "trainers": 1, "rank": 0}, "PSERVER"))
    fleet.init()
    rows = paddle.static.nn.sparse_embedding(paddle.static.data("ids", [-1, 1], "int64"), [10, 11])
    strategy = make_strategy()
    strategy.fleet_desc_configs = {
        "sparse_embedding_0.w_0": {"sparse_shard_num": 7, "sparse_converter": "cat"}
    }
    fleet.distributed_optimizer(paddle.optimizer.Adam(RATE), strategy).minimize(paddle.mean(rows))
    generated = psdesc.generate(default_main_program(), strategy)
    assert tables(generated)[0].shard_num == 7
    assert parsed(generated.files["server.prototxt"].decode()) == parsed(jobs.builder().build_server_desc())


def a_program_of_its_own_needs_its_startup_program():
    paddle.enable_static()
    main, startup = Program(), Program()
    with paddle.static.program_guard(main, startup):
        build()
    assert "no startup program" in assumptions(psdesc.generate(main, settings()))[0]
    assert not assumptions(psdesc.generate((main, startup), settings()))
    with raises(psdesc.InputError, "startup program"):
        psdesc.generate((startup, main), settings())
    with raises(psdesc.InputError, "no operators"):
        psdesc.generate(default_main_program(), settings())


def a_parameter_frozen_later_is_in_no_table():
    model = build()
    default_main_program().global_block().var("dense.w_0").trainable = False
    forward = psdesc.generate(default_main_program(), settings())
    paddle.optimizer.SGD(RATE).minimize(model.loss)
    assert tables(forward)[1].accessor.fea_dim == 2
    assert descriptor_files(forward) == descriptor_files(psdesc.generate(default_main_program(), settings()))


def objects_that_do_not_fit_are_refused():
    model = build()
    with raises(psdesc.CannotRunError, "after `minimize`"):
        psdesc.generate(default_main_program(), make_strategy())
    with raises(psdesc.InputError, "a_sync"):
        psdesc.generate(default_main_program(), fleet.DistributedStrategy())
    with raises(psdesc.CannotRunError, "Variable"):
        psdesc.generate(model.loss, settings())


def export_keeps_the_loss_the_slots_and_the_lines():
    model = build()
    paddle.mean(model.rows)
    with raises(psdesc.CannotRunError, "loss"):
        psdesc.export(default_main_program(), "saved")
    assert not Path("saved").exists()
    report = psdesc.export(default_main_program(), "saved", loss=model.loss, slots=model.feeds[::-1])
    assert not report.findings
    manifest = json.loads(psdesc.generate("saved", settings()).files["manifest.json"])
    assert (manifest["losses"], manifest["slots"]) == ([model.loss.name], ["slopes", "ids"])
    saved = [Path("saved", name).read_bytes() for name in ("main.pb", "startup.pb")]
    assert all(b'File "/' not in data and b"jobs.py" in data for data in saved)

    # Paddle takes the saved programs back, and trains the marked loss.
    main, startup = map(Program.parse_from_string, saved)
    with paddle.static.program_guard(main, startup):
        _, pairs = paddle.optimizer.SGD(RATE).minimize(main.global_block().var(model.loss.name))
    assert sorted(parameter.name for parameter, _ in pairs) == ["dense.b_0", "dense.w_0", "emb"]


def several_programs_are_exported_to_numbered_folders():
    paddle.enable_static()
    pairs = [(Program(), Program()) for _ in range(2)]
    for pair in pairs:
        with paddle.static.program_guard(*pair):
            build()
    psdesc.export(pairs, "saved")
    assert psdesc.generate("saved", settings()).files == psdesc.generate(pairs, settings()).files
    assert "trainer.1.prototxt" in psdesc.generate("saved", settings()).files
