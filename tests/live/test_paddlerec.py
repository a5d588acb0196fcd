"""A model folder in PaddleRec's convention, built in another interpreter."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import psdesc
from tests.support import paddle_python, run_json

VARIABLE = "PSDESC_PADDLE_PYTHON"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(VARIABLE, raising=False)
    source = Path(__file__).with_name("paddlerec_model")
    return shutil.copytree(source, Path("project/model"), ignore=shutil.ignore_patterns("__pycache__"))


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def line_of(file, words):
    return next(number for number, line in enumerate(file.read_text().splitlines(), 1) if words in line)


def export(model, *flags, out="project/saved", version="2.6"):
    return run_json(
        "export", "--program", model, "--out", out, "--paddle-python", paddle_python(version), *flags
    )


def generate(program, config, out, env=None):
    return run_json(
        "generate", "--program", program, "--strategy", config, "--out", out, "--data-feed", env=env
    )


def content(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


@pytest.mark.paddle
def test_the_export_stands_in_for_the_folder_wherever_the_project_lies(model, tmp_path):
    config = shutil.copy(model / "config.yaml", model / "wide.yaml")
    edit(config, "width: 6", "width: 9")
    sources = content(model)
    direct = generate(model, config, "direct", env={VARIABLE: str(paddle_python())})
    assert direct.code == 0, direct.stdout
    assert b"table_dim: 9" in content("direct")["server.prototxt"]
    assert b"learning_rate: 0.0005" in content("direct")["server.prototxt"]

    assert export(model, "--strategy", config).findings == []
    assert content(model) == sources
    saved = content("project/saved")
    assert sorted(saved) == ["main.pb", "slots.txt", "sources.json", "startup.pb"]
    assert saved["slots.txt"].split() == [b"click", b"s0", b"s1", b"s2", b"price"]
    assert not any(
        word in data for word in (bytes(tmp_path), b'File "/', b"site-packages") for data in saved.values()
    )

    Path("project").rename("moved")
    later = generate("moved/saved", "moved/model/wide.yaml", "later")
    assert content("later") == content("direct")
    for done, folder in ((direct, "project"), (later, "moved")):
        [found] = [f for f in done.findings if f["rule"] == "initializer-lost" and f["severity"] == "warning"]
        line = line_of(Path("moved/model/towers.py"), "sparse_embedding")
        assert (found["file"], found["line"]) == (f"{folder}/model/towers.py", line)

    assert export("moved/model", "--strategy", "moved/model/wide.yaml", out="moved/saved").code == 0
    assert content("moved/saved") == saved


@pytest.mark.paddle
def test_paddle_3_alone_in_its_interpreter_builds_the_default_config(model, tmp_path):
    # These stand before the real ones on the path, as if that interpreter had only Paddle.
    for name in ("yaml", "click", "psdesc"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError('{name}')")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path))
        done = export(model, out=model, version="3.3")
    assert [(f["rule"], f["file"]) for f in done.findings] == [("program-assumption", f"{model}/config.yaml")]
    # From now on the saved program is read, and no Paddle is needed.
    assert generate(model, model / "config.yaml", "out").code == 0
    assert b'table_name: "interests"' in content("out")["server.prototxt"]


@pytest.mark.paddle
def test_the_optimizer_is_the_one_that_the_code_makes(model):
    edit(model / "static_model.py", "optimizer.Adam(", "optimizer.SGD(")
    done = generate(model, model / "config.yaml", "out", env={VARIABLE: str(paddle_python())})
    assert "optimizer-disagrees" in [finding["rule"] for finding in done.findings]
    assert b'name: "sgd"' in content("out")["server.prototxt"]


@pytest.mark.paddle
def test_a_model_that_is_not_written_for_fleet_leaves_the_forward_program_and_its_loss(model):
    edit(model / "static_model.py", "self, strategy=None", "self")
    config = {"hyper_parameters": {"slot_count": 1, "vocabulary": 9, "width": 4, "hidden": []}}
    config["hyper_parameters"]["optimizer"] = {"learning_rate": 0.1}
    [finding] = psdesc.export(model, "saved", strategy=config, paddle_python=paddle_python()).findings
    assert (finding.severity, finding.line) == (
        "warning",
        line_of(model / "static_model.py", "def create_optimizer"),
    )
    generated = psdesc.generate("saved", model / "config.yaml")
    assert "optimizer-unseen" in [finding.rule for finding in generated.findings]
    manifest = json.loads(generated.files["manifest.json"])
    assert (len(manifest["losses"]), manifest["slots"]) == (1, ["click", "s0", "price"])


MINIMIZE = "optimizer.minimize(self._cost)"
DECAY = ('learning_rate"))', 'learning_rate"), weight_decay=0.1)')


@pytest.mark.paddle
def test_a_minimize_that_raises_fails_export_and_validate_even_without_a_mode(model, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(paddle_python()))
    config = model / "config.yaml"
    assert generate(model, config, "out").code == 0
    edit(config, "sync_mode:", "no_mode:")
    edit(model / "static_model.py", *DECAY)
    for done in (export(model), run_json("validate", "out", "--program", model)):
        [error] = done.errors
        assert (error["rule"], error["line"]) == (
            "model-not-built",
            line_of(model / "static_model.py", MINIMIZE),
        )


@pytest.mark.paddle
@pytest.mark.parametrize(
    ("code", "rule"),
    [
        (f"try: {MINIMIZE}\n        except Exception: pass", "no-job"),
        ("optimizer.minimize([self._cost, self._cost])", "model-not-built"),
    ],
    ids=["the model hides the exception", "several losses without startup programs"],
)
def test_a_minimize_that_fleet_would_not_get_through_is_an_error(model, code, rule):
    if rule == "no-job":
        edit(model / "static_model.py", *DECAY)
    edit(model / "static_model.py", MINIMIZE, code)
    assert [error["rule"] for error in export(model).errors] == [rule]


@pytest.mark.paddle
def test_each_program_that_is_minimized_is_exported(model):
    code = """startups = [paddle.static.default_startup_program(), paddle.static.Program()]
        first = self._cost
        with paddle.static.program_guard(paddle.static.Program(), startups[1]):
            self.net(self.create_feeds())
        optimizer.minimize([first, self._cost], startups)"""
    edit(model / "static_model.py", MINIMIZE, code)
    edit(model / "static_model.py", "optimizer.Adam(", "optimizer.SGD(")
    assert export(model).code == 0
    generated = psdesc.generate("project/saved", model / "config.yaml")
    assert {"trainer.0.prototxt", "trainer.1.prototxt"} <= generated.files.keys()
    assert "optimizer-unseen" not in [finding.rule for finding in generated.findings]


SEGFAULT = "import ctypes; ctypes.string_at(0)"
FAULTS = {
    "missing key": ("config.yaml", "slot_count", "slots", 1, "TypeError", "static_model.py", "range("),
    "shapes": ("towers.py", "axis=1", "axis=0", 1, "dimension", "towers.py", "axis=0"),
    "syntax": ("towers.py", "in hidden:", "in hidden", 1, "SyntaxError", "towers.py", "in hidden"),
    "import": ("towers.py", "import paddle", "import paddle.fluid", 2, "paddle.fluid", "towers.py", "fluid"),
    "no class": (
        "static_model.py",
        "class StaticModel",
        "class Other",
        1,
        "StaticModel",
        "static_model.py",
        "",
    ),
    "crashes": ("static_model.py", MINIMIZE, SEGFAULT, 1, "crashed Paddle", "static_model.py", SEGFAULT),
    "dies": ("towers.py", "import paddle", "import os; os._exit(3)", 2, "code 3", "static_model.py", ""),
}


@pytest.mark.paddle
@pytest.mark.parametrize("fault", FAULTS)
def test_code_that_fails_is_reported_at_its_line(model, fault):
    edited, old, new, code, words, file, source = FAULTS[fault]
    edit(model / edited, old, new)
    done = export(model)
    [error] = done.errors
    line = line_of(model / file, source) if source else None
    assert (done.code, error["file"], error["line"]) == (code, str(model / file), line)
    assert error["rule"] == ("model-not-built" if code == 1 else "cannot-run")
    assert words in error["message"] and "Traceback" not in error["message"]
    assert not Path("project/saved").exists()


@pytest.mark.parametrize(
    ("python", "words"),
    [(None, "has no Paddle"), ("absent/python", "cannot be started"), ("true", "not a working Python")],
)
def test_without_paddle_it_cannot_run(model, python, words):
    if subprocess.run([sys.executable, "-c", "import paddle"], capture_output=True).returncode == 0:
        pytest.skip("This interpreter has Paddle")
    done = generate(model, model / "config.yaml", "out", env={VARIABLE: python})
    [error] = done.errors
    assert done.code == 2 and words in error["message"] and VARIABLE in error["fix"]


def test_the_config_is_checked_before_any_code_runs(model):
    edit(model / "config.yaml", "  width: 6", "\twidth: 6")
    done = run_json("export", "--program", model, "--out", "saved")
    assert (done.code, done.errors[0]["line"]) == (1, line_of(model / "config.yaml", "width"))
    (model / "config.yaml").unlink()
    done = run_json("export", "--program", model, "--out", "saved")
    assert done.code == 2 and "config.yaml" in done.errors[0]["message"]


@pytest.mark.paddle
@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [("if strategy is not None:", "if False:", "no-job"), ("self, strategy=None", "self", "model-not-built")],
)
def test_a_model_that_makes_no_job_is_not_exported(model, old, new, rule):
    edit(model / "static_model.py", old, new)
    [error] = export(model).errors
    assert (error["rule"], error["line"]) == (
        rule,
        line_of(model / "static_model.py", "def create_optimizer"),
    )
    assert "distributed_optimizer" in error["fix"] and not Path("project/saved").exists()


@pytest.mark.paddle
def test_check_tells_when_the_saved_program_is_stale(model):
    config = model / "config.yaml"
    assert export(model, "--strategy", config, "-o", "hyper_parameters.width=9").code == 0
    Path("project/psdesc.yaml").write_text("jobs: {ctr: {program: saved, strategy: model/config.yaml}}")
    assert psdesc.accept("project").passed
    assert "table_dim: 9" in Path("project/baselines/ctr/server.prototxt").read_text()

    def stale():
        report = psdesc.check("project", smoke=False)
        return [finding.file for finding in report.findings if finding.rule == "program-stale"]

    towers = model / "towers.py"
    towers.write_bytes(b"# A remark.\r\n" + towers.read_bytes().replace(b"\n", b"\r\n"))
    edit(config, "runner:", "runner:\n  epochs: 7")
    assert stale() == []
    edit(config, "slot_count: 3", "slot_count: 4")
    assert stale() == [str(config)]
    edit(config, "slot_count: 4", "slot_count: 3")
    edit(towers, "axis=1", "axis=-1")
    assert stale() == [str(towers)]
    towers.unlink()
    assert stale() == []


BATCH_KEYS = """runner:
  train_data_dir: data
  train_reader_path: reader
  pipe_command: python reader.py
  train_batch_size: 8
  thread_num: 1
  epochs: 1
  print_interval: 1
  use_gpu: false
  sync_mode: async
