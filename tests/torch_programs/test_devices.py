"""A module that names a GPU is read and trained on a machine without one."""

from pathlib import Path

import pytest

import psdesc
from psdesc._model.reader import read_model
from tests.smoke.networks.training import Trainer
from tests.torch_programs import on_gpu
from tests.torch_programs.helpers import ONE_PS


def test_it_gets_the_descriptors_of_one_that_names_none(tmp_path):
    text = Path(on_gpu.__file__).read_text()
    for gpu, cpu in ((".cuda()", ""), ('"cuda"', '"cpu"'), ('"cuda:3"', '"cpu"'), (".to(0)", "")):
        text = text.replace(gpu, cpu)
    (tmp_path / "plain.py").write_text(text)
    named, plain = (psdesc.generate(f"{x}:build", ONE_PS) for x in (on_gpu.__file__, tmp_path / "plain.py"))
    assert b"uniform_random&0&-0.25&0.25" in named.files["server.prototxt"]
    for name in ("server.prototxt", "worker.prototxt", "trainer.prototxt"):
        assert named.files[name] == plain.files[name]
    losses = [
        Trainer(read_model(f"{file}:build").programs[0], batches=1).mean_loss()
        for file in (on_gpu.__file__, tmp_path / "plain.py")
    ]
    assert losses[0] == pytest.approx(losses[1])
