"""A project file as people save it reads like the clean one, or says what is wrong and where."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support import run_json

CLEAN = """\
defaults:
  servers: 2
  trainers: 2
jobs:
  fast:
    program: modèle 1
    strategy: modèle 1/async.yaml
    smoke: false
    target: "2.6"
"""
CLUSTER = "defaults:\n  servers: 2\n  trainers: 2\n"


@pytest.fixture
def check(project):
    Path("criteo").rename("modèle 1")

    def with_text(text):
        Path("psdesc.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return run_json("check", "fast")

    return with_text


def edited(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new)


def merged_from(holder):
    return edited(CLUSTER, holder).replace("    smoke", "    <<: *base\n    smoke")


SAME = {
    "bom": CLEAN.encode("utf-8-sig"),
    "notepad": edited("\n", "\r\n").encode("utf-8-sig"),
    "ctrl-z": CLEAN + "\x1a",
    "chinese": f"# 两个任务\n{CLEAN}",
    "backslashes": edited("modèle 1/", ".\\modèle 1\\"),
    "trailing spaces": edited("\n", " \t\n"),
    "quoted numbers": edited(": 2", ': "2"'),
    "bare version": edited('"2.6"', "2.6"),
    "empty sections": CLEAN + "    ignore:\n    slots: []\nbaselines:\n",
    **{word: edited("false", word) for word in ("False", "no", "0")},
    "dotted": edited(CLUSTER, "defaults.servers: 2\n") + "jobs.fast.trainers: 2\n",
    "json": json.dumps(yaml.safe_load(CLEAN), indent=2),
    **{
        f"anchor under {name}": merged_from(f"{name}: &base {{servers: 2, trainers: 2}}\n")
        for name in ("defaults", "common", ".common", "x-common")
    },
    "anchor in a group": merged_from("shared:\n  cluster: &base {servers: 2, trainers: 2}\n"),
    "anchored number": "size: &size 2\n" + edited(": 2", ": *size"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_it_reads_like_the_clean_file(check, text):
    done = check(text)
    assert done.code == 0, done.stdout
    assert done.json["jobs"]["fast"]["summary"] == "No changes. No smoke run."


UNCLEAR = {
    "duplicate key": (CLEAN + "    smoke: true\n", 10, "on line 8"),
    "duplicate job": (CLEAN + "  fast:\n    program: other\n", 10, "on line 5"),
    "tab": (edited("    smoke", "\tsmoke"), 8, "tab"),
    "decimal comma": (edited("servers: 2", "servers: 2,0"), 2, "comma"),
    "misspelt section with an unused anchor": (edited("defaults:", "defualts: &base"), 1, "`defaults`?"),
    "misspelt section that uses its own anchor": (
        edited(CLUSTER, "defualts:\n  servers: &size 2\n  trainers: *size\n"),
        1,
        "`defaults`?",
    ),
    "space after a rule": (CLEAN + "    ignore:\n      - rule-replaced: emb\n", 10, "Put quotes"),
    "line after a bom": (
        (CLEAN + "    smoek: no\n").replace("\n", "\r\n").encode("utf-8-sig"),
        10,
        "`smoke`?",
    ),
}


@pytest.mark.parametrize(("text", "line", "cause"), UNCLEAR.values(), ids=UNCLEAR)
def test_what_is_unclear_is_refused_at_its_line(check, text, line, cause):
    done = check(text)
    (error,) = done.errors
    assert (done.code, error["file"], error["line"]) == (1, "psdesc.yaml", line)
    assert cause in f"{error['message']} {error['fix']}"
