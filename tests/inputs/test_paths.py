"""A path that the system refuses is named, wherever it is given."""

import shutil
from pathlib import Path

import pytest

import psdesc
from tests.support import ROOT, run_json

REFUSED = {"too long": "x" * 300, "a loop of links": "loop/x", "through a file": "m/main.pb/x"}
COMMANDS = [
    "generate --program X --strategy m/async.yaml --out out",
    "generate --program m --strategy X --out out",
    "generate --program m --strategy m/async.yaml --out X",
    "generate --out X",
    "validate X",
    "validate kept --program m --data X",
    "validate kept --checkpoint X",
    "diff X kept",
    "accept --project X",
    "export --program m --out X",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples/criteo_dnn", "m")
    shutil.copytree(ROOT / "baselines/criteo_async", "kept")
    Path("loop").symlink_to("loop")
    Path("psdesc.yaml").write_text("jobs:\n  a: {program: m, strategy: m/async.yaml}\n")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("path", REFUSED.values(), ids=REFUSED)
def test_on_the_command_line(command, path):
    done = run_json(*command.replace("X", path).split())
    (error,) = done.errors
    assert (done.code, path in error["file"]) == (2, True)


@pytest.mark.parametrize("path", REFUSED.values(), ids=REFUSED)
def test_as_a_jobs_baseline(path):
    Path("psdesc.yaml").write_text(f"jobs:\n  a: {{program: m, strategy: m/async.yaml, baseline: {path}}}\n")
    done = run_json("accept")
    assert (done.code, path in done.errors[0]["file"]) == (2, True)


@pytest.mark.parametrize("path", REFUSED.values(), ids=REFUSED)
@pytest.mark.parametrize(
    "call",
    [
        psdesc.validate,
        lambda path: psdesc.diff("kept", path),
        lambda path: psdesc.generate("m", "m/async.yaml", out=path),
        lambda path: psdesc.export("m", path),
    ],
    ids=["validate", "diff", "generate", "export"],
)
def test_in_the_library(call, path):
    with pytest.raises(psdesc.CannotRunError, match=path):
        call(path)
