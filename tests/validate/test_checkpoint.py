"""`validate --checkpoint`, on checkpoints that real Paddle saved."""

import gzip
import shutil
import struct

import pytest
import torch

import psdesc
from psdesc._checkpoint import loading
from psdesc._checkpoint.loading import check_checkpoint
from psdesc._job.descriptors.reader import read_descriptors
from tests.support import CORPUS, cases, read_case, run_json
from tests.validate.edits import write_edited
from tests.validate.helpers import BASES, brief

SAVED = CORPUS / "checkpoints/two_servers"
ROW = "0 0 1.1 2 1 0.1 0.2 0.1 0.1 0.1 0.1 0 0 0 0 0 0 0 0 0.9 0.999"
SGD = {"name": "sgd", "params": ["Param", "LearningRate"], "dims.1": 1}
PAIRS = {name: case.values[0] for case in cases("checkpoints") for name in read_case(case.values[0])["pairs"]}


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(SAVED / "model", tmp_path / "model")


def check(checkpoint, **arguments):
    return psdesc.validate(SAVED / "server.prototxt", checkpoint=checkpoint, **arguments)


@pytest.mark.parametrize("name", PAIRS)
def test_the_verdict_is_what_paddle_did_on_loading(name):
    pair, checkpoint = CORPUS / "checkpoint_pairs" / name, PAIRS[name] / "model"
    case = read_case(pair)
    before, after = (
        psdesc.validate(pair / side, servers=case[f"servers_{side}"], checkpoint=checkpoint)
        for side in ("before", "after")
    )
    assert [finding for finding in before.findings if finding.rule.startswith("checkpoint")] == []
    assert after.passed == (case["paddle"] == "loads_same" and case["resume"] == "normal")


def test_the_params_decide_the_columns_and_not_the_name_of_the_rule(tmp_path):
    """Paddle 2.6.2 loads Adam's three columns into an `sgd` table that still lists the moments."""
    folder = write_edited(SAVED, tmp_path, {"server": {"table1.common.name": "sgd"}}, only="server.prototxt")
    assert psdesc.validate(folder, checkpoint=SAVED / "model").passed


def test_parts_are_unpacked_by_their_names_as_paddle_does(model):
    part = sorted((model / "000").iterdir())[0]
    part.write_bytes(gzip.decompress(part.read_bytes()))
    assert [(f.rule, f.file) for f in check(model).findings] == [("checkpoint-stray", str(part))]


def test_a_fitting_checkpoint_passes_through_the_command():
    done = run_json("validate", SAVED / "server.prototxt", "--checkpoint", SAVED / "model", "--servers", 2)
    assert (done.code, done.findings) == (0, [])


@pytest.mark.parametrize(
    ("edits", "rule", "fix"),
    [
        ({"table0.shard_num": 6}, "checkpoint-files", "`shard_num` to 4"),
        ({"table0.accessor.embedx_dim": 5}, "checkpoint-rows", "`embedx_dim` 4"),
        (
            {"table0.accessor.embedx_sgd_param.name": "StdAdaGradSGDRule"},
            "checkpoint-rows",
            "SparseAdamSGDRule",
        ),
        ({"table0.table_class": "MemorySparseGeoTable"}, "checkpoint-files", "trainer 0"),
        ({"table1.common": SGD}, "checkpoint-rows", "`adam`"),
    ],
)
def test_a_changed_table_is_told_what_would_fit(edits, rule, fix, tmp_path):
    folder = write_edited(SAVED, tmp_path, {"server": edits}, only="server.prototxt")
    report = psdesc.validate(folder, checkpoint=SAVED / "model")
    (finding,) = (finding for finding in report.findings if finding.rule.startswith("checkpoint"))
    assert (finding.rule, finding.severity) == (rule, "error")
    assert fix in finding.fix


def test_a_large_checkpoint_is_sampled_and_a_note_says_how_much(model, monkeypatch):
    part = model / "000/part-000-00001.gz"
    rows = "".join(f"{4 * n + 1} {ROW}\n" for n in range(20_000))
    part.write_bytes(gzip.compress(f"{rows}not a row\n".encode(), 0))
    assert brief(check(model)) == ["error checkpoint-damaged"]
    monkeypatch.setattr(loading, "READ_BYTES", 2**20)
    (note,) = check(model).findings
    assert (note.rule, note.severity, "0.3 of 1.3 MiB" in note.message) == (
        "checkpoint-sampled",
        "note",
        True,
    )
    part.unlink()
    part.with_suffix("").write_text(rows[:-2])
    assert "error checkpoint-damaged" in brief(check(model))


