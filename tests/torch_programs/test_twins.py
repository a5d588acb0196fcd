"""A torch model gets the descriptors that real Paddle wrote for its twin."""

from pathlib import Path

import pytest

import psdesc
from tests.support import CORPUS, read_case
from tests.torch_programs.helpers import parse

TWINS = Path(__file__).with_name("twins.py")


def generate_twin(folder):
    case = read_case(folder)
    cluster = {key: case[key] for key in ("servers", "trainers", "rank") if key in case}
    return psdesc.generate(f"{TWINS}:{Path(case['model']).stem}", folder / "strategy.yaml", **cluster)


def without_entry(message):
    """`ShowClickEntry` spells out the names of two of Paddle's temporaries."""
    for role in (message.server_param.downpour_server_param, message.worker_param.downpour_worker_param):
        for table in role.downpour_table_param:
            table.common.entry = "none"
    return message


@pytest.mark.parametrize(
    "case",
    [
        "criteo_async",
        "criteo_sync_3_servers",
        "wide_deep_async",
        "wide_deep_per_table",
        "slot_dnn_defaults",
        "slot_dnn_online",
        "data_norm_async",
        "word2vec_geo",
    ],
)
def test_one_ps_tables_equal_paddles(case):
    folder = CORPUS / "one_ps" / case
    files = generate_twin(folder).files
    for name in ("server.prototxt", "worker.prototxt"):
        ours, recorded = (
            parse(files[name], "one_ps"),
            parse((folder / "expected" / name).read_text(), "one_ps"),
        )
        if case.startswith("slot_dnn"):
            recorded = without_entry(recorded)
        assert ours == recorded


@pytest.mark.parametrize("case", ["ctr_use_cvm", "ctr_every_key", "accessor_unit", "accessor_dymf"])
def test_pslib_tables_and_slots_equal_paddles(case):
    folder = CORPUS / "pslib" / case
    ours = parse(generate_twin(folder).files["fleet.prototxt"], "pslib")
    recorded = parse((folder / "expected/fleet.prototxt").read_text(), "pslib")
    assert ours.server_param == recorded.server_param
    assert ours.trainer_param[0].sparse_table == recorded.trainer_param[0].sparse_table


@pytest.mark.parametrize("case", ["one_ps/refused_fea_dim", "pslib/error_embedx_dim"])
def test_what_paddle_refuses_is_refused(case):
    with pytest.raises(psdesc.InputError, match="_dim"):
        generate_twin(CORPUS / case)
