"""`--program model.py:build`, through the command line."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import run_json
from tests.torch_programs.helpers import ONE_PS, parse

MODEL = """\
import torch
from torch import nn
{top}

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.emb = nn.Embedding({rows}, {width}, sparse=True)
        {init}

    def forward(self, ids):
        {forward}


def build():
    {build}
"""
PARTS = {
    "top": "",
    "rows": 100,
    "width": 4,
    "init": "",
    "forward": "return self.emb(ids).square().mean()",
    "build": "return Net(), (torch.tensor([1, 2]),)",
}
LINES = {"top": 3, "init": 9, "def forward": 11, "forward": 12, "def build": 15, "build": 16}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("strategy.yaml").write_text(json.dumps(ONE_PS))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def arguments(file="model.py", function=":build", **parts):
    write(file, MODEL.format(**PARTS | parts))
    return ["generate", "--program", file + function, "--strategy", "strategy.yaml", "--out", "out"]


def generate(*args, **parts):
    return run_json(*arguments(*args, **parts))


def first_table():
    server = parse(Path("out/server.prototxt").read_text(), "one_ps").server_param
    return server.downpour_server_param.downpour_table_param[0]


def run_python(code, *args):
    return subprocess.run([sys.executable, "-c", code, *args], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("rows", [100, 10**12])
@pytest.mark.parametrize(
    ("init", "packed"),
    [
        ("", "gaussian_random&0&0.0&1.0"),
        ("nn.init.uniform_(self.emb.weight, -0.5, 0.25)", "uniform_random&0&-0.5&0.25"),
        ("nn.init.normal_(self.emb.weight, std=0.125)", "gaussian_random&0&0.0&0.125"),
        ("nn.init.trunc_normal_(self.emb.weight, std=0.25)", "truncated_gaussian_random&0&0.0&0.25"),
        ("nn.init.kaiming_uniform_(self.emb.weight, a=5**0.5)", "uniform_random&0&-0.5&0.5"),
        ("nn.init.zeros_(self.emb.weight)", "fill_constant&0.0"),
        ("self.emb.weight.data.mul_(0.5); self.emb.weight.data[0].zero_()", "gaussian_random&0&0.0&0.5"),
        ("self.emb.weight.data *= 0.5", "gaussian_random&0&0.0&0.5"),
        ("self.emb.weight.data = torch.rand(self.emb.weight.shape) * 2", "uniform_random&0&0.0&2.0"),
        ("self.to('cpu').float().cpu()", "gaussian_random&0&0.0&1.0"),
    ],
)
def test_the_initializer_is_the_codes_and_no_row_is_allocated(init, packed, rows):
    done = generate(init=init, rows=rows)
    assert done.code == 0, done.stdout
    assert first_table().common.initializers[0] == packed
    assert any("initializer of `emb` is assumed" in finding["message"] for finding in done.findings)


@pytest.mark.parametrize("assign", ["weight.data = values", "weight.data.copy_(values)"])
def test_values_that_are_copied_into_a_large_table_tell_its_initializer(assign):
    init = f"values = torch.linspace(-0.25, 0.25, 4).repeat(10**5, 1) * 2; self.emb.{assign}"
    assert generate(init=init, rows=10**5).code == 0
    assert first_table().common.initializers[0] == "uniform_random&0&-0.5&0.5"


def test_a_table_below_the_size_limit_of_other_tensors_takes_no_memory_either():
    assert generate(rows=10**6, init="assert self.emb.weight.is_meta").code == 0


@pytest.mark.parametrize(
    ("parts", "line", "words"),
    [
        ({"top": "def broken(:"}, "top", "SyntaxError"),
        ({"top": "import no_such_package"}, "top", "No module named 'no_such_package'"),
        ({"top": "raise SystemExit(0)"}, "top", "SystemExit"),
        ({"init": "self.out = nn.Linear(4)"}, "init", "TypeError"),
        ({"forward": "return nn.Linear(5, 1)(self.emb(ids))"}, "forward", "cannot be multiplied"),
        ({"forward": "return self.emb(ids.float()).sum()"}, "forward", "int64 or int32 ids"),
        ({"forward": "return self.emb(ids)"}, "def forward", "a tensor of shape [2, 4]"),
        ({"forward": "return self.emb(ids).sum().item()"}, "def forward", "returns float"),
        ({"forward": "return self.emb(ids).sum().detach()"}, "def forward", "no trainable parameter"),
        ({"build": "return Net(), (torch.ones(2), torch.ones(2))"}, "def forward", "takes 2 positional"),
        ({"build": "return Net(), ([1, 2],)"}, "def forward", "hold no tensor"),
        ({"build": "return Net()"}, "def build", "returns Net, not"),
        ({"build": "return Net, ()"}, "def build", "returns (type, tuple)"),
        ({"build": "return build()"}, "build", "RecursionError"),
    ],
)
def test_a_mistake_is_shown_at_the_users_line(parts, line, words):
    done = generate(**parts)
    (error,) = done.errors
    assert (done.code, error["file"], error["line"]) == (1, "model.py", LINES[line])
    assert error["rule"] == "torch-model-error" and words in error["message"]
    assert not Path("out").exists()


def test_a_mistake_in_a_neighbour_is_shown_there():
    write("net/layers.py", "def score(rows):\n    return rows.sun()\n")
    (error,) = generate(
        "net/model.py", top="import layers", forward="return layers.score(self.emb(ids))"
    ).errors
    assert (error["file"], error["line"]) == ("net/layers.py", 2)


def test_neighbours_of_two_models_do_not_mix_and_leave_nothing_behind():
    path = list(sys.path)
    for width in (3, 5):
        write(f"job{width}/settings.py", f"WIDTH = {width}")
        assert generate(f"job{width}/model.py", top="import settings", width="settings.WIDTH").code == 0
        assert first_table().common.table_dim == width
    assert (sys.path, "settings" in sys.modules, list(Path().rglob("__pycache__"))) == (path, False, [])


def test_a_model_inside_a_package():
    for name, text in {"__init__": "", "sizes": "A = 3", "nets/__init__": "", "nets/more": "B = 4"}.items():
        write(f"src/shop/{name}.py", text)
    done = generate(
        "src/shop/nets/model.py", top="from shop.sizes import A; from .more import B", width="A + B"
    )
    assert (done.code, first_table().common.table_dim) == (0, 7)


def test_a_script_keeps_its_prints_and_its_arguments_to_itself():
    top = "import argparse; argparse.ArgumentParser().parse_args(); print('loading')"
    done = generate(top=f"{top}\nif __name__ == '__main__': raise SystemExit", function="")
    assert (done.code, done.errors, done.stderr) == (0, [], "loading\n")


def test_a_misspelt_function_gets_a_suggestion():
    done = generate(function=":biuld")
    assert (done.code, done.errors[0]["fix"]) == (2, "Did you mean `model.py:build`?")


def test_a_paddle_model_is_pointed_to_export():
    command = arguments()
    write("model.py", "import os\nimport paddle\n")
    done = run_json(*command)
    assert (done.code, done.errors[0]["line"]) == (2, 2)
    assert "psdesc export" in done.errors[0]["fix"]


def test_without_torch_it_says_what_to_install():
    code = "import sys; sys.modules['torch'] = None; from psdesc.__main__ import main; main()"
    done = run_python(code, *arguments())
    assert done.returncode == 2
    assert "pip install '.[smoke]'" in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
