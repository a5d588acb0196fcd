"""The generator against what real Paddle wrote for the same input."""

from fnmatch import fnmatch

import pytest
from google.protobuf import text_format

import psdesc
from psdesc._core.schema.messages import new_message
from tests.generate.helpers import SCHEMAS, generate_case, read_opt_info
from tests.support import CORPUS, cases, cluster_flags, loss_flags, read_case, run_json

# Paddle refuses these only because YAML 1.1 reads 5e-6 as text. `generate` warns.
TAKEN_ANYWAY = ("refused_lr_string", "refused_table_value_string")


def canonical(text, role):
    """Read and printed by protobuf itself, so that our own printer is under test too."""
    message = text_format.Parse(text, new_message(SCHEMAS[role]))
    inner = ""
    if role == "trainer" and message.HasField("fleet_desc"):
        inner = canonical(message.fleet_desc, "fleet")
        message.fleet_desc = ""
    return text_format.MessageToString(message) + inner


def stages():
    for suite in ("one_ps", "pslib"):
        for case in cases(suite):
            folder = case.values[0]
            for stage in ("program", "forward"):
                if (folder / stage).exists() and not (
                    stage == "forward" and read_case(folder).get("needs_program")
                ):
                    yield pytest.param(folder, stage, id=f"{suite}-{folder.name}-{stage}")


@pytest.mark.parametrize(("folder", "stage"), list(stages()))
def test_descriptors_equal_paddles(folder, stage, tmp_path):
    case = read_case(folder)
    flags = [
        "--program",
        folder / stage,
        "--strategy",
        folder / "strategy.yaml",
        *loss_flags(case),
        *cluster_flags(case),
    ]
    if (folder / "expected/error.txt").exists():
        done = run_json("generate", *flags, "--out", tmp_path / "out")
        taken = folder.name in TAKEN_ANYWAY
        assert (done.code, (tmp_path / "out").exists()) == (0 if taken else 1, taken), done.stdout
        assert all(error["file"] and error["fix"] for error in done.errors), done.stdout
        return
    rank = case.get("rank", 0)
    ranks = {"server": case.get("server_rank", rank)}
    for each in {rank, *ranks.values()}:
        done = run_json("generate", *flags, "--rank", each, "--force", "--out", tmp_path / str(each))
        assert done.code == 0 or not case.get("healthy"), done.stdout
    for expected in (folder / "expected").glob("*.prototxt"):
        role = expected.name.split(".")[0]
        written = tmp_path / str(ranks.get(role, rank)) / expected.name
        assert written.exists(), done.stdout
        assert canonical(written.read_text(), role) == canonical(expected.read_text(), role)


@pytest.mark.parametrize(
    "folder", [case for case in cases("trainer_factory") if not fnmatch(case.id, "crash_*")]
)
def test_trainer_factory_equals_paddles(folder):
    case = read_case(folder)
    arguments = {"program_id": "0", "thread_num": case["thread_num"], "infer": case["infer"]}
    if (folder / "expected/error.txt").exists():
        with pytest.raises(psdesc.InputError):
            psdesc.create_trainer_desc(read_opt_info(folder), **arguments)
        return
    desc = psdesc.create_trainer_desc(read_opt_info(folder), **arguments)
    expected = (folder / "expected/trainer.prototxt").read_text()
    assert canonical(text_format.MessageToString(desc), "trainer") == canonical(expected, "trainer")


@pytest.mark.parametrize(
    ("name", "worker"),
    [("crash_no_stat_var_names", "HogwildWorker"), ("crash_opt_no_sparse_table", "DownpourWorkerOpt")],
)
def test_trainer_factory_gives_a_result_where_paddle_crashes_by_accident(name, worker):
    desc = psdesc.create_trainer_desc(
        read_opt_info(CORPUS / "trainer_factory" / name), program_id="0", thread_num=3
    )
    assert (desc.thread_num, desc.device_worker_name) == (3, worker)


@pytest.mark.parametrize(
    "recorded", sorted((CORPUS / "paddle_3_0").iterdir()), ids=lambda folder: folder.name
)
def test_descriptors_for_3_0_equal_that_releases(recorded):
    files = generate_case(f"one_ps/{recorded.name}", target="3.0").files
    for role in ("server", "worker", "trainer"):
        name = f"{role}.prototxt"
        assert canonical(files[name].decode(), role) == canonical((recorded / name).read_text(), role)
