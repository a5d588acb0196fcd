"""The operators' recordings, from tools/record_ops.py."""

import base64
import json
import zlib
from dataclasses import replace

import torch

from psdesc._model.graph import Op
from psdesc._model.program_desc import read_program
from psdesc._run.networks import build_network
from psdesc._run.networks.network import Feed
from tests.support import CORPUS

RECORDINGS = {
    recording["name"]: recording
    for recording in map(json.loads, (CORPUS / "ops/recordings.jsonl").read_text().splitlines())
}
EXACT = [name for name, recording in RECORDINGS.items() if "outputs" in recording]


def program_of(recording):
    main, startup = (zlib.decompress(base64.b64decode(recording[key])) for key in ("main", "startup"))
    return read_program(main, "main.pb", startup, "startup.pb")[0]


def fused(program, **attrs):
    """The program with one `fused_seqpool_cvm` in place of its pools and `cvm`s."""
    pools, cvms = ([op for op in program.forward_ops if op.type == kind] for kind in ("sequence_pool", "cvm"))
    inputs = {"X": tuple(op.input("X") for op in pools), "CVM": cvms[0].inputs["CVM"]}
    outputs = {"Out": tuple(op.output("Y") for op in cvms)}
    op = Op("fused_seqpool_cvm", inputs, outputs, {"use_cvm": cvms[0].attrs["use_cvm"], **attrs})
    return replace(program, blocks=[program.blocks[0]._replace(ops=[op])])


def tensor(recorded, device="cpu"):
    dtype = getattr(torch, recorded["dtype"])
    return torch.tensor(recorded["values"], dtype=dtype).reshape(recorded["shape"]).to(device)


def replay(recording, device="cpu", program=None):
    """The outputs, the gradients, and the values after one training step."""
    program = program or program_of(recording)
    network = build_network(program, {}, watch=list(recording["outputs"]))
    values = {name: x.to(device) for name, x in network.initial_values(0).items()}
    values |= {name: tensor(recorded, device) for name, recorded in recording["values"].items()}
    feeds = {
        name: Feed(tensor(feed, device), feed["lengths"] and torch.tensor(feed["lengths"]).to(device))
        for name, feed in recording["feeds"].items()
    }
    inputs = values | {
        name: feed.values for name, feed in feeds.items() if not program.variables[name].stop_gradient
    }
    leaves = {name: x.requires_grad_() for name, x in inputs.items() if x.dtype == torch.float32}
    network.losses(feeds, values, fetch_rows=None)
    outputs = network.watched
    terms = [
        (x.reshape(-1) * (torch.arange(x.numel(), device=device).cos() + 0.5)).sum()
        for x in outputs.values()
        if x.requires_grad
    ]
    if terms:
        sum(terms).backward()
    return outputs, {name: x.grad for name, x in leaves.items()}, values


def assert_like_paddle(recording, device, program=None):
    outputs, gradients, values = replay(recording, device, program)

    def assert_close(ours, recorded, what):
        assert ours.device.type == device, what
        torch.testing.assert_close(
            ours.detach().cpu(),
            tensor(recorded),
            rtol=2e-4,
            atol=2e-5,
            msg=lambda text: f"{what}: {text}\n{ours}\n{recorded}",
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
