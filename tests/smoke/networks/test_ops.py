"""Every operator against what Paddle 2.6.2 computed."""

import re

import pytest
import torch

from psdesc._core.catalog.ops import LOOKUPS
from psdesc._model.graph import forward_ops
from psdesc._run.networks import build_network
from psdesc._run.networks.node import KERNELS
from tests.smoke.networks.recordings import (
    EXACT,
    RECORDINGS,
    assert_like_paddle,
    fused,
    program_of,
    replay,
    tensor,
)
from tests.support import ROOT

# Ops that two or more of PaddleRec's 38 static models use, metrics aside.
COMMON_OPS = """assign batch_norm bce_loss cast clip concat conv2d dropout elementwise_add elementwise_div
elementwise_max elementwise_mul elementwise_sub equal expand_v2 fill_any_like fill_constant
flatten_contiguous_range layer_norm less_than log log_loss lookup_table_v2 masked_select matmul_v2 not_equal
pool2d range reduce_max reduce_mean reduce_sum relu reshape2 rnn scale shape sigmoid
sigmoid_cross_entropy_with_logits size slice softmax softmax_with_cross_entropy split sqrt square squeeze2
stack sum tanh tile top_k_v2 transpose2 tril_triu unsqueeze2 where"""


@pytest.mark.parametrize("name", EXACT)
def test_outputs_gradients_and_state(name):
    assert_like_paddle(RECORDINGS[name], "cpu")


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


@pytest.mark.parametrize("name", ["pooled_cvm_kept", "pooled_cvm_dropped"])
def test_the_fused_operator_is_a_sum_and_then_cvm(name):
    recording = RECORDINGS[name]
    assert_like_paddle(recording, "cpu", fused(program_of(recording)))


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
