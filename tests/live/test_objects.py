"""Paddle's own objects as arguments, and Paddle in one process with psdesc."""

import os
import subprocess

import pytest

from tests.support import ROOT, paddle_python

pytestmark = pytest.mark.paddle


@pytest.mark.parametrize("version", ["2.6", "3.3"])
@pytest.mark.parametrize(
    "check",
    [
        "every_stage_gives_the_same",
        "a_program_of_its_own_needs_its_startup_program",
        "a_parameter_frozen_later_is_in_no_table",
        "objects_that_do_not_fit_are_refused",
        "export_keeps_the_loss_the_slots_and_the_lines",
        "several_programs_are_exported_to_numbered_folders",
    ],
)
def test_live_programs(in_paddle, check, version):
    in_paddle("programs", check, version=version)


@pytest.mark.parametrize("role", ["PSERVER", "TRAINER"])
def test_fleets_rewriting_is_seen_through(in_paddle, role):
    in_paddle("programs", "fleets_rewriting_is_seen_through", role)


def test_a_live_strategy_reaches_a_name_with_a_dot(in_paddle):
    in_paddle("programs", "the_older_way_to_set_tables_reaches_a_name_with_a_dot")


@pytest.mark.parametrize(
    ("case", "role"),
    [
        ("criteo_geo_7_servers", "TRAINER"),
        ("criteo_sync_3_servers", "PSERVER"),
        ("accessor_ctr_double", "PSERVER"),
        ("dump_and_stats", "TRAINER"),
        ("fs_client", "PSERVER"),
        ("gpubox_ssd", "TRAINER"),
        ("heter_light_stage", "TRAINER"),
        ("ncf_fl", "PSERVER"),
        ("rank_beyond_servers", "TRAINER"),
        ("two_programs_sgd", "TRAINER"),
        ("wide_deep_per_table", "TRAINER"),
    ],
)
def test_a_live_one_ps_job_equals_its_recording(in_paddle, case, role):
    in_paddle("recorded", "one_ps", case, role)


@pytest.mark.parametrize(
    "case", ["ctr_use_cvm", "copy_table", "join_update", "multi_task", "opt_local_async"]
)
def test_a_live_pslib_job_equals_its_recording(in_paddle, case):
    in_paddle("recorded", "pslib", case)


@pytest.mark.parametrize("case", ["criteo_async", "slot_dnn_defaults"])
def test_the_data_feed_equals_the_datasets(in_paddle, case):
    in_paddle("recorded", "data_feed", case)


def test_gradients_reach_what_paddles_backward_pass_reaches(in_paddle):
    in_paddle("gradients", "random_graphs", 30)


# Each side loads its schemas when it is first used, so both are used.
USE = {
    "psdesc": """
import psdesc
assert psdesc.generate("examples/criteo_dnn", "examples/criteo_dnn/async.yaml").passed
assert psdesc.generate("examples/downpour_cvm", "examples/downpour_cvm/strategy.yaml").passed
""",
    "paddle": """
import paddle
from paddle.base.proto import data_feed_pb2, framework_pb2, trainer_desc_pb2
from paddle.distributed.fleet.proto import the_one_ps_pb2
from paddle.incubate.distributed.fleet.parameter_server.pslib import ps_pb2
""",
}
TOGETHER = """
ours = psdesc.create_trainer_desc({"fleet_desc": None, "mpi_size": 3}, program_id=0, thread_num=2)
assert trainer_desc_pb2.TrainerDesc.FromString(ours.SerializeToString()).mpi_size == 3
if paddle.__version__.startswith("3."):
    paddle.enable_static()
    try:
        psdesc.export(paddle.static.default_main_program(), "unused")
    except psdesc.InputError as error:
        print(error)
"""


# Every check in a fork server imports Paddle first.
@pytest.mark.parametrize("version", ["2.6", "3.3"])
def test_psdesc_may_be_imported_before_paddle(version):
    script = USE["psdesc"] + USE["paddle"] + TOGETHER
    env = {**os.environ, "FLAGS_enable_pir_api": str(int(version == "3.3"))}
    command = [paddle_python(version), "-B", "-c", script]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    assert ("FLAGS_enable_pir_api=0" in done.stdout) == (version == "3.3")
