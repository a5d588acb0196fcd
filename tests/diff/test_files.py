"""Descriptor files as people save them, as they get damaged, and as the first release stored them."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest

import psdesc
from psdesc._core.limits import DESCRIPTOR_BYTES, TABLES
from tests.diff.helpers import BREAKS, ONE_PS, PSLIB, changes, copy_of, only_change, read, substitute
from tests.support import CORPUS, run, run_json

BASELINES = Path(__file__).parent / "baselines"
"""Baselines of format version 1. They are never written again."""
SERVER = (ONE_PS / "server.prototxt").read_bytes()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


def commented(text):
    return text if text.startswith("{") else text.replace("\n", "  # 稀疏表的配置 passed {\n")


SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "chinese_comments": lambda text: commented(text).encode(),
    "trailing_spaces": lambda text: text.replace("\n", " \t \n").encode(),
    "tabs": lambda text: re.sub(r"(?m)^ +", "\t", text).encode(),
    "no_last_newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("dialect", ["one_ps", "pslib"])
def test_a_folder_reads_the_same_however_it_was_saved(tmp_path, form, dialect):
    new = shutil.copytree(BASELINES / dialect, tmp_path / "dé jà 表")
    substitute(new, "table_id: 0", "table_id: 5")
    substitute(
        new, '"geo_step": ', '"geo_step": 1' if dialect == "one_ps" else '"geo_step": 1, "x": ', "*.json"
    )
    clean = psdesc.diff(BASELINES / dialect, new).findings
    for file in new.iterdir():
        file.write_bytes(SAVED_AS[form](file.read_text()))
    assert psdesc.diff(BASELINES / dialect, new).findings == clean
    report = run("diff", BASELINES / dialect, new).stdout
    assert "| table_id: 5" in report
    assert '| "geo_step": 1' in report


@pytest.mark.parametrize(
    ("name", "content", "wording"),
    [
        ("server.prototxt", b"", "empty"),
        ("server.prototxt", b"\xef\xbb\xbf \r\n", "no field"),
        ("server.prototxt", b"# to do\n", "no field"),
        ("server.prototxt", SERVER[: SERVER.index(b"shard_num")], "ends inside a block"),
        ("server.prototxt", LFS_POINTER, "Git LFS pointer"),
        ("server.prototxt", (PSLIB / "fleet.prototxt").read_bytes(), "a PSLib descriptor, where a one-PS"),
        ("server.prototxt", (ONE_PS / "trainer.prototxt").read_bytes(), "a TrainerDesc, where a one-PS"),
        ("fleet.prototxt", SERVER, "a one-PS descriptor, where a PSLib"),
        ("fleet.prototxt", (PSLIB / "fleet.prototxt").read_bytes(), "beside one-PS"),
        ("server.prototxt", b"runner:\n  sync_mode: async\n", "YAML"),
        ("server.prototxt", b'{"server_param": {}}', "JSON"),
        ("server.prototxt", b"<<<<<<< HEAD\n" + SERVER, "merge conflict"),
        ("server.prototxt", read(ONE_PS / "server.prototxt").SerializeToString()[:-9], "cut short"),
        ("server.prototxt", (CORPUS / "pslib/minimal/forward/main.pb").read_bytes(), "not a descriptor"),
        ("trainer.prototxt", random.Random(0).randbytes(4096), "not a descriptor"),
        ("server.prototxt", b"a {" * 100_000, "nested"),
        (
            "server.prototxt",
            b"server_param { downpour_server_param {\n%b}}" % (b"downpour_table_param {}\n" * (TABLES + 1)),
            "10,000 tables",
        ),
        ("manifest.json", b"", "empty"),
        ("manifest.json", b"\x01\x02", "binary"),
        ("manifest.json", b"{,", "JSON"),
        ("manifest.json", b"[" * 100_000, "too deep"),
        ("manifest.json", b'{"name": "a web app"}', "not a manifest"),
        ("manifest.json", b'{"format_version": 1}', "damaged"),
        ("manifest.json", (BASELINES / "pslib/manifest.json").read_bytes(), "is that of a pslib job"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_named_with_its_cause(tmp_path, name, content, wording):
    new = copy_of(ONE_PS, tmp_path / "new")
    (new / name).write_bytes(content)
    done = run_json("diff", ONE_PS, new)
    assert done.code == 1
    assert wording in done.errors[0]["message"]
    assert name in done.errors[0]["file"] + done.errors[0]["message"]


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(100 * DESCRIPTOR_BYTES)
    done = run_json("diff", ONE_PS, tmp_path / "weights")
    assert (done.code, done.errors[0]["rule"]) == (1, "over-limit")


@pytest.mark.parametrize(
    ("dialect", "table", "size"), [("one_ps", "MergedDense", "fea_dim"), ("pslib", "emb", "embedx_dim")]
)
def test_version_1_baselines_open(tmp_path, dialect, table, size):
    new = shutil.copytree(BASELINES / dialect, tmp_path / "new")
    assert changes(BASELINES / dialect, new) == []
    substitute(new, f"{size}: ", f"{size}: 1")
    assert (BREAKS, table) in {(f.rule, f.table) for f in psdesc.diff(BASELINES / dialect, new).findings}


@pytest.mark.parametrize(
    ("old", "new", "wording"),
    [
        ('"servers": 2', '"servers": 1', "`servers` 2 -> 1"),
        ('"trainers": 2', '"trainers": 1', "`trainers` 2 -> 1"),
        ('"mode": "geo"', '"mode": "sync"', "`mode` geo -> sync"),
        ('"beta2": 0.999', '"beta2": 0.5', "`optimizer.beta2` 0.999 -> 0.5"),
        ('"mean_1.tmp_0"', '"other"', "[`mean_1.tmp_0`] -> [`other`]"),
    ],
)
def test_a_version_1_manifest_keeps_its_meaning(tmp_path, old, new, wording):
    folder = shutil.copytree(BASELINES / "one_ps", tmp_path / "new")
    substitute(folder, old, new, "manifest.json")
    assert wording in changes(BASELINES / "one_ps", folder)[0][1]


def test_a_manifest_may_gain_keys_and_be_reformatted(tmp_path):
    new = shutil.copytree(BASELINES / "pslib", tmp_path / "new")
    data = json.loads((new / "manifest.json").read_text()) | {"later": 1, "geo_step": 7}
    data["cluster"]["coordinators"] = 1
    (new / "manifest.json").write_text(json.dumps(data))
    assert only_change(BASELINES / "pslib", new).line == 1


@pytest.mark.parametrize("command", [["diff"], ["accept", "--break-checkpoints"]])
def test_a_baseline_of_a_newer_version_is_refused_and_kept(project, command):
    project.edit("baselines/ads/manifest.json", '"format_version": 1', '"format_version": 2')
    before = project.baselines()
    done = run_json(*command)
    assert (done.code, done.errors[0]["line"], done.errors[0]["fix"]) == (1, 2, "Upgrade psdesc.")
    assert project.baselines() == before


ODD_VALUES = [b"0", b"1", b"-1", b"4294967295", b"18446744073709551615", b"1e999", b"nan", b"9" * 400, b'""']
ODD_VALUES += [b"null", b"true", b"[]", b"{}", b'"&"', b'"fill_constant&1e999"', b'"\\377"', b'"\\ud800"']


def mutated(data, rng, *, binary):
    if binary or rng.random() < 0.1:
        at, length = rng.randrange(len(data)), rng.choice([1, 1, 1, 2, 30])
        filling = rng.choice([rng.randbytes(length), bytes([rng.randrange(20)]), b"", data[at:][:length] * 2])
        return data[:at] + filling + data[at + length :] or b"\0"
    lines = data.split(b"\n")
    at = rng.randrange(len(lines))
    name, colon, value = lines[at].partition(b": ")
    # Another line's value, or one of the same field, keeps most texts readable and so reaches the grading.
    others = [line.partition(b": ")[2] for line in lines if line.strip().startswith(name.strip())]
    new_value = rng.choice(rng.choice([ODD_VALUES, others])) + b"," * value.endswith(b",")
    edits = [[], [lines[at]] * 2, [rng.choice(lines)], *[[name + colon + new_value]] * 4]
    lines[at : at + 1] = rng.choice(edits) if colon or rng.random() < 0.2 else [lines[at]]
    return b"\n".join(lines)


def mutate_and_diff(folder, source, form, rng):
    """Whether the two sides could be compared."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source, folder)
    file = folder / "manifest.json" if form == "manifest" else rng.choice(sorted(folder.glob("*.prototxt")))
    data = read(file).SerializePartialToString() if form == "binary" else file.read_bytes()
    for _ in range(1 if form == "binary" else rng.randint(1, 3)):
        data = mutated(data, rng, binary=form == "binary")
    sides = [source, folder]
    if form != "manifest" and rng.random() < 0.3:
        sides, file = [source / file.name, folder / "dump"], folder / "dump"
    file.write_bytes(data)
    rng.shuffle(sides)
    try:
        findings = psdesc.diff(*sides, servers=rng.choice([None, None, 3])).findings
    except psdesc.PsdescError as error:
        assert all(finding.file and finding.message for finding in error.findings)
        return False
    assert all(finding.file and finding.message for finding in findings)
    return True


@pytest.mark.parametrize("form", ["text", "binary", "manifest"])
def test_a_damaged_file_gives_a_result_or_a_psdesc_error(tmp_path, form):
    sources = sorted(BASELINES.iterdir()) + [ONE_PS, PSLIB] * (form != "manifest")
    rng = random.Random(form)
    compared = [mutate_and_diff(tmp_path / "new", rng.choice(sources), form, rng) for _ in range(200)]
    assert 20 < sum(compared) < 180