def test_rows_without_embedx_cannot_confirm_its_width(model):
    for key, file in enumerate(sorted((model / "000").iterdir())):
        file.write_bytes(gzip.compress(b"%d 0 0 0.6 6 0 0.02 0.6\n" % key))
    assert brief(check(model)) == ["warning checkpoint-unchecked"]


def test_a_geo_table_is_warned_about_once(tmp_path):
    (tmp_path / "001").mkdir()
    (tmp_path / "001/part-000").write_text("0.5\n" * 67)
    findings = psdesc.validate(BASES / "geo", checkpoint=tmp_path).findings
    assert [(finding.rule, finding.severity) for finding in findings] == [("geo-unsaved", "warning")]


@pytest.mark.parametrize(("folder", "words"), [(SAVED, "Did you mean"), (SAVED / "absent", "Cannot read")])
def test_a_folder_that_is_no_checkpoint_cannot_run(folder, words):
    with pytest.raises(psdesc.CannotRunError, match=words):
        check(folder)


def test_a_negative_sum_of_squares_shows_another_layout(model):
    values = ROW.split()
    values[-3] = "-0.5"
    (model / "000/part-000-00001.gz").write_bytes(gzip.compress(f"5 {' '.join(values)}\n".encode()))
    (finding,) = check(model).findings
    assert "of another layout: its `embedx_moment2` would be -0.5" in finding.message


def test_links_are_no_parts_and_sub_folders_are_passed_over(model, tmp_path):
    (model / "000/logs").mkdir()
    assert check(model).findings == ()
    part = min((model / "000").glob("part-*"))
    part.symlink_to(part.rename(tmp_path / part.name))
    assert [(f.file, "is a link" in f.message) for f in check(model).findings] == [(str(part), True)]


@pytest.mark.parametrize(
    ("sizes", "errors"),
    [
        ({"fc_0.b_0": 3, "fc_0.w_0": 9}, []),
        ({"fc_0.b_0": 3}, ["no file"]),
        ({"fc_0.b_0": 3, "fc_0.w_0": 8}, ["11 values"]),
    ],
)
def test_an_inference_model_is_judged_as_its_own_loader_reads_it(tmp_path, sizes, errors):
    dense = {"accessor.fea_dim": 12}
    listed = {"pull_dense_param.dense_table.0.dense_value_name": ["fc_0.b_0", "fc_0.w_0"]}
    edits = {"both": {"table2": dense, "table1": None, "table0": None}, "trainer": listed}
    job = write_edited(BASES / "async", tmp_path / "job", edits)
    weights = tmp_path / "saved/dnn_plugin"
    weights.mkdir(parents=True)
    for name, size in sizes.items():
        (weights / name).write_bytes(struct.pack("<IQIi4B", 0, 0, 0, 4, 8, 5, 16, size) + bytes(4 * size))
    findings = psdesc.validate(job, checkpoint=weights.parent).findings
    layout, *rest = (finding for finding in findings if finding.rule.startswith("checkpoint"))
    assert (layout.rule, layout.severity) == ("checkpoint-inference", "warning")
    assert [words in finding.message for finding, words in zip(rest, errors, strict=True)] == [True] * len(
        errors
    )
    assert [f.severity for f in check_checkpoint(weights.parent, read_descriptors(job))] == ["error"]


@pytest.mark.parametrize(("state", "passes"), [("0.04 -nan -nan", True), ("-nan 0 0", False)])
def test_nan_is_harmless_only_as_the_state_of_an_embedx_without_weights(state, passes, tmp_path):
    """The first row is as Paddle 2.6.2 saved it."""
    accessor = {"embedx_dim": 0, "fea_dim": 3, "embed_sgd_param": {"name": "SparseAdaGradSGDRule"}}
    accessor["embedx_sgd_param"] = {"name": "SparseSharedAdamSGDRule"}
    module = torch.nn.Sequential(torch.nn.EmbeddingBag(20, 1, mode="sum", sparse=True), Mean())
    strategy = {
        "runner.sync_mode": "async",
        "table_parameters": {"0": {"shard_num": 1, "accessor": accessor}},
    }
    strategy["hyper_parameters.optimizer"] = {"class": "Adam", "learning_rate": 0.001}
    job = psdesc.generate((module, (torch.tensor([[1], [2]]),)), strategy)
    (tmp_path / "000").mkdir()
    (tmp_path / "000/part-000-00000").write_text(f"15 0 0 132 1320 0 0.19 {state} 3.64353e-05 0.907513\n")
    rules = {finding.rule for finding in psdesc.validate(job, checkpoint=tmp_path).findings}
    assert ("checkpoint-not-finite" not in rules, "checkpoint-rows" in rules) == (passes, False)


class Mean(torch.nn.Module):
    def forward(self, rows):
        return rows.mean()
