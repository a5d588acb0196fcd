"""`evaluate` on the Criteo example, against a forward pass in numpy."""

import gzip
import random
import shutil
import sys

import fsspec
import numpy as np
import pyarrow.parquet
import pytest

import psdesc
from psdesc._checkpoint.saved import tensor_file
from psdesc._core.errors import InputError
from psdesc._core.findings import Finding, Location
from psdesc._model.data_files import DataText
from psdesc._model.graph import Variable
from psdesc._model.multislot import read_samples
from psdesc._run.data import whole_data
from psdesc._run.data.examples import parse_text
from psdesc._run.evaluation import figures, rows
from tests.evaluate.criteo import KEYS, PROGRAM, auc, strategy
from tests.migrate.jobs import lines_in, pulled, write_checkpoint, write_part
from tests.support import run, run_json


def test_the_figures_and_the_predictions(criteo, tmp_path):
    done = criteo.evaluate("--out", tmp_path / "out.txt")
    assert (done.code, done.findings) == (0, [])
    expected, labels, found = criteo.predictions(), criteo.labels, done.json["evaluation"]
    assert expected.std() > 0.05
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out.txt"), expected, atol=1e-5)
    assert found["loss"] == pytest.approx(-np.log(np.where(labels, expected, 1 - expected)).mean(), 1e-4)
    assert found["auc"] == pytest.approx(auc(expected, labels), abs=1e-4)
    (prediction,), (table,) = found["losses"][0]["predictions"], found["tables"]
    assert prediction["mean_prediction"] == pytest.approx(expected.mean(), 1e-4)
    assert (prediction["label"], prediction["click_rate"]) == ("label", pytest.approx(labels.mean()))
    assert (table["lookups"], table["rows"], table["without_embedx"]) == (criteo.ids.size, KEYS, 0.2)
    assert table["missed"] == pytest.approx((criteo.ids >= KEYS).mean())


def test_every_format_shows_the_figures(criteo):
    shown = f"{auc(criteo.predictions(), criteo.labels):.3f}"[:4]
    pages = {name: run(*criteo.arguments("--format", name)).stdout for name in ("text", "markdown", "html")}
    assert all(shown in page and "Without embedx" in page for page in pages.values())
    assert "Calibration of label" in pages["html"] and "ROC curve of label" in pages["html"]


def test_data_in_many_files_blocks_and_batches(criteo, tmp_path, monkeypatch):
    monkeypatch.setattr(whole_data, "_BLOCK_BYTES", 9000)
    monkeypatch.setattr(rows, "_KEYS_AT_ONCE", 10)
    monkeypatch.setattr("psdesc._run.evaluation.figures.BATCH_SIZE", 64)
    lines = [f"1 id-0x{n} {line}" for n, line in enumerate(criteo.lines)]
    (data := tmp_path / "data").mkdir()
    (data / "part-0").write_text("".join(lines[:101]).replace("\n", "\r\n"))
    (data / "part-1.gz").write_bytes(gzip.compress("".join(lines[101:299]).encode()))
    (data / "part-2").write_text(lines[299].replace(" 13 ", "\t+13  ").strip())
    (data / ".part-0.crc").write_bytes(b"crc\0")
    out = tmp_path / "out.parquet"
    done = criteo.evaluate("--parse-ins-id", "--batch-size", 13, "--out", out, data=data)
    written = pyarrow.parquet.read_table(out).to_pydict()
    assert written["ins_id"] == [f"id-0x{n}" for n in range(300)]
    np.testing.assert_allclose(written["prediction"], criteo.predictions(), atol=1e-5)
    whole = criteo.evaluate().json["evaluation"]
    assert done.json["evaluation"]["loss"] == pytest.approx(whole["loss"], 1e-5)
    assert done.json["evaluation"]["tables"] == whole["tables"]


def test_a_reader_and_remote_paths(criteo):
    memory = fsspec.filesystem("memory")
    memory.put(str(criteo.checkpoint), "/evaluated/model", recursive=True)
    memory.pipe("/evaluated/raw/part-0", criteo.data.read_bytes().replace(b" ", b","))
    paths = {"checkpoint": "memory://evaluated/model", "data": "memory://evaluated/raw"}
    done = criteo.evaluate("--reader", "tr , ' '", "--out", "memory://evaluated/out.txt", **paths)
    written = memory.cat("/evaluated/out.txt").split()
    memory.rm("/evaluated", recursive=True)
    assert done.code == 0
    np.testing.assert_allclose(list(map(float, written)), criteo.predictions(), atol=1e-5)


