"""`inspect`, and the way of vectors out of a table and back into one."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pyarrow.parquet
import pytest

import psdesc
from psdesc._core.catalog.update_rules import SPARSE_RULES
from tests.migrate.jobs import lines_in, write_checkpoint, write_part
from tests.migrate.test_rows import KEYS, RECORDED, by_name, job
from tests.support import run, run_json, run_process

SAVED, DESCRIPTOR = RECORDED / "model", RECORDED / "server.prototxt"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_checkpoint(job("job"), tmp_path / "saved", KEYS)
    return tmp_path


def vectors_in(generated, folder):
    rows = {int(line.split()[0]): by_name(generated, line) for line in lines_in(folder / "000")}
    zeros = ["0"] * generated._descriptors.tables[0].embedx_dim
    return {
        key: np.array(row["embed_w"] + row.get("embedx_w", zeros), "f").tolist() for key, row in rows.items()
    }


def test_the_figures_of_a_table(folder):
    lines = lines_in(folder / "saved/000")
    key, *values = lines[1].split()
    zeroed = " ".join([key, *values[:5], *["0"] * len(values[5:])])
    unshown = " ".join([*lines[0].split()[:4], "0", "0", *lines[0].split()[6:]])
    write_part(
        folder / "saved/000/part-000-00000.gz", [unshown, zeroed, lines[2].rpartition(" ")[0] + " inf"]
    )
    done = run_json("inspect", "saved", "--descriptors", "job")
    sparse, dense = done.json["tables"]
    vectors = vectors_in(job(), folder / "saved")
    norms = np.linalg.norm(list(vectors.values()), axis=1)
    assert (sparse["name"], sparse["rows"], sparse["width"]) == ("emb", 34, len(vectors[0]))
    assert (sparse["rows_by_shard"], sparse["rows_by_server"]) == ([3, 10, 10, 11], [13, 21])
    assert (sparse["never_trained"], sparse["not_finite"]) == (2, 1)
    assert sparse["without_embedx"] == sum(key % 5 == 0 for key in vectors)
    assert (sparse["show"]["min"], sparse["show"]["max"], sparse["click"]["max"]) == (0, 8, 1)
    assert sparse["norm"]["mean"] == pytest.approx(norms.mean(), rel=1e-5)
    for entry in sparse["norm"]["histogram"][1:]:
        assert entry["count"] == ((entry["from"] <= norms) & (norms < entry["to"])).sum()
    weights = [float(line.split()[0]) for line in lines_in(folder / "saved/001")]
    assert (dense["values"], dense["l2_norm"]) == (
        len(weights),
        pytest.approx(np.linalg.norm(weights), rel=1e-5),
    )
    assert [(f["rule"], f["line"]) for f in done.findings] == [("checkpoint-not-finite", 3)]


@pytest.mark.parametrize("rule", SPARSE_RULES["one_ps"])
def test_without_descriptors_the_layout_is_guessed(rule, tmp_path):
    generated = job(rule=rule)
    write_checkpoint(generated, tmp_path, range(100))
    guessed, known = (psdesc.inspect(tmp_path, given).details["tables"][0] for given in (None, generated))
    assert guessed == {**known, "name": None, "layout_guessed": True}


def test_a_key_gives_the_row_that_paddle_saved():
    key, *words = max(lines_in(SAVED / "000"), key=len).split()
    found, absent = psdesc.inspect(SAVED, DESCRIPTOR, keys=[int(key), 10**15]).details["lookups"]
    assert [value for values in found["columns"].values() for value in values] == list(map(float, words))
    assert (absent["line"], "columns" in absent) == (None, False)
    assert "embedx_moment1" in run("inspect", SAVED, "--descriptors", DESCRIPTOR, "--key", key).stdout


@pytest.mark.parametrize(
    ("form", "words"), [("text", "rows by shard"), ("markdown", "| Rows |"), ("html", "<rect")]
)
def test_each_report_shows_the_figures_and_keeps_names_as_text(form, words, folder):
    for file in (folder / "job").glob("*.prototxt"):
        file.write_text(file.read_text().replace('"emb"', '"<i>\\033|"'))
    printed = run("inspect", "saved", "--descriptors", "job", "--format", form).stdout
    assert words in printed
    assert "\033" not in printed
    assert ("<i>" in printed) == (form == "text")


def read_back(file):
    if file.suffix == ".parquet":
        return pyarrow.parquet.read_table(file).to_pydict().values()
    if file.suffix == ".npz":
        with np.load(file) as arrays:
            return arrays["keys"].tolist(), arrays["vectors"].tolist()
    if file.suffix == ".npy":
        return np.load(file)["key"].tolist(), np.load(file)["vector"].tolist()
    return np.loadtxt(file, np.uint64, usecols=0).tolist(), np.loadtxt(file, "f")[:, 1:].tolist()


@pytest.mark.parametrize("name", ["v.parquet", "v.npz", "v.npy", "v.txt", "v.txt.gz"])
def test_vectors_go_out_and_start_a_new_job(name, folder):
    assert run("inspect", "saved", "--descriptors", "job", "--export", name).code == 0
    expected = vectors_in(job(), folder / "saved")
    assert dict(zip(*read_back(folder / name), strict=True)) == expected
    new = job(shards=3, rule="SparseAdamSGDRule", embedx_threshold=10)
    assert psdesc.migrate(None, None, new, "out", vectors={"emb": name}).passed
    assert vectors_in(new, folder / "out") == expected
    assert psdesc.validate(new, checkpoint="out").passed


def test_a_matrix_and_word2vecs_text_are_vectors_too(folder):
    width = psdesc.inspect("saved", "job").details["tables"][0]["width"]
    matrix = np.arange(3.0 * width).reshape(3, width)
    np.save("matrix.npy", matrix)
    rows = "\r\n".join("\t".join(map(str, [key, *row])) for key, row in enumerate(matrix.tolist()))
    (folder / "w2v.txt").write_text(f"3 {width}\r\n{rows}", encoding="utf-8-sig")
    for file in ("matrix.npy", "w2v.txt"):
        command = (
            "migrate",
            "saved",
            "--from",
            "job",
            "--to",
            "job",
            "--vectors",
            f"emb={file}",
            "--out",
            file[:3],
        )
        assert run(*command).code == 0
        assert vectors_in(job(), folder / file[:3]) == dict(enumerate(matrix.tolist()))
        assert lines_in(folder / file[:3] / "001") == lines_in(folder / "saved/001")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["job"], "holds no checkpoint"),
        (["nowhere"], "No such file"),
        (["saved", "--table", "emb"], "only with `--descriptors`"),
        (["saved", "--table", "1", "--key", "3"], "Only sparse tables"),
        (["saved", "--key", "-1"], "whole number"),
        (["saved", "--export", "v.txt"], "Give `--descriptors`"),
        (["saved", "--descriptors", "job", "--export", "saved/v.txt"], "lies in the checkpoint"),
        (["saved", "--descriptors", "job", "--export", "taken.txt"], "exists"),
    ],
)
def test_what_cannot_be_inspected(arguments, words, folder):
    shutil.copy("job/manifest.json", "taken.txt")
    done = run_json("inspect", *arguments)
    assert (done.code, words in json.dumps(done.errors)) == (2, True)


def test_a_pyarrow_that_does_not_import_is_named(folder):
    (folder / "site/pyarrow").mkdir(parents=True)
    (folder / "site/pyarrow/__init__.py").write_text("raise ImportError('it requires NumPy 2.0')")
    done = run_process("validate", "job", "--checkpoint", "saved", env={"PYTHONPATH": str(folder / "site")})
    assert (done.code, "requires NumPy 2.0" in done.stdout, "pyarrow<23" in done.stdout) == (2, True, True)


def test_without_descriptors_missing_last_parts_are_noticed(folder):
    (folder / "saved/000/part-001-00003.gz").unlink()
    (error,) = run_json("inspect", "saved", "--key", 4).errors
    assert (error["rule"], "fit 4 shards and not 3" in error["message"]) == ("checkpoint-files", True)
    (folder / "saved/000/part-001-00002.gz").unlink()
    (warning,) = psdesc.inspect("saved").findings
    assert (warning.severity, "fit 4 shards too" in warning.message) == ("warning", True)


def test_without_descriptors_no_column_is_named_and_no_width_is_damage(folder):
    (found,) = psdesc.inspect("saved", keys=[1]).details["lookups"]
    assert list(found["columns"]) == ["values"]
    write_part(folder / "saved/000/part-000-00001.gz", ["1 0.5 0.25"])
    report = psdesc.inspect("saved")
    table = report.details["tables"][0]
    assert (report.passed, table["width"], table["norm"], table["rows_by_values"]["2"]) == (
        True,
        None,
        None,
        1,
    )


@pytest.mark.parametrize("file", ["emb.shard/emb.block0.txt", "emb.block0.meta", "__lookup_table__/emb_0"])
def test_the_format_of_an_older_paddle_is_named(file, tmp_path):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("7\t1\t0\t1\t0.5,0.25\n")
    with pytest.raises(psdesc.CannotRunError, match=r"Paddle (2\.0 to 2\.2|1\.)"):
        psdesc.inspect(tmp_path)


def test_of_two_exports_to_one_file_the_later_is_refused(folder):
    def other_export(*_):
        if not (folder / "v.txt").exists():
            (folder / "v.txt").write_text("the other's")

    with pytest.raises(psdesc.CannotRunError, match="exists"):
        psdesc.inspect("saved", "job", export="v.txt", on_progress=other_export)
    assert ((folder / "v.txt").read_text(), list(folder.glob(".*"))) == ("the other's", [])


def test_sigterm_leaves_no_draft(folder):
    stop = "lambda *_: os.kill(os.getpid(), 15)"
    script = f"import os, psdesc; psdesc.inspect('saved', 'job', export='v.parquet', on_progress={stop})"
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGTERM
    assert sorted(path.name for path in folder.iterdir()) == ["job", "saved"]
