"""Every operator against what Paddle 2.6.2 computed."""

import re
from dataclasses import replace

import pytest
import torch

from psdesc._core.catalog.ops import LOOKUPS
from psdesc._model.graph import Op, forward_ops
from psdesc._run.networks import build_network
from psdesc._run.networks.node import KERNELS
from tests.smoke.networks.recordings import EXACT, RECORDINGS, assert_like_paddle, program_of, replay, tensor
from tests.support import ROOT

# Ops that two or more of PaddleRec's 38 static models use, metrics aside.
COMMON_OPS = """assign batch_norm bce_loss cast clip concat conv2d dropout elementwise_add elementwise_div
elementwise_max elementwise_mul elementwise_sub equal expand_v2 fill_any_like fill_constant
flatten_contiguous_range layer_norm less_than log log_loss lookup_table_v2 masked_select matmul_v2 not_equal
pool2d range reduce_max reduce_mean reduce_sum relu reshape2 rnn scale shape sigmoid
sigmoid_cross_entropy_with_logits size slice softmax softmax_with_cross_entropy split sqrt square squeeze2
stack sum tanh tile top_k_v2 transpose2 tril_triu unsqueeze2 where"""
# A shape or a branch depends on values, which `meta` tensors lack.
READ_VALUES = """arrays case_1 case_2 case_3 concat expand full masked_select range reduce_by_tensor
reshape_by_tensor rnn_of_cells scale_by_tensor sequence_expand_ragged sequence_mask sequence_pad
sequence_unpad slice_by_tensor tile unsqueeze while"""


@pytest.mark.parametrize("name", EXACT)
def test_outputs_gradients_and_state(name):
    # A kernel that makes a tensor without saying where gets one on `meta`, and fails.
    assert_like_paddle(RECORDINGS[name], "cpu", during=torch.device("meta"))


@pytest.mark.parametrize("name", [name for name in EXACT if name not in READ_VALUES.split()])
def test_everything_stays_on_the_device(name):
    outputs, gradients, _ = replay(RECORDINGS[name], "meta")
    assert {name: (x.device.type, list(x.shape)) for name, x in outputs.items()} == {
        name: ("meta", recorded["shape"]) for name, recorded in RECORDINGS[name]["outputs"].items()
    }
    assert all(gradient is None or gradient.is_meta for gradient in gradients.values())


@pytest.mark.parametrize("name", [name for name in RECORDINGS if name not in EXACT])
def test_random_numbers_have_paddles_distribution(name):
    ((output, recorded),) = RECORDINGS[name]["distributions"].items()
    network = build_network(program_of(RECORDINGS[name]), {}, watch=[output])
    network.losses({}, network.initial_values(0), fetch_rows=None)
    drawn, spread = network.watched[output].double(), recorded["std"] + 1e-3
    assert float(drawn.mean()) == pytest.approx(recorded["mean"], abs=0.1 * spread)
    assert float(drawn.std()) == pytest.approx(recorded["std"], abs=0.05 * spread)
    assert float(drawn.max()) == pytest.approx(
        recorded["max"], abs=0.2 * (recorded["max"] - recorded["mean"]) + 1e-3
    )


def test_every_operator_has_a_recording():
    recorded = set()
    for program in map(program_of, RECORDINGS.values()):
        recorded.update(op.type for op in (*forward_ops(program.blocks), *program.startup.ops))
    # The pull ops run only against PSLib's closed server, and the fused one only on a GPU.
    pulls = {op_type for op_type in LOOKUPS if op_type.startswith("pull_")}
    assert KERNELS.keys() - recorded == {*pulls, "fused_seqpool_cvm"}


def fused(program, **attrs):
    pools, cvms = ([op for op in program.forward_ops if op.type == kind] for kind in ("sequence_pool", "cvm"))
    inputs = {"X": tuple(op.input("X") for op in pools), "CVM": cvms[0].inputs["CVM"]}
    outputs = {"Out": tuple(op.output("Y") for op in cvms)}
    op = Op("fused_seqpool_cvm", inputs, outputs, {"use_cvm": cvms[0].attrs["use_cvm"], **attrs})
    return replace(program, blocks=[program.blocks[0]._replace(ops=[op])])


@pytest.mark.parametrize("name", ["pooled_cvm_kept", "pooled_cvm_dropped"])
def test_the_fused_operator_is_a_sum_and_then_cvm(name):
    recording = RECORDINGS[name]
    assert_like_paddle(recording, "cpu", torch.device("meta"), fused(program_of(recording)))


def test_the_fused_operator_starts_every_sum_from_its_pad_value():
    recording = RECORDINGS["pooled_cvm_dropped"]
    outputs, _, _ = replay(recording, program=fused(program_of(recording), pad_value=0.5))
    for name, recorded in recording["outputs"].items():
        torch.testing.assert_close(outputs[name].detach(), tensor(recorded) + 0.5)


def test_the_common_operators_are_there():
    assert KERNELS.keys() >= set(COMMON_OPS.split())


def test_the_docs_list_the_operators():
    listed = (ROOT / "docs/reference/ops.md").read_text().partition("## Operators")[2].partition("\n## ")[0]
    rows = "".join(line for line in listed.splitlines() if line.startswith("|"))
    assert sorted(re.findall(r"`(\w+)`", rows)) == sorted(KERNELS)
