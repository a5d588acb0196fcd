"""`model.jsonl`: it holds the whole model, and its bytes change only when the model does."""

import json
import os
import shutil
import subprocess

import pytest

import psdesc
from psdesc._job.baseline import baseline_files, parse_baseline
from psdesc._job.descriptors.reader import read_folder
from psdesc._model.saved import read_saved
from psdesc._model.stored import stored
from psdesc._run.live.job import before_training
from tests.diff.helpers import BEHAVIOUR, BREAKS, edit
from tests.support import CORPUS, ROOT, paddle_python, run_json

ASYNC = {"runner": {"sync_mode": "async"}, "hyper_parameters": {"optimizer": {"learning_rate": 0.01}}}
BRANCHES = """
import sys, paddle, psdesc
from paddle.static import data, nn
paddle.enable_static()
ids, y = data("ids", [None, 1], "int64", lod_level=1), data("y", [None, 1], "float32")
x = nn.sequence_pool(nn.sparse_embedding(ids, [100, 9], param_attr="emb"), "sum")
a, b = nn.fc(x, 4), nn.fc(x, 4)
h = nn.cond(paddle.mean(y) > 0.5, lambda: nn.fc(a * b + a, 4), lambda: nn.fc(a - b, 4))
step = lambda i, h: (i + 1, paddle.tanh(h * a + b))
h = nn.while_loop(lambda i, h: i < 2, step, [paddle.zeros([1], "int64"), h])[1]
paddle.optimizer.Adam(0.01).minimize(paddle.mean((nn.fc(h, 1) - y) ** 2))
strategy = {"runner": {"sync_mode": "async"}}
psdesc.generate(paddle.static.default_main_program(), strategy, out="out", force=True)
"""


def edit_lines(file, change):
    entries = [json.loads(line) for line in file.read_text().splitlines()]
    for entry in entries:
        change(entry)
    file.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


@pytest.mark.parametrize(
    "folder", sorted(CORPUS.glob("*/*/program"))[::12], ids=lambda folder: folder.parent.name
)
def test_a_program_comes_back_whole(folder):
    model = read_saved(folder)
    text = stored(model)
    for was, now in zip(model.programs, text.model.programs, strict=True):
        for old, new in zip((*was.blocks, was.startup), (*now.blocks, now.startup), strict=True):
            assert old.variables == new.variables
            for before, after in zip(old.ops, new.ops, strict=True):
                assert (before.type, before.inputs, before.outputs) == (
                    after.type,
                    after.inputs,
                    after.outputs,
                )
                assert all(
                    after.attrs.get(key, x) == x for key, x in before.attrs.items() if key != "op_callstack"
                )
    assert (stored(text.model).text, ".py" in text.text) == (text.text, False)


@pytest.mark.paddle
def test_the_bytes_follow_neither_lines_nor_paths_nor_the_order_of_sets(tmp_path):
    written = []
    for seed in (1, 2):
        (folder := tmp_path / str(seed)).mkdir()
        (folder / f"model{seed}.py").write_text("\n" * seed + BRANCHES)
        environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONHASHSEED": str(seed)}
        command = [paddle_python(), f"model{seed}.py"]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True, timeout=120)
        written.append({file.name: file.read_bytes() for file in (folder / "out").iterdir()})
    assert (written[0] == written[1], b'"op": "while_grad"' in written[0]["model.jsonl"]) == (True, True)


def test_a_baseline_is_its_own_record_and_needs_no_program():
    folder = ROOT / "baselines/criteo_async"
    files = baseline_files(read_folder(folder))
    assert files == {file.name: file.read_text() for file in folder.iterdir()}
    assert psdesc.diff(parse_baseline(files, "record"), folder).findings == ()
    assert psdesc.validate(folder, loss="mean_0.tmp_0").passed


def test_what_is_done_to_gradients_and_start_values_changes_behaviour(tmp_path):
    psdesc.generate(CORPUS / "one_ps/one_slot_async_adam/program", ASYNC, out=tmp_path / "old", force=True)
    new = shutil.copytree(tmp_path / "old", tmp_path / "new")
    lines = (new / "model.jsonl").read_text().splitlines(keepends=True)
    clip = {"op": "clip", "in": {}, "out": {}, "attrs": {"max": 1.0, "op_role": 2}}
    lines.insert(
        next(i for i, line in enumerate(lines) if '"part": "startup"' in line), json.dumps(clip) + "\n"
    )
    (new / "model.jsonl").write_text("".join(lines))

    def other_bias(entry):
        if entry.get("op") == "fill_constant" and str(entry["out"]["Out"]).endswith("0.b_0"):
            entry["attrs"] |= {"value": 0.5, "str_value": "0.5"}

    edit_lines(new / "model.jsonl", other_bias)
    gradients, start = psdesc.diff(tmp_path / "old", new).findings
    assert (gradients.rule, start.rule) == (BEHAVIOUR, BEHAVIOUR)
    assert ("optimizer gains `clip`" in gradients.message, "`value` 0.0 -> 0.5" in start.message) == (
        True,
        True,
    )


