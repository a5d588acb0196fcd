"""The main job, end to end, and the ways in which it fails."""

import re
from pathlib import Path

import pytest

import psdesc
from tests.project.helpers import edit, snapshot
from tests.support import ROOT, run, run_json, run_process

SGD_TABLE = """\
table_parameters:
  SparseFeatFactors:
    accessor:
      embedx_sgd_param: {name: SparseNaiveSGDRule, naive: {learning_rate: 0}}
"""


def test_every_job_of_this_repository_equals_its_baseline():
    report = psdesc.check(ROOT, smoke=False)
    assert report.passed, report.findings


@pytest.mark.slow
def test_every_job_of_this_repository_passes_and_trains():
    phases = set()
    report = psdesc.check(ROOT, on_progress=lambda phase, *_: phases.add(phase))
    assert report.passed, report.findings
    assert "training" in phases
    runs = {name: job["smoke"] for name, job in report.details["jobs"].items()}
    assert {"criteo_async", "criteo_geo", "downpour_use_cvm", "downpour_opt", "torch_deepfm"} <= runs.keys()
    for smoke in runs.values():
        assert (smoke["servers"], smoke["trainers"], smoke["stand_in"]) == (2, 2, False)


def test_a_changed_learning_rate_fails_the_diff_and_writes_nothing(project):
    edit("criteo/async.yaml", "0.001", "0.01")
    before = snapshot(project)
    for command in (["diff"], ["check", "--no-smoke"]):
        done = run_json(*command)
        assert done.code == 1
        assert {(e["job"], e["file"], e["line"]) for e in done.errors} == {("fast", "criteo/async.yaml", 7)}
        sparse = [error for error in done.errors if "SparseFeatFactors" in error["message"]]
        assert any(error["field"].endswith("adam.learning_rate") for error in sparse)
    assert run("check", "--no-smoke", "--fail-on", "checkpoint").code == 0
    assert snapshot(project) == before


def test_a_wrong_embedx_dim_fails_validation_at_its_line(project):
    server = Path("baselines/fast/server.prototxt")
    edit(server, "embedx_dim: 8", "embedx_dim: 6")
    done = run_json("validate", server.parent, "--program", "criteo")
    (error,) = done.errors
    assert (done.code, error["file"]) == (1, str(server))
    assert server.read_text().splitlines()[error["line"] - 1].strip() == "embedx_dim: 6"
    assert "8" in error["fix"]


@pytest.mark.slow
def test_a_dense_rate_of_0_fails_the_smoke_run_although_the_loss_falls(project):
    for file in Path("baselines/fast").glob("*.prototxt"):
        rate = re.compile(r'(1\.0e-8"\s+initializers: "fill_constant&)[\d.]+')
        file.write_text(rate.sub(r"\g<1>0", file.read_text()))
    done = run_process("smoke", "baselines/fast", "--program", "criteo", "--no-validate", "--format", "json")
    checks = {check["name"]: check["status"] for check in done.json["smoke"]["checks"]}
    assert (done.code, checks["loss-falls"]) == (1, "passed")
    assert [(error["rule"], error["table"]) for error in done.errors] == [("smoke-frozen", "MergedDense")]


def test_a_finding_on_a_generated_descriptor_points_at_the_strategy(project):
    with Path("criteo/async.yaml").open("a") as strategy:
        strategy.write(SGD_TABLE)
    done = run_json("validate")
    assert [(e["job"], e["file"], e["line"]) for e in done.errors] == [("fast", "criteo/async.yaml", 12)]
    assert "No smoke run, because of the errors" in run("check", "fast").stdout


@pytest.mark.parametrize(("suffix", "code"), [("", 0), (":SparseFeatFactors", 0), (":0", 0), (":1", 1)])
def test_a_rule_is_ignored_for_a_job_or_a_table(project, suffix, code):
    with Path("criteo/async.yaml").open("a") as strategy:
        strategy.write(SGD_TABLE)
    rule = run_json("validate").errors[0]["rule"]
    edit("psdesc.yaml", "  fast:\n", f"  fast:\n    ignore: [{rule}{suffix}]\n")
    assert run("validate").code == code


def test_a_broken_job_does_not_stop_the_others(project):
    Path("criteo/async.yaml").unlink()
    done = run_json("check", "--no-smoke")
    assert (done.code, [error["job"] for error in done.errors]) == (2, ["fast"])
    assert "No changes" in done.json["jobs"]["far"]["summary"]


def test_the_project_is_found_from_a_folder_below(project, monkeypatch):
    monkeypatch.chdir("criteo")
    assert run("generate", "--job", "far").code == 0
    written, accepted = (snapshot(project / folder / "far") for folder in ("generated", "baselines"))
    assert sorted(written.values()) == sorted(accepted.values())


@pytest.mark.parametrize("command", [["check", "--no-smoke"], ["smoke", "--job", "fast"]])
def test_a_jobs_data_is_checked(project, command):
    Path("sample.txt").write_text("1 0 1 5\n")
    edit("psdesc.yaml", "  fast:\n", "  fast:\n    data: sample.txt\n")
    done = run_json(*command)
    assert [(e["job"], e["file"], e["line"]) for e in done.errors] == [("fast", "sample.txt", 1)]


def test_warnings_fail_only_under_strict(project):
    edit("criteo/async.yaml", "  thread_num: 16\n", "  thread_num: 16\n  sync_mod: geo\n")
    assert (run("check", "fast", "--no-smoke").code, run("check", "fast", "--no-smoke", "--strict").code) == (
        0,
        1,
    )


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("servers", "server", 3, "Did you mean `servers`"),
        ("servers: 2", "servers: 0", 3, "from 1 to"),
        ("  far:", "  fast:", 8, "on line 6"),
        ("  far:", "  ../far:", 8, "names a folder"),
        ("    strategy: criteo/geo.yaml", "    smoke: no", 8, "has no `strategy`"),
        ("  far:\n", "  far:\n    baseline: baselines/fast\n", 8, "share the baseline folder"),
        ("  far:\n", "  far:\n    ignore: [rule-replace]\n", 9, "Did you mean `rule-replaced`"),
    ],
)
def test_a_mistake_in_the_project_file_has_its_line(project, old, new, line, cause):
    edit("psdesc.yaml", old, new)
    done = run_json("check", "--no-smoke")
    (error,) = done.errors
    assert (done.code, error["file"], error["line"]) == (1, "psdesc.yaml", line)
    assert cause in f"{error['message']} {error['fix']}"


def test_a_newer_project_file_asks_for_an_upgrade(project):
    edit("psdesc.yaml", "defaults:", "format_version: 2\ndefaults:")
    done = run_json("check")
    assert (done.code, done.errors[0]["fix"]) == (2, "Upgrade psdesc.")


def test_a_project_file_from_windows_reads_the_same(project):
    text = """\
# 两个任务
x-base: &base {program: .\\criteo, servers: "2", trainers: 2.0, smoke: No, target: 2.6}
jobs:
  fast: {<<: *base, strategy: criteo\\async.yaml}
  far:
    <<: *base
    program: criteo/geo
    ignore:
jobs.far.strategy: criteo/geo.yaml
"""
    Path("psdesc.yaml").write_bytes(text.replace("\n", " \r\n").encode("utf-8-sig"))
    done = run_json("check")
    assert done.code == 0, done.stdout
    assert [job["summary"] for job in done.json["jobs"].values()] == ["No changes. No smoke run."] * 2