def test_the_inference_layout(criteo, tmp_path):
    shutil.copytree(criteo.checkpoint / "000", tmp_path / "saved/000")
    (named := tmp_path / "saved/dnn_plugin").mkdir()
    for name, values in pulled(criteo.job, criteo.checkpoint).items():
        (named / name).write_bytes(tensor_file(values))
    found = criteo.evaluate(checkpoint=tmp_path / "saved").json["evaluation"]
    assert found["loss"] == pytest.approx(criteo.evaluate().json["evaluation"]["loss"])
    (named / "linear_0.w_0").unlink()
    done = criteo.evaluate(checkpoint=tmp_path / "saved")
    assert (done.code, "evaluation" in done.json) == (1, False)
    assert "`linear_0.w_0`" in done.errors[0]["message"]


def test_a_geo_table_is_in_no_checkpoint(criteo, tmp_path):
    job = psdesc.generate(PROGRAM / "geo", strategy("geo") | {"table_parameters": {}}, servers=2, trainers=1)
    with pytest.raises(psdesc.InputError) as raised:
        psdesc.evaluate(write_checkpoint(job, tmp_path / "saved"), criteo.data, job)
    assert [each.rule for each in raised.value.findings] == ["evaluation-incomplete"]
    assert "geo table `SparseFeatFactors`" in str(raised.value)


def test_a_table_that_nothing_hits(criteo, tmp_path):
    done = criteo.evaluate(
        checkpoint=write_checkpoint(criteo.job, tmp_path / "saved", range(2**63, 2**63 + 9))
    )
    assert (done.code, [each["rule"] for each in done.errors]) == (1, ["evaluation-no-rows"])
    assert done.json["evaluation"]["tables"][0]["missed"] == 1


def test_a_weight_that_is_not_finite(criteo, tmp_path):
    saved = shutil.copytree(criteo.checkpoint, tmp_path / "saved")
    part = saved / "001/part-000.gz"
    lines = gzip.decompress(part.read_bytes()).decode().splitlines()
    write_part(part, [f"nan {lines[0].partition(' ')[2]}", *lines[1:]])
    done = criteo.evaluate(checkpoint=saved)
    assert [(each["rule"], each["line"]) for each in done.errors] == [("evaluation-not-finite", 1)]
    assert done.json["evaluation"]["auc"] is None


def test_against_another_checkpoint(criteo, tmp_path):
    other = write_checkpoint(criteo.job, tmp_path / "other", range(5, KEYS + 5))
    assert lines_in(other / "000") != lines_in(criteo.checkpoint / "000")
    ours, theirs = criteo.predictions(), criteo.predictions(other)
    gain = auc(ours, criteo.labels) - auc(theirs, criteo.labels)
    difference = criteo.evaluate("--against", other).json["evaluation"]["difference"]
    assert difference["auc"] == pytest.approx(gain, abs=1e-4)
    assert difference["largest_prediction"] == pytest.approx(np.abs(ours - theirs).max(), 1e-4)
    worse, better = (other, criteo.checkpoint) if gain > 0 else (criteo.checkpoint, other)

    def gate(checkpoint, against, limit):
        done = criteo.evaluate("--against", against, "--max-auc-drop", limit, checkpoint=checkpoint)
        return done.code, [each["rule"] for each in done.errors]

    assert gate(worse, better, abs(gain) / 2) == (1, ["evaluation-auc-drop"])
    assert gate(worse, better, abs(gain) * 2) == gate(better, worse, 0) == (0, [])
    assert "in amber" in run(*criteo.arguments("--against", other, "--format", "html")).stdout


def test_against_a_checkpoint_of_another_job(criteo, tmp_path):
    """By `--against-descriptors`, and then by each checkpoint's record."""
    job = psdesc.generate(PROGRAM, strategy(shards=7), servers=3, trainers=1, out=tmp_path / "job")
    other = write_checkpoint(job, tmp_path / "other", range(5, KEYS + 5))
    gap = np.abs(criteo.predictions() - criteo.predictions(other, job)).max()
    assert [each["rule"] for each in criteo.evaluate("--against", other).errors] == ["checkpoint-files"]
    given = criteo.evaluate("--against", other, "--against-descriptors", tmp_path / "job").json["evaluation"]
    assert given["difference"]["largest_prediction"] == pytest.approx(gap, 1e-4)
    own = shutil.copytree(criteo.checkpoint, tmp_path / "own")
    assert "has no record" in run_json("evaluate", own, "--data", criteo.data).errors[0]["message"]
    assert psdesc.record(own, criteo.descriptors).passed and psdesc.record(other, tmp_path / "job").passed
    recorded = run_json("evaluate", own, "--data", criteo.data, "--against", other).json["evaluation"]
    assert (recorded["auc"], recorded["difference"]) == (given["auc"], given["difference"])


