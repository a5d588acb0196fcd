"""What only a PaddleRec model's code shows, such as whether it takes `5e-4`, which is text to the loader."""

import shutil

import pytest

from tests.project.helpers import edit
from tests.support import ROOT, paddle_python, run_json

pytestmark = pytest.mark.paddle


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("PSDESC_PADDLE_PYTHON", str(paddle_python()))
    folder = shutil.copytree(ROOT / "tests/live/paddlerec_model", tmp_path / "model")
    edit(folder / "config.yaml", "5.0e-4", "5e-4")
    return folder


def errors(model, program):
    done = run_json("validate", model / "config.yaml", "--program", program)
    return [(error["rule"], error["line"], error["fix"]) for error in done.errors]


def test_a_model_that_hands_the_text_on_is_an_error_at_the_configs_line(model):
    assert errors(model, model) == [("number-as-text", 11, "Write `0.0005`.")]


def test_a_model_that_converts_it_passes_and_so_does_its_export(model, tmp_path):
    rate = 'self.setting("optimizer.learning_rate")'
    edit(model / "static_model.py", rate, f"float({rate})")
    assert errors(model, model) == []
    assert run_json("export", "--program", model, "--out", tmp_path / "saved").code == 0
    assert errors(model, tmp_path / "saved") == []
    (tmp_path / "saved/sources.json").unlink()
    assert [rule for rule, _, _ in errors(model, tmp_path / "saved")] == ["number-as-text"]


def test_weight_decay_on_a_served_table_is_named_in_the_fix(model):
    edit(model / "static_model.py", 'self.setting("optimizer.learning_rate")', "0.0005, weight_decay=0.1")
    ((rule, _, fix),) = errors(model, model)
    assert (rule, "`weight_decay`" in fix) == ("model-not-built", True)
