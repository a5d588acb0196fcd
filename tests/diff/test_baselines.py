"""`diff` and `accept` on a project."""

import shutil

import pytest
import yaml

import psdesc
from tests.diff.helpers import BEHAVIOUR, BREAKS
from tests.support import CORPUS, ROOT, run, run_json


def rules(done):
    return [(error["rule"], error["job"]) for error in done.errors]


def test_a_missing_baseline_fails_and_diff_writes_none(fresh):
    done = run_json("diff", "--fail-on", "checkpoint")
    assert (done.code, rules(done)) == (1, [("baseline-missing", "ads"), ("baseline-missing", "news")])
    assert not (fresh.path / "baselines").exists()


def test_accepted_jobs_pass_and_accepting_again_writes_nothing(project):
    assert run_json("diff").findings == []
    inode = (project.path / "baselines/ads/server.prototxt").stat().st_ino
    assert "up to date" in run("accept").stdout
    assert (project.path / "baselines/ads/server.prototxt").stat().st_ino == inode


def test_a_change_names_its_yaml_line_and_passes_once_accepted(project):
    project.edit("ads.yaml", "0.001", "0.01")
    done = run_json("diff")
    (dense,) = (error for error in done.errors if "dense learning rate 0.001 -> 0.01" in error["message"])
    assert (dense["file"], dense["line"], dense["job"], dense["rule"]) == ("ads.yaml", 7, "ads", BEHAVIOUR)
    assert "psdesc accept ads" in dense["fix"]
    assert {(error["file"], error["line"]) for error in done.errors} == {("ads.yaml", 7)}
    assert run("diff", "--fail-on", "checkpoint").code == run("diff", "--job", "news").code == 0
    assert run("accept", "ads").code == run("diff").code == 0


def test_a_pslib_change_is_reported_once_at_its_line(project):
    project.edit("news.yaml", "0.001", "0.01")
    (change,) = run_json("diff").findings
    assert (change["file"], change["line"]) == ("news.yaml", 8)
    assert "dense learning rate 0.001 -> 0.01" in change["message"]


def test_a_change_of_the_cluster_points_at_the_project_file(project):
    project.edit("psdesc.yaml", "servers: 1", "servers: 1\n    trainers: 4")
    (change,) = run_json("diff").findings
    assert change["message"].startswith("`trainers` 1 -> 4")
    assert (change["file"], change["line"]) == ("psdesc.yaml", 6)


def test_a_learning_rate_reads_as_it_was_typed(project):
    project.edit("ads.yaml", "0.001", "0.01")
    assert all(" 0.001 -> 0.01." in error["message"] for error in run_json("diff").errors)


def test_a_change_of_the_model_points_at_the_program(project):
    project.edit("psdesc.yaml", "program: ads", f"program: {CORPUS / 'one_ps/data_norm_async/forward'}")
    breaks = [error for error in run_json("diff").errors if error["rule"] == BREAKS]
    assert {(error["file"], error["line"]) for error in breaks} == {
        ("psdesc.yaml", 3),
        ("models/data_norm.py", 13),  # the op that is new
    }


def test_a_deleted_key_is_not_blamed_on_another_line(project):
    project.edit("ads.yaml", "async\n", "async\n  thread_num: 8\n")
    (added,) = run_json("diff").findings
    assert (added["line"], run("accept").code) == (3, 0)
    project.edit("ads.yaml", "  thread_num: 8\n", "")
    (deleted,) = run_json("diff").findings
    assert deleted["message"].startswith("`thread_num` 8 -> 1, and with it `pull_dense_param`.")
    assert (deleted["file"], deleted["line"]) == ("ads.yaml", None)


def test_another_mode_is_three_changes_at_its_line(project):
    project.edit("ads.yaml", "async", "sync")
    project.edit("psdesc.yaml", "  ads:\n", "  ads:\n    ignore: [sync-mode]\n")
    assert [(error["field"], error["line"]) for error in run_json("diff").errors] == [
        ("mode", 2),
        ("class_name", 2),
        ("device_worker_name", 2),
    ]


def test_breaking_checkpoints_needs_the_flag_and_holds_back_every_job(project):
    before = project.baselines()
    project.edit("ads.yaml", "shard_num: 10", "shard_num: 20")
    project.edit("news.yaml", "0.001", "0.01")
    done = run_json("accept")
    assert (done.code, rules(done)) == (1, [(BREAKS, "ads"), ("not-accepted", None)])
    assert (done.errors[0]["line"], project.baselines()) == (10, before)
    assert "--break-checkpoints" in done.errors[1]["fix"]
    assert run("accept", "--break-checkpoints").code == run("diff").code == 0


@pytest.mark.parametrize("mistake", ["shard_num: [", "shard_num: 0"])
def test_a_job_with_an_error_is_not_accepted_and_fails_diff(fresh, mistake):
    fresh.edit("ads.yaml", "shard_num: 10", mistake)
    assert run("accept", "--break-checkpoints").code == 1
    assert fresh.baselines() == {}
    assert run("accept", "news").code == 0
    assert any(error["file"] == "ads.yaml" for error in run_json("diff").errors)


def test_strict_refuses_warnings_before_it_writes(fresh):
    fresh.edit("ads.yaml", "async", "sync")
    assert run("accept", "ads", "--strict").code == 1
    assert fresh.baselines() == {}


def test_a_failed_write_undoes_the_jobs_before_it(project):
    project.edit("ads.yaml", "0.001", "0.01")
    project.edit("psdesc.yaml", "news.yaml\n", "news.yaml\n    baseline: ads.yaml/inside_a_file\n")
    before = project.baselines()
    assert run("accept").code == 2
    assert project.baselines() == before


