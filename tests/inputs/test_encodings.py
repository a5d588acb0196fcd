"""Text in another encoding than UTF-8 is refused by file and line, whatever kind of file it is."""

import shutil

import pytest

from tests.support import CORPUS, ROOT, run, run_json

MODEL = ROOT / "examples/criteo_dnn"
GENERATE = ["generate", "--out", "out", "--program"]
KINDS = {
    "project file": ("psdesc.yaml", ["check", "--no-smoke"]),
    "strategy": ("model/async.yaml", ["validate", "model/async.yaml"]),
    "descriptor": ("job/server.prototxt", ["validate", "job"]),
    "descriptor in a diff": ("job/trainer.prototxt", ["diff", "job", "job"]),
    "manifest": ("job/manifest.json", ["validate", "job"]),
    "slots": ("model/slots.txt", [*GENERATE, "model", "--strategy", "model/async.yaml"]),
    "program": ("main.txt", [*GENERATE, "main.txt", "--strategy", "model/async.yaml"]),
    "data feed": ("feed.prototxt", ["validate", "feed.prototxt"]),
}
LINES = {"utf-16": 1, "utf-16-le": 1, "utf-16-be": 1, "utf-32": 1, "gbk": 3, "cp1252": 3}


@pytest.mark.parametrize("encoding", LINES)
@pytest.mark.parametrize("kind", KINDS)
def test_another_encoding_is_named(tmp_path, monkeypatch, kind, encoding):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(MODEL, "model")
    shutil.copytree(ROOT / "baselines/criteo_async", "job")
    shutil.copy(ROOT / "psdesc.yaml", tmp_path)
    shutil.copy(CORPUS / "programs/paddle-2.6.2/forward.pbtxt", "main.txt")
    (tmp_path / "feed.prototxt").write_text('name: "MultiSlotDataFeed"\nbatch_size: 2\nmulti_slot_desc {}\n')
    name, command = KINDS[kind]
    lines = (tmp_path / name).read_text().splitlines()
    lines.insert(2, "# passé")
    (tmp_path / name).write_bytes("\r\n".join(lines).encode(encoding))
    done = run_json(*command)
    error = done.errors[0]
    assert (done.code, error["rule"]) == (1, "unreadable-file")
    assert (error["file"], error["line"]) == (name, LINES[encoding])
    assert "not in UTF-8" in error["message"] and error["fix"] == "Save it as UTF-8."
    assert f"{name}:{LINES[encoding]}" in run(*command).stdout
    assert not (tmp_path / "out").exists()
