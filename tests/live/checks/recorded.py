"""Live jobs built from the corpus, against what was recorded for them."""

import sys
from unittest import mock

import paddle
import yaml
from paddle.distributed import fleet

import psdesc
from tests.live.checks.jobs import CORPUS, executors_desc, parsed
from tools.record_one_ps import Recording, distinct_programs

CHANGES = ("breaks-checkpoint", "changes-behaviour", "no-effect")


def changes_against(baseline, *arguments):
    """Several cases are faulty on purpose, so only the differences count."""
    try:
        findings = psdesc.attach(*arguments, baseline=baseline).findings
    except psdesc.InputError as error:
        findings = error.findings
        assert not any(finding.rule in ("paddle-refuses", "wrong-value") for finding in findings), findings
    return [finding for finding in findings if finding.rule in CHANGES]


def same(message, file, schema):
    """The executor adds three fields of its own, and a program's id is its address."""
    ours, theirs = parsed(str(message), schema), parsed(file.read_text(), schema)
    for desc in (ours, theirs) if schema == "trainer" else ():
        for name in ("debug", "thread_barrier", "fetch_config"):
            desc.ClearField(name)
        for config in desc.downpour_param.program_config:
            config.ClearField("program_id")
        if desc.fleet_desc:
            desc.fleet_desc = str(parsed(desc.fleet_desc, "pslib"))
    assert ours == theirs, f"{ours}\nis not {file}"


def trainer_file(folder, index, count):
    return folder / "expected" / (f"trainer.{index}.prototxt" if count > 1 else "trainer.prototxt")


def one_ps(name, role):
    recording = Recording(CORPUS / "one_ps" / name)
    case, expected = recording.case, recording.folder / "expected"
    # The CPU wheel lacks this class, which gpubox trainers only tell their slots.
    paddle.framework.core.PSGPU = mock.Mock()
    losses, _ = recording.distribute(role)
    programs = distinct_programs(losses)
    cluster = {key: case[key] for key in ("servers", "trainers", "heter_trainers") if key in case}
    strategy = fleet.fleet._user_defined_strategy

    rank = case.get("server_rank", case["rank"])
    generated = psdesc.generate(programs, strategy, rank=rank, **cluster)
    same(generated.files["server.prototxt"].decode(), expected / "server.prototxt", "one_ps")

    forward = recording.folder / ("program" if case.get("needs_program") else "forward")
    names = [f"{programs.index(loss.block.program)}:{loss.name}" for loss in losses]
    baseline = psdesc.generate(forward, recording.folder / "strategy.yaml", loss=names, **cluster)
    assert not (changes := changes_against(baseline)), changes

    if role == "TRAINER" and recording.config["runner.sync_mode"] != "gpubox":
        threads = recording.config["runner.thread_num"]
        for index, program in enumerate(programs):
            desc = psdesc.create_trainer_desc(program._fleet_opt, program_id=id(program), thread_num=threads)
            same(desc, trainer_file(recording.folder, index, len(programs)), "trainer")


def pslib_job(name, **options):
    from tools import record_pslib

    folder = CORPUS / "pslib" / name
    case, config = (yaml.safe_load((folder / file).read_text()) for file in ("case.json", "strategy.yaml"))
    config["pslib"] = {**(config.get("pslib") or {}), **options}
    mains, startups, losses = record_pslib.build_model(CORPUS / case["model"])
    record_pslib.generate(case, config, mains, startups, losses)
    return folder, mains, config["runner"]["thread_num"]


def pslib(name):
    folder, programs, threads = pslib_job(name)
    assert not (changes := changes_against(folder / "expected")), changes
    for index, program in enumerate(programs):
        desc = psdesc.create_trainer_desc(program._fleet_opt, program_id=id(program), thread_num=threads)
        same(desc, trainer_file(folder, index, len(programs)), "trainer")
        # Paddle's own class reads it, with nothing left over.
        paddles = type(executors_desc(program)).FromString(desc.SerializeToString())
        paddles.DiscardUnknownFields()
        assert paddles.SerializeToString() == desc.SerializeToString()


def pslib_takes_other_descriptors():
    folder, (program,), _ = pslib_job("ctr_no_use_cvm")
    strategy = yaml.safe_load((folder / "strategy.yaml").read_text())
    strategy["pslib"] = {
        **strategy["pslib"],
        "dense_table": {"dense_learning_rate": 0.25},
        "dump_file_num": 3,
    }
    pslib_fleet = sys.modules["paddle.incubate.distributed.fleet.parameter_server.pslib"].fleet
    cluster = {"servers": pslib_fleet.server_num(), "trainers": pslib_fleet.worker_num()}
    psdesc.attach(psdesc.generate(folder / "forward", strategy, **cluster))

    dense = pslib_fleet._opt_info["fleet_desc"].server_param.downpour_server_param.downpour_table_param[-1]
    assert dense.accessor.dense_sgd_param.adam.learning_rate == 0.25
    desc = executors_desc(program)
    assert desc.dump_file_num == 3 and "learning_rate: 0.25" in desc.fleet_desc


def pslib_as_written():
    _, (program,), _ = pslib_job("ctr_no_use_cvm", worker_skipped_ops=["print"])
    program._fleet_opt["dump_file_num"] = 3
    assert "print" not in executors_desc(program).downpour_param.skip_ops
    psdesc.attach(as_written=True)
    desc = executors_desc(program)
    assert "print" in desc.downpour_param.skip_ops and desc.dump_file_num == 3


def data_feed(name):
    recording = Recording(CORPUS / "one_ps" / name)
    [(loss, _)] = recording.build()
    feeds = [var for var in loss.block.vars.values() if var.is_data][::-1]
    dataset = paddle.distributed.QueueDataset()
    dataset.init(batch_size=7, use_var=feeds, pipe_command="python reader.py")
    strategy = yaml.safe_load((recording.folder / "strategy.yaml").read_text())
    strategy["runner"] |= {"train_batch_size": 7, "pipe_command": "python reader.py"}
    slots = [var.name for var in feeds]
    generated = psdesc.generate(
        recording.folder / "forward", strategy, loss=loss.name, slots=slots, data_feed=True
    )
    ours, paddles = generated.files["data_feed.prototxt"].decode(), dataset._desc()
    assert parsed(ours, "data_feed") == parsed(paddles, "data_feed"), f"{ours}\nis not\n{paddles}"
