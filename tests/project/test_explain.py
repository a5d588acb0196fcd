from pathlib import Path

import pytest

from tests.support import CORPUS, cases, loss_flags, read_case, run, run_json


def explain(case, *flags):
    folder = CORPUS / case
    done = run_json(
        "explain", "--program", folder / "program", "--strategy", folder / "strategy.yaml", *flags
    )
    assert done.code == 0, done.stdout
    return done.json


def test_the_optimizer_that_is_really_applied():
    sparse, dense, _ = explain("one_ps/one_slot_async_sgd")["tables"]
    assert [parameter["name"] for parameter in sparse["parameters"]] == ["emb"]
    assert sparse["optimizer"] == "SparseAdamSGDRule at learning rate 0.1, on the servers"
    assert dense["optimizer"] == "sgd at learning rate 0.1, on the servers"


def test_each_value_has_its_origin():
    settings = {s["field"]: s for s in explain("one_ps/rule_adam_overwritten")["tables"][0]["settings"]}
    origins = {
        "accessor.embed_sgd_param.adam.learning_rate": (0.02, "written", 17),
        "accessor.embedx_sgd_param.adam.learning_rate": (0.001, "derived", 7),
        "shard_num": (1000, "default", None),
    }
    assert {f: tuple(settings[f][k] for k in ("value", "origin", "line")) for f in origins} == origins


def test_memory_follows_the_row_layout_and_the_keys():
    job = explain("one_ps/criteo_async", "--servers", 2, "--keys", 10**6)
    sparse, dense, _ = job["tables"]
    # The key; five statistics; and per part n weights with Adam's 2n + 2, for n = 1 and 8.
    assert sparse["bytes_per_row"] == 8 + 4 * (5 + (1 + 4) + (8 + 18))
    assert sum(job["bytes_by_server"]) == 10**6 * sparse["bytes_per_row"] + dense["values"] * 4 * 4


def test_servers_without_a_shard_are_idle():
    # 1000 shards, ceil(1000 / 300) = 4 to a server.
    assert explain("one_ps/word2vec_async_sgd", "--servers", 300)["idle_servers"] == list(range(250, 300))


def test_a_job_and_a_rule_by_name(project):
    assert run("explain", "far").stdout.startswith("far: one_ps, geo mode")
    assert run("explain", "rule-replaced").stdout.startswith("rule-replaced (warning)")
    done = run("explain", "fsat")
    assert (done.code, "Did you mean `fast`" in done.stdout) == (2, True)


def test_the_password_is_not_shown(project):
    Path("criteo/async.yaml").write_text((CORPUS / "one_ps/fs_client/strategy.yaml").read_text())
    for output in (run("explain").stdout, run_json("explain").stdout):
        assert "alice" in output
        assert "not-a-secret" not in output


@pytest.mark.parametrize("folder", [case for case in cases("pslib") if "own_" not in case.id])
def test_every_pslib_job_that_paddle_takes_can_be_explained(folder):
    flags = [
        "--program",
        folder / "program",
        "--strategy",
        folder / "strategy.yaml",
        *loss_flags(read_case(folder)),
    ]
    done = run("explain", *flags)
    assert ("Memory per server" in done.stdout) != folder.name.startswith("error_")
