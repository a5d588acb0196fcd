"""The root of the saves of PaddleRec's online trainer."""

import json
import shutil

import numpy as np
import pytest

import psdesc
from tests.migrate.jobs import lines_in, write_checkpoint
from tests.migrate.test_records import rules
from tests.migrate.test_rows import contents, job
from tests.support import ROOT, run, run_json

MIGRATE = ("migrate", "output", "--to", "new", "--out", "next")


def append(file, line):
    with file.open("a") as stream:
        print(line, file=stream)


def save_checkpoint(root, day, pass_id, keys):
    """A pass of -1 is the end of the day before."""
    name = f"{day}/{max(pass_id, 0)}"
    write_checkpoint(job(), root / name, keys)
    append(root / "donefile.txt", f"{day}\t1700\t{root}/{name}/\t{pass_id}\t0")


def save_for_serving(root, name, weights, base_key=1700):
    """`weights` has each key's one value for all of its weights."""
    (table := root / name / "000").mkdir(parents=True)
    for shard in range(4):
        rows = (f"{k} 0 0 1 5 1 {w} 0 {f'{w} ' * 7}0\n" for k, w in weights.items() if k % 4 == shard)
        (table / f"part-{shard // 2:03d}-{shard:05d}").write_text("".join(rows))
    line = {"id": "1", "key": str(base_key), "input": str(table), "monitor_data": "AUC=0.5"}
    append(root / ("base_donefile.txt" if "base" in name else "patch_donefile.txt"), json.dumps(line))


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Both bases have one key, as when they are saved within a second."""
    monkeypatch.chdir(tmp_path)
    job("old"), job("new", shards=7)
    root = tmp_path / "output"
    save_for_serving(root, "20190720/base", {1: 9, 50: 9})
    save_for_serving(root, "20190720/delta-144", {2: 8, 51: 8})
    save_checkpoint(root, 20190720, 144, range(10))
    save_for_serving(root, "20190721/base", {1: 1, 2: 1, 5: 1, 2**64 - 1: 1})
    save_checkpoint(root, 20190721, -1, range(20))
    save_for_serving(root, "20190721/delta-2", {1: 2, 5: 2, 9: 2})
    save_checkpoint(root, 20190721, 2, range(30))
    save_for_serving(root, "20190721/delta-10", {5: 3, 4: 3})
    assert psdesc.record("output", "old").passed
    return root


def test_inspect_lists_the_saves(root):
    done = run_json("inspect", "output")
    assert (done.code, done.findings, done.json["last_checkpoint"]) == (0, [], "output/20190721/2")
    assert [(save["day"] % 100, save["pass"], save["kind"], save["rows"]) for save in done.json["saves"]] == [
        (20, 0, "base", 2),
        (20, 144, "checkpoint", 10),
        (20, 144, "delta", 2),
        (21, 0, "base", 4),
        (21, 0, "checkpoint", 20),
        (21, 2, "checkpoint", 30),
        (21, 2, "delta", 3),
        (21, 10, "delta", 2),
    ]
    assert all(
        "delta-10" in run("inspect", "output", "--format", f).stdout for f in ("text", "markdown", "html")
    )
    assert psdesc.inspect("output", table="emb").details["saves"] == done.json["saves"]
    assert psdesc.inspect("output", keys=[29]).details["lookups"][0]["line"]
    assert run_json("inspect", "output", "--table", 1).code == 2
    refused = run_json("validate", "old", "--checkpoint", "output")
    assert (refused.code, refused.errors[0]["fix"]) == (2, "Its last checkpoint is output/20190721/2.")


def test_an_old_save_may_be_deleted_and_damage_hides_no_other(root):
    shutil.rmtree(root / "20190720")
    assert run_json("inspect", "output").findings == []
    (root / "20190721/0/000/part-000-00000.gz").write_bytes(b"\x1f\x8b")
    shutil.rmtree(root / "20190721/2")
    done = run_json("inspect", "output")
    assert [each["rule"] for each in done.errors] == ["checkpoint-damaged", "checkpoint-donefile"]
    assert [save["state"] for save in done.json["saves"][3:]] == [
        "saved",
        "damaged",
        "deleted",
        "saved",
        "saved",
    ]
    assert [(each["file"], each["line"]) for each in run_json(*MIGRATE).errors] == [
        ("output/donefile.txt", 3)
    ]


@pytest.mark.parametrize(
    ("name", "line"), [("donefile.txt", "20190722 1700"), ("base_donefile.txt", '{"key": "1", "inp')]
)
def test_a_bad_line_of_a_donefile(name, line, root):
    append(root / name, line)
    (error,) = run_json("inspect", "output").errors
    lines = len((root / name).read_text().splitlines())
    assert (error["rule"], error["file"], error["line"]) == ("checkpoint-donefile", f"output/{name}", lines)


def test_a_moved_root_is_read_where_it_lies_with_a_warning(root):
    root.rename("moved")
    (donefile := root.with_name("moved") / "donefile.txt").write_bytes(
        donefile.read_bytes().replace(b"\n", b"\r\n")
    )
    done = run_json("inspect", "moved")
    assert (rules(done.findings), done.json["saves"][5]["rows"]) == ([("checkpoint-donefile", "warning")], 30)


def test_a_line_that_leads_into_another_root_is_followed(root, tmp_path):
    (warm := tmp_path / "warm").mkdir()
    shutil.copy(root / "donefile.txt", warm)
    report = psdesc.migrate(warm, new="new", out="next")
    assert (report.findings, report.details["rows"]["emb"]["out"]) == ((), 30)


def test_an_export_merges_the_last_base_with_its_deltas(root):
    save_for_serving(root, "20190721/delta-12", {1: 7}, base_key=1800)
    before = contents(root)
    done = run_json("inspect", "output", "--export", "v.npz")
    assert (done.code, rules(done.findings)) == (0, [("checkpoint-donefile", "warning")])
    with np.load("v.npz") as written:
        assert sorted(zip(written["keys"].tolist(), written["vectors"].tolist(), strict=True)) == [
            (key, [weight] * 8) for key, weight in {1: 2, 2: 1, 4: 3, 5: 3, 9: 2, 2**64 - 1: 1}.items()
        ]
    assert run_json("inspect", "output", "--export", "output/v.npz").code == 2
    assert contents(root) == before
    shutil.rmtree(root / "20190721/delta-2")
    assert run_json("inspect", "output", "--export", "w.npz").code == 1


@pytest.mark.parametrize(("pass_id", "name", "mode"), [(4, "20190722/4", 0), (-1, "20190722/0", 3)])
def test_migrate_writes_a_root_to_resume_from(pass_id, name, mode, root, tmp_path):
    save_checkpoint(root, 20190722, pass_id, range(40))
    before = contents(root)
    assert run_json(*MIGRATE, "--from", "old").code == 0
    out = tmp_path / "next"
    assert (out / "donefile.txt").read_text() == f"20190722\t1700\t{out}/{name}/\t{pass_id}\t0\n"
    assert sorted(lines_in(out / name / "000")) == sorted(lines_in(root / name / "000"))
    assert psdesc.inspect(out / name).details["record"] == {"written_by": "migrate", "save_mode": mode}
    assert (psdesc.inspect(out).findings, contents(root)) == ((), before)
    # A run that was killed just before the donefile.
    (out / "donefile.txt").unlink()
    assert "An earlier run" in run_json(*MIGRATE, "--from", "old").json["summary"]
    assert psdesc.inspect(out).details["saves"][0]["rows"] == 40
    save_checkpoint(out, 20190723, 1, range(5))
    assert run_json(*MIGRATE, "--from", "old").code == 2


def test_no_root_is_left_or_written_over(root, tmp_path):
    before = contents(root)
    for out in ("output", "output/next", "old", "with space"):
        assert run_json(*MIGRATE[:-1], out).code == 2
    assert contents(root) == before
    part = root / "20190721/2/000/part-000-00000.gz"
    part.write_bytes(part.read_bytes()[:30] + bytes(9) + part.read_bytes()[39:])
    assert (run_json(*MIGRATE).code, (tmp_path / "next").exists()) == (1, False)


def test_a_root_on_hadoop(root, tmp_path):
    env = {"STORE": str(tmp_path), "PSDESC_HADOOP": f"sh {ROOT}/tests/migrate/hadoop.sh fs"}
    (root / "donefile.txt").write_text("20190721\t1700\tafs:/output/20190721/2/\t2\t0\n")
    done = run_json("migrate", "afs:/output", "--to", "old", "--out", "afs:/models/next", env=env)
    assert (done.code, done.findings) == (0, [])
    line = "20190721\t1700\tafs:/models/next/20190721/2/\t2\t0\n"
    assert (tmp_path / "models/next/donefile.txt").read_text() == line