hyper_parameters: {slot_count: 1, vocabulary: 9, width: 4, hidden: [], optimizer: {learning_rate: 0.01}}
table_parameters: {interests: {shard_num: 10}}
"""


@pytest.mark.paddle
def test_the_named_trainer_decides_what_reaches_paddle(model, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(paddle_python()))
    config = model / "batch.yaml"
    config.write_text(BATCH_KEYS)

    def said(generated):
        return [(f.rule, f.line, f.message) for f in generated.findings if f.rule.startswith("paddlerec")]

    unnamed = psdesc.generate(model, config)
    [(rule, line, message)] = said(unnamed)
    assert (rule, line, "online trainer" in message) == ("paddlerec-drops", 12, True)
    assert b"shard_num: 10\n" in unnamed.files["server.prototxt"]

    with pytest.raises(psdesc.InputError, match="`inference_target_var`"):
        psdesc.generate(model, config, paddlerec_trainer="batch")

    psdesc.export(model, "saved", strategy=config)
    batch = psdesc.generate("saved", config, paddlerec_trainer="batch")
    assert b"shard_num: 1000\n" in batch.files["server.prototxt"] and batch.passed
    assert [rule for rule, *_ in said(batch)] == ["paddlerec-drops"]
    with pytest.raises(psdesc.InputError, match="`start_day`"):
        psdesc.generate("saved", config, paddlerec_trainer="online")
    edit(config, "  epochs: 1", "  start_day: 1\n  end_day: 2\n  model_save_path: out\n  epochs: 1")
    online = psdesc.generate("saved", config, paddlerec_trainer="online")
    assert b"shard_num: 10\n" in online.files["server.prototxt"] and not said(online)
    edit(config, "  pipe_command: python reader.py\n", "")
    done = run_json("validate", config, "--program", "saved", "--paddlerec-trainer", "batch")
    assert [(f["rule"], "`pipe_command`" in f["message"]) for f in done.errors] == [("paddlerec-needs", True)]
