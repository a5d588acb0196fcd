"""Every command is a library call that prints nothing, and returns what the command reports."""

import inspect
import json

import pytest

import psdesc
from psdesc._cli.commands import cli
from tests.support import ROOT, run, run_json

CRITEO = ROOT / "examples/criteo_dnn"
JOB = {"program": CRITEO, "strategy": CRITEO / "async.yaml"}


@pytest.fixture(autouse=True)
def silent(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert capfd.readouterr() == ("", "")


def rules(report):
    return [finding.rule for finding in report.findings if finding.severity == "error"]


@pytest.mark.parametrize("command", cli.commands)
def test_each_command_has_a_documented_call(command):
    assert command in psdesc.__all__
    assert inspect.getdoc(getattr(psdesc, command))


def test_the_reference_names_the_whole_api():
    page = (ROOT / "docs/reference/library.md").read_text()
    assert [name for name in psdesc.__all__ if f"`{name}" not in page] == []


def test_a_project_from_its_start_to_a_change(tmp_path):
    strategy = tmp_path / "async.yaml"
    strategy.write_text(JOB["strategy"].read_text())
    started = psdesc.init("ads", program=CRITEO, strategy=strategy, servers=3)
    assert "psdesc.yaml" in started.details["written"]
    assert rules(psdesc.check("ads", smoke=False)) == ["baseline-missing"]
    assert psdesc.accept(tmp_path / "ads", jobs="main").details["summary"] == "Wrote 1 baseline."
    assert psdesc.check("ads/psdesc.yaml", jobs=["main"], smoke=False).passed
    assert psdesc.explain("main", project="ads").details["jobs"]["main"]["cluster"]["servers"] == 3

    strategy.write_text(strategy.read_text() + "table_parameters: {SparseFeatFactors: {shard_num: 12}}\n")
    changed = psdesc.check("ads", smoke=False, fail_on="checkpoint")
    assert (rules(changed), changed.findings[-1].job) == (["breaks-checkpoint"], "main")
    assert rules(psdesc.accept("ads")) == ["breaks-checkpoint", "not-accepted"]
    assert psdesc.accept("ads", break_checkpoints=True).passed
    assert psdesc.check("ads", smoke=False).passed


@pytest.mark.slow
def test_doctor():
    checks = psdesc.doctor(device="cpu").details["doctor"]["checks"]
    assert [(check["name"], check["status"]) for check in checks] == [
        ("gather", "passed"),
        ("all-reduce", "passed"),
    ]


def test_explain_and_schema_give_what_the_commands_print():
    printed = run_json("explain", "--program", CRITEO, "--strategy", JOB["strategy"], "--keys", 1000).json
    assert json.loads(json.dumps(psdesc.explain(**JOB, keys=1000).details["tables"])) == printed["tables"]
    assert psdesc.explain("row-width").details["rule"] == run_json("explain", "row-width").json["rule"]
    assert psdesc.schema("strategy") == json.loads(run("schema", "strategy").stdout)


@pytest.mark.parametrize(
    ("call", "arguments", "words"),
    [
        ("check", {}, "no psdesc.yaml"),
        ("check", {"project": 3}, "`project` is a path"),
        ("check", {"project": ROOT, "jobs": "criteo_asnyc"}, "Did you mean `criteo_async`"),
        ("check", {"project": ROOT, "fail_on": "behavior"}, "Did you mean `behaviour`"),
        ("check", {"project": ROOT, "engine": "padle"}, "Did you mean `paddle`"),
        ("accept", {"project": ROOT, "jobs": [1]}, "by its name"),
        ("accept", {"project": "x" * 5000}, "too long"),
        ("explain", {"name": "row-widht"}, "Did you mean `row-width`"),
        ("explain", {"program": CRITEO}, "together"),
        ("explain", {**JOB, "name": "main"}, "`name` has no effect"),
        ("explain", {**JOB, "keys": -1}, "`keys` must be"),
        ("explain", {"project": ROOT, "servers": 4}, "`servers` has no effect"),
        ("init", {"mode": "asnyc"}, "Did you mean `async`"),
        ("init", {"dialect": "pslib", "mode": "geo"}, "only async"),
        ("init", {**JOB, "mode": "geo"}, "`mode` has no effect"),
        ("init", {"slots": ["a"]}, "`slots` has no effect"),
        ("init", {"program": object()}, "`program` is a path"),
        ("init", {"servers": 0}, "`servers` must be"),
        ("doctor", {"device": "gpu"}, "`device` cannot be"),
        ("doctor", {"timeout": 0}, "`timeout` must be"),
        ("schema", {"kind": "projects"}, "Did you mean `project`"),
    ],
)
def test_a_malformed_call_cannot_run_and_writes_nothing(call, arguments, words, tmp_path):
    with pytest.raises(psdesc.CannotRunError, match=words):
        getattr(psdesc, call)(**arguments)
    assert list(tmp_path.iterdir()) == []
