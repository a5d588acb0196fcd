import json
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.project.helpers import edit, snapshot
from tests.support import CORPUS, ROOT, run, run_json, run_process


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--dialect pslib"])
def test_the_first_five_minutes(flags):
    assert (run("init", *flags.split()).code, run("accept").code) == (0, 0)
    done = run_process("check", "--strict", "--format", "json")
    assert done.code == 0, done.stdout
    assert done.json["jobs"]["main"]["smoke"]["stand_in"] is False


@pytest.mark.parametrize("mode", ["geo", "gpubox", "heter"])
def test_each_mode_gives_a_valid_project(mode):
    assert (run("init", "--mode", mode).code, run("accept").code, run("check", "--no-smoke").code) == (
        0,
        0,
        0,
    )
    assert json.loads(Path("baselines/main/manifest.json").read_text())["mode"] == mode


def test_a_sync_project_passes_once_it_ignores_paddles_crash():
    run("init", "--mode", "sync")
    assert [error["rule"] for error in run_json("validate").errors] == ["sync-mode"]
    edit("psdesc.yaml", "# ignore: [initializer-lost]", "ignore: [sync-mode]")
    assert (run("accept").code, run("check", "--no-smoke").code) == (0, 0)


@pytest.mark.slow
def test_the_torch_engine_trains_a_sync_job_that_ignores_paddles_crash():
    run("init", "--mode", "sync", "--servers", 1, "--trainers", 1)
    edit("psdesc.yaml", "# ignore: [initializer-lost]", "ignore: [sync-mode]")
    done = run_process("smoke", "--format", "json")
    assert (done.code, done.json["jobs"]["main"]["smoke"]["mode"]) == (0, "sync")


@pytest.mark.parametrize("dialect", ["one_ps", "pslib"])
def test_the_commented_table_section_works_when_uncommented(dialect):
    run("init", "--dialect", dialect)
    head, mark, section = Path("strategy.yaml").read_text().partition("named after its parameter")
    rest_of_line, _, section = section.partition("\n")
    lines = (line.replace("# ", "", 1) for line in section.splitlines(keepends=True))
    Path("strategy.yaml").write_text(f"{head}{mark}{rest_of_line}\n{''.join(lines)}")
    assert run("validate", "--strict").code == 0
    assert "written  accessor.embedx_threshold" in run("explain").stdout


def test_a_program_and_a_strategy_are_adopted():
    shutil.copytree(ROOT / "examples/criteo_dnn", "my model")
    flags = ["--program", "my model", "--strategy", "my model/async.yaml", "--servers", 8]
    assert (run("init", "ci", *flags).code, run("accept", "--project", "ci").code) == (0, 0)
    assert sorted(path.name for path in Path("ci").iterdir()) == [".psdesc", "baselines", "psdesc.yaml"]
    assert json.loads(Path("ci/baselines/main/manifest.json").read_text())["cluster"]["servers"] == 8


@pytest.mark.parametrize("name", ["psdesc.yaml", "model.py", "strategy.yaml"])
def test_nothing_is_overwritten(name):
    Path(name).write_text("mine")
    done = run_json("init")
    assert (done.code, done.errors[0]["file"], snapshot(".")) == (2, name, {Path(name): b"mine"})


def test_a_workflow_can_be_added_later():
    assert "--github-workflow" in run("init").stdout
    before = snapshot(".")
    assert run("init", "--github-workflow").code == 0
    assert snapshot(".").keys() - before.keys() == {Path(".github/workflows/psdesc.yml")}


def validator(kind):
    schema = json.loads(run("schema", kind).stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_schemas_take_good_files():
    run("init")
    assert Path(".psdesc/project.schema.json").read_text() == run("schema", "project").stdout
    for file in (Path("psdesc.yaml"), ROOT / "psdesc.yaml"):
        validator("project").validate(yaml.safe_load(file.read_text()))
    strategies = validator("strategy")
    recorded = (
        "one_ps/slot_dnn_online",
        "one_ps/wide_deep_per_table",
        "pslib/ctr_every_key",
        "pslib/copy_table",
    )
    for file in (Path("strategy.yaml"), *(CORPUS / name / "strategy.yaml" for name in recorded)):
        strategies.validate(yaml.safe_load(file.read_text()))


def test_the_schemas_flag_mistakes():
    assert not validator("project").is_valid({"jobs": {"a": {"server": 2}}})
    assert not validator("strategy").is_valid({"runner": {"sync_mode": "asnyc"}})
    assert not validator("strategy").is_valid({"table_parameters": {"emb": {"shard_nums": 5}}})
