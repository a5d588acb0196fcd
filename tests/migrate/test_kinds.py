"""Saves that hold only some rows, and rows with a width of their own."""

import shutil

import numpy as np
import pytest

import psdesc
from tests.migrate.jobs import lines_in, write_checkpoint, write_part
from tests.migrate.test_layouts import save_for_inference
from tests.migrate.test_rows import PROGRAM, job

PROGRAMS = {"old_program": PROGRAM, "program": PROGRAM}


def save_unpacked(generated, folder, statistics):
    """As Paddle's modes 1, 2 and 4 do. `statistics` are the `delta_score` and `show` of each row."""
    save_for_inference(generated, folder)
    for shard, part in enumerate(sorted((folder / "000").iterdir())):
        part.unlink()
        rows = [
            f"{shard + 4 * n} 0 0 {gained} {show} 0 0.5 0.1\n" for n, (gained, show) in enumerate(statistics)
        ]
        part.with_suffix("").write_text("".join(rows))
    return folder


@pytest.mark.parametrize(
    ("statistics", "kind"),
    [
        ([(5, 200), (0.25, 15)], "delta"),
        ([(0, 200), (0, 15)], "base"),
        ([(5, 200), (0.5, 5)], "checkpoint"),
        ([(5, 200), (0.1, 200)], "checkpoint"),
        ([], "unknown"),
    ],
)
def test_the_kind_is_named_and_kept(statistics, kind, tmp_path):
    limits = {"base_threshold": 1.5, "delta_threshold": 0.25}
    old, new = (job(shards=shards, ctr_accessor_param=limits) for shards in (4, 3))
    saved, out = save_unpacked(old, tmp_path / "saved", statistics), tmp_path / "out"
    migrated = psdesc.migrate(saved, old, new, out, **PROGRAMS)
    reports = [psdesc.inspect(saved, old), migrated, psdesc.inspect(out, new), psdesc.inspect(out)]
    assert [report.details["kind"] for report in reports] == [kind] * 4
    for report in (*reports, psdesc.validate(old, checkpoint=saved)):
        partial = [finding.severity for finding in report.findings if finding.rule == "checkpoint-partial"]
        assert partial == ([] if kind == "checkpoint" else ["warning"])
    assert {part.suffix for part in (out / "000").iterdir()} == {".gz" if kind == "checkpoint" else ""}
    assert (out / "001").exists() == (kind in ("checkpoint", "unknown"))


def test_a_delta_never_takes_the_layout_of_a_checkpoint(tmp_path):
    saved = save_unpacked(job(), tmp_path / "saved", [(5, 200)])
    report = psdesc.migrate(saved, job(), job(), tmp_path / "out", layout="persistables", **PROGRAMS)
    assert [f.rule for f in report.findings if f.severity == "error"] == ["checkpoint-partial"]
    assert not (tmp_path / "out").exists()
    assert psdesc.inspect(saved).details["kind"] == "unknown"


def dymf(embedx_dim=5, **more):
    return job(**{"accessor_class": "CtrDymfAccessor", "embedx_dim": embedx_dim, "fea_dim": 8, **more})


ROWS = [
    "4 0 1 50 5 0.5 0.25 7 5 0.75 0.1 0.2 0.3 0.4 0.5",
    "8 0 1 50 5 -0.5 0.25 7 2 0.125 0.6 0.7",
    "12 0 1 5 0 1.5 0.25 7 5",
]
"""Paddle 2.6.2 loads such rows and saves them unchanged. The second has an `mf_dim` of its own."""


@pytest.fixture
def saved(tmp_path):
    write_checkpoint(dymf(), tmp_path / "saved", keys=[])
    write_part(tmp_path / "saved/000/part-000-00000.gz", ROWS)
    return tmp_path / "saved"


def test_each_dymf_row_is_read_by_its_own_width(saved, tmp_path):
    (found,) = psdesc.inspect(saved, dymf(), keys=[8], export=tmp_path / "v.txt").details["lookups"]
    assert [found["columns"][name] for name in ("slot", "embedx_g2sum", "embedx_w")] == [
        [7],
        [0.125],
        [0.6, 0.7],
    ]
    assert np.loadtxt(tmp_path / "v.txt").tolist() == [
        [4, 0.5, 0.1, 0.2, 0.3, 0.4, 0.5],
        [8, -0.5, 0.6, 0.7, 0, 0, 0],
        [12, 1.5, 0, 0, 0, 0, 0],
    ]
    assert psdesc.inspect(saved).passed
    write_part(saved / "000/part-000-00000.gz", [ROWS[1].replace(" 7 2 ", " 7 3 ")])
    with pytest.raises(psdesc.InputError, match="has 11 values after its key"):
        psdesc.inspect(saved, dymf())


def test_dymf_rows_migrate(saved, tmp_path):
    def migrated(source, old, new):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        assert psdesc.migrate(source, old, new, tmp_path / "out", validate=False).passed
        return lines_in(tmp_path / "out/000")

    assert migrated(saved, dymf(), dymf(shards=2)) == ROWS
    assert migrated(saved, dymf(), dymf(rule="SparseAdamSGDRule")) == [
        "4 0 1 50 5 0.5 0 0 0.9 0.999 7 5 0 0 0 0 0 0 0 0 0 0 0.9 0.999 0.1 0.2 0.3 0.4 0.5",
        "8 0 1 50 5 -0.5 0 0 0.9 0.999 7 2 0 0 0 0 0.9 0.999 0.6 0.7",
        "12 0 1 5 0 1.5 0 0 0.9 0.999 7 5",
    ]
    with pytest.raises(psdesc.CannotRunError, match="saves other columns than it loads"):
        migrated(saved, dymf(), dymf(rule="StdAdaGradSGDRule"))
    common = dymf(accessor_class="CtrCommonAccessor")
    assert migrated(saved, dymf(), common) == [
        "4 7 0 1 50 5 0.5 0.25 0.1 0.2 0.3 0.4 0.5 0.75",
        "8 7 0 1 50 5 -0.5 0.25 0.6 0.7 0 0 0 0.125",
        "12 7 0 1 5 0 1.5 0.25",
    ]
    back = migrated((tmp_path / "out").rename(tmp_path / "common"), common, dymf())
    assert back == [ROWS[0], "8 0 1 50 5 -0.5 0.25 7 5 0.125 0.6 0.7 0 0 0", ROWS[2]]