def test_a_pslib_model_is_graded_too_but_has_no_repair(tmp_path):
    new = shutil.copytree(old := ROOT / "baselines/downpour_opt", tmp_path / "new")
    text = (new / "model.jsonl").read_text()
    (new / "model.jsonl").write_text(text.replace('"SUM"', '"AVERAGE"', 1))
    (finding,) = psdesc.diff(old, new).findings
    assert (finding.rule, "SUM -> AVERAGE" in finding.message, "migrate" in finding.fix) == (
        BREAKS,
        True,
        False,
    )


def test_a_pytorch_model_is_compared_by_its_calls(tmp_path):
    example = shutil.copytree(ROOT / "examples/torch_deepfm", tmp_path / "model")
    source = (example / "model.py").read_text()
    (example / "model.py").write_text(source.replace("nn.ReLU", "nn.Tanh"))
    new = psdesc.generate(f"{example}/model.py:build", example / "strategy.yaml", servers=2, trainers=2)
    (finding,) = psdesc.diff(ROOT / "baselines/torch_deepfm", new).findings
    assert (finding.rule, finding.file.endswith("model.py")) == (BREAKS, True)
    assert ("`torch.relu` becomes" in finding.message, "--same-order" in finding.fix) == (True, True)


@pytest.mark.parametrize(
    ("damage", "said", "line"),
    [
        (lambda lines: [*lines[:5], "<<<<<<< HEAD", *lines[5:]], "merge conflict", 6),
        (lambda lines: [*lines[:5], lines[5].replace("int64", "word"), *lines[6:]], "cannot be read", 6),
        (lambda lines: [*lines[:5], "[]", *lines[5:]], "cannot be read", 6),
        (lambda lines: lines[:2], "cut short", None),
        (lambda lines: [line for line in lines if '"op": "reduce_mean"' not in line], "the loss", None),
        (lambda lines: [lines[0].replace(": 1,", ": 2,"), *lines[1:]], "format version 2", 1),
    ],
)
def test_a_damaged_model_is_named_with_its_line(damage, said, line, tmp_path):
    new = shutil.copytree(old := ROOT / "baselines/downpour_opt", tmp_path / "new")
    (new / "model.jsonl").write_text("\n".join(damage((old / "model.jsonl").read_text().splitlines())))
    (error,) = run_json("diff", old, new).errors
    assert (said in error["message"], error["file"], error["line"]) == (True, str(new / "model.jsonl"), line)


def test_the_order_of_a_set_is_no_change(tmp_path):
    program = ROOT / "examples/criteo_dnn"
    names = ["_generated_var_0", "_generated_var_1"]
    old, new = (psdesc.generate(program, {**ASYNC, "stat_var_names": each}) for each in (names, names[::-1]))
    assert (old.files != new.files, psdesc.diff(old, new).findings) == (True, ())
    assert baseline_files(old._descriptors) == baseline_files(new._descriptors)


@pytest.mark.parametrize(
    ("caption", "passes"), [("Day 20260102 pass 10 loss", True), ("Day 2 pass 1 AUC", False)]
)
def test_the_day_in_a_caption_is_no_change(tmp_path, caption, passes):
    source = ROOT / "tests/second_release/command/baselines/main"
    old, new = (shutil.copytree(source, tmp_path / name) for name in ("old", "new"))
    for folder, text in ((old, "Day 20260101 pass 1 loss"), (new, caption)):
        edit(
            folder / "trainer.prototxt",
            lambda desc, text=text: desc.fetch_config.fetch_var_str_format.append(text),
        )
    assert psdesc.diff(old, new).passed == passes


def test_what_only_a_pass_shows_is_no_change_before_training(tmp_path, monkeypatch):
    """As `attach --baseline` compares. The baseline's job fetches its loss, and here also dumps."""
    source = ROOT / "tests/second_release/command/baselines/main"
    old, new = (shutil.copytree(source, tmp_path / name) for name in ("old", "new"))
    edit(old / "trainer.prototxt", lambda desc: desc.dump_fields.append("click"))
    edit(new / "trainer.prototxt", lambda desc: desc.ClearField("fetch_config"))
    monkeypatch.setenv("HADOOP_HOME", "/opt/hadoop")
    for folder, client in ((old, "$HADOOP_HOME/bin/hadoop"), (new, "/opt/hadoop/bin/hadoop")):
        for role in ("server", "worker"):
            with (folder / f"{role}.prototxt").open("a") as file:
                file.write(f'fs_client_param {{ hadoop_bin: "{client}" }}\n')

    def before_it_starts():
        return psdesc.diff(before_training(read_folder(old), read_folder(new)), new).findings

    assert (len(psdesc.diff(old, new).findings) > 2, before_it_starts()) == (True, ())
    edit(new / "trainer.prototxt", lambda desc: desc.dump_fields.append("ids"))
    assert ["`dump_fields`" in finding.message for finding in before_it_starts()] == [True]