def test_a_damaged_baseline_is_replaced_only_on_request(project):
    project.edit("baselines/ads/server.prototxt", "table_id: 0", "<<<<<<< HEAD")
    assert rules(run_json("diff")) == [("syntax", "ads")]
    assert run("accept").code == 1
    assert run("accept", "--break-checkpoints").code == run("diff").code == 0


def test_a_baseline_without_its_manifest_is_not_up_to_date(project):
    (project.path / "baselines/ads/manifest.json").unlink()
    assert rules(run_json("diff")) == [("no-effect", "ads")]


def test_accept_drops_the_files_of_the_old_dialect_and_keeps_the_users(project):
    (project.path / "baselines/ads/NOTES.md").write_text("mine")
    project.edit("psdesc.yaml", "ads\n    strategy: ads", "news\n    strategy: news")
    assert run("accept", "--break-checkpoints").code == 0
    names = {file.name for file in (project.path / "baselines/ads").iterdir()}
    assert names == {"fleet.prototxt", "trainer.prototxt", "manifest.json", "model.jsonl", "NOTES.md"}


def test_an_orphan_fails_until_it_is_pruned(project):
    project.edit("psdesc.yaml", "  news:", "  feed:")
    assert run("accept").code == 0
    assert rules(run_json("diff")) == [("baseline-orphaned", None)]
    assert run("diff", "--job", "ads").code == 0
    assert run("accept", "--prune").code == run("diff").code == 0
    assert sorted(folder.name for folder in (project.path / "baselines").iterdir()) == ["ads", "feed"]


def test_prune_removes_only_what_psdesc_wrote(project):
    baselines = project.path / "baselines"
    shutil.copytree(baselines / "ads", baselines / "old")
    (baselines / "old/NOTES.md").write_text("mine")
    shutil.copytree(CORPUS / "one_ps/fs_client/expected", baselines / "dumped")
    done = run_json("accept", "--prune")
    assert [file.name for file in (baselines / "old").iterdir()] == ["NOTES.md"]
    assert len(list((baselines / "dumped").iterdir())) == 3
    assert "remove it yourself" in done.findings[-1]["fix"]


def test_an_unknown_job_exits_2(project):
    done = run_json("accept", "add")
    assert (done.code, done.errors[0]["fix"]) == (2, "Did you mean `ads`?")


def test_against_sees_a_change_that_was_accepted_since(committed):
    committed.edit("ads.yaml", "shard_num: 10", "shard_num: 20")
    assert run("accept", "--break-checkpoints").code == run("diff").code == 0
    before = committed.baselines()
    assert rules(run_json("diff", "--against", "start")) == [(BREAKS, "ads")]
    assert committed.baselines() == before


def test_against_reads_through_gits_filters_and_names_a_pointer(committed):
    (committed.path / ".gitattributes").write_text("*.prototxt filter=store\n")
    committed.git("config", "filter.store.clean", "sed '1i version https://git-lfs'")
    committed.git("add", "--renormalize", ".")
    committed.git("commit", "-m", "Store the baselines elsewhere")
    assert "Git LFS pointer" in run_json("diff", "--against", "HEAD").errors[0]["message"]
    committed.git("config", "filter.store.smudge", "sed 1d")
    assert run("diff", "--against", "HEAD").code == 0


def test_against_works_from_a_folder_below_the_project(committed, monkeypatch):
    committed.edit("ads.yaml", "shard_num: 10", "shard_num: 20")
    monkeypatch.chdir(committed.path / "news")
    (change,) = run_json("diff", "--against", "start").findings
    assert (change["rule"], change["file"], change["line"]) == (BREAKS, "../ads.yaml", 10)


def test_against_grades_a_new_or_removed_job_as_behaviour(committed):
    committed.edit("psdesc.yaml", "  news:", "  feed:")
    assert rules(run_json("diff", "--against", "HEAD")) == [
        ("baseline-missing", "feed"),
        ("baseline-orphaned", None),
    ]
    assert run("diff", "--against", "HEAD", "--fail-on", "checkpoint").code == 0


@pytest.mark.parametrize("ref", ["absent", "--output=leak", "", "HEAD:my project"])
def test_against_something_that_is_no_commit_exits_2(committed, ref):
    done = run_json("diff", f"--against={ref}")
    assert done.code == 2
    assert "Git knows no commit" in done.errors[0]["message"]


def test_against_needs_git_and_a_repository(project):
    outside = run_json("diff", "--against", "HEAD", env={"GIT_CEILING_DIRECTORIES": str(project.path.parent)})
    assert (outside.code, "not in a git repository" in outside.stdout) == (2, True)
    without = run_json("diff", "--against", "HEAD", env={"PATH": ""})
    assert (without.code, "needs git" in without.stdout) == (2, True)


def test_two_results_of_generate_are_compared_at_the_yaml_line(fresh, monkeypatch):
    monkeypatch.setenv("FS_WORD", "x")
    old = psdesc.generate("ads", "ads.yaml")
    fresh.edit("ads.yaml", "shard_num: 10", "shard_num: 20")
    (change,) = psdesc.diff(old, psdesc.generate("ads", "ads.yaml")).findings
    assert (change.rule, change.file, change.line, change.table) == (BREAKS, "ads.yaml", 10, "emb")


def test_the_pre_commit_hooks_pass_on_a_clean_project(project):
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert [run(*hook["entry"].split()[1:]).code for hook in hooks] == [0, 0]
    assert not any(hook["pass_filenames"] for hook in hooks)
