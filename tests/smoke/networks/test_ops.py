"""Every operator against what Paddle 2.6.2 computed."""

import pytest
import torch

from psdesc._catalog.ops import LOOKUPS
from psdesc._program.dataflow import forward_ops
from psdesc._smoke.networks import build_network
from psdesc._smoke.networks.ops import KERNELS
from tests.smoke.networks.recordings import EXACT, RECORDINGS, program_of, replay, tensor


def assert_like_paddle(recording, device):
    outputs, gradients, values = replay(recording, device)

    def assert_close(ours, recorded, what):
        assert ours.device.type == device, what
        torch.testing.assert_close(
            ours.detach().cpu(), tensor(recorded), rtol=2e-4, atol=2e-5, msg=lambda text: f"{what}: {text}\n{ours}\n{recorded}"
        )

    for name, recorded in recording["outputs"].items():
        assert_close(outputs[name], recorded, name)
    for name, gradient in gradients.items():
        if recorded := recording["gradients"].get(name):
            zeros = torch.zeros(recorded["shape"], device=device)
            assert_close(zeros if gradient is None else gradient, recorded, f"gradient of {name}")
        else:
            assert gradient is None or not gradient.any(), f"Paddle gives {name} no gradient"
    for name, recorded in (recording["values"] | recording["updated"]).items():
        assert_close(values[name], recorded, f"{name} afterwards")


@pytest.mark.parametrize("name", EXACT)
def test_outputs_gradients_and_state(name):
    assert_like_paddle(RECORDINGS[name], "cpu")


@pytest.mark.parametrize("name", [name for name in RECORDINGS if name not in EXACT])
def test_random_numbers_have_paddles_distribution(name):
    ((output, recorded),) = RECORDINGS[name]["distributions"].items()
    network = build_network(program_of(RECORDINGS[name]), (), watch=[output])
    network.losses({}, network.initial_values(0), fetch_rows=None)
    drawn, spread = network.watched[output].double(), recorded["std"] + 1e-3
    assert float(drawn.mean()) == pytest.approx(recorded["mean"], abs=0.1 * spread)
    assert float(drawn.std()) == pytest.approx(recorded["std"], abs=0.05 * spread)
    assert float(drawn.max()) == pytest.approx(recorded["max"], abs=0.2 * (recorded["max"] - recorded["mean"]) + 1e-3)


def test_every_operator_has_a_recording():
    recorded = set()
    for program in map(program_of, RECORDINGS.values()):
        recorded.update(op.type for op in (*forward_ops(program.blocks), *program.startup.ops))
    # The pull ops run only against PSLib's closed server.
    assert KERNELS.keys() - recorded == {op_type for op_type in LOOKUPS if op_type.startswith("pull_")}