def test_rows_are_read_on_a_dask_cluster(criteo):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=1, processes=False, **local) as cluster:
        done = criteo.evaluate("--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 0
    assert (done.code, done.json["evaluation"]) == (0, criteo.evaluate().json["evaluation"])


def test_a_gate_without_an_auc_does_not_pass(criteo, tmp_path):
    (data := tmp_path / "clicks.txt").write_text("".join(x for x in criteo.lines if x.startswith("1 1")))
    done = criteo.evaluate("--against", criteo.checkpoint, "--max-auc-drop", 0.1, data=data)
    assert (done.code, done.json["evaluation"]["auc"]) == (2, None)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda line: line.replace(" 13 ", " 12 "), "dense_input"),
        (lambda line: "\n", "blank"),
        (lambda line: "1 2" + line[3:], "2 classes"),
    ],
)
def test_a_wrong_line_is_named_and_nothing_is_written(criteo, tmp_path, monkeypatch, change, said):
    monkeypatch.setattr(whole_data, "_BLOCK_BYTES", 9000)
    lines = [change(line) if number == 250 else line for number, line in enumerate(criteo.lines, 1)]
    (data := tmp_path / "data.txt").write_text("".join(lines))
    done = criteo.evaluate("--out", tmp_path / "out.txt", data=data)
    assert (done.code, done.errors[0]["file"], done.errors[0]["line"]) == (1, str(data), 250)
    assert said in done.errors[0]["message"]
    assert list(tmp_path.iterdir()) == [data]


def test_what_cannot_run(criteo, tmp_path, monkeypatch):
    def said(done):
        return done.code, done.errors[0]["message"]

    assert said(criteo.evaluate("--out", criteo.data)) == (2, "This file exists.")
    assert "format" in said(criteo.evaluate("--out", tmp_path / "out.csv"))[1]
    assert (
        said(criteo.evaluate("--max-auc-drop", 0.1))[0] == said(criteo.evaluate(data=tmp_path / "no"))[0] == 2
    )
    assert said(criteo.evaluate(data=tmp_path)) == (1, "There is no line here.")
    assert "broken" in said(criteo.evaluate("--reader", "head -9; echo broken >&2; exit 3"))[1]
    assert run_json("evaluate", criteo.checkpoint, "--data", criteo.data).code == 2
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "PyTorch" in said(criteo.evaluate())[1]


def test_whole_blocks_are_parsed_as_single_lines_are():
    slots = [
        Variable("ids", (-1, 1), "int64", 1),
        Variable("numbers", (-1, 2)),
        Variable("id", (-1, 1), "int64"),
    ]
    odd = [
        "0",
        "-1",
        "+2",
        "1.",
        ".5",
        "1e3",
        "0x1",
        "nan",
        "inf",
        "1e39",
        "1_0",
        "",
        "\t",
        "\xa0",
        "é",
        "\x1c",
    ]
    odd += [str(2**63), str(2**64), str(-(2**63) - 1), "007", "1e-50", "-0", "1d2"]
    rng, refused = random.Random(0), 0
    for _ in range(600):
        words = ["2", "7", "8", "2", "0.5", "-3", "1", "9"]
        words[rng.randrange(len(words))] = rng.choice(odd)
        lines = ["1 4 2 1 2 1 5\n", " ".join(words) + "\n"]
        items = list(read_samples(DataText("f", [(Location("f", 1), line) for line in lines]), slots))
        if isinstance(items[1], Finding):
            refused += 1
            with pytest.raises(InputError):
                parse_text("".join(lines).encode(), Location("f", 1), slots, 0)
            continue
        parsed = parse_text("".join(lines).encode(), Location("f", 1), slots, 0)
        for slot, *own in zip(parsed.values(), *(item.values for item in items), strict=True):
            assert slot.values.tolist() == np.array([*own[0], *own[1]], slot.values.dtype).tolist()
    assert 100 < refused < 550


def test_the_auc_keeps_a_bounded_number_of_values(monkeypatch):
    monkeypatch.setattr(figures, "_MOST_VALUES", 500)
    rng, counts = np.random.default_rng(0), figures.ClickCounts()
    predictions = rng.random(3000, np.float32)
    labels = (rng.random(3000) < predictions).astype(np.float32)
    for start in range(0, 3000, 300):
        counts.add(predictions[start : start + 300], labels[start : start + 300])
    assert counts.figures()["auc"] == pytest.approx(auc(predictions, labels), abs=1e-3)
    assert len(counts._values) <= 500


def test_keys_are_found_among_many():
    keys = np.unique(np.random.default_rng(0).integers(0, 2**64, 50_000, np.uint64) >> np.uint64(40))
    known = rows.KeySet(keys[::2])
    assert (known.keys[known.find(keys[::2])] == keys[::2]).all()
    assert (known.find(keys[1::2]) == len(known)).all()


def test_a_reader_gets_the_bytes_of_the_file_in_any_encoding(criteo, tmp_path):
    """It may hash a word into an id."""
    (raw := tmp_path / "raw.txt").write_bytes("".join(f"点击 {line}" for line in criteo.lines).encode("gbk"))
    reader = f"tee {tmp_path}/seen | cut -b 6-"
    assert (
        criteo.evaluate("--reader", reader, data=raw).json["evaluation"]
        == criteo.evaluate().json["evaluation"]
    )
    assert (tmp_path / "seen").read_bytes() == raw.read_bytes()
